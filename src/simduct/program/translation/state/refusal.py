"""The limits of a translation, and the exception that gives one up."""

MOST_OPERATIONS = 50_000  # Written in all, of which a program keeps those that it needs.
MOST_ITERATIONS = 20_000  # Of all loops together. A call of a helper counts as one.
MOST_UNCERTAIN_ITERATIONS = 64  # Of one `while` loop that a signal can end.
MOST_CALL_DEPTH = 20
MOST_ELEMENTS = 1_000_000  # In one array or table.
MOST_TOTAL_ELEMENTS = 10_000_000  # In all values together.
MOST_SORTED = 32


class Refusal(Exception):
    """A function cannot be translated.

    Attributes:
        phrase: What the function does, as the rest of a sentence whose subject is the function.
        place: The file's base name and the line, once they are known.
    """

    def __init__(self, phrase: str, place: str = "") -> None:
        super().__init__(phrase)
        self.phrase, self.place = phrase, place
