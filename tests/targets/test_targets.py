import textwrap

import gymnasium
import pytest

import simduct as sd
from simduct.targets.finding import find_target

OWN = """
    import gymnasium
    import numpy as np
    from gymnasium.envs.classic_control import PendulumEnv

    class Heavy(PendulumEnv):
        pass

    def build(g):
        return Heavy(g=g)

    gymnasium.register("Heavy-v0", Heavy, kwargs={"g": 30.0})
"""


@pytest.fixture
def own(tmp_path):
    (file := tmp_path / "own.py").write_text(textwrap.dedent(OWN))
    yield file
    gymnasium.registry.pop("Heavy-v0", None)


def test_a_file_stands_for_the_one_environment_that_it_defines(own):
    assert find_target(str(own)).factory.__name__ == "Heavy"


def test_an_id_that_a_file_registers_reaches_the_workers(own):
    envs = find_target(f"{own}:Heavy-v0").make(1)
    assert envs.get_attr("g") == (30.0,)
    envs.close()


@pytest.mark.parametrize(
    ("name", "message"),
    [("build", "functools.partial"), ("build(g=3)", "functools.partial"), ("x", "from: Heavy.$")],
)
def test_a_name_that_will_not_do_gets_a_remedy(own, name, message):
    with pytest.raises(sd.InputError, match=message):
        find_target(f"{own}:{name}")


def test_a_simulators_file_is_no_target(tmp_path):
    (file := tmp_path / "arm.urdf").touch()
    with pytest.raises(sd.InputError, match="needs a task too"):
        find_target(str(file))


def test_a_relative_path_in_a_file_elsewhere_is_explained(tmp_path):
    (file := tmp_path / "far.py").write_text("open('table.csv')")
    with pytest.raises(sd.InputError, match=r"line 1.*\n.*Path\(__file__\)"):
        find_target(str(file))


def test_a_file_with_several_problems_is_refused_and_suggests_the_usual_name(tmp_path):
    (file := tmp_path / "two.py").write_text(
        "from simduct.tasks import cartpole, pendulum\n"
        "other, problem = cartpole.problem, pendulum.problem\n"
    )
    with pytest.raises(sd.InputError, match=r"as in two\.py:problem\. It has: other, problem"):
        find_target(str(file))
