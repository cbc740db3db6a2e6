"""Pick each simulated user's item of the day, so that they are still there in a week.

No real user is in it. Bait gets the most clicks, and so does a favourite topic among the rest; but
bait tires people, one topic day after day bores them, and the tired and the bored stay away.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import simduct as sd
from simduct import live

Floats = NDArray[Any]

DAY = 86_400
TOPICS = "news", "sport", "music", "science"
BAIT, NOTHING = len(TOPICS), len(TOPICS) + 1


def user(
    item: Floats,
    taste: Floats,
    whim: Floats,
    mood: Floats,
    shown: Floats,
    active: Floats,
    fatigue: Floats,
    boredom: Floats,
    content: Floats,
    clicks: Floats,
    baited: Floats,
    streak: Floats,
    days: Floats,
) -> dict[str, Floats]:
    """Simulate one day of each user: a click on yesterday's item, and whether they come today.

    `whim` and `mood` are uniform random numbers that decide those two.
    """
    bait, topical = item == BAIT, item < BAIT
    boredom = 0.75 * boredom + 0.25 * (topical & (item == shown))
    appeal = np.where(
        bait, 0.7, np.where(item == taste, 0.55, 0.25) * topical * (1 - 0.6 * boredom)
    )
    clicked = (active > 0) & (whim < appeal)
    fatigue = 0.92 * fatigue + 0.12 * (clicked & bait)
    content = 0.92 * content + 0.12 * (clicked & topical)
    liking = 0.6 + 4 * content - 7 * fatigue - boredom + 1.2 * (active - 1)
    return {
        "clicked": clicked,
        "active": mood < 1 / (1 + np.exp(-liking)),
        "fatigue": fatigue,
        "boredom": boredom,
        "content": content,
        # What a service could know: the policy sees these, and not the three above.
        "clicks": 0.9 * clicks + 0.1 * clicked,
        "baited": 0.9 * baited + 0.1 * (clicked & bait),
        "streak": np.where(item == shown, streak + 1, 0),
        "shown": item,
        "days": days + 1,
    }


def favourite(taste: Floats, item: Floats, streak: Floats) -> Floats:
    """Recommend the favourite topic, and another one after it has been shown twice in a row."""
    bored = (np.rint(item) == taste) & (streak > 0.5)
    return np.where(bored, (taste + 1) % len(TOPICS), taste)


def build(users: int = 500, days: int = 200) -> live.Task:
    """Return the task of simduct/Recommend-v0, with this many simulated users and days."""

    def generate(seed: int) -> dict[str, dict[str, Any]]:
        random = np.random.default_rng(seed)
        names = np.array([f"simulated-{number}" for number in range(users)], object)
        tastes = random.choice(np.array(TOPICS, object), users)
        whims, moods = random.random((2, users * days))
        people = {"user": np.tile(names, days), "topic": np.tile(tastes, days)}
        times = 1_577_836_800 + DAY * np.arange(days).repeat(users)
        return {"days": {"time": times, **people, "whim": whims, "mood": moods}}

    unseen = dict.fromkeys(["fatigue", "boredom", "content", "clicked", "days"], 0)
    return live.Task(
        streams={"days": live.Stream(["whim", "mood"], texts=["topic"], key="user")},
        features={"taste": live.Category("topic", TOPICS)},
        observations={
            "taste": sd.Signal(),
            "item": sd.Signal("", 0, NOTHING),
            "streak": sd.Signal("", 0, 6),
            "active": sd.Signal("", 0, 1),
            "clicks": sd.Signal("", 0, 1),
            "baited": sd.Signal("", 0, 1),
        },
        actions={"item": sd.Signal("", levels=range(NOTHING + 1), safe=NOTHING)},
        paper=live.Paper(
            user, unseen | {"active": 1, "clicks": 0, "baited": 0, "streak": 0, "shown": NOTHING}
        ),
        outcomes={
            "click": live.Outcome(0.1, when=lambda clicked: clicked),
            "retention": live.Outcome(
                1.0,
                when=lambda active, days: (active > 0) & (days > 7),
                credit=live.ByWindow(delay=7 * DAY, decisions=1),
            ),
        },
        wait=7 * DAY,
        horizon=35,
        scripted=favourite,
        preset=sd.Preset(
            steps=1_000_000,
            num_envs=256,
            rollout=32,
            minibatch=1024,
            discount=0.95,
            learning_rate=2e-3,
        ),
        generate=generate,
    )
