"""A routing and a scheduling problem, with operators in the form that the ALNS package takes.

They are of the kinds in that package's examples: random and string removal with cheapest
insertion, and random and adjacent removal with best insertion, with or without local search.
"""

from itertools import pairwise

import numpy as np
from scipy.spatial.distance import cdist


class SequenceState:
    """Sequences of items, the removed items, and the problem that evaluates them."""

    def __init__(self, problem, sequences, removed=()):
        self.problem, self.sequences, self.removed = problem, sequences, list(removed)
        self._cost = None

    def objective(self):
        if self._cost is None:  # ALNS calls this several times
            self._cost = self.problem.compute_cost(self.sequences)
        return self._cost

    def remove_items(self, items):
        removed = set(items)
        kept = [[item for item in each if item not in removed] for each in self.sequences]
        return SequenceState(self.problem, [each for each in kept if each], items)


class VehicleRouting:
    """Capacitated vehicle routing. Location 0 is the depot."""

    def __init__(self, customers, seed):
        rng = np.random.default_rng(seed)
        self.locations = rng.integers(0, 1000, (customers + 1, 2))
        self.demands = [0, *rng.integers(1, 20, customers).tolist()]
        self.capacity = 120
        distances = cdist(self.locations, self.locations).round().astype(int)
        self.distances = distances.tolist()
        self.nearest = (distances[:, 1:].argsort(axis=1) + 1).tolist()
        self.destroys = [self.remove_random, self.remove_strings]
        self.repairs = [self.insert_cheapest]

    def compute_cost(self, routes):
        return sum(self.distances[a][b] for route in routes for a, b in pairwise([0, *route, 0]))

    def create_start(self):
        """The nearest-neighbour construction heuristic."""
        routes, unvisited, load = [[]], set(range(1, len(self.demands))), 0
        while unvisited:
            location = routes[-1][-1] if routes[-1] else 0
            customer = next(each for each in self.nearest[location] if each in unvisited)
            load += self.demands[customer]
            if load > self.capacity:
                routes.append([])
                load = 0
            else:
                routes[-1].append(customer)
                unvisited.remove(customer)
        return SequenceState(self, routes)

    def remove_random(self, state, rng):
        customers = len(self.demands) - 1
        return state.remove_items(
            (rng.choice(customers, customers // 20, replace=False) + 1).tolist()
        )

    def remove_strings(self, state, rng):
        route_of = {customer: route for route in state.sequences for customer in route}
        ruined, removed = [], []
        for customer in self.nearest[rng.integers(1, len(self.demands))]:
            if len(ruined) == 2:
                break
            if (route := route_of[customer]) not in ruined:
                ruined.append(route)
                size = rng.integers(1, min(len(route), 12) + 1)
                first = route.index(customer) - rng.integers(size)
                removed += [route[position % len(route)] for position in range(first, first + size)]
        return state.remove_items(removed)

    def insert_cheapest(self, state, rng):
        routes, distances = state.sequences, self.distances
        loads = [sum(self.demands[each] for each in route) for route in routes]
        rng.shuffle(state.removed)
        while state.removed:
            customer = state.removed.pop()
            customer_distances, demand = distances[customer], self.demands[customer]
            options = [
                (customer_distances[a] + customer_distances[b] - distances[a][b], index, position)
                for index, route in enumerate(routes)
                if loads[index] + demand <= self.capacity
                for position, (a, b) in enumerate(pairwise([0, *route, 0]))
            ]
            if options:
                _, index, position = min(options)
                routes[index].insert(position, customer)
                loads[index] += demand
            else:
                routes.append([customer])
                loads.append(demand)
        return state


class FlowShop:
    """The permutation flow shop. ``times`` has one row for each machine."""

    def __init__(self, times):
        self.times = times
        self.destroys = [self.remove_random, self.remove_adjacent]
        self.repairs = [self.insert_best, self.insert_and_descend]

    def compute_cost(self, sequences):
        return int(_compute_completion_times(self.times[:, sequences[0]])[-1, -1])

    def create_start(self):
        """The NEH construction heuristic (Nawaz, Enscore and Ham)."""
        return self.insert_best(SequenceState(self, [[]], range(self.times.shape[1])), None)

    def remove_random(self, state, rng):
        return state.remove_items(rng.choice(self.times.shape[1], 2, replace=False).tolist())

    def remove_adjacent(self, state, rng):
        first = rng.integers(self.times.shape[1] - 1)
        return state.remove_items(state.sequences[0][first : first + 2])

    def insert_best(self, state, rng):
        state.removed.sort(key=lambda job: self.times[:, job].sum())
        while state.removed:
            self._insert_job(state.sequences[0], state.removed.pop())
        return state

    def insert_and_descend(self, state, rng):
        order = self.insert_best(state, rng).sequences[0]
        before, after = np.inf, self.compute_cost([order])
        while after < before:
            before = after
            for job in rng.permutation(order).tolist():
                order.remove(job)
                after = self._insert_job(order, job)
        return state

    def _insert_job(self, order, job):
        """Insert at the best position, with Taillard's acceleration. Returns the makespan."""
        times = self.times[:, order]
        heads, tails = np.zeros((2, len(times), len(order) + 1), dtype=int)
        heads[:, 1:] = _compute_completion_times(times)
        tails[:, :-1] = _compute_completion_times(times[::-1, ::-1])[::-1, ::-1]
        total = self.times[:, [job]].cumsum(axis=0)
        completion_times = total + np.maximum.accumulate(heads - total + self.times[:, [job]])
        makespans = (completion_times + tails).max(axis=0)
        order.insert(int(makespans.argmin()), job)
        return makespans.min()


def _compute_completion_times(times):
    """The completion time of each job (column) on each machine (row)."""
    totals = times.cumsum(axis=1)
    completion_times, last = np.empty_like(times), 0
    for machine, (total, before) in enumerate(zip(totals, totals - times, strict=True)):
        last = completion_times[machine] = total + np.maximum.accumulate(last - before)
    return completion_times
