"""Random models that mix global constraints, each with an oracle in plain Python.

Arguments are variables, repeated or not, constants and expressions, negative ones included.
"""

import itertools
import operator
import random

from csp_backend import Model

COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.ge, operator.gt]
ARITHMETIC = [operator.add, operator.sub, operator.mul]


class RandomModel:
    """An operand is a pair: the model's expression, and its oracle on the variables' values."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.model, self.checks = Model(), []
        self.domains = [self.draw_domain() for _ in range(rng.randint(3, 5))]
        self.variables = [self.model.variable(f"x{i}", d) for i, d in enumerate(self.domains)]
        self.adders = rng.choices(CONSTRAINT_ADDERS, k=rng.choice([1, 1, 2, 2, 3]))
        for add_constraint in self.adders:
            self.checks.append(add_constraint(self))
        objective, self.objective = self.draw_operand(depth=2, variable_probability=0.1)
        self.select_best = rng.choice([min, max])
        (self.model.minimize if self.select_best is min else self.model.maximize)(objective)

    def enumerate_solutions(self):
        rows = itertools.product(*self.domains)
        return [row for row in rows if all(is_satisfied(row) for is_satisfied in self.checks)]

    def draw_domain(self):
        low = self.rng.choice([-2, -1, 0, 0, 0, 0, 1])
        if self.rng.random() < 0.25:
            return sorted(self.rng.sample(range(low, low + 7), 3))
        return range(low, low + self.rng.randint(2, 5))

    def draw_variable(self):
        index = self.rng.randrange(len(self.variables))
        return self.variables[index], operator.itemgetter(index)

    def draw_constant(self, values=range(-1, 4)):
        value = self.rng.choice(values)
        return value, lambda row: value

    def draw_operand(self, depth=1, variable_probability=0.75):
        rng, model = self.rng, self.model
        if not depth or rng.random() < variable_probability:
            return self.draw_variable()
        a, f = self.draw_operand(depth - 1, 0.4)
        b, g = self.draw_constant() if rng.random() < 0.4 else self.draw_operand(depth - 1, 0.4)
        match rng.randrange(10):
            case 0:
                return abs(a - b), lambda row: abs(f(row) - g(row))
            case 1:
                terms, values = self.draw_operands(3, depth - 1)
                return model.maximum(a, terms), lambda row: max(f(row), *values(row))
            case 2:
                terms, values = self.draw_operands(2, depth - 1)
                return model.minimum(a, terms), lambda row: min(f(row), *values(row))
            case 3:
                op, k = rng.choice([operator.floordiv, operator.mod]), rng.choice([-2, 2, 3, 100])
                return op(a, k), lambda row: op(f(row), k)
            case 4:
                terms, values = self.draw_operands(4, depth - 1)
                weights = rng.choices([-70, -3, -1, 0, 1, 2, 5, 1000], k=4)
                total = model.sum(terms, weights)
                return total, lambda row: sum(map(operator.mul, values(row), weights))
            case 5:
                c, h = self.draw_operand(depth - 1)
                return model.if_else(a > 0, b, c), lambda row: g(row) if f(row) > 0 else h(row)
            case 6:
                terms, values = self.draw_operands(3, depth - 1)
                if rng.random() < 0.5:
                    return model.n_values(terms), lambda row: len(set(values(row)))
                return model.count(terms, b), lambda row: values(row).count(g(row))
        op = rng.choice(ARITHMETIC * 4 + COMPARISONS)
        return op(a, b), lambda row: int(op(f(row), g(row)))

    def draw_operands(self, n, depth=1, constants=0.15):
        pairs = [
            self.draw_constant() if self.rng.random() < constants else self.draw_operand(depth)
            for _ in range(n)
        ]
        return [term for term, _ in pairs], lambda row: [value(row) for _, value in pairs]

    def draw_quantities(self, n):
        return self.draw_operands(n, constants=self.rng.choice([0.3, 0.7, 1]))


def add_cumulative(case):
    n = case.rng.randint(1, 4)
    (starts, f), (lengths, g), (heights, h) = (
        case.draw_operands(n),
        case.draw_quantities(n),
        case.draw_quantities(n),
    )
    capacity, get_capacity = (
        case.draw_constant(range(5)) if case.rng.random() < 0.6 else case.draw_operand()
    )
    case.model.cumulative(starts, lengths, heights, capacity)

    def is_satisfied(row):
        tasks = list(zip(f(row), g(row), h(row), strict=True))
        times = [time for start, length, _ in tasks for time in (start, start + length)]
        loads = [sum(z for x, y, z in tasks if x <= time < x + y) for time in times]
        return max(loads) <= get_capacity(row)

    return is_satisfied


def add_no_overlap(case):
    n, dimensions = case.rng.randint(1, 4), case.rng.choice([1, 1, 2, 2, 3])
    origins, f = zip(*[case.draw_operands(dimensions) for _ in range(n)], strict=True)
    lengths, g = zip(*[case.draw_quantities(dimensions) for _ in range(n)], strict=True)
    case.model.no_overlap(origins, lengths)

    def is_satisfied(row):
        boxes = [
            list(zip(a(row), b(row), strict=True)) for a, b in zip(f, g, strict=True) if all(b(row))
        ]
        return all(
            any(a + p <= b or b + q <= a for (a, p), (b, q) in zip(*pair, strict=True))
            for pair in itertools.combinations(boxes, 2)
        )

    return is_satisfied


def add_circuit(case):
    successors, f = case.draw_operands(case.rng.randint(1, 4))
    case.model.circuit(successors)

    def is_satisfied(row):
        successor_values = f(row)
        visited_nodes = [
            node for node, successor in enumerate(successor_values) if node != successor
        ]
        if not visited_nodes or sorted(successor_values) != list(range(len(successor_values))):
            return False
        walk = itertools.accumulate(
            visited_nodes[1:], lambda node, _: successor_values[node], initial=visited_nodes[0]
        )
        return sorted(walk) == visited_nodes

    return is_satisfied


def add_cardinality(case):
    (terms, f), rng = case.draw_operands(case.rng.randint(1, 5)), case.rng
    keys = rng.sample(range(-2, 4), rng.randint(0, 3))
    count_ranges = {
        key: range(rng.randint(-1, 1), rng.randint(1, 5), rng.choice([1, 2])) for key in keys
    }
    exact = {key: case.draw_operand() for key in keys if rng.random() < 0.5}
    case.model.cardinality(terms, count_ranges | {key: term for key, (term, _) in exact.items()})
    return lambda row: all(
        f(row).count(key) in ([exact[key][1](row)] if key in exact else count_ranges[key])
        for key in keys
    )


def add_bin_packing(case):
    n = case.rng.randint(1, 3)
    (bins, f), (sizes, g), (loads, h) = (
        case.draw_operands(n),
        case.draw_quantities(n),
        case.draw_operands(case.rng.randint(1, 3)),
    )
    case.model.bin_packing(bins, sizes, loads)

    def is_satisfied(row):
        items = list(zip(f(row), g(row), strict=True))
        actual_loads = [
            sum(size for item_bin, size in items if item_bin == bin_index)
            for bin_index in range(len(loads))
        ]
        return actual_loads == h(row) and all(0 <= item_bin < len(loads) for item_bin, _ in items)

    return is_satisfied


def add_element(case):
    (terms, f), (index, g), (value, h) = (
        case.draw_quantities(case.rng.randint(1, 4)),
        case.draw_operand(),
        case.draw_operand(),
    )
    case.model.element(terms, index, value)
    return lambda row: 0 <= g(row) < len(terms) and f(row)[g(row)] == h(row)


def add_all_different(case):
    (terms, f), excepted = (
        case.draw_operands(case.rng.randint(2, 4)),
        case.rng.choice([[], [], [0], [-1, 2]]),
    )
    case.model.all_different(terms, excepted=excepted)
    return lambda row: all(f(row).count(value) == 1 or value in excepted for value in f(row))


def add_lex(case):
    (one, f), (other, g), strict = (
        case.draw_operands(3),
        case.draw_operands(3),
        case.rng.random() < 0.5,
    )
    case.model.lex([one, other], "<" if strict else ">=")
    return lambda row: (f(row) < g(row)) == strict


def add_channel(case):
    (one, f), (other, g) = case.draw_operands(case.rng.randint(1, 2)), case.draw_operands(2)
    case.model.channel(one, other)
    return lambda row: all(0 <= j < 2 and g(row)[j] == i for i, j in enumerate(f(row)))


def add_knapsack(case):
    (terms, f), weights = (
        case.draw_operands(4, depth=0, constants=0),
        case.rng.choices(range(-1, 9), k=4),
    )
    capacity = case.rng.randrange(25)
    case.model.add(case.model.sum(terms, weights) <= capacity)
    return lambda row: sum(map(operator.mul, f(row), weights)) <= capacity


def add_comparison(case):
    (a, f), (b, g), (c, h), (d, k) = (
        case.draw_operand(depth=2, variable_probability=0.5) for _ in range(4)
    )
    one, other = case.rng.choices(COMPARISONS, k=2)
    join = case.rng.choice([operator.or_, operator.eq, operator.xor, lambda left, _: left])
    case.model.add(join(one(a, b), other(c, d)))
    return lambda row: join(one(f(row), g(row)), other(h(row), k(row)))


CONSTRAINT_ADDERS = [
    *[add_cumulative, add_no_overlap, add_comparison] * 2,
    *[
        add_circuit,
        add_cardinality,
        add_bin_packing,
        add_element,
        add_all_different,
        add_lex,
        add_channel,
        add_knapsack,
    ],
]
