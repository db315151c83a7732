"""The layout of a domain in the engine's memory, and the assignments of several domains."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from math import prod

import numpy as np
from numpy.typing import NDArray

from csp_backend.modelling.limits import MAX_MAGNITUDE, check_limit
from csp_backend.modelling.problem import STAR, Domain, Integers, make_domain

#: The position of a value that is not in the domain. A star's is -1.
ABSENT = -2
MAX_TABULATED_ARITY = 32  # NumPy's maximum number of axes in broadcasting
#: Up to this many assignments are enumerated. More are sampled.
MAX_ENUMERATED_ASSIGNMENTS = 4096
SAMPLE_SIZE = 512


def pack_bits(flags: NDArray[np.bool_]) -> bytes:
    """Pack each row of `flags` into whole 64-bit words."""
    packed = np.packbits(flags, axis=-1, bitorder="little")
    words = np.zeros((*packed.shape[:-1], -(-packed.shape[-1] // 8) * 8), np.uint8)
    words[..., : packed.shape[-1]] = packed
    return words.tobytes()


def convert_to_domain(values: Integers) -> Domain:
    """Convert sorted, distinct values to a `Domain`."""
    if len(values) and values[-1] - values[0] + 1 == len(values):
        return range(int(values[0]), int(values[-1]) + 1)
    return tuple(values.tolist())


class DomainLayout:
    """A bitset with a bit for each integer in `low`..`high`, or for each value if `is_sparse`.

    If `bounds_only`, there is no bitset: two cells hold the bounds of a range.
    """

    def __init__(self, values: Domain, bounds_only: bool = False) -> None:
        self.domain, self.bounds_only = values, bounds_only
        self.low, self.high = values[0], values[-1]
        check_limit(max(-self.low, self.high), MAX_MAGNITUDE, "the magnitude of a value")
        self.size = len(values)
        span = self.high - self.low + 1
        self.is_sparse = span > max(64, 2 * self.size)
        self.width = 0 if bounds_only else self.size if self.is_sparse else span
        self.n_cells = 2 if bounds_only else (self.width + 63) // 64

    @cached_property
    def words(self) -> bytes:
        """The initial cells, for the full domain."""
        if self.bounds_only:
            return np.array([self.low, self.high], np.int64).tobytes()
        if self.width == self.size:
            return ((1 << self.size) - 1).to_bytes(8 * self.n_cells, "little")
        if self.n_cells == 1:
            return sum([1 << value - self.low for value in self.domain]).to_bytes(8, "little")
        return self.encode_values(self.values)

    @cached_property
    def values(self) -> Integers:
        if isinstance(self.domain, range):
            return np.arange(self.low, self.high + 1)
        return np.array(self.domain)

    @cached_property
    def bits(self) -> Integers:
        """The bit position of each value."""
        return np.arange(self.size) if self.is_sparse else self.values - self.low

    def intersect(self, values: Iterable[int]) -> Domain:
        """Return the intersection of the domain with `values`."""
        domain_values = self.domain
        if isinstance(domain_values, range) and isinstance(values, range):
            return range(
                max(domain_values.start, values.start), min(domain_values.stop, values.stop)
            )
        if isinstance(values, range):
            return make_domain(filter(values.__contains__, domain_values))
        return make_domain(
            filter(
                (
                    domain_values if isinstance(domain_values, range) else set(domain_values)
                ).__contains__,
                values,
            )
        )

    def get_position(self, value: int) -> int:
        if value not in self.domain:
            return ABSENT
        return bisect_left(self.domain, value) if self.is_sparse else value - self.low

    @cached_property
    def _position_table(self) -> Integers:
        """Bit positions by ``value - low``. The last entry is for every value out of range."""
        table = np.full(self.width + 1, ABSENT)
        table[self.bits] = self.bits
        return table

    def get_positions(self, values: Integers) -> Integers:
        if self.is_sparse:
            index = np.minimum(np.searchsorted(self.values, values), self.size - 1)
            bit_positions = np.where(self.values[index] == values, index, ABSENT)
        else:
            offsets = (values - self.low).view(np.uint64)  # negative ones wrap to large values
            bit_positions = self._position_table[np.minimum(offsets, self.width).view(np.int64)]
        bit_positions[values == STAR] = -1
        return bit_positions

    def sample_values(self, position: int) -> Integers:
        """Return pseudo-random values for a `position` in a scope, identical in every run."""
        indices = _get_random_column(position) % self.size
        return self.low + indices if self.bounds_only else self.values[indices]

    def encode_values(self, values: Integers) -> bytes:
        flags = np.zeros(self.width, bool)
        flags[self.get_positions(values)] = True
        return pack_bits(flags)


def count_assignments(layouts: Sequence[DomainLayout]) -> int:
    """Return the product of the domain sizes, truncated to 64 unfixed variables."""
    return prod([layout.size for layout in layouts if layout.size > 1][:64])


def make_open_mesh(layouts: Sequence[DomainLayout]) -> list[Integers]:
    """Return each domain's values on its own axis, so that they broadcast to all assignments."""
    return list(np.ix_(*[layout.values for layout in layouts]))


def encode_valid_tuples(layouts: Sequence[DomainLayout], tuples: Integers) -> Integers:
    """Return the tuples that are within the domains, as bit positions."""
    positions = np.empty_like(tuples)
    # Filter by the smallest domains first, since they remove the most tuples.
    for column in sorted(range(len(layouts)), key=lambda column: layouts[column].size):
        bit_positions = layouts[column].get_positions(tuples[:, column])
        if bit_positions.min(initial=0) == ABSENT:
            valid_rows = (bit_positions != ABSENT).nonzero()[0]
            tuples, positions, bit_positions = (
                tuples[valid_rows],
                positions[valid_rows],
                bit_positions[valid_rows],
            )
        positions[:, column] = bit_positions
    return positions


@lru_cache(maxsize=1024)
def _get_random_column(position: int) -> Integers:
    return (np.random.PCG64(position).random_raw(SAMPLE_SIZE) >> 1).astype(np.int64)


def generate_assignments(layouts: Sequence[DomainLayout]) -> list[Integers]:
    """Return a column for each variable: all assignments, or a deterministic sample."""
    if (
        count_assignments(layouts) <= MAX_ENUMERATED_ASSIGNMENTS
        and len(layouts) <= MAX_TABULATED_ARITY
    ):
        return make_open_mesh(layouts)
    return [layout.sample_values(position) for position, layout in enumerate(layouts)]


def estimate_true_fraction(flags: np.ndarray, layouts: Sequence[DomainLayout]) -> float:
    # A sample cannot prove a fraction of 0, so it counts as half a success.
    return max(
        float(np.mean(flags)),
        0.5 / SAMPLE_SIZE if count_assignments(layouts) > MAX_ENUMERATED_ASSIGNMENTS else 0,
    )
