"""What PPO learns from late rewards and under budgets, and what the gate then lets through."""

import functools
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np

import simduct as sd
from simduct import live
from simduct.bench.live import market
from simduct.bench.scratch import scratch_folder, train_into
from simduct.bench.timing import Figure
from simduct.bench.training import SEEDS, listed
from simduct.core.values import Array, Floats
from simduct.envs.episodes import Play
from simduct.learn.evaluation.intervals import interval_of_mean
from simduct.learn.evaluation.scoring import Evaluator
from simduct.learn.seeds import evaluation_seed
from simduct.live.learning.process import TRIAL
from simduct.live.policies import gate
from simduct.live.scenario import LiveTarget
from simduct.policy.policy import Policy
from simduct.policy.runs import load_policy
from simduct.targets.finding import find_target
from simduct.targets.target import Target
from simduct.tasks import recommend, trading

DELAY = 50  # Bars.
CANDIDATES = 200

_HOUR = 3600
_PATTERN = 0.1  # Of a bar's deviation.
_BUDGETS = {"simduct/MotorSpeed-v0": ("heat", 12.0), "Trading with a pattern": ("turnover", 0.04)}


def oracle(observations: Array) -> Array:
    """Trade the planted pattern perfectly. The first observed column is each bar's change."""
    return np.asarray(np.sign(observations[:, -trading.MOMENTUM :, :1].sum(axis=1)))


def late_task(seed: int, bars: int = 200_000, pattern: float = _PATTERN) -> live.Task:
    """Return a task to go long or short for one bar, whose profit is paid `DELAY` bars later."""

    def remember(side: Floats, sides: Floats, count: Floats) -> dict[str, Floats]:
        return {"sides": (2 * sides + (side > 0)) % 2.0**DELAY, "count": count + 1}  # A bit each.

    def profit(sides: Floats, then: Floats) -> Floats:
        return np.asarray(np.where(sides >= 2.0 ** (DELAY - 1), 100, -100) * then)

    return live.Task(
        streams={"bars": live.Stream(["close"])},
        features={"change": live.Returns("close"), "then": live.Lag("change", DELAY - 1)},
        observations={"change": sd.Signal("", -0.03, 0.03)},
        window=16,
        actions={"side": sd.Signal("", levels=[-1, 1], safe=1)},
        paper=live.Paper(remember, {"sides": 0, "count": 0}),
        outcomes={
            "profit": live.Outcome(
                profit,
                when=lambda count: count > DELAY,
                credit=live.ByWindow(delay=DELAY * _HOUR, decisions=1),
            )
        },
        wait=DELAY * _HOUR,
        horizon=1024,
        preset=sd.Preset(steps=2_000_000, num_envs=128, rollout=128, minibatch=2048, epochs=3),
        generate=lambda _: trading.generate(seed, bars, pattern),
    )


def trained(target: Target, seed: int, **changes: Any) -> Policy:
    """Train with the preset and these changes to it, and return the policy."""
    with scratch_folder() as root:
        return load_policy(train_into(root / "run", target, seed, **changes))


def shares_of_oracle(**changes: Any) -> list[float]:
    """Return each seed's percentage of the oracle's profit, on held-out bars of its own."""
    shares = []
    for seed in SEEDS:
        target = LiveTarget("late", late_task(seed))
        with closing(Evaluator(target, 1000, evaluation_seed(seed), False)) as evaluator:
            best = evaluator.play(lambda: lambda seen: (oracle(seen)[:, 0] > 0) * 1).returns.mean()
            own = evaluator.learned(trained(target, seed, **changes)).returns.mean()
        shares.append(float(100 * own / best))
    return shares


def late() -> Iterator[Figure]:
    """Measure how well PPO learns from late rewards, with credit and without it."""
    credited, plain = shares_of_oracle(), shares_of_oracle(credit=False)
    work = f"Credited PPO's share of an oracle's profit, rewarded {DELAY} steps late"
    yield Figure(work, min(credited), "%", 80, detail=f"{listed(credited)}; plain {listed(plain)}")
    shares = shares_of_oracle(attention=16, forecast="change")
    work = "The same with attention and a forecast"
    yield Figure(work, min(shares), "%", 80, detail=listed(shares))


def paper_rewards(task: live.Task, keys: list[str], play: Play, steps: int) -> Floats:
    """Return the rewards over (step, key) that a candidate would have in the table `shadows`."""
    envs = live.make_vec(replace(task, horizon=steps + 1), None, len(keys), period="all")
    seen, rewards = envs.reset(options={"key": keys, "time": 0})[0], []
    for _ in range(steps):
        seen, reward, *_ = envs.step(play(seen))
        rewards.append(reward)
    return np.array(rewards)


def promoted(seed: int, pattern: float, count: int = CANDIDATES, steps: int = TRIAL) -> float:
    """Return the share of candidates, each on bars of its own, that beat a flat incumbent.

    Trading is free here. So without a pattern a candidate is just as good as the incumbent, which
    is the hardest to refuse. Those are random linear policies, from fickle to steady.
    """
    free = trading.build(fee=0, slippage=0, holding_cost=0, drawdown_cost=0, loss_limit=np.inf)
    bars = market(count, steps + 30, pattern, first_seed=count * seed)
    weights = np.random.default_rng(seed).normal(size=(count, 16, 3))
    weights *= np.random.default_rng(seed + 1).random((count, 1, 3)) ** 4

    def linear(seen: Array) -> Array:
        return np.asarray(np.tanh(3 * (seen[..., :3] * weights).sum(axis=(1, 2)))[:, None])

    task, keys = replace(free, generate=lambda _: bars), [*map(str, range(count))]
    rewards = paper_rewards(task, keys, oracle if pattern else linear, steps)
    bounds = [
        gate.lower_bound(np.arange(steps, dtype=float), each, gate.risk_at(1)) for each in rewards.T
    ]
    return float(np.mean(np.array(bounds) > 0))


def promotions() -> Iterator[Figure]:
    """Measure how often the gate promotes a candidate that is no better, and one that is."""
    none, planted = ([100 * promoted(seed, p) for seed in SEEDS] for p in (0, _PATTERN))
    work = f"Of {CANDIDATES} candidates on bars with no pattern, the gate promotes"
    yield Figure(work, max(none), "%", 5, True, listed(none))
    work = f"Of {CANDIDATES} oracles on bars with a pattern, it promotes"
    yield Figure(work, min(planted), "%", 80, detail=listed(planted))


def retained(play: Play, seed: int, users: int = 2000) -> Floats:
    """Return, for each new user, the share of active days with another one a week later."""
    task = recommend.build(users, 36)
    envs = live.make_vec(task, None, users, period="all", data_seed=seed + 1)
    seen, _ = envs.reset(options={"key": [f"simulated-{k}" for k in range(users)], "time": 0})
    active = [envs.signals()["active"]]
    for _ in range(task.horizon):
        seen, *_ = envs.step(play(seen))
        active.append(envs.signals()["active"])
    days = np.array(active)
    days = days[:, days[:-7].any(axis=0)]
    return np.asarray((days[:-7] * days[7:]).sum(axis=0) / days[:-7].sum(axis=0))


def retention() -> Iterator[Figure]:
    """Compare a learned recommender's retention with a random and a click-greedy one's.

    The click-greedy one always shows bait, which gets the most clicks from every user.
    """
    margins, told = [], []
    for seed in SEEDS:
        choose = functools.partial(np.random.default_rng(seed).integers, 0, recommend.NOTHING + 1)
        players: list[Play] = [
            trained(find_target("simduct/Recommend-v0"), seed),
            lambda seen, choose=choose: choose(len(seen)),  # type: ignore[misc]
            lambda seen: np.full(len(seen), recommend.BAIT),
        ]
        own, *others = [interval_of_mean(100 * retained(each, seed)) or (0, 0) for each in players]
        margins.append(own[0] - max(high for _, high in others))
        told.append(", ".join(f"{(a + b) / 2:.1f} ± {(b - a) / 2:.1f}" for a, b in (own, *others)))
    work = "Recommend's seven-day retention: how far its interval lies above the others'"
    detail = f"learned, random and click-greedy: {'; '.join(told)}"
    yield Figure(work, min(margins), "points", 0, detail=detail)


def budgets() -> Iterator[Figure]:
    """Measure how closely training holds a mean cost to its budget."""
    patterned = LiveTarget("pattern", trading.build(pattern=0.3))
    for name, (signal, budget) in _BUDGETS.items():
        target, spent = find_target(name) if "/" in name else patterned, []
        for seed in SEEDS:
            both = [trained(target, seed, budgets=b) for b in ({signal: budget}, {})]
            evaluator = Evaluator(target, 1000, evaluation_seed(seed), False, costs=[signal])
            with closing(evaluator):
                spent.append([evaluator.learned(each).score for each in both])
        held, free = ([score.costs[signal] for score in side] for side in zip(*spent, strict=True))
        returns = np.mean([[score.mean_return or 0 for score in pair] for pair in spent], axis=0)
        detail = (
            f"{', '.join(f'{each:.3g}' for each in held)}; without the budget "
            f"{', '.join(f'{each:.3g}' for each in free)}; return {returns[0]:.1f} against "
            f"{returns[1]:.1f}"
        )
        work = f"{name}: how far its {signal} ends from a budget of {budget:g}"
        miss = max(abs(each / budget - 1) for each in held)
        yield Figure(work, 100 * miss, "%", 10, True, detail)
