"""What a fault does to its instance and to the others. The reference is `SyncVectorEnv`."""

import os
import signal
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from troubled import Brittle, Doomed, Forgetful, Leaky, Legacy, Rich, Walk, assert_same, one_doomed

import simduct as sd
from simduct.faults import counting
from simduct.testing.faults import KINDS

MISHAPS = KINDS | {"hang in C": "timeout"}
Long = partial(Walk, 40)


class Twins:
    """A supervised batch beside one that never faults."""

    def __init__(self, ours, make=Walk):
        self.ours = ours
        self.theirs = SyncVectorEnv([make] * ours.num_envs, autoreset_mode=ours.autoreset_mode)
        self.ours.action_space.seed(0)
        self.both("reset", seed=0)

    def both(self, method, *arguments, **keywords):
        return [getattr(each, method)(*arguments, **keywords) for each in (self.ours, self.theirs)]

    def step(self, steps=1, *, but=()):
        """All instances `but` those must agree. Returns our last results."""
        for _ in range(steps):
            ours, theirs = self.both("step", self.ours.action_space.sample())
            for index in set(range(self.ours.num_envs)) - set(but):
                assert_same(*(self.own(results, index) for results in (ours, theirs)))
            if self.ours.autoreset_mode is AutoresetMode.DISABLED:
                for envs, (_, _, terminated, truncated, _) in (
                    (self.ours, ours),
                    (self.theirs, theirs),
                ):
                    if (terminated | truncated).any():
                        envs.reset(options={"reset_mask": terminated | truncated})
        return ours

    def own(self, results, index):
        seen = list(gymnasium.vector.utils.iterate(self.ours.observation_space, results[0]))
        return seen[index], *(each[index] for each in results[1:4])


def faulted(results):
    return {i: kind for i, kind in enumerate(results[4].get("fault", ())) if kind}


@pytest.mark.slow
@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_fault_truncates_one_instance_and_replay_keeps_the_rest_identical(
    supervise, fuse, mishap
):
    envs = supervise(one_doomed(fuse), replay=True, step_timeout=1.5)
    twins = Twins(envs)
    while (last := twins.step(13))[3][1]:  # Into a later episode, which no seed was given for.
        pass
    fuse.write_text(mishap)
    results = twins.step(but=[1])
    assert faulted(results) == {1: MISHAPS[mishap]}
    assert_same(twins.own(results, 1), (last[0][1], np.float64(0), np.False_, np.True_))
    observations, rewards, _, truncated, infos = twins.step(but=[1])
    assert (observations[1, 1], rewards[1], truncated[1], infos["_start"][1]) == (0, 0, False, True)
    assert np.isfinite(twins.step(25, but=[1])[0]).all()
    assert envs.faults == {MISHAPS[mishap]: 1}
    assert "residual is growing" in envs.incidents[0].read_text()


@pytest.mark.parametrize("mode", [AutoresetMode.SAME_STEP, AutoresetMode.DISABLED])
def test_the_other_autoreset_modes_and_spaces(supervise, fuse, mode):
    twins = Twins(supervise(one_doomed(fuse, make=Rich), replay=True, autoreset_mode=mode), Rich)
    last = twins.step(3)
    fuse.write_text("kill")
    results = twins.step(but=[1])
    assert faulted(results) == {1: "crash"}
    if mode is AutoresetMode.SAME_STEP:
        assert data_equivalence(results[4]["final_obs"][1], twins.own(last, 1)[0], exact=True)
        assert results[4]["final_info"]["fault"][1] == "crash"
        assert results[0]["word"][1] == "a"
    twins.step(25, but=[1])


def test_without_replay_neighbours_are_truncated_and_other_workers_untouched(supervise, fuse):
    twins = Twins(envs := supervise(one_doomed(fuse)))
    last, pids = twins.step(3), envs.get_attr("pid")
    fuse.write_text("segfault")
    observations, rewards, terminated, truncated, _ = results = twins.step(but=[0, 1, 2])
    assert faulted(results) == dict.fromkeys([0, 1, 2], "crash")
    assert np.array_equal(observations[:3], last[0][:3])
    assert not np.any([rewards[:3], terminated[:3], ~truncated[:3]])
    twins.step(20, but=[0, 1, 2])
    assert [old == new for old, new in zip(pids, envs.get_attr("pid"), strict=True)].count(
        True
    ) == 3
    assert envs.faults == {"crash": 3}
    assert len(envs.incidents) == 1


@pytest.mark.slow
def test_a_run_with_faults_repeats_for_any_number_of_workers(supervise):
    def run(workers):
        envs = supervise([Brittle] * 4, workers=workers, replay=True)
        envs.set_attr("mishap", ["nan observation", "exception", "exit", "infinite reward"])
        envs.reset(seed=5)
        return [envs.step(np.full((4, 1), 1.0 * (step < 10))) for step in range(16)]

    assert_same(one := run(1), run(2))
    # One worker died in the very step in which its other instances faulted, and hid none of them.
    assert faulted(one[3]) == {0: "diverged", 1: "error", 2: "crash", 3: "diverged"}


@pytest.mark.parametrize(
    ("make", "options"), [(Forgetful, {}), (Long, {"replay_steps": 4})], ids=["differs", "too long"]
)
def test_what_cannot_be_replayed_is_truncated(supervise, fuse, make, options, caplog):
    envs = supervise(one_doomed(fuse, count=2, make=make), workers=1, replay=True, **options)
    envs.reset(seed=0)
    for _ in range(5):
        envs.step(np.zeros((2, 1)))
    fuse.write_text("kill")
    assert faulted(envs.step(np.zeros((2, 1)))) == {0: "crash", 1: "crash"}
    assert ("step 1 came out differently" in caplog.text) == (make is Forgetful)


def test_replay_repeats_options_assignments_and_calls(supervise, fuse):
    twins = Twins(supervise(one_doomed(fuse, make=Long), replay=True), Long)
    twins.both("set_attr", "gain", 3)
    twins.both("reset", options={"position": 2.0})
    twins.step(70 // 3)
    twins.both("call", "push", 5)
    twins.step(2)
    twins.both("set_attr", "gain", -2)
    fuse.write_text("kill")
    assert faulted(twins.step(but=[1])) == {1: "crash"}
    twins.step(70, but=[1])
    assert twins.ours.get_attr("gain") == (-2,) * 6


@pytest.mark.parametrize(
    ("blow", "kind"), [(signal.SIGKILL, "crash"), (signal.SIGSTOP, "timeout")], ids=["kill", "stop"]
)
def test_a_worker_that_is_hit_between_steps(supervise, blow, kind):
    twins = Twins(envs := supervise([Walk] * 6, replay=True, step_timeout=1.5))
    twins.step(2)
    os.kill(envs.get_attr("pid")[5], blow)
    assert faulted(twins.step(but=[3])) == {3: kind}
    twins.step(20, but=[3])


@pytest.mark.parametrize("mishap", ["segfault", "exception", "nan observation", "hang"])
@pytest.mark.slow
def test_a_faulted_reset_is_retried_from_the_same_start(supervise, fuse, mishap):
    twins = Twins(envs := supervise(one_doomed(fuse, "reset"), replay=True, reset_timeout=1.5))
    fuse.write_text(mishap)
    twins.step(25)
    assert envs.faults == {KINDS[mishap]: 1}


def test_a_crash_in_a_reset_loses_no_neighbours_place_in_its_random_stream(supervise, fuse):
    twins = Twins(supervise(one_doomed(fuse, "reset", at=2), replay=True))
    twins.step(3)
    fuse.write_text("kill")
    assert_same(*(each[0][:2] for each in twins.both("reset")))
    twins.step(10, but=[2])


def test_a_crash_while_rendering_is_reported_by_the_next_step(supervise, fuse):
    twins = Twins(envs := supervise(one_doomed(fuse, "render"), replay=True))
    twins.step(2)
    fuse.write_text("segfault")
    ours, theirs = twins.both("render")
    assert [a == b for a, b in zip(ours, theirs, strict=True)] == [i != 1 for i in range(6)]
    assert faulted(twins.step(but=[1])) == {1: "crash"}
    assert envs.faults == {"crash": 1}
    assert "nan" not in envs.render()[1]
    twins.step(15, but=[1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mishap", "words"),
    [
        ("exception", ["in risk", "RuntimeError: The solver gave up."]),
        ("segfault", ["SIGSEGV", "in risk"]),
        ("exit", ["exited with status 3"]),
        ("hang", ["start_timeout of 8 s", "in suffer"]),
    ],
)
def test_a_failure_at_start_up_raises_with_all_that_is_known(fuse, mishap, words):
    fuse.write_text(mishap)
    patience = {"start_timeout": 8} if mishap == "hang" else {}
    with pytest.raises(sd.FaultError, match="Instance 1 could not be started") as raised:
        sd.supervise(one_doomed(fuse, "open", count=2), workers=1, **patience)
    for part in (*words, "residual is growing"):
        assert part in str(raised.value)


@pytest.mark.parametrize(("moment", "mishap"), [("step", "segfault"), ("reset", "exception")])
@pytest.mark.slow
def test_faults_that_keep_coming_raise_and_a_reset_recovers(supervise, fuse, moment, mishap):
    envs = supervise(one_doomed(fuse, moment, count=2, last=True), fault_limit=3, workers=1)
    fuse.write_text(mishap)

    def run():
        envs.reset(seed=0)
        for _ in range(10):
            envs.step(np.zeros((2, 1)))

    with pytest.raises(
        sd.FaultError, match=r"(?s)3 episodes in a row.*in risk.*residual is growing"
    ):
        run()
    fuse.unlink()
    before = envs.faults
    run()
    assert envs.faults == before


@pytest.mark.slow
def test_a_worker_that_keeps_dying_raises_whichever_instance_is_blamed(supervise, fuse):
    envs = supervise([partial(Doomed, fuse, "reset", last=True)] * 8, workers=1, fault_limit=2)
    fuse.write_text("kill")
    with pytest.raises(sd.FaultError, match=r"died more than 2 times.*SIGKILL"):
        envs.reset(seed=0)
    assert envs.faults == {"crash": 3}


@pytest.mark.slow
def test_repeated_faults_bring_pauses_a_new_instance_and_then_a_new_worker(supervise, monkeypatch):
    envs, pauses = supervise([Brittle], incidents=False), []
    monkeypatch.setattr("simduct.workers.group.sleep", pauses.append)
    seen = []
    for _ in range(6):
        envs.reset(seed=0)
        seen.append((*envs.get_attr("pid"), *envs.get_attr("resets")))
        for _ in range(4):
            envs.step(np.ones((1, 1)))
    pids, resets = zip(*seen, strict=True)
    assert resets == (1, 2, 1, 1, 1, 1)
    assert pids.count(pids[0]) == 5
    assert pauses == [0.01, 0.02, 0.04, 0.08]


def test_an_observation_that_does_not_fit_is_an_error(supervise):
    wrong = gymnasium.wrappers.TransformObservation
    envs = supervise([lambda: wrong(Walk(), lambda seen: seen[:1], None)], fault_limit=1)
    with pytest.raises(sd.FaultError, match=r"has the shape \(1,\), but its space has \(2,\)"):
        envs.reset()


def test_a_nan_is_found_in_any_part_of_an_observation(supervise, caplog):
    envs = supervise([Rich], fault_limit=1)
    with pytest.raises(sd.FaultError, match=r"observation\['parts'\]\[1\]\[0\] is nan"):
        envs.reset(options={"position": np.nan})


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.slow
def test_recycling_by_count_changes_no_result(supervise, mode):
    twins = Twins(envs := supervise([Walk] * 3, workers=1, recycle_episodes=2, autoreset_mode=mode))
    twins.both("set_attr", "gain", 2)
    pids = set()
    for _ in range(50):
        twins.step()
        pids.update(envs.get_attr("pid"))
        assert max(envs.get_attr("resets")) <= 2
    assert len(pids) >= 3
    assert not envs.faults


@pytest.mark.slow
def test_recycling_by_memory_changes_no_result(supervise):
    twins = Twins(envs := supervise([Leaky], recycle_megabytes=130))
    first = envs.get_attr("pid")
    twins.step(12)
    assert envs.get_attr("resets") == (2,)  # A hot reset.
    twins.step(70)
    assert envs.get_attr("pid") != first


@pytest.mark.slow
def test_simducts_own_environments_are_recycled_unchanged(supervise):
    make = partial(sd.make, "simduct/CartPole-v0", compile=False)
    Twins(supervise([make], recycle_episodes=2), make).step(90)


@pytest.mark.slow
def test_an_attribute_that_only_a_reset_creates_is_not_shadowed_in_a_new_worker(supervise):
    make = partial(gymnasium.make, "Pendulum-v1", max_episode_steps=3)
    twins = Twins(supervise([make], recycle_episodes=1), make)
    for _ in range(2):
        twins.both("set_attr", "state", [np.array([1.0, 0.0])])
        twins.step(5)


@pytest.mark.slow
def test_recycling_carries_over_any_kind_of_generator_and_draws_between_episodes(supervise):
    twins = Twins(supervise([Legacy], recycle_episodes=1), Legacy)
    for _ in range(2):
        while not twins.step()[3][0]:
            pass
        twins.both("call", "draw")
    twins.step(3)
    assert_same(*twins.both("reset"))  # In mid-episode.


@pytest.mark.slow
def test_an_instance_that_fails_to_reopen_takes_the_blame_alone(supervise, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    factories = [partial(Doomed, first, "open"), partial(Doomed, second), Walk]
    twins = Twins(envs := supervise(factories, workers=1, replay=True))
    twins.step(2)
    first.write_text("exit")
    second.write_text("kill")
    assert faulted(twins.step(but=[0, 1])) == {0: "crash", 1: "crash"}
    assert len(envs.incidents) == 2


@pytest.mark.slow
def test_a_crash_while_closing_is_counted_and_changes_no_result(supervise, fuse):
    twins = Twins(envs := supervise([partial(Doomed, fuse, "close")], recycle_episodes=1))
    twins.step(2)
    fuse.write_text("segfault")
    assert_same(*twins.both("reset"))
    assert (envs.faults, len(envs.incidents)) == ({"crash": 1}, 1)


@pytest.mark.slow
def test_the_budget_also_ends_crashes_that_take_turns(supervise, tmp_path):
    fuses = [tmp_path / name for name in "ab"]
    envs = supervise([partial(Doomed, each) for each in fuses], workers=1, fault_limit=2)

    def run():
        for turn in range(3):
            envs.reset()
            fuses[turn % 2].write_text("kill")
            envs.step(np.zeros((2, 1)))

    with pytest.raises(sd.FaultError, match="2 episodes in a row"):
        run()


@pytest.mark.slow
def test_a_call_that_always_crashes_ends_with_the_budget(supervise, fuse):
    envs = supervise([partial(Doomed, fuse, "render", last=True)], fault_limit=3)
    envs.reset()
    fuse.write_text("kill")
    with pytest.raises(sd.FaultError, match="a call after the reset"):
        envs.render()


def test_an_environments_own_fault_key_is_no_fault(supervise, fuse):
    class Inverter(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"fault": 0}

    envs = supervise([lambda: Inverter(Walk()), partial(Doomed, fuse)], workers=1)
    envs.reset(seed=0)
    assert not counting.faulted(envs.step(np.zeros((2, 1)))[4]).any()
    fuse.write_text("exception")
    assert counting.faulted(envs.step(np.zeros((2, 1)))[4]).tolist() == [False, True]


def test_a_bad_option_of_reset_is_bad_input(supervise):
    envs = supervise([partial(gymnasium.make, "Pendulum-v1")] * 2, workers=1, incidents=False)
    with pytest.raises(sd.InputError, match=r"(?s)refuses the options.*'x_init'.*ValueError"):
        envs.reset(seed=0, options={"x_init": "upright"})
    assert envs.faults == {"error": 4}
    Twins(envs, partial(gymnasium.make, "Pendulum-v1")).step(3)
