"""Candidate lists for black-box heuristics: retry a nearly accepted call with the same seed.

A heuristic that gets the same random numbers makes the same choices, such as which two items to
swap. At a low temperature most choices are always bad, so one with a small positive delta is much
more likely to be accepted later than a random one.
"""

import ctypes
import math
from collections import deque
from typing import Self

import numpy as np

REPLAY_FRACTION = 0.45  # of an episode's calls, at most
NEAR_MISS_RATE = 0.12  # the fraction of fresh calls that the threshold is adapted to admit
QUEUE_SIZE = 400
MIN_QUEUE_PASSES = 4  # episodes for one pass over the queue, so that the solution can change
THRESHOLD_STEP, MAX_THRESHOLD_STEP = 0.03, 0.3  # of log(threshold): for each call; for an episode
SEED_BYTES = 40  # SFC64's state: four 64-bit words, then a flag and a buffered 32-bit output


class SeekableGenerator:
    """A NumPy generator whose state is set by assigning a seed to ``state[:]``.

    NumPy publishes the state's address but not its layout, which a test pins. Its ``state`` setter
    takes about 1 µs, twice the rest of the Metropolis loop; this assignment takes a twentieth.
    """

    def __init__(self) -> None:
        self.rng = np.random.Generator(np.random.SFC64(0))
        address = self.rng.bit_generator.ctypes.state_address
        self.state = memoryview((ctypes.c_ubyte * SEED_BYTES).from_address(address)).cast("B")

    def __reduce__(self) -> tuple[type[Self], tuple]:
        return type(self), ()  # the state is set before every use


def draw_seeds(count: int, rng: np.random.Generator) -> list[bytes]:
    words = rng.bit_generator.random_raw((count, SEED_BYTES // 8))
    words[:, -1] = 0  # no buffered output
    return words.view(f"V{SEED_BYTES}").ravel().tolist()


class ReplayQueue:
    """The seeds of the near misses of one heuristic at one range of strengths.

    Attributes
    ----------
    improving_seeds : deque
        The seeds of recent improving calls, which parallel searches exchange.
    """

    def __init__(self, size: int) -> None:
        self.seeds: deque[bytes] = deque(maxlen=size)
        self.improving_seeds: deque[bytes] = deque(maxlen=size // MIN_QUEUE_PASSES)
        self._threshold = 0.0

    def pop_seeds(self, episode_length: int) -> list[bytes]:
        count = min(int(REPLAY_FRACTION * episode_length), len(self.seeds) // MIN_QUEUE_PASSES)
        return [self.seeds.popleft() for _ in range(count)]

    def get_threshold(self, minimum: float) -> float:
        """The delta below which a rejected call is a near miss."""
        self._threshold = max(self._threshold, minimum)
        return self._threshold

    def update_threshold(self, near_miss_count: int, call_count: int) -> None:
        """Track the NEAR_MISS_RATE quantile of the deltas by stochastic approximation."""
        step = THRESHOLD_STEP * (NEAR_MISS_RATE * call_count - near_miss_count)
        step = min(max(step, -MAX_THRESHOLD_STEP), MAX_THRESHOLD_STEP)
        self._threshold = min(self._threshold * math.exp(step), 1e300)
