"""A task together with all that the commands need to train and judge a policy on it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from simduct.core.errors import InputError, suggest
from simduct.core.formula import Function
from simduct.core.model import Model
from simduct.core.preset import Preset
from simduct.core.task import Task
from simduct.core.values import require_name


@dataclass(frozen=True)
class Controller:
    """A scripted controller that remembers something, such as a PI controller's integral.

    Args:
        function: Reads observed signals and its memory by name, in the task's units. It returns
            the command for each action, and then the new value of each memory.
        memory: The names of the numbers that it keeps. Each is 0 when an episode starts.
    """

    function: Function
    _: KW_ONLY
    memory: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.memory, str):
            raise InputError(f'memory is a list of names: write ["{self.memory}"].')
        for name in self.memory:
            require_name("The controller's memory", name)


@dataclass(frozen=True, eq=False)
class Problem:
    """A task with its model: what `simduct train file.py:name` takes.

    Args:
        task: What to learn.
        model: What to learn it on; or several by name, of which the first is the default.
        scripted: The rival of a learned policy: a function from observed signals to commands,
            or a `Controller`.
        preset: How to train.
    """

    task: Task
    model: Model | Mapping[str, Model]
    _: KW_ONLY
    scripted: Function | Controller | None = None
    preset: Preset = field(default_factory=Preset)

    def __post_init__(self) -> None:
        if not isinstance(self.task, Task):
            raise InputError(f"Expected a Task and then its model, not {self.task!r} first.")
        if not isinstance(self.preset, Preset):
            raise InputError(f"preset must be a Preset, not {self.preset!r}.")
        for model in self.models.values() or [None]:
            _require_model(model)

    @property
    def models(self) -> Mapping[str, Model]:
        if isinstance(self.model, Mapping):
            return self.model
        return {type(self.model).__name__.lower(): self.model}

    def choose(self, model: Model | str | None) -> Model:
        """The model of that name, the default one for None, or else `model` itself."""
        if model is None:
            return next(iter(self.models.values()))
        if not isinstance(model, str):
            return _require_model(model)
        if model not in self.models:
            raise InputError(f'This task has no model "{model}". {suggest(model, self.models)}')
        return self.models[model]


def _require_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise InputError(
            f"A task needs a model, such as Equations(...), to run on; {model!r} is none. "
            'A model has an "interface" and an "open" method.'
        )
    return model
