"""The transitions of an instance's state, against the table that the architecture page draws."""

import copy
import random

import pytest

from simduct.faults.failure import Failure
from simduct.workers.instance_state import InstanceStates, Phase, TransitionError

CLOSED, NEEDS_RESET, ACTIVE, LOST = Phase
CRASH = Failure("crash", "a neighbour crashed.", bystander=True)

TRANSITIONS = {
    "open": lambda state: state.open("worker"),
    "close": lambda state: state.close(),
    "start": lambda state: state.start("rng"),
    "reset": lambda state: state.begin_episode(succeeded=True),
    "failed_reset": lambda state: state.begin_episode(succeeded=False),
    "note_rng": lambda state: state.note_rng("rng"),
    "fail": lambda state: state.fail(),
    "lose": lambda state: state.lose(CRASH),
    "fail_call": lambda state: state.fail_call(Failure("crash", "it crashed.")),
    "fail_replay": lambda state: state.fail_replay(),
    "restore": lambda state: state.restore(),
    "take_loss": lambda state: state.take_loss(),
}
ORPHANED = "open reset close lose"


def after(history):
    [state] = InstanceStates(1)
    for name in history.split():
        TRANSITIONS[name](state)
    return state


@pytest.mark.parametrize(
    ("history", "phase"),
    [
        ("", CLOSED),
        ("open", NEEDS_RESET),
        ("open start", ACTIVE),
        ("open reset note_rng", ACTIVE),
        ("open failed_reset fail", NEEDS_RESET),
        ("open reset fail", NEEDS_RESET),
        ("open reset fail reset", ACTIVE),
        ("open reset close", CLOSED),
        ("open reset close open", NEEDS_RESET),
        ("open reset fail_call", LOST),
        (ORPHANED, LOST),
        (f"{ORPHANED} open restore", ACTIVE),
        (f"{ORPHANED} take_loss", CLOSED),
        (f"{ORPHANED} open fail_replay take_loss", NEEDS_RESET),
    ],
)
def test_a_history_leads_to_its_phase(history, phase):
    assert after(history).phase is phase


@pytest.mark.parametrize(
    ("history", "refused"),
    [
        ("", "close start reset note_rng fail_replay restore take_loss"),
        ("open", "open fail_replay restore take_loss"),
        ("open reset", "open start fail_replay restore take_loss"),
        (ORPHANED, "close start restore"),
        (f"{ORPHANED} open", "open start"),
        (f"{ORPHANED} open fail_replay", "open start restore"),
        ("open reset fail_call", "open start restore"),
    ],
)
def test_just_the_impossible_transitions_are_refused_and_change_nothing(history, refused):
    found = set()
    for name, transition in TRANSITIONS.items():
        before = copy.deepcopy(vars(state := after(history)))
        try:
            transition(state)
        except TransitionError:
            found.add(name)
            assert vars(state) == before
    assert found == set(refused.split())


def test_the_next_generator_outlasts_a_worker_but_not_a_fault():
    assert after("open reset note_rng close lose take_loss open").next_rng == "rng"
    assert after("open reset note_rng fail").next_rng is None
    assert after("open reset note_rng reset").next_rng is None


def test_a_fault_in_a_call_is_not_counted_again_when_the_episode_is_cut():
    loss = after("open reset fail_call").take_loss()
    assert (loss.kind, loss.bystander, loss.counted) == ("crash", True, True)


def test_the_set_of_lost_instances_follows_any_order_of_transitions():
    states, chance = InstanceStates(3), random.Random(0)
    for _ in range(3000):
        try:
            chance.choice([*TRANSITIONS.values()])(chance.choice(states))
        except TransitionError:
            continue
        assert states.lost == {i for i, state in enumerate(states) if state.phase is LOST}
        assert all(state.worker or not state.rng_in_place for state in states)
