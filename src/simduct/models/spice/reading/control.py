"""Reads from a netlist's commands what they would do to its first transient. None of them runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from simduct.models.spice.reading import options
from simduct.models.spice.reading.cards import Card
from simduct.models.spice.reading.values import number, with_clear_values

_BLOCKS = ("foreach", "while", "dowhile", "repeat", "if")
_RUNS = ("tran", "run", "resume", "step")
_UNSUPPORTED = re.compile(
    r"alias|circbyline|goto|mc_source|optran|remcirc|setcirc|snload|source|\.(inc|lib).*"
)
_ALTERATION = re.compile(
    r"alter(?:mod)? (?:@(?P<at>[a-z0-9][\w.:]*) ?\[(?P<indexed>\w+)\]"
    r"|(?P<name>[a-z0-9][\w.:]*)(?: (?P<parameter>[a-z]\w*))??)"
    r"[ =](?:\[(?P<vector>[^\[\]]+)\]|(?P<value>[^ =]+))"
)
_VARIABLE = re.compile(r"\$&?(\w+)")


@dataclass(frozen=True)
class Alteration:
    """An `alter` or `altermod`. An empty `parameter` stands for the part's main value."""

    card: Card
    of_model: bool
    name: str
    parameter: str
    values: tuple[float, ...]


class ControlScript:
    """The effect of a netlist's commands up to their first transient.

    Args:
        commands: The cards of `.control` blocks and `*#` lines.
        constants: The expressions that `.csparam` gives to the commands.
        has_transient: Whether the netlist has a `.tran`, for `run` to start.

    Attributes:
        analysis: The `tran` command as a `.tran` card, unless `run` comes first.
        alterations: What is changed after the circuit is loaded, in order.
        options: The solver's options that are set after the circuit is loaded.
        parameters: The `.param` cards that replace those of the same name.
    """

    def __init__(
        self, commands: Sequence[Card], constants: dict[str, str], has_transient: bool
    ) -> None:
        self.analysis: Card | None = None
        self.alterations: list[Alteration] = []
        self.options: list[Card] = []
        self.parameters: list[Card] = []
        self._until_reset: list[Card] = []
        self._constants = dict(constants)
        runs = [k for k, command in enumerate(commands) if command.name in _RUNS]
        if not has_transient:
            runs = [k for k in runs if commands[k].name != "run"] or runs
        first, last = (runs[0], runs[-1]) if runs else (len(commands),) * 2
        blocks = 0
        for k, command in enumerate(commands):
            blocks += (command.name in _BLOCKS) - (command.name == "end")
            if (k > last or (command.name == "remcirc" and not runs)) and not blocks:
                break
            if _UNSUPPORTED.fullmatch(command.name):
                raise command.error(
                    "this command could change the circuit, and simduct runs no commands. "
                    "Remove it, and write its effect into the netlist."
                )
            if _changes_circuit(command) and (blocks or k > first):
                raise command.error(
                    "these commands simulate several circuits, and simduct runs one. Remove this "
                    "change, or make the value a .param and give it to Spice in parameters=."
                )
            if k <= first:
                self._apply(command, in_block=blocks > 0)

    def _apply(self, command: Card, *, in_block: bool) -> None:
        if command.name in ("let", "set"):
            for word in command.words[1:]:
                self._constants.pop(word.partition("=")[0], None)
            known = re.fullmatch(r"\w+ (\w+)=(\S+)", command.text)
            if known and number(known[2]) is not None and not in_block:
                self._constants[known[1]] = known[2]
        if command.name == "tran":
            self.analysis = command.rewritten(f".{self._substituted(command)}")
        elif command.name == "reset":
            self.parameters += self._until_reset
            self.alterations, self.options, self._until_reset = [], [], []
        elif command.name == "alterparam":
            self._until_reset.append(self._parameter(command))
        elif command.name in ("alter", "altermod"):
            self.alterations.append(self._alteration(command))
        elif _changes_circuit(command):
            self.options += self._options(command)

    def _substituted(self, command: Card) -> str:
        return _VARIABLE.sub(lambda match: self._constants.get(match[1], match[0]), command.text)

    def _number(self, command: Card, word: str) -> float:
        bare = self._constants.get(word, word)
        # For a current source, 2a is two amperes.
        quantity = "i" if re.match(r"alter @?i", command.text) else "value"
        clear = with_clear_values(command.rewritten(f".param {quantity}={bare}"))
        if (value := number(clear.text.partition("=")[2])) is None:
            raise command.error(
                f'simduct runs no commands, so it cannot work out "{word}". Write a plain number, '
                "or make the change in the netlist."
            )
        return value

    def _parameter(self, command: Card) -> Card:
        if not (match := re.fullmatch(r"alterparam (\w+)=(\S+)", self._substituted(command))):
            raise command.error("simduct takes only `alterparam name=number`. Change the .param.")
        return command.rewritten(f".param {match[1]}={self._number(command, match[2])!r}")

    def _alteration(self, command: Card) -> Alteration:
        if not (match := _ALTERATION.fullmatch(self._substituted(command))):
            raise command.error(
                f"simduct takes only `{command.name} name parameter=number`. "
                "Make the change in the netlist."
            )
        words = (match["vector"] or match["value"]).split()
        return Alteration(
            command,
            of_model=command.name == "altermod",
            name=match["at"] or match["name"],
            parameter=match["indexed"] or match["parameter"] or "",
            values=tuple(self._number(command, word) for word in words),
        )

    def _options(self, command: Card) -> list[Card]:
        cards = []
        for name, value in options.settings(command.rewritten(self._substituted(command))):
            if name == "seed" or not options.OF_THE_SOLVER.fullmatch(name):
                raise command.error(f"{name} acts while the circuit loads. Move it to .options.")
            plain = value if value.isalpha() or not value else repr(self._number(command, value))
            cards.append(command.rewritten(f"option {name}={plain}".removesuffix("=")))
        return cards


def _changes_circuit(command: Card) -> bool:
    """Return whether a command changes the circuit. `set` does only if it names an option."""
    if command.name in ("set", "option", "options"):
        return any(options.changes_transient(word.partition("=")[0]) for word in command.words[1:])
    return command.name in ("alter", "altermod", "alterparam")
