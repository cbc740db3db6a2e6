"""Buck's surrogate: how fast it is, how true, and what a policy trained on it does on SPICE."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from simduct.bench.circuits import BUCK
from simduct.bench.timing import Figure, race, stepping_batch
from simduct.bench.training import SEEDS, share_of
from simduct.core.errors import require_extra
from simduct.fit.excite import STEPS, excite
from simduct.learn.evaluation.scoring import evaluate
from simduct.learn.training.plan import RunPlan
from simduct.policy.runs import load_policy
from simduct.targets.finding import find_target
from simduct.targets.simulated import require_simulated
from simduct.workers.cores import usable_cores

_EPISODES = 100


def surrogate() -> Iterator[Figure]:
    require_extra("torch", "torch", "This benchmark")
    from simduct.fit.fit import FitSettings, fit
    from simduct.learn.training.train import train

    spice = require_simulated(find_target(BUCK, "spice"))
    with tempfile.TemporaryDirectory() as root:
        recordings, _ = excite(spice, None, STEPS, 0, False, lambda _: None)
        record = fit(spice.problem, recordings, FitSettings(), Path(root), {}).record
        yield Figure("Its RMS error over held-out rollouts", 100 * record["error"], "%", 2, True)

        fitted = spice.with_model(root)
        with closing(spice.make(usable_cores(), False)) as slow:
            work = "Buck's surrogate, 4,096 instances on one thread, against SPICE on every core"
            fast = fitted.make(4096, threads=1)
            yield race(work, stepping_batch(fast), stepping_batch(slow), 1000)

        shares = []
        for seed in SEEDS:
            plan = RunPlan(target=fitted, settings=fitted.preset, seed=seed, episodes=1)
            train(plan, run := Path(root, str(seed)))
            scores = evaluate(spice, load_policy(run), _EPISODES, seed)
            shares.append(100 * share_of({name: vars(score) for name, score in scores.items()}))
    work = "A policy trained on it, on SPICE, from random to the PI controller"
    yield Figure(work, min(shares), "%", 90, detail=", ".join(f"{s:.1f}" for s in shares))
