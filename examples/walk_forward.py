"""Train Trading on the past of real bars, and trade what comes next, fold after fold.

    python examples/walk_forward.py bars.csv [COLUMNS] [--steps N] [--seeds N]

Each fold trains on all bars before it, and is then played once from end to end, with fees. No
profit is to be expected.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile

import gymnasium
import numpy as np

import simduct as sd

TASK = "simduct/Trading-v0"
SPLITS = 0.55, 0.7, 0.85  # Shares of the bars.
COST = 7e-4  # Trading's fee and slippage.


def trained(given, split, seed):
    columns = ["--columns", given.columns] if given.columns else []
    command = [sys.executable, "-m", "simduct", "train", TASK, "--data", given.bars, *columns]
    command += [f"--split={split}", f"--seed={seed}", f"--steps={given.steps}", "--json"]
    with tempfile.TemporaryDirectory() as run:
        quick = "--no-report", "--no-videos", "--episodes=100", f"--out={run}"
        subprocess.run([*command, *quick], check=True, stdout=subprocess.DEVNULL)
        return sd.load_policy(run)


def begun(bars, split, horizon):
    envs = gymnasium.make_vec(TASK, 1, period="held_out", split=split, horizon=horizon, **bars)
    return envs, envs.reset(options={"time": envs.split})[0]


def fold(bars, split, until):
    """Its steps, and the profit of buying at its first fill and selling at its end."""
    (envs, _), prices, ended = begun(bars, split, 10**7), [], False
    while envs.signals()["time"][0] < until and not ended:
        ended = envs.step(np.zeros((1, 1)))[3][0]
        prices.append([envs.signals()[name][0] for name in ("open", "close")])
    return len(prices), prices[-1][1] / prices[0][0] * (1 - COST) - 1 - COST


def profit(bars, split, steps, policy):
    """As a share of the capital. The last step closes the position, and pays for that."""
    envs, seen = begun(bars, split, steps)
    for _ in range(steps):
        seen, *_ = envs.step(policy(seen))
    return envs.signals()["profit"][0]


def flat(seen):
    return np.zeros((len(seen), 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bars")
    parser.add_argument("columns", nargs="?", help="Their names, if the file has no header.")
    parser.add_argument("--steps", type=int, default=1_000_000)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    bars = {"data": given.bars, "columns": given.columns}
    begins = [gymnasium.make_vec(TASK, 1, split=split, **bars).split for split in SPLITS]
    seeds = range(given.seeds)
    print("From", "Flat", "Held", *(f"Seed {seed}" for seed in seeds), sep="\t")
    for split, (begin, until) in zip(SPLITS, itertools.pairwise([*begins, np.inf]), strict=True):
        steps, held = fold(bars, split, until)
        profits = [profit(bars, split, steps, flat), held]
        profits += [profit(bars, split, steps, trained(given, split, seed)) for seed in seeds]
        day = np.datetime64(int(begin), "s").astype("datetime64[D]")
        print(day, *(f"{each:+.2%}" for each in profits), sep="\t", flush=True)


if __name__ == "__main__":
    main()
