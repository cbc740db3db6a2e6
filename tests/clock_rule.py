"""The rule for events that are dated ahead, in plain Python."""

import math


def by_the_rule(times, lateness, window=1000):
    """Whether each event is ahead of the `window` events after it."""
    newest, ahead = -math.inf, []
    for k, own in enumerate(times):
        votes, wrong = 1, False
        for later in times[k + 1 : k + 1 + window]:
            votes += 1 if later >= own - lateness else -(later >= newest - lateness)
            wrong |= votes < 0
        ahead.append(wrong)
        newest = newest if wrong else max(newest, own)
    return ahead
