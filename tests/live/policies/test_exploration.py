"""Random orders reach a real executor only when the command asks for them."""

import pytest
from plants import simduct
from shop import journal, shop, shop_data

import simduct as sd
from simduct import live


@pytest.fixture
def sent():
    return []


@pytest.fixture
def run(tmp_path, sent):
    """Runs the loop on so many orders. The scripted policy offers 1."""
    executor = live.Executor(lambda order: sent.append(order.commands["offer"]), oldest=None)

    def run(count, **options):
        data = shop_data(tmp_path, [(k, "u", "", 1) for k in range(count)], [(0, "u", "", 0)])
        return live.run(shop(executor=executor), data, tmp_path / "ledger", **options)

    return run


def test_a_random_incumbent_from_paper_is_executed_only_if_named_again(run, sent):
    run(3, policy="random")
    with pytest.raises(sd.InputError, match="random orders"):
        run(6, execute=True)
    assert not sent
    run(6, execute=True, policy="random")
    assert len({*sent}) == 3


def test_a_rollback_to_the_random_policy_fails_safe(run, sent, tmp_path):
    def watch(decisions, _):
        if decisions == 5:
            simduct("rollback", tmp_path / "ledger")

    run(3, policy="random")
    run(8, execute=True, policy="scripted", watch=watch)
    assert sent == [1, 1, 0, 0, 0]
    assert "random orders" in journal(tmp_path / "ledger", "fallback")[0][2]


def test_the_safe_policy_is_never_random():
    with pytest.raises(sd.InputError, match="cannot be random"):
        live.Failsafe(policy="random")
