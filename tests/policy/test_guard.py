import numpy as np
import pytest
from deployed import (
    EDGE,
    LINE,
    Graph,
    assert_same_commands,
    exported,
    guard_by_formula,
    policy_for,
    random_policy,
    save_run,
)
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from hypothesis import assume, given
from hypothesis import strategies as st
from plants import SLIDER, python, simduct, slider_task
from scipy.special import logit

import simduct as sd
from simduct.data.writing import DatasetWriter


@pytest.fixture(scope="module", autouse=True)
def datasets(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MINARI_DATASETS_PATH", str(tmp_path_factory.mktemp("datasets")))
        yield


def write(name, observations, actions, play, episodes=150):
    """`play` gives observations, actions for all but the last, and which of those are fatal."""
    random = np.random.default_rng(0)
    with DatasetWriter(name, observations, actions) as writer:
        for _ in range(episodes):
            seen, taken, fatal = play(random)
            steps = fatal.argmax() + 1 if fatal.any() else len(fatal)
            cut = (np.arange(steps) == steps - 1) & ~fatal[:steps]
            if isinstance(seen, dict):
                seen = {key: part[: steps + 1] for key, part in seen.items()}
            else:
                seen = seen[: steps + 1]
            writer.write(seen, taken[:steps], np.zeros(steps), fatal[:steps], cut)
    return name


def cliff(random):
    """Actions lie from 0.2 below the observation to 0.35 above. More than `EDGE` above is fatal."""
    seen = random.uniform(-0.5, 0.5, (41, 1)).astype(np.float32)
    above = random.uniform(-0.2, 0.35, (40, 1)).astype(np.float32)
    return seen, seen[:-1] + above, above[:, 0] > EDGE


@pytest.fixture(scope="module")
def fitted(datasets):
    return sd.Guard(write("cliff-v0", LINE, LINE, cliff))


@pytest.fixture
def guard():
    return guard_by_formula()


@given(seen=st.floats(-0.6, 0.6), action=st.floats(-3, 3), threshold=st.floats(0.01, 0.99))
def test_an_action_is_moved_just_until_its_risk_is_the_threshold(seen, action, threshold):
    guard = guard_by_formula()
    guard.threshold, room = threshold, EDGE + logit(threshold) / 40
    assume(abs(seen) + room < 1)
    (taken,) = guard([seen], [action])
    assert taken == pytest.approx(np.clip(action, seen - room, seen + room), abs=1e-6)
    assert taken == action or guard.risk([seen], [taken]) == pytest.approx(threshold, abs=1e-5)
    assert (guard.seen, guard.changed) == (1, taken != action)


@pytest.mark.slow
@given(seen=st.floats(-0.45, 0.45), action=st.floats(-3, 3))
def test_once_fitted_it_keeps_short_of_the_cliff_and_near_the_data(fitted, seen, action):
    (taken,) = fitted([seen], [action])
    asked, above = action - seen, taken - seen
    assert -0.35 < above < EDGE
    if -0.15 < asked < 0.2:
        assert taken == action
    elif asked >= 0.2:
        assert 0.2 <= above <= asked
    assert np.isnan(fitted.risk([seen + 2], [action]))


def test_a_batch_gives_what_its_rows_give_and_is_counted(guard):
    seen, asked = np.float32([[0], [0.2], [-0.3], [4]]), np.float32([[0.1], [0.9], [-1], [0.9]])
    taken = guard(seen, asked)
    assert (guard.seen, guard.changed, guard.unfamiliar) == (4, 2, 1)
    assert taken.dtype == np.float32
    assert (taken == asked).ravel().tolist() == [True, False, False, True]
    assert asked[1] == np.float32(0.9)
    np.testing.assert_allclose(taken, [guard(*row) for row in zip(seen, asked, strict=True)], 1e-6)
    np.testing.assert_allclose(guard.risk(seen, asked), [0, 1, 1, np.nan], atol=0.05)


@pytest.mark.parametrize(
    ("seen", "action", "message"),
    [
        ([0, 0], [0], "observations from Box"),
        ([np.nan], [0], "NaN"),
        ([[0], [0]], [0], r"shape \(2, 1\)"),
        ([0], "left", "shape"),
        ([0], [np.inf], "finite"),
    ],
)
def test_bad_input_is_explained(guard, seen, action, message):
    with pytest.raises(sd.InputError, match=message):
        guard(seen, action)
    assert guard.seen == 0


@pytest.mark.slow
def test_a_dataset_must_be_there_and_be_enough():
    with pytest.raises(sd.InputError, match="no dataset"):
        sd.Guard("missing-v0")
    with pytest.raises(sd.InputError, match="needs 100 transitions"):
        sd.Guard(write("short-v0", LINE, LINE, cliff, episodes=1))


TASK = slider_task(
    actions={"speed": sd.Signal("cm/s", -50, 30, slew=80)},
    observations={"position": sd.Signal("m", -5, 5)},
    start={"position": sd.Uniform(-6, 6, "m")},
    dtype="float32",
)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_in_a_graph_it_does_the_same(guard, tmp_path, dtype):
    graph = exported(tmp_path, policy := policy_for(TASK), TASK, guard=guard, dtype=dtype)
    assert guard.seen == 0
    envs = sd.make_vec(TASK, SLIDER, 64, compile=False)
    assert_same_commands(graph, envs, lambda seen: guard(seen, policy(seen)), steps=4)
    assert 0 < guard.changed < guard.seen - guard.unfamiliar < guard.seen

    seen = np.float32(envs.signals()["position"][:, None] / 5).clip(-1, 1)
    flags = graph(position=envs.signals()["position"], previous_speed=np.zeros(64))
    assert (flags["guarded"] == (guard(seen, policy(seen)) != policy(seen))[:, 0]).all()
    assert flags["familiar"][np.abs(seen[:, 0]) < 0.5].all()
    assert not flags["familiar"][np.abs(seen[:, 0]) > 0.8].any()


def test_it_is_not_exported_with_a_policy_for_other_spaces(guard, tmp_path):
    with pytest.raises(sd.InputError, match='action space of "cliff-v0"'):
        exported(tmp_path, random_policy(LINE, spaces.Box(-2, 2, (1,))), guard=guard)


@pytest.mark.slow
def test_the_command_fits_the_same_guard_each_time(fitted, tmp_path):
    run, files = save_run(tmp_path, policy_for(TASK), TASK), [tmp_path / "a", tmp_path / "b"]
    for file in files:
        assert "guarded" in simduct("export", run, "--out", file, "--guard", "cliff-v0")
    assert files[0].read_bytes() == files[1].read_bytes()
    settings = {"dataset_id": "cliff-v0", "threshold": 0.25, "avoid_ends": True}
    assert Graph(files[0]).about["guard"] == settings


@pytest.mark.slow
def test_where_ending_is_the_goal_only_strays_are_moved(fitted):
    lenient = sd.Guard("cliff-v0", avoid_ends=False)
    assert lenient([0], [0.33]) == 0.33
    assert 0.33 < lenient([0], [0.9]) < 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    "actions",
    [spaces.Discrete(4, start=1), spaces.MultiDiscrete([3, 4]), spaces.MultiBinary(3)],
    ids=lambda space: type(space).__name__,
)
def test_a_fatal_choice_is_replaced_by_the_commonest(actions, tmp_path):
    """The last element's highest choice is fatal in gear 1, and its lowest is the commonest."""
    observations = spaces.Dict(gear=spaces.Discrete(2), level=LINE)
    (many := batch_space(actions, 20)).seed(0)
    lowest, highest = (end(many.sample().reshape(20, -1)[:, -1]) for end in (min, max))

    def play(random):
        seen = {"gear": random.integers(2, size=21), "level": np.float32(random.random((21, 1)))}
        last = (taken := many.sample()).reshape(20, -1)[:, -1]
        last[random.random(20) < 0.5] = lowest
        return seen, taken, (last == highest) & (seen["gear"][:-1] == 1)

    guard = sd.Guard(write(f"{type(actions).__name__}-v0", observations, actions, play, 300))
    seen, asked, fatal = play(np.random.default_rng(1))
    seen = {key: part[:-1] for key, part in seen.items()}
    taken = guard(seen, asked)
    assert guard.changed == fatal.sum() > 0
    assert (taken[~fatal] == asked[~fatal]).all()
    assert (taken.reshape(20, -1)[fatal, -1] == lowest).all()
    with pytest.raises(sd.InputError, match="actions from"):
        guard(seen, asked + 9)

    policy = random_policy(observations, actions, seed=2)
    outputs = exported(tmp_path, policy, guard=guard)(
        observation_gear=seen["gear"], observation_level=seen["level"]
    )
    assert (outputs["action"] == guard(seen, policy(seen))).all()


@pytest.mark.slow
def test_one_stray_element_among_several_is_brought_back(tmp_path):
    """The data holds one observation and one action constant, and the actions have no limits."""
    observations, actions = spaces.Box(-9, 9, (2,)), spaces.Box(-np.inf, np.inf, (3,))

    def play(random):
        seen = np.float32(np.column_stack([random.uniform(-1, 1, 41), np.full(41, 0.7)]))
        taken = seen[:-1, :1] * [1, -1, 0] + random.normal(0, [0.05, 0.05, 0], (40, 3)) + [0, 0, 5]
        return seen, np.float32(taken), np.zeros(40, bool)

    guard = sd.Guard(write("several-v0", observations, actions, play))
    assert guard([0.5, 0.7], [0.52, -0.5, 5]).tolist() == [0.52, -0.5, 5]
    for stray in ([0.5, 1, 5], [0.5, -0.5, 5.9], [40, -0.5, 5]):
        np.testing.assert_allclose(guard([0.5, 0.7], stray), [0.5, -0.5, 5], atol=0.4)
    exported(tmp_path, random_policy(observations, actions), guard=guard)


@pytest.mark.slow
def test_the_commands_start_without_loading_what_they_need():
    code = "import simduct.cli, sys; print(*{'onnx', 'onnxruntime', 'minari'} & set(sys.modules))"
    done = python("-c", code)
    assert (done.returncode, done.stdout.strip()) == (0, "")
