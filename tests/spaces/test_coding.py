"""A space that no network can take is refused with its name and a remedy, by every learner."""

import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from plants import simduct

import simduct as sd
from simduct.data.writing import DatasetWriter
from simduct.spaces.coding import flat_size, flatten

BOX = spaces.Box(0, 1, (2,))


class Sentences(spaces.Space):
    """Like MiniGrid's mission: a space of the environment's own, which Gymnasium cannot flatten."""

    def sample(self, mask=None):
        return "go"

    def contains(self, x):
        return x == "go"

    def __eq__(self, other):
        return isinstance(other, Sentences)


class Errand(gymnasium.Env):
    observation_space = spaces.Dict(image=BOX, mission=Sentences())
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"image": np.zeros(2, "f"), "mission": "go"}, {}

    def step(self, action):
        return self.reset()[0], float(action), True, False, {}


def filtered():
    return gymnasium.wrappers.FilterObservation(Errand(), ["image"])


@pytest.mark.parametrize(
    "part",
    [
        Sentences(),
        spaces.Text(4),
        spaces.Sequence(BOX),
        spaces.Graph(BOX, None),
        spaces.OneOf([BOX]),
    ],
    ids=lambda part: type(part).__name__,
)
def test_the_part_that_is_no_array_is_named(part):
    nested = spaces.Dict(seen=BOX, told=spaces.Tuple([BOX, part]))
    for attempt in (flat_size, functools.partial(flatten, batch=None)):
        with pytest.raises(
            sd.InputError, match=rf"observation, whose space is {type(part).__name__}"
        ):
            attempt(part)
        with pytest.raises(sd.InputError, match=r"observation\['told'\]\[1\].*env, \['seen'\]\)"):
            attempt(nested)


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", [["train"], ["train", "--algo", "dqn"], ["tune", "--trials", 1]], ids=str
)
def test_a_command_refuses_it_and_takes_the_remedy(command, tmp_path):
    short = "--steps", 64, "--workers", 1, "--json"
    refusal = simduct(*command, f"{__file__}:Errand", "--out", tmp_path / "a", *short, status=2)
    assert "FilterObservation(env, ['image'])" in refusal["error"]
    if command == ["train"]:
        simduct(*command, f"{__file__}:filtered", "--out", tmp_path / "a", "--episodes", 2, *short)


@pytest.mark.parametrize("side", ["take", "act in"])
def test_a_dataset_with_text_is_refused(side, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    text, numbers = (spaces.Text(4), ["go"] * 2), (BOX, np.zeros((2, 2)))
    seen, taken = (text, numbers) if side == "take" else (numbers, text)
    with DatasetWriter("errands-v0", seen[0], taken[0]) as writer:
        writer.write(seen[1], taken[1][:1], [1], [True], [False])
    given = "--dataset", "errands-v0", "--algo", "bc", "--out", tmp_path / "run", "--json"
    assert f"A policy cannot {side}" in simduct("train", *given, status=2)["error"]
