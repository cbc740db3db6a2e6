"""Tunes a scripted controller's constants with CMA-ES, and tests the result on fresh episodes."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simduct.core.errors import InputError, log, require_count
from simduct.core.formula import Formula
from simduct.core.values import Floats
from simduct.envs.vector import VectorEnv
from simduct.learn.evaluation.intervals import Interval, interval_of_mean
from simduct.learn.evaluation.scoring import MOST_EPISODES, default_episodes
from simduct.learn.requirements.judge import Judge
from simduct.learn.seeds import evaluation_seed, training_seed, validation_seed
from simduct.learn.tuning import candidates
from simduct.learn.tuning.candidates import CandidatePolicy, CompiledCandidatePolicy, Outcomes
from simduct.learn.tuning.compliance import Compliance, ConstantsJudge
from simduct.learn.tuning.constants import Number, choose, constants_with, may_be_real, numbers_in
from simduct.policy.scripted import ScriptedPolicy
from simduct.targets.simulated import SimulatedTarget

FEWEST_TRIALS, MOST_TRIALS = 20, 100_000

_SCATTERED = 0.2  # The share of the trials that are scattered over the whole ranges.
_NEAR, _FAR = 0.04, 0.1  # The first step sizes of CMA-ES, as shares of a range.
_NEAR_BOUND = 0.05  # The share of its range within which a number is tried at its bound.
_MARGIN = 0.05  # The share of its value that a number keeps from one at which episodes fail.
_EARLIER_MEANS = 3  # Of each run of CMA-ES, among the finalists.
_NUDGE = 1e-9  # The relative change by which an integer is tested for being a count.
_PROBED_STEPS = 300
_SEARCH_SHARE, _CHECK_SHARE = 0.6, 0.25  # Of the progress bar. The rest is the final test.


@dataclass(frozen=True)
class Budget:
    """The size of a search.

    Attributes:
        trials: The candidates to try for each number that is tuned, and as many again.
        population: The candidates in a generation.
        episodes: The episodes on which they are compared.
        validation: The episodes on which the finalists are compared.
        retreat: The steps from the best back to the given values, if the best break requirements.
    """

    trials: int
    population: int
    episodes: int
    validation: int
    retreat: int


_COMPILED = Budget(trials=600, population=32, episodes=32, validation=512, retreat=32)
_PYTHON_CONTROLLER = Budget(trials=100, population=10, episodes=8, validation=32, retreat=8)
_SLOW_MODEL = Budget(trials=40, population=8, episodes=2, validation=8, retreat=3)


@dataclass(frozen=True)
class Performance:
    """How one set of constants did on the fresh episodes.

    Attributes:
        mean_return: Over the episodes that did not fail, if there are any.
        failures: The episodes in which the model faulted or the function raised.
        terminated: The share of episodes that met an end condition.
        outside: The share of episodes that used the model outside its region.
    """

    mean_return: float | None
    interval: Interval | None
    failures: int
    terminated: float
    outside: float


@dataclass(frozen=True)
class Tuning:
    """The result of a search.

    Attributes:
        values: The best that were found, one for each of the `numbers`.
        held: The names of the other numbers, which kept their values.
        without_effect: The names of the numbers that changed no return when they were varied.
        difference: The mean by which the found constants' return exceeds that of the given ones,
            over the fresh episodes in which neither failed.
        new_failures: The fresh episodes in which only the found constants failed.
        fails_less: Whether they failed in fewer episodes, by more than chance would explain.
        compliance: None unless the problem has test cases that can be simulated.
    """

    formula: Formula
    numbers: Sequence[Number]
    values: Sequence[float]
    held: Sequence[str]
    without_effect: Sequence[str]
    given: Performance
    found: Performance
    difference: float | None
    interval: Interval | None
    new_failures: int
    fails_less: bool
    trials: int
    episodes: int
    compiled: bool
    compliance: Compliance | None

    @property
    def is_better(self) -> bool:
        """Whether the found constants fail less, or clearly earn more and fail nowhere new.

        They are never better if they break a requirement that the given ones meet.
        """
        if self.compliance and self.compliance.broken:
            return False
        earn_more = self.interval is not None and self.interval[0] > 0
        return self.fails_less or (earn_more and not self.new_failures)

    @property
    def constants(self) -> dict[str, Any]:
        """The constants to use: the found ones if they are better, and otherwise the given ones."""
        if self.is_better:
            return constants_with(self.formula, self.numbers, self.values)
        return {each.constant: self.formula.constants[each.constant] for each in self.numbers}


def tune_controller(
    target: SimulatedTarget,
    vary: Sequence[str] = (),
    *,
    trials: int | None = None,
    episodes: int | None = None,
    seed: int = 0,
    watch: Callable[[float, str], None] = lambda *_: None,
) -> Tuning:
    """Search for the best constants of a target's scripted controller, and test them.

    Args:
        vary: The texts of `--vary`.
        trials: The number of candidates, which is rounded up to whole generations.
        episodes: The number of fresh episodes. They are those of `simduct eval` with this `seed`.
        watch: Is given the share of the work that is done, and a text about it.
    """
    if not target.problem.scripted:
        raise InputError(
            f"{target.name} has no scripted controller to tune. Give its Problem one, as in "
            "scripted=pi, with def pi(error, *, kp=0.5)."
        )
    target.require_exploration("tuning", "Tune on a simulated model with --model")
    if trials is not None:
        require_count("--trials", trials, MOST_TRIALS, FEWEST_TRIALS)
    if episodes is None:  # `eval` counts each agent as an episode.
        episodes = max(math.ceil(default_episodes(target) / (len(target.agent_names) or 1)), 2)
    first = evaluation_seed(seed)
    fresh = range(first, first + require_count("--episodes", episodes, MOST_EPISODES, 2))
    plain = ScriptedPolicy(target.task, target.problem.scripted)
    with candidates.expecting_failures(), ExitStack() as stack:
        found = _with_real_numbers(target, plain, seed)
        numbers = choose(plain.formula, found, vary)
        policy, budget = _policy_and_budget(target, plain, numbers)
        trials = trials or budget.trials * (len(numbers) + 1)
        compiled, judge = isinstance(policy, CompiledCandidatePolicy), None
        if target.problem.cases and not (target.traits.wall_clock or target.traits.peers):
            corners = stack.enter_context(closing(Judge(target, seed)))
            judge = ConstantsJudge(corners, plain, numbers, compiled=compiled)
        envs = stack.enter_context(closing(_batch(target, len(policy.running))))
        search = _Search(envs, policy, numbers, budget, seed, watch)
        values, without_effect = search.run(trials)
        watch(_SEARCH_SHARE + _CHECK_SHARE, f"testing on {episodes:,} fresh episodes")
        values, compliance = judge.complying(values, budget.retreat) if judge else (values, None)
        test = candidates.play(envs, policy, np.array([search.given, values]), fresh)
    failed, differences = np.isnan(test.returns), test.returns[1] - test.returns[0]
    saved = interval_of_mean(1.0 * failed[0] - failed[1])
    return Tuning(
        plain.formula,
        numbers,
        values.tolist(),
        held=[each.name for each in found if all(each.name != n.name for n in numbers)],
        without_effect=without_effect,
        given=_performance(test, 0),
        found=_performance(test, 1),
        difference=_mean(differences),
        interval=interval_of_mean(differences),
        new_failures=int((failed[1] & ~failed[0]).sum()),
        fails_less=saved is not None and saved[0] > 0,
        trials=search.tried,
        episodes=episodes,
        compiled=compiled,
        compliance=compliance,
    )


class _Search:
    """Finds the best values of the numbers. Each generation plays episodes of its own."""

    def __init__(
        self,
        envs: VectorEnv,
        policy: CandidatePolicy,
        numbers: Sequence[Number],
        budget: Budget,
        seed: int,
        watch: Callable[[float, str], None],
    ) -> None:
        self._envs, self._policy, self._numbers = envs, policy, numbers
        self._budget, self._watch = budget, watch
        self._next_seed, self._random = training_seed(seed), np.random.default_rng(seed)
        self._validation = range(validation_seed(seed), validation_seed(seed) + budget.validation)
        self.given = np.array([each.given for each in numbers])
        self.tried = self._planned = 0
        self._saw_failures = False

    def run(self, trials: int) -> tuple[Floats, list[str]]:
        """Return the best values, and the names of the numbers that have no effect there.

        CMA-ES runs twice: with small steps from the given values, in case they are nearly right,
        and with large steps from the best of many scattered ones, in case they are far off.
        """
        population = self._budget.population
        generations = max(3, math.ceil(trials / population))
        scattered = max(1, round(_SCATTERED * generations))
        near = (generations - scattered) // 2
        self._planned = generations * population
        given = self._play([self.given], self._validation)
        if given.error and np.isnan(given.returns).all():
            raise given.error  # That is a mistake in the function, which no search would mend.
        finalists = [np.array([min(max(n.given, n.low), n.high) for n in self._numbers])]
        start = self._positions(self.given)
        distant = self._scatter(start, scattered)
        finalists += [self._values(distant), *self._evolve(start, _NEAR, near)]
        finalists += self._evolve(distant, _FAR, generations - scattered - near)
        best = finalists[self._play(finalists, self._validation).ranking()[0]]
        best, without_effect = self._simplify(best)
        return self._with_margin(best) if self._saw_failures else best, without_effect

    def _scatter(self, start: Floats, generations: int) -> Floats:
        """Return the best of positions that are spread over the ranges, all on the same episodes.

        A third of them move all numbers alike, as a mistake in a unit would.
        """
        count = generations * self._budget.population
        positions = self._random.random((count, len(start)))
        positions[: count // 3] = start + np.linspace(-0.5, 0.5, count // 3)[:, None]
        seeds, parts = self._new_seeds(), np.split(positions.clip(0, 1), generations)
        winners = [part[self._try(part, seeds).ranking()[0]] for part in parts]
        best: int = self._play([*map(self._values, winners)], self._validation).ranking()[0]
        return np.array(winners[best])

    def _evolve(self, start: Floats, step: float, generations: int) -> list[Floats]:
        """Run CMA-ES. Return the values of its last best candidate, and of its means on the way.

        The earlier means matter if it has come too close to failures that its few episodes miss.
        """
        from cmaes import CMA

        population, seed = self._budget.population, int(self._random.integers(2**32))
        bounds = np.tile([0.0, 1.0], (len(start), 1))
        strategy = CMA(start.copy(), step, bounds, seed=seed, population_size=population)
        means = []
        for _ in range(generations):
            positions = np.array([strategy.ask() for _ in range(population)])
            ranking = self._try(positions, self._new_seeds()).ranking()
            strategy.tell([(positions[index], rank) for rank, index in enumerate(ranking)])
            means.append(self._values(strategy.mean))
        spread = means[:: -math.ceil(generations / (_EARLIER_MEANS + 1))]
        return [*spread, self._values(positions[ranking[0]])]

    def _simplify(self, best: Floats) -> tuple[Floats, list[str]]:
        """Move each number back to its given value, or to a near bound, unless that is worse."""
        without_effect = []
        for index, number in enumerate(self._numbers):
            done = _SEARCH_SHARE + _CHECK_SHARE * index / len(best)
            self._watch(done, f"checking {number.name}")
            position = number.position_of(best[index])
            options = [number.given] if number.low <= number.given <= number.high else []
            if min(position, 1 - position) < _NEAR_BOUND:
                options.append(number.value_at(round(position)))
            options.append(best[index])
            tried = np.tile(best, (len(options) + 2, 1))
            tried[:, index] = [*options, number.low, number.high]
            outcomes = self._play(tried, self._validation)
            best = tried[next(each for each in outcomes.ranking() if each < len(options))]
            if (outcomes.returns == outcomes.returns[0]).all():
                without_effect.append(number.name)
        return best, without_effect

    def _with_margin(self, best: Floats) -> Floats:
        """Move each number away from a neighbouring value at which more episodes fail.

        The highest return is often at the very edge of failure, which other episodes would cross.
        """
        for index, number in enumerate(self._numbers):
            tried = np.tile(best, (3, 1))
            tried[1:, index] = [number.nearest(best[index] * (1 + s * _MARGIN)) for s in (-1, 1)]
            here, smaller, larger = self._play(tried, self._validation).failures
            if min(smaller, larger) <= here < max(smaller, larger):
                best = tried[1 if smaller < larger else 2]
        return best

    def _try(self, positions: Floats, seeds: range) -> Outcomes:
        outcomes = self._play([*map(self._values, positions)], seeds)
        self.tried += len(positions)
        self._watch(_SEARCH_SHARE * self.tried / self._planned, f"{self.tried:,} candidates")
        return outcomes

    def _play(self, values: Sequence[Floats] | Floats, seeds: range) -> Outcomes:
        outcomes = candidates.play(self._envs, self._policy, np.array(values), seeds)
        self._saw_failures |= bool(outcomes.failures.any())
        return outcomes

    def _new_seeds(self) -> range:
        self._next_seed += self._budget.episodes
        return range(self._next_seed - self._budget.episodes, self._next_seed)

    def _values(self, positions: Floats) -> Floats:
        return np.array([*map(Number.value_at, self._numbers, positions)], np.float64)

    def _positions(self, values: Floats) -> Floats:
        return np.array([*map(Number.position_of, self._numbers, values)])


def _policy_and_budget(
    target: SimulatedTarget, plain: ScriptedPolicy, numbers: Sequence[Number]
) -> tuple[CandidatePolicy, Budget]:
    """Return the fastest policy that can play the candidates, and the budget that suits it."""
    if target.traits.cheap and plain.may_compile:
        from simduct.kernel.cpu.controller import UncompilableError  # It needs Numba.

        try:
            count = _COMPILED.population * _COMPILED.episodes
            return CompiledCandidatePolicy(plain, numbers, count), _COMPILED
        except UncompilableError as error:
            log.warning("The %s is tuned in Python, more slowly: %s.", plain.formula.label, error)
    budget = _PYTHON_CONTROLLER if target.traits.cheap else _SLOW_MODEL
    count = min(budget.population * budget.episodes, target.traits.widest)
    return CandidatePolicy(plain, numbers, count), budget


def _batch(target: SimulatedTarget, count: int) -> VectorEnv:
    """Return a batch that outlasts a long run of wild candidates, and keeps no incidents."""
    return target.make(count, False, fault_limit=10_000 if target.traits.cheap else 200)


def _with_real_numbers(target: SimulatedTarget, plain: ScriptedPolicy, seed: int) -> list[Number]:
    """Return the controller's numbers, of which only true counts are `whole`.

    In `kp=2` the integer is a gain, and in `window=5` a count. To tell them apart, the controller
    plays for a while. A count is an integer for which a nudge to either side makes the
    function raise, or makes its results jump.
    """
    numbers = numbers_in(plain.formula)
    if not (doubtful := [each for each in numbers if may_be_real(plain.formula, each)]):
        return numbers
    observed, remembered, results = [], [], []
    memory = cleared = np.zeros((1, len(plain.memory_names)))
    with closing(_batch(target, 1)) as envs:
        observations, _ = envs.reset(seed=training_seed(seed))
        for _ in range(min(target.task.horizon or _PROBED_STEPS, _PROBED_STEPS)):
            observed.append(observations[0])
            remembered.append(memory[0])
            actions, memory = plain.decide(observations, memory, is_first=True)
            results.append(np.append(actions, memory))
            observations, _, ended, cut, _ = envs.step(
                actions.reshape(envs.action_space.shape or ())
            )
            if ended[0] or cut[0]:
                (observations, _), memory = envs.reset(), cleared
    inputs = np.array(observed), np.array(remembered)

    def is_smooth(number: Number, side: int) -> bool:
        value = number.given + side * _NUDGE * (abs(number.given) or _NUDGE)
        constants = constants_with(plain.formula, [replace(number, whole=False)], [value])
        try:
            nudged = plain.with_constants(constants).decide(*inputs, is_first=False)
        except Exception:  # Such as the TypeError of range(5.0).
            return False
        return np.allclose(np.hstack(nudged), results, rtol=1e-4, atol=1e-4, equal_nan=True)

    real = [each for each in doubtful if is_smooth(each, -1) and is_smooth(each, 1)]
    return [replace(each, whole=False) if each in real else each for each in numbers]


def _performance(outcomes: Outcomes, candidate: int) -> Performance:
    returns = outcomes.returns[candidate]
    return Performance(
        _mean(returns),
        interval_of_mean(returns),
        failures=int(outcomes.failures[candidate]),
        terminated=float(outcomes.terminated[candidate].mean()),
        outside=float(outcomes.outside[candidate].mean()),
    )


def _mean(values: Floats) -> float | None:
    return None if np.isnan(values).all() else float(np.nanmean(values))
