"""The memory layout of a batch's state.

All state is one float64 array of shape (blocks, rows, LANES). An instance is one lane of one
block, and each of its numbers has a row. As a block's rows lie at distances known when compiling,
LLVM can prove that they don't overlap, and vectorises loops over lanes. A block also fits in the
first-level cache, and is the unit of work for a thread.
"""

from simduct.faults.failure import FAULTS

LANES = 64  # As many as an integer has bits.

# The rows that every task has; its signals follow.
SEED_LOW = 0  # A float holds only 53 bits, so the seed is kept in halves.
SEED_HIGH = 1
EPISODE = 2  # Episodes since the seed was set.
RESETS = 3  # Episodes since the instance was made.
STEP = 4  # Steps begun in this episode.
ENDED = 5  # Not 0 while the instance waits for its reset.
FAULT = 6  # An index into FAULTS.
ENDS = 7  # One bit for each end condition that holds.
REWARD = 8
FIRST_FREE = 9

DIVERGED = FAULTS.index("diverged")
ERROR = FAULTS.index("error")

# Larger magnitudes count as diverged, because a float32 observation or loss would overflow.
LARGEST = 1e30
