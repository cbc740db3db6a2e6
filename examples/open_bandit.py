"""Judge each policy of the Open Bandit data (Saito et al., 2020) by the other one's log.

    python examples/open_bandit.py obd_random_men.csv obd_bts_men.csv

The files do not come with simduct. They are the logs of the men's campaign in that data's sample:
first the random policy's, then Thompson sampling's.

Both policies really ran, so each estimate stands beside the click rate that it tries to find.
Thompson sampling's own probabilities are not in the data. How often it showed each item in each
position stands in for them.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from simduct import live


def read(file):
    with Path(file).open(newline="") as lines:
        names, *rows = csv.reader(lines)
    log = dict(zip(names, np.array(rows).T, strict=True))
    kinds = ["position", *(name for name in names if name.startswith("user_feature"))]
    flags = [log[name] == value for name in kinds for value in np.unique(log[name])]
    likings = [log[name].astype(float) for name in names if "affinity" in name]
    return {
        "items": log["item_id"].astype(int),
        "positions": log["position"].astype(int),
        "propensities": log["propensity_score"].astype(float),
        "clicks": log["click"].astype(float),
        "contexts": np.array(flags + likings).T,
    }


def judge(title, chances, log, truth):
    logged = log["items"], log["propensities"], log["clicks"]
    found = live.estimate(*logged, chances, log["contexts"])
    own = live.estimate(
        truth["items"], truth["propensities"], truth["clicks"], chances=uniform(truth)
    )
    print(f"{title}, from {log['clicks'].sum():.0f} clicks in {len(log['clicks']):,} decisions")
    print(f"  they tell as much as {found.effective:,.0f} of its own")
    for name, each in {
        "IPS": found.ips,
        "self-normalised": found.snips,
        "doubly robust": found.doubly_robust,
        "its own log": own.logged,
    }.items():
        print(f"  {name:16}{each.value:.2%}, from {each.low:.2%} to {each.high:.2%}")


def uniform(log):
    return np.full(count := log["items"].max() + 1, 1 / count)


def frequencies(log):
    """Over (position, item)."""
    counts = np.zeros((log["positions"].max() + 1, log["items"].max() + 1))
    np.add.at(counts, (log["positions"], log["items"]), 1)
    return counts / counts.sum(axis=1, keepdims=True).clip(1)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    random, thompson = map(read, sys.argv[1:])
    judge("The random policy", uniform(random), thompson, random)
    judge("Thompson sampling", frequencies(thompson)[random["positions"]], random, thompson)
