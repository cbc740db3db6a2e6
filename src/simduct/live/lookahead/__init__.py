"""Looks for signals that show a policy the future, for `simduct check`. Start with `search`."""
