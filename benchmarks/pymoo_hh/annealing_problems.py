"""Six problems with cheap random moves in plain Python, as a user of annealing would write them.

Each takes an instance seed, and has ``create_start``, ``compute_cost`` and ``moves``. Hard
constraints are penalty terms. Solutions that consist of independent parts cache each part's cost.
"""

from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist

PENALTY = 1000.0


def draw_index(rng, count):
    return int(rng.random() * count)  # a fifth of the time of rng.integers


def draw_pair(rng, count):
    first = int(rng.random() * count)
    return first, (first + 1 + int(rng.random() * (count - 1))) % count


class PartitionedProblem:
    """A solution is (parts, the cost of each part). A subclass defines ``compute_part_cost``."""

    def compute_cost(self, solution):
        return sum(solution[1])

    def create_solution(self, parts):
        return parts, [self.compute_part_cost(index, part) for index, part in enumerate(parts)]

    def replace_parts(self, solution, changed):
        parts, costs = solution[0].copy(), solution[1].copy()
        for index, part in changed.items():
            parts[index], costs[index] = part, self.compute_part_cost(index, part)
        return parts, costs

    def relocate(self, solution, rng, length=1):
        """Move consecutive items to any position of any part."""
        parts = solution[0]
        source, target = draw_index(rng, len(parts)), draw_index(rng, len(parts))
        start = draw_index(rng, len(parts[source]))
        items = parts[source][start : start + length]
        changed = {source: parts[source][:start] + parts[source][start + length :]}
        part = changed.get(target, parts[target])
        position = draw_index(rng, len(part) + 1)
        changed[target] = part[:position] + items + part[position:]
        return self.replace_parts(solution, changed)

    def exchange(self, solution, rng, length=1):
        """Exchange consecutive items of one part with one item of another."""
        first, second = draw_pair(rng, len(solution[0]))
        a, b = solution[0][first], solution[0][second]
        i, j = draw_index(rng, len(a)), draw_index(rng, len(b))
        changed = {
            first: a[:i] + b[j : j + 1] + a[i + length :],
            second: b[:j] + a[i : i + length] + b[j + 1 :],
        }
        return self.replace_parts(solution, changed)

    def exchange_two_for_one(self, solution, rng):
        return self.exchange(solution, rng, 2)


class PickupAndDelivery(PartitionedProblem):
    """40 requests, 6 vehicles, limits on load and route length. Request r has stops r and -r."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        locations = np.vstack([[50, 50], rng.uniform(0, 100, (80, 2))])
        self.distances = cdist(locations, locations).tolist()
        demands = rng.integers(1, 6, 40).tolist()
        self.demands = [0, *demands, *(-demand for demand in reversed(demands))]
        self.moves = [self.relocate_request, self.swap_requests, self.shift_stop]

    def create_start(self, rng):
        groups = np.array_split(rng.permutation(40) + 1, 6)
        return self.create_solution([[s for r in g.tolist() for s in (r, -r)] for g in groups])

    def compute_part_cost(self, index, route):
        distances, demands = self.distances, self.demands
        length = load = overload = previous = 0
        for stop in route:
            length += distances[previous][stop]
            load += demands[stop]
            overload += load > 15
            previous = stop
        length += distances[previous][0]
        return length + PENALTY * overload + 10 * max(length - 400, 0)

    def relocate_request(self, solution, rng):
        routes = solution[0]
        source, target = draw_index(rng, 6), draw_index(rng, 6)
        if not routes[source]:
            return solution
        request = abs(routes[source][draw_index(rng, len(routes[source]))])
        changed = {source: [stop for stop in routes[source] if abs(stop) != request]}
        route = changed.get(target, routes[target])
        i, j = sorted((draw_index(rng, len(route) + 1), draw_index(rng, len(route) + 1)))
        changed[target] = [*route[:i], request, *route[i:j], -request, *route[j:]]
        return self.replace_parts(solution, changed)

    def swap_requests(self, solution, rng):
        indices = draw_pair(rng, 6)
        if not all(routes := [solution[0][index] for index in indices]):
            return solution
        a, b = (abs(route[draw_index(rng, len(route))]) for route in routes)
        rename = {a: b, -a: -b, b: a, -b: -a}
        changed = {i: [rename.get(stop, stop) for stop in solution[0][i]] for i in indices}
        return self.replace_parts(solution, changed)

    def shift_stop(self, solution, rng):
        index = draw_index(rng, 6)
        if not (route := solution[0][index].copy()):
            return solution
        stop = route.pop(draw_index(rng, len(route)))
        partner = route.index(-stop)
        low, high = (0, partner) if stop > 0 else (partner + 1, len(route))
        route.insert(low + draw_index(rng, high - low + 1), stop)
        return self.replace_parts(solution, {index: route})


class Rostering(PartitionedProblem):
    """20 nurses, 28 days, and shifts 0 (off), 1 (early), 2 (late) and 3 (night).

    The moves preserve each day's cover, apart from ``change_shift``. The last cost is the cover's.
    """

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.preferences = (
            rng.integers(1, 10, (20, 28, 4)) * (rng.random((20, 28, 4)) < 0.4)
        ).tolist()
        self.required = [[0, *rng.integers([4, 3, 2], [7, 6, 4]).tolist()] for _ in range(28)]
        self.moves = [self.change_shift, self.swap_day, self.swap_block]

    def create_start(self, rng):
        rows, costs = self.create_solution(rng.integers(4, size=(20, 28)).tolist())
        return rows, [*costs, sum(self._compute_cover_cost(rows, day) for day in range(28))]

    def compute_part_cost(self, nurse, row):
        cost = streak = previous = 0
        for shift, preferences in zip(row, self.preferences[nurse], strict=True):
            cost += preferences[shift]
            if shift:
                streak += 1
                if shift < previous or streak > 5:
                    cost += PENALTY
            else:
                cost += 6 * (streak == 1)
                streak = 0
            previous = shift
        return cost + 4 * abs(row.count(0) - 10)

    def _compute_cover_cost(self, rows, day):
        shifts, required = [row[day] for row in rows], self.required[day]
        return PENALTY * sum([max(required[s] - shifts.count(s), 0) for s in (1, 2, 3)])

    def change_shift(self, solution, rng):
        nurse, day = draw_index(rng, 20), draw_index(rng, 28)
        row = solution[0][nurse].copy()
        row[day] = (row[day] + 1 + draw_index(rng, 3)) % 4
        rows, costs = self.replace_parts(solution, {nurse: row})
        costs[-1] += self._compute_cover_cost(rows, day) - self._compute_cover_cost(
            solution[0], day
        )
        return rows, costs

    def swap_day(self, solution, rng, length=1):
        first, second = draw_pair(rng, 20)
        days = slice(start := draw_index(rng, 29 - length), start + length)
        a, b = solution[0][first].copy(), solution[0][second].copy()
        a[days], b[days] = b[days], a[days]
        return self.replace_parts(solution, {first: a, second: b})

    def swap_block(self, solution, rng, strength):
        return self.swap_day(solution, rng, 2 + int(10 * strength))


class BinPacking(PartitionedProblem):
    """150 items in at most 70 bins. A used bin costs 100, plus 100 * (1 - fill ** 2)."""

    def __init__(self, seed):
        self.sizes = np.random.default_rng(seed).integers(150, 650, 150).tolist()
        self.moves = [self.relocate, self.exchange, self.exchange_two_for_one]

    def create_start(self, rng):
        bins = np.array_split(rng.permutation(self.sizes), 70)
        return self.create_solution([items.tolist() for items in bins])

    def compute_part_cost(self, index, sizes):
        load = sum(sizes)
        return (200 - load * load / 10_000 if load <= 1000 else PENALTY + load) if load else 0.0


class GeneralizedAssignment(PartitionedProblem):
    """120 tasks for 10 agents with tight capacities; cheaper assignments use more capacity."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        demands = rng.integers(5, 26, (10, 120))
        self.costs = (rng.integers(10, 40, (10, 120)) + 25 - demands).tolist()
        self.demands, self.capacities = (
            demands.tolist(),
            (0.08 * demands.sum(axis=1)).astype(int).tolist(),
        )
        self.moves = [self.relocate, self.exchange, self.exchange_two_for_one]

    def create_start(self, rng):
        return self.create_solution(rng.permutation(120).reshape(10, -1).tolist())

    def compute_part_cost(self, agent, tasks):
        excess = sum(map(self.demands[agent].__getitem__, tasks)) - self.capacities[agent]
        return sum(map(self.costs[agent].__getitem__, tasks)) + PENALTY * max(excess, 0)


class MachineScheduling(PartitionedProblem):
    """80 jobs on 5 parallel machines with sequence-dependent setups; total weighted tardiness."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.durations = (rng.integers(5, 50, 80) + rng.integers(0, 25, (81, 80))).tolist()
        self.due_dates, self.weights = rng.integers([[30], [1]], [[350], [8]], (2, 80)).tolist()
        self.moves = [self.relocate, self.exchange, self.relocate_block]

    def create_start(self, rng):
        return self.create_solution(rng.permutation(80).reshape(5, -1).tolist())

    def compute_part_cost(self, machine, jobs):
        time = cost = 0
        for previous, job in pairwise([80, *jobs]):
            time += self.durations[previous][job]
            if time > self.due_dates[job]:
                cost += self.weights[job] * (time - self.due_dates[job])
        return cost

    def relocate_block(self, solution, rng, strength):
        return self.relocate(solution, rng, 2 + int(5 * strength))


class QuadraticAssignment:
    """50 facilities with sparse flows, at points of a square. The cost is a NumPy expression."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        locations = rng.uniform(0, 100, (50, 2))
        self.distances = cdist(locations, locations)
        self.sources, self.targets = np.nonzero(np.triu(rng.random((50, 50)) < 0.15, 1))
        self.flows = rng.integers(1, 10, len(self.sources)).astype(float)
        self.moves = [self.swap_two, self.rotate_three, self.reverse_segment]

    def create_start(self, rng):
        return rng.permutation(50)

    def compute_cost(self, locations):
        return self.flows @ self.distances[locations[self.sources], locations[self.targets]]

    def swap_two(self, locations, rng):
        (i, j), new = draw_pair(rng, 50), locations.copy()
        new[i], new[j] = locations[j], locations[i]
        return new

    def rotate_three(self, locations, rng):
        (i, j), k, new = draw_pair(rng, 50), draw_index(rng, 50), locations.copy()
        new[i], new[j] = new[j], new[i]
        new[j], new[k] = new[k], new[j]
        return new

    def reverse_segment(self, locations, rng, strength):
        new, length = locations.copy(), 2 + int(8 * strength)
        segment = slice(start := draw_index(rng, 51 - length), start + length)
        new[segment] = locations[segment][::-1]
        return new


PROBLEMS = {
    "pickup and delivery": PickupAndDelivery,
    "rostering": Rostering,
    "bin packing": BinPacking,
    "generalized assignment": GeneralizedAssignment,
    "machine scheduling": MachineScheduling,
    "quadratic assignment": QuadraticAssignment,
}
