"""Works out which decision's command is meant when an outcome's function reads an action.

An outcome is computed at an event, before that event is decided on. The command in force is then
that of the key's previous decision. That is right for a position that is held while a price moves,
and wrong for a cost, which belongs to the decision's own event and is due even if no other follows.
"""

from simduct.core.errors import InputError
from simduct.core.formula import Formula
from simduct.core.values import PREVIOUS
from simduct.live.definition.features import Lag, inputs_of
from simduct.live.definition.outcomes import ById, ByWindow
from simduct.live.definition.task import LAST_STEP, Task, deciding_stream, memory_of


def is_known_at_decision(task: Task, name: str) -> bool:
    """Return whether an outcome depends on a decision's commands alone, and so is due at once.

    Raises:
        InputError: It could get the command of another decision than its author means.
    """
    outcome, credit = task.outcomes[name], task.outcomes[name].credit
    reads = _reads(f'The reward of outcome "{name}"', outcome.reward)
    reads |= _reads(f'The condition of outcome "{name}"', outcome.when)
    on_deciding_stream = outcome.stream in (None, deciding_stream(task))
    if on_deciding_stream and _goes_to_latest(credit):
        _require_no_cost_on_paper(task, name, reads)
    if not (actions := sorted(reads & {*task.actions})):
        return False
    action = actions[0]
    if not on_deciding_stream:
        if _goes_to_latest(credit):
            return False
        raise InputError(
            f'outcome "{name}" reads "{action}", which at an event of "{outcome.stream}" is the '
            "key's latest command, but it can be credited to another decision. Put what the action "
            f'costs or earns in the task\'s rewards={{"NAME": lambda {action}: ...}}. If the '
            f'latest command is meant, read "{PREVIOUS}{action}".'
        )
    others = reads - {*task.actions, *(PREVIOUS + each for each in task.actions)}
    if not others and (isinstance(credit, ById) or _goes_to_latest(credit)):
        return True
    if others & {*memory_of(task)} or _look_back(task, others - {LAST_STEP}):
        return False
    how = f'together with "{min(others)}"' if others else "and can be credited to other decisions"
    raise InputError(
        f'outcome "{name}" reads the action "{action}" {how}, which can mean two things. For the '
        f"decision's own event and command, move it to the task's rewards={{\"{name}\": ...}}. For "
        f'the key\'s next event, with the command that was in force, read "{PREVIOUS}{action}".'
    )


def _require_no_cost_on_paper(task: Task, name: str, reads: set[str]) -> None:
    """Refuse an outcome that only passes on what a paper function has made of an action alone.

    Such a function learns nothing from the next event, and yet records nothing until one comes.
    """
    if not (task.paper and task.streams[deciding_stream(task)].key):
        return
    booked = _reads("The paper executor", task.paper.function)
    actions = sorted(booked & {*task.actions})
    if actions and reads & {*task.paper.memory} and booked | reads <= {*memory_of(task)}:
        raise InputError(
            f'outcome "{name}" is what the paper executor makes of "{actions[0]}" alone at the '
            "key's next event, so a key that never returns would not get it. Move it to the "
            f'task\'s rewards={{"{name}": ...}}. If it is due only at a next event, let the paper '
            f'executor read "{PREVIOUS}{actions[0]}".'
        )


def _goes_to_latest(credit: ById | ByWindow) -> bool:
    """Return whether no other decision than its key's latest can collect such an outcome."""
    return isinstance(credit, ByWindow) and credit.decisions == 1 and not credit.delay


def _look_back(task: Task, signals: set[str]) -> bool:
    """Return whether `signals` compare the event with earlier ones, and do nothing else.

    `Lag` and `Returns` do, and so does a function that meets this same condition. Beside one of
    those may stand a statistic of one, such as a volatility, or `x` beside `Lag("x")`.
    """
    comparing: set[str] = set()
    statistics: set[str] = set()

    def compare(names: set[str]) -> bool:
        lags = (task.features.get(name) for name in names)
        lagged = {each.of for each in lags if type(each) is Lag and each.count == 1}
        return bool(comparing & names) and names <= comparing | statistics | lagged

    for name, feature in task.features.items():
        inputs = inputs_of(name, feature)
        if isinstance(feature, Lag) or (callable(feature) and compare(inputs)):
            comparing.add(name)
        elif inputs and inputs <= comparing | statistics:
            statistics.add(name)
    return compare(signals)


def _reads(label: str, function: object) -> set[str]:
    return set(Formula.of(label, function, {}).reads) if callable(function) else set()
