"""Chooses, among the samples of several feeds, those that answer a request."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_KEPT = 256  # Samples of each feed.


class Sample(NamedTuple):
    """The values of the signals in one message of a feed. Times are in nanoseconds.

    Attributes:
        sent: When it was published, by its publisher's system clock.
        stamp: When it was measured, by ROS's clock, if its header says.
    """

    sent: int
    stamp: int | None
    values: Mapping[str, Sequence[float]]


class Floors(NamedTuple):
    """The earliest times at which a sample can answer a request.

    A stamped sample must reach `sent` and `stamp`. One without a stamp must be sent at `unstamped`
    or later.
    """

    sent: int
    stamp: int
    unstamped: int


class Matcher:
    """Collects the samples of each feed that are new enough to answer the current request.

    A feed is a topic, or one joint of a topic, as joints may come from different nodes.

    Attributes:
        early: For each feed, the last sample that was refused since the request.
    """

    def __init__(self, feeds: int) -> None:
        self._samples = [deque[Sample](maxlen=_KEPT) for _ in range(feeds)]
        self._floors: Floors | None = None
        self.early: dict[int, Sample] = {}

    @property
    def lacking(self) -> list[int]:
        return [feed for feed, samples in enumerate(self._samples) if not samples]

    def begin(self, floors: Floors | None) -> None:
        """Drop all samples. Without `floors`, new ones are held until `settle` is called."""
        self._floors = floors
        self.early.clear()
        for samples in self._samples:
            samples.clear()

    def settle(self, floors: Floors) -> None:
        """Set the earliest times, and drop the held samples that are older."""
        held = [(feed, each) for feed, samples in enumerate(self._samples) for each in samples]
        self.begin(floors)
        for feed, sample in held:
            self.add(feed, sample)

    def add(self, feed: int, sample: Sample) -> None:
        if (floors := self._floors) and (
            sample.sent < floors.unstamped
            if sample.stamp is None
            else sample.sent < floors.sent or sample.stamp < floors.stamp
        ):
            self.early[feed] = sample
        else:
            self._samples[feed].append(sample)

    def newest(self) -> list[Sample] | None:
        """Return each feed's sample nearest to the latest time that all feeds have reached.

        Returns None while any feed has no sample.
        """
        if not (self._floors and all(self._samples)):
            return None
        chosen = [samples[-1] for samples in self._samples]
        stamps = {sample.stamp for sample in chosen if sample.stamp is not None}
        if len(stamps) > 1:
            moment = min(stamps)
            for feed, samples in enumerate(self._samples):
                if chosen[feed].stamp is not None:
                    chosen[feed] = min(samples, key=lambda each: abs((each.stamp or 0) - moment))
        return chosen
