"""A task together with all that the commands need to train and verify a policy on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

from simduct.core.errors import InputError, suggest
from simduct.core.formula import Function
from simduct.core.model import Model
from simduct.core.preset import Preset
from simduct.core.task import Task
from simduct.core.values import require_name
from simduct.core.verification.cases import Case
from simduct.core.verification.requirements import Requirement, Tolerance, check_declarations


@dataclass(frozen=True)
class Controller:
    """A scripted controller with options, such as a memory for a PI controller's integral.

    Args:
        function: Reads observed signals and its memory by name, in the task's units. It returns
            the command for each action, and then the new value of each memory.
        memory: The names of the numbers that it keeps. Each is 0 when an episode starts.
        compile: If False, the function always runs as plain Python. Otherwise it is compiled for
            scoring on a compiled model, if it can be.
    """

    function: Function
    _: KW_ONLY
    memory: Sequence[str] = ()
    compile: bool = True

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
            Each of those may be a function that makes the model when it is first chosen.
        scripted: A baseline to compare learned policies with: a function from observed signals to
            commands, or a `Controller`.
        preset: How to train.
        cases: The tests that `simduct verify` runs, by name.
        requirements: The limits that the responses in those cases must keep to.
        tolerances: How far parameters may be from their nominal values, as in
            `{"inductance": "20%", "supply": ("11 V", "13 V")}`.
        waived: The warnings of `simduct check` that are intended: each code, and the reason.
        compile: If false, its functions always run as plain Python, in the commands too.
    """

    task: Task
    model: Model | Mapping[str, Model | Callable[[], Model]]
    _: KW_ONLY
    scripted: Function | Controller | None = None
    preset: Preset = field(default_factory=Preset)
    cases: Mapping[str, Case] = field(default_factory=dict)
    requirements: Sequence[Requirement] = ()
    tolerances: Mapping[str, Tolerance] = field(default_factory=dict)
    waived: Mapping[str, str] = field(default_factory=dict)
    compile: bool = True
    made: dict[str, Model] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.task, Task):
            raise InputError(f"Expected a Task and then its model, not {self.task!r} first.")
        if not isinstance(self.preset, Preset):
            raise InputError(f"preset must be a Preset, not {self.preset!r}.")
        if not (isinstance(self.waived, Mapping) and all(self.waived.values())):
            raise InputError(f"waived must map codes to reasons, not {self.waived!r}.")
        check_declarations(self.cases, self.requirements, self.tolerances)
        if not self.models:
            _require_model(None)
        for name, model in self.models.items():
            if model is self.model or isinstance(model, Model) or not callable(model):
                self.made[name] = _require_model(model)

    @property
    def models(self) -> Mapping[str, Model | Callable[[], Model]]:
        if isinstance(self.model, Mapping):
            return self.model
        return {type(self.model).__name__.lower(): self.model}

    def choose(self, model: Model | str | None) -> Model:
        """Return the model of that name, the default model for None, or else `model` itself."""
        if not isinstance(name := next(iter(self.models)) if model is None else model, str):
            return _require_model(name)
        if name not in self.models:
            raise InputError(f'This task has no model "{name}". {suggest(name, self.models)}')
        if name not in self.made and callable(make := self.models[name]):
            self.made[name] = _require_model(make())
        return self.made[name]


def _require_model(model: object) -> Model:
    if not isinstance(model, Model):
        raise InputError(
            f"A task needs a model, such as Equations(...), to run on; {model!r} is none. "
            'A model has an "interface" and an "open" method.'
        )
    return model
