"""A live task's end conditions. A key that has met one holds its safe commands from then on."""

from collections.abc import Callable

import numpy as np

from simduct.core.task import by_name
from simduct.core.values import TIME, Array, Flags
from simduct.live.deciding.controls import Controls
from simduct.live.deciding.functions import BatchFunction, Signals
from simduct.live.definition.task import Task

END = "end"  # The name of an event in the journal, and of a key in a step's info.
AFTER_END = "after the end"  # The version of decisions after an end. No policy has this name.

_MET = "end condition that was met"  # An index into `EndConditions.names`, kept for each key.


class EndConditions:
    """Tests the conditions, and remembers in the keys' signals which was met first.

    Args:
        call: Makes a `BatchFunction` from a label and a function that reads an event.

    Attributes:
        names: None, and then the name of each condition.
        initial: The signals that the caller must keep for each key, with their first values.
    """

    def __init__(
        self, task: Task, controls: Controls, call: Callable[[str, object], BatchFunction]
    ) -> None:
        ends, self._controls = dict(by_name("ends", task.ends)), controls
        self._calls = [call(f'end "{name}"', function) for name, function in ends.items()]
        self.names, self.initial = [None, *ends], {_MET: 0.0} if ends else {}

    def __bool__(self) -> bool:
        return bool(self._calls)

    def test(self, signals: Signals, among: Flags | bool = True) -> None:
        """Note which keys end at this event. Call it after the paper executor has run."""
        for number, condition in enumerate(self._calls, 1):
            if np.count_nonzero(values := condition(signals)):
                # NaN, as of a feature that lacks values, ends nothing.
                holds, met = np.abs(values, dtype=np.float64) > 0, signals[_MET]
                signals[_MET] = np.where(holds & among & (met == 0), number, met)

    def any_met(self, signals: Signals) -> bool:
        """Return whether any of the keys has ended."""
        return bool(self._calls and np.count_nonzero(signals[_MET]))

    def met(self, signals: Signals) -> Array:
        """Return for each key the index into `names` of its end, which is 0 while it goes on."""
        return signals[_MET].astype(np.intp) if self else np.zeros(len(signals[TIME]), np.intp)

    def overruled(self, actions: object, ended: Flags) -> Array:
        """Return `actions` with the safe action for the keys that have `ended`."""
        controls = self._controls
        given = controls.shaped(actions, len(ended))
        return np.where(
            ended.reshape(-1, *[1] * (given.ndim - 1)), controls.actions(controls.safe), given
        )
