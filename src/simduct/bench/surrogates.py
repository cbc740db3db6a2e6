"""Buck's surrogate: how fast it is, how true, and what a policy trained on it does on SPICE."""

from collections.abc import Iterator
from contextlib import closing

from simduct.bench.circuits import BUCK
from simduct.bench.scratch import scratch_folder, train_into
from simduct.bench.timing import Figure, race, stepping_batch
from simduct.bench.training import SEEDS, listed, share_of
from simduct.core.errors import require_extra
from simduct.fit.excite import STEPS, excite
from simduct.learn.evaluation.scoring import evaluate
from simduct.policy.runs import load_policy
from simduct.targets.finding import find_target
from simduct.targets.simulated import require_simulated
from simduct.workers.cores import usable_cores

_EPISODES = 100


def surrogate() -> Iterator[Figure]:
    """Fit a surrogate to Buck on SPICE, and measure its error, its speed and its policies."""
    require_extra("torch", "torch", "This benchmark")
    from simduct.fit.fit import FitSettings, fit

    spice = require_simulated(find_target(BUCK, "spice"))
    with scratch_folder() as root:
        recordings, _ = excite(spice, None, STEPS, 0, False, lambda _: None)
        record = fit(spice.problem, recordings, FitSettings(), root, {}).record
        yield Figure("Its RMS error over held-out rollouts", 100 * record["error"], "%", 2, True)

        fitted = spice.with_model(str(root))
        with closing(spice.make(usable_cores(), False)) as slow:
            work = "Buck's surrogate, 4,096 instances on one thread, against SPICE on every core"
            fast = fitted.make(4096, threads=1)
            yield race(work, stepping_batch(fast), stepping_batch(slow), 1000)

        shares = []
        for seed in SEEDS:
            run = train_into(root / str(seed), fitted, seed)
            scores = evaluate(spice, load_policy(run), _EPISODES, seed)
            shares.append(100 * share_of({name: vars(score) for name, score in scores.items()}))
    work = "A policy trained on it, on SPICE, from random to the PI controller"
    yield Figure(work, min(shares), "%", 90, detail=listed(shares))
