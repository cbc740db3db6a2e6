import copy

import pytest
import torch
from plants import python
from simduct.learn.algorithms.ppo.adam import Adam


@pytest.mark.parametrize("longest", [0.05, float("inf")])
def test_it_steps_as_pytorchs_optimiser_does_after_clipping(longest):
    """The second network takes no part at first, as an actor whose critic is catching up."""
    torch.manual_seed(0)
    ours = torch.nn.ModuleList([torch.nn.Linear(3, 4), torch.nn.Linear(3, 1)])
    theirs, inputs = copy.deepcopy(ours), torch.randn(20, 8, 3)
    adam, reference = Adam(ours.parameters()), torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-5)

    def loss(networks, step):
        return sum(each(inputs[step]).square().mean() for each in networks[: 1 + (step >= 10)])

    for step in range(20):
        size = adam.step(loss(ours, step), 0.01, longest)
        reference.zero_grad()
        loss(theirs, step).backward()
        torch.testing.assert_close(
            size, torch.nn.utils.clip_grad_norm_(theirs.parameters(), longest)
        )
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.slow
def test_training_does_not_load_pytorchs_compiler(tmp_path):
    script = (
        "import sys; from simduct_command import app\n"
        "app(sys.argv[1:], standalone_mode=False); print('torch._dynamo' in sys.modules)"
    )
    short = "--steps", "1", "--episodes", "1", "--no-report", "--no-videos"
    done = python("-c", script, "train", "simduct/Pendulum-v0", "--out", tmp_path, *short)
    assert done.stdout.split()[-1] == "False", done.stderr
