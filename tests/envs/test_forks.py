"""A forked child works on its own or gets a clear error, and its parent never notices."""

import gc
import os
import subprocess
import textwrap
from contextlib import closing

import gymnasium
import needs
import numpy as np
import pytest
from foreign import Cart
from forking import in_child, is_refusal, needs_fork, outcome
from plants import ROOT, SLIDER, python, slider_task
from served import serving
from troubled import Walk
from wired import STOP, Slider

import simduct as sd
from simduct.data.reading import read_transitions
from simduct.data.recorder import Recording, recorded_spaces
from simduct.data.store import find_dataset
from simduct.data.writing import DatasetWriter

pytestmark = needs_fork

PUSH = np.full((2, 1), 0.25, np.float32)


def assert_same_steps(envs, twin):
    for _ in range(3):
        np.testing.assert_equal(envs.step(PUSH), twin.step(PUSH))


def test_a_child_continues_a_threaded_batch_exactly():
    envs, actions = sd.make_vec(slider_task(), SLIDER, 130, threads=2, compile=False), [[1]] * 130
    envs.reset(seed=0)
    envs.step(actions)
    theirs = in_child(lambda: (envs.step(actions), in_child(lambda: envs.step(actions))))
    np.testing.assert_equal(theirs, (envs.step(actions), envs.step(actions)))


def test_a_child_cannot_use_or_close_supervised_workers(supervise):
    envs, twin = supervise([Walk] * 2), gymnasium.vector.SyncVectorEnv([Walk] * 2)
    envs.reset(seed=0), twin.reset(seed=0)

    def child():
        uses = (envs.step, PUSH), (envs.step, PUSH), (envs.reset,), (envs.set_attr, "x", 1)
        errors = [outcome(*use) for use in (*uses, (envs.render,), (envs.get_attr, "x"))]
        envs.close()
        return errors

    assert all(map(is_refusal, in_child(child)))
    assert_same_steps(envs, twin)
    assert not envs.faults


@pytest.mark.parametrize("threads", [False, True], ids=["workers", "threads"])
def test_a_child_starts_its_own_simulators_with_a_reset(threads):
    model = Cart(thread_safe=threads)
    options = {"compile": False, **({"threads": 2} if threads else {"workers": 1})}
    with closing(sd.make_vec(slider_task(), model, 2, **options)) as envs:
        first = envs.reset(seed=0), envs.step(PUSH), envs.step(PUSH)

        def child():
            refusal = outcome(envs.step, PUSH)
            with closing(envs):
                return refusal, (envs.reset(seed=0), envs.step(PUSH), envs.step(PUSH))

        envs.reset(seed=0), envs.step(PUSH)
        refusal, again = in_child(child)
        assert is_refusal(refusal)
        np.testing.assert_equal(again, first)
        np.testing.assert_equal(envs.step(PUSH), first[2])
        assert not envs.faults


def test_a_child_never_reaches_its_parents_device():
    with Slider() as peer, closing(sd.make(slider_task(), peer.model(), compile=False)) as env:
        env.reset(seed=0)

        def child():
            with closing(env):
                return outcome(env.reset), outcome(env.step, [1])

        heard = set(peer.heard)
        assert all(map(is_refusal, in_child(child)))
        assert set(peer.heard) == heard
        assert "fault" not in env.step([1])[4]
        assert STOP not in {kind for kind, *_ in peer.heard}


WINDOW = """
    import gc, simduct
    from forking import in_child, is_refusal, outcome
    held = [simduct.make("simduct/CartPole-v0", compile=False, render_mode="human")]
    held[0].reset()
    def child():
        error = outcome(held[0].render)
        held.pop().close()
        gc.collect()
        return error
    assert is_refusal(in_child(child))
    assert is_refusal(in_child(lambda: held[0].step(0)))
    for action in (0, 1):
        held[0].step(action)
"""


@needs.screen
@pytest.mark.slow
def test_a_child_leaves_the_window_open():
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as screen:
        try:
            script = f"import os; os.environ['DISPLAY'] = ':{int(screen.stdout.readline())}'"
            done = python("-c", script + textwrap.dedent(WINDOW), cwd=ROOT / "tests")
        finally:
            screen.terminate()
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_child_cannot_use_or_end_a_session_on_a_server():
    twin = gymnasium.make_vec("Pendulum-v1", 2, "sync")
    with serving("Pendulum-v1") as served:
        held = [sd.connect(served.url, 2)]
        held[0].reset(seed=0), twin.reset(seed=0)

        def child():
            errors = [outcome(held[0].step, PUSH), outcome(held[0].reset)]
            held[0].close()
            with closing(sd.connect(served.url)) as own:
                return errors, own.reset(seed=0)[0].shape

        errors, shape = in_child(child)
        assert all(map(is_refusal, errors))
        assert shape == (1, 3)
        in_child(lambda: (held.clear(), gc.collect()))
        assert_same_steps(held[0], twin)
        held[0].close()


ENDINGS = """
    import gc, os, sys, numpy, simduct
    from foreign import Cart
    from plants import slider_task
    from served import serving
    from troubled import Walk
    with serving("Pendulum-v1") as served:
        batches = [
            simduct.supervise([Walk]),
            simduct.make_vec(slider_task(), Cart(), compile=False),
            simduct.connect(served.url),
        ]
        [envs.reset(seed=0) for envs in batches]
        served.process.stdout = served.process.stderr = None
        for ending in ("pass", "[envs.close() for envs in batches]", "del batches; gc.collect()"):
            if not (child := os.fork()):
                served.process.poll()  # The child then leaves the server to its parent.
                exec(ending)
                sys.exit(7)
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
            infos = [envs.step(numpy.zeros((1, 1), "f"))[4] for envs in batches]
            assert not any("fault" in each for each in infos), (ending, infos)
"""


@pytest.mark.slow
def test_a_child_may_exit_close_or_collect_whatever_it_inherited():
    done = python("-c", textwrap.dedent(ENDINGS), cwd=ROOT / "tests")
    assert (done.returncode, done.stderr) == (0, "")


class Forking(Walk):
    """Each step forks a helper that ends with an exception."""

    def step(self, action):
        if not (child := os.fork()):
            raise RuntimeError("The helper has failed.")
        os.waitpid(child, 0)
        return super().step(action)


def test_the_child_of_a_worker_does_not_answer_for_it(supervise):
    envs, twin = supervise([Forking] * 2, workers=1), gymnasium.vector.SyncVectorEnv([Walk] * 2)
    envs.reset(seed=0), twin.reset(seed=0)
    assert_same_steps(envs, twin)


def test_a_child_neither_adds_to_a_recording_nor_unlocks_it(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    envs = sd.make_vec(slider_task(horizon=1), SLIDER, 2, compile=False)
    spaces = recorded_spaces(envs)
    with closing(Recording(envs, DatasetWriter("forked-v0", *spaces))) as recording:
        recording.reset(seed=0)

        def child():
            with closing(recording):
                return outcome(recording.step, -PUSH)

        assert is_refusal(in_child(child))
        assert not find_dataset("forked-v0").episodes
        with pytest.raises(sd.InputError, match="Another simduct"):
            DatasetWriter("forked-v0", *spaces)
        recording.step(PUSH)
    assert read_transitions("forked-v0").actions.tolist() == PUSH.tolist()
