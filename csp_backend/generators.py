"""Seeded random instances of the classic families.

Each function's defaults resemble one of Lecoutre's benchmark series. The same arguments give the
same instance.

>>> from csp_backend.generators import model_b
>>> model_b(variables=20, constraints=100, seed=1)
<CSP of 20 variables and 100 constraints>
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
lazy from scipy.optimize import linear_sum_assignment
lazy from scipy.sparse import csr_array, triu
lazy from scipy.spatial import KDTree

from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.table import Table
from csp_backend.errors import ModelError
from csp_backend.modelling.limits import MAX_DOMAIN_SIZE, MAX_VARIABLES, check_table_size
from csp_backend.modelling.problem import CSP, Constraint, Domain, Integers, make_domain
from csp_backend.modelling.terms import variable

type Seed = int | Sequence[int] | np.random.Generator | None
#: Subsets of a population up to this size are sampled together, to avoid a NumPy call for each.
_MAX_VECTORISED_POPULATION = 1024


def model_b(
    *,
    variables: int = 30,
    values: int = 15,
    constraints: int = 306,
    tightness: float = 0.22,
    seed: Seed = None,
) -> CSP:
    """Model B: random binary constraints, each forbidding the same number of value pairs.

    The defaults resemble rand-2-30-15.

    Parameters
    ----------
    variables, values
        The number of variables, and the size of each domain.
    constraints
        The number of distinct pairs of variables that are constrained.
    tightness
        The fraction of value pairs that each constraint forbids.
    seed
        Anything that `numpy.random.default_rng` accepts.
    """
    rng = np.random.default_rng(seed)
    _check_ranges(variables=(variables, 1, MAX_VARIABLES))
    scopes = _sample_pairs(variables, constraints, rng)
    return _create_uniform_csp(variables, values, _sample_relations(scopes, values, tightness, rng))


def geometric(
    *,
    variables: int = 50,
    values: int = 20,
    distance: float = 0.4,
    tightness: float = 0.25,
    seed: Seed = None,
) -> CSP:
    """Points in the unit square, with a random relation between any two within `distance`.

    The defaults resemble geom.

    Parameters
    ----------
    variables, values
        The number of variables, and the size of each domain.
    distance
        The maximum distance between two points that share a constraint.
    tightness
        The fraction of value pairs that each constraint forbids.
    seed
        Anything that `numpy.random.default_rng` accepts.
    """
    rng = np.random.default_rng(seed)
    _check_ranges(variables=(variables, 1, MAX_VARIABLES), distance=(distance, 0, math.inf))
    check_table_size(2 * min(1, math.pi * distance * distance) * math.comb(variables, 2))
    near_pairs = KDTree(rng.random((variables, 2))).query_pairs(distance, output_type="ndarray")
    scopes = np.unique(near_pairs, axis=0).astype(np.int64)
    return _create_uniform_csp(variables, values, _sample_relations(scopes, values, tightness, rng))


def composed(
    *,
    variables: int = 25,
    satellites: int = 10,
    links: int = 20,
    tightness: float = 0.5,
    seed: Seed = None,
) -> CSP:
    """A loosely constrained main component, linked to tight satellites of 8 variables.

    Degree-based orderings branch on the main component first, but the conflicts are in the
    satellites. The defaults resemble composed-25-10-20; ``satellites=1`` with ``tightness=0.65``
    resembles the unsatisfiable composed series.

    Parameters
    ----------
    variables
        The size of the main component. Every variable has 10 values.
    satellites
        The number of satellites.
    links
        The number of constraints between each satellite and the main component.
    tightness
        The fraction of value pairs that each constraint inside a satellite forbids.
    seed
        Anything that `numpy.random.default_rng` accepts.
    """
    rng = np.random.default_rng(seed)
    values, size = 10, 8
    _check_ranges(
        variables=(variables, 1, MAX_VARIABLES // 10),
        satellites=(satellites, 0, MAX_VARIABLES // 100),
        links=(links, 0, variables * size),
    )
    check_table_size(2 * satellites * links * values)
    main = _sample_pairs(variables, min(8 * variables, math.comb(variables, 2)), rng)
    tables = _sample_relations(main, values, 0.15, rng)
    end = variables + satellites * size
    for first in range(variables, end, size):
        tables += _sample_relations(first + _sample_pairs(size, 22, rng), values, tightness, rng)
        inner, outer = np.divmod(np.sort(rng.choice(variables * size, links, replace=False)), size)
        tables += _sample_relations(np.column_stack([inner, first + outer]), values, 0.05, rng)
    return _create_uniform_csp(end, values, tables)


def quasigroup(*, order: int = 15, holes: int = 106, seed: Seed = None) -> CSP:
    """A Latin square to complete, its `holes` spread evenly over the rows and columns.

    Always satisfiable. The defaults resemble bqwh-15-106; 18 and 141 give bqwh-18-141.

    Parameters
    ----------
    order
        The side of the square.
    holes
        The number of empty cells. Each is a variable.
    seed
        Anything that `numpy.random.default_rng` accepts.
    """
    rng = np.random.default_rng(seed)
    _check_ranges(order=(order, 1, 300), holes=(holes, 1, order * order))
    square = _sample_latin_square(order, rng)
    # In a second Latin square, each symbol occurs once in each row and column.
    cells = np.sort(np.argsort(_sample_latin_square(order, rng), axis=None, kind="stable")[:holes])
    rows, columns = np.divmod(cells, order)
    missing = np.zeros((2, order, order), dtype=bool)
    missing[0, rows, square[rows, columns]] = missing[1, columns, square[rows, columns]] = True
    candidates = missing[0, rows] & missing[1, columns]
    lines = [np.flatnonzero(axis == line) for axis in (rows, columns) for line in range(order)]
    return _create_csp(
        [make_domain(np.flatnonzero(each).tolist()) for each in candidates],
        [AllDifferent(tuple(map(variable, line.tolist()))) for line in lines if len(line) > 1],
    )


def coloring(*, vertices: int = 100, edges: int = 420, colors: int = 4, seed: Seed = None) -> CSP:
    """A random graph to colour. By default about half of the graphs are colourable.

    Parameters
    ----------
    vertices, edges
        The size of the graph.
    colors
        The number of colours.
    seed
        Anything that `numpy.random.default_rng` accepts.
    """
    _check_ranges(vertices=(vertices, 1, MAX_VARIABLES), colors=(colors, 1, MAX_DOMAIN_SIZE))
    scopes = _sample_pairs(vertices, edges, np.random.default_rng(seed), "edges")
    different = Intension(scopes, ("ne", variable(0), variable(1)))
    return _create_uniform_csp(vertices, colors, [different] if edges else [])


def hard_core(*, booleans: int = 85, clauses: int = 297, core: int = 10, seed: Seed = None) -> CSP:
    """An easy 3-SAT formula with an unsatisfiable subformula on `core` of its `booleans`.

    It uses the dual encoding: each clause is a variable, whose 7 values are its satisfying
    assignments, and clauses must agree on shared Booleans. Always unsatisfiable. The defaults
    resemble ehi-85.

    Parameters
    ----------
    booleans, clauses
        The size of the whole formula.
    core
        The number of Booleans in the unsatisfiable subformula, from 3 to 16.
    seed
        Anything that `numpy.random.default_rng` accepts.
    """
    rng = np.random.default_rng(seed)
    _check_ranges(core=(core, 3, 16), booleans=(booleans, core, MAX_VARIABLES))
    core_clauses, core_signs = _sample_unsatisfiable_core(core, rng)
    _check_ranges(clauses=(clauses, len(core_clauses), MAX_VARIABLES))
    check_table_size(booleans * (3 * clauses / booleans) ** 2)
    # All Booleans occur about equally often, so that degrees do not reveal the core.
    missing_counts = np.full(booleans, math.ceil(3 * clauses / booleans))
    missing_counts -= np.bincount(core_clauses.ravel(), minlength=booleans)
    occurrences = rng.permutation(np.repeat(np.arange(booleans), missing_counts.clip(0)))
    padding = occurrences[: 3 * (clauses - len(core_clauses))].reshape(-1, 3)
    for clause in padding:
        if len(set(clause)) < 3:
            clause[:] = rng.choice(booleans, 3, replace=False)
    signs = np.vstack([core_signs, rng.integers(2, size=padding.shape)])
    return _create_uniform_csp(
        clauses, 7, _create_dual_constraints(np.vstack([core_clauses, padding]), signs)
    )


#: The generators by name.
FAMILIES: dict[str, Callable[..., CSP]] = {
    each.__name__: each for each in (model_b, geometric, composed, quasigroup, coloring, hard_core)
}


def _check_ranges(**ranges: tuple[float, float, float]) -> None:
    for name, (value, minimum, maximum) in ranges.items():
        if not minimum <= value <= maximum:
            raise ModelError(f"{name} must lie between {minimum} and {maximum}, not {value}")


def _create_csp(domains: Sequence[Domain], constraints: Iterable[Constraint]) -> CSP:
    names = tuple(f"x[{index}]" for index in range(len(domains)))
    return CSP(names, tuple(domains), tuple(constraints))


def _create_uniform_csp(variables: int, values: int, constraints: Iterable[Constraint]) -> CSP:
    return _create_csp([range(values)] * variables, constraints)


def _sample_pairs(
    variables: int, count: int, rng: np.random.Generator, name: str = "constraints"
) -> Integers:
    """Sample `count` distinct pairs of variables by rank, without enumerating all pairs."""
    _check_ranges(**{name: (count, 0, math.comb(variables, 2))})
    check_table_size(2 * count)
    ranks = np.sort(rng.choice(math.comb(variables, 2), count, replace=False))
    second = ((1 + np.sqrt(1 + 8 * ranks)) // 2).astype(np.int64)
    return np.column_stack([ranks - second * (second - 1) // 2, second])


def _sample_relations(
    scopes: Integers, values: int, tightness: float, rng: np.random.Generator
) -> list[Table]:
    _check_ranges(values=(values, 1, MAX_DOMAIN_SIZE), tightness=(tightness, 0, 1))
    pairs = values * values
    forbidden = round(tightness * pairs)
    tuple_count = min(forbidden, pairs - forbidden)
    check_table_size(2 * len(scopes) * tuple_count)
    ranks = np.sort(_sample_subsets(len(scopes), pairs, tuple_count, rng))
    tuples = np.empty((*ranks.shape, 2), np.int64)
    np.divmod(ranks, values, out=(tuples[..., 0], tuples[..., 1]))
    return [
        Table(scope, relation, supports=tuple_count != forbidden)
        for scope, relation in zip(scopes[:, None], tuples, strict=True)
    ]


def _sample_subsets(count: int, population: int, size: int, rng: np.random.Generator) -> Integers:
    """Sample `count` subsets of `range(population)`, by a vectorised Floyd's algorithm if small."""
    if population > _MAX_VECTORISED_POPULATION:
        rows = [rng.choice(population, size, replace=False, shuffle=False) for _ in range(count)]
        return np.array(rows, np.int64).reshape(count, size)
    upper_bounds = np.arange(population - size, population)
    subsets = rng.integers(upper_bounds + 1, size=(count, size))
    for first in range(0, count, _MAX_VECTORISED_POPULATION):
        block = subsets[first : first + _MAX_VECTORISED_POPULATION]
        is_selected, row_offsets = (
            np.zeros(len(block) * population, bool),
            np.arange(len(block)) * population,
        )
        for column, upper_bound in zip(block.T, upper_bounds, strict=True):
            column[is_selected[row_offsets + column]] = upper_bound
            is_selected[row_offsets + column] = True
    return subsets


def _sample_latin_square(order: int, rng: np.random.Generator) -> Integers:
    """Add a random row at a time: by Hall's theorem a Latin rectangle can always be extended."""
    square = np.empty((order, order), dtype=np.int64)
    used = np.zeros((order, order))
    for row in square:
        columns, row[:] = linear_sum_assignment(used + rng.random((order, order)))
        used[columns, row] = np.inf
    return rng.permutation(square)


def _sample_unsatisfiable_core(
    booleans: int, rng: np.random.Generator
) -> tuple[Integers, Integers]:
    """Return the Booleans and signs of a random minimal unsatisfiable 3-SAT formula."""
    assignments = np.arange(2**booleans)[:, None] >> np.arange(booleans) & 1
    violations = np.zeros(len(assignments), dtype=np.int64)
    clauses = []
    while not violations.all():
        clause, signs = rng.permutation(booleans)[:3], rng.integers(2, size=3)
        violated = (assignments[:, clause] != signs).all(axis=1)
        violations += violated
        clauses.append((clause, signs, violated))
    core = []
    for clause, signs, violated in clauses:
        if (violations[violated] > 1).all():
            violations -= violated
        else:
            core.append((clause, signs))
    return np.array([clause for clause, _ in core]), np.array([signs for _, signs in core])


def _create_dual_constraints(clauses: Integers, signs: Integers) -> list[Table]:
    """Return the dual encoding's constraints: a table for each pattern of shared literals."""
    rows = np.repeat(np.arange(len(clauses)), 3)
    incidence = csr_array((np.ones(clauses.size), (rows, clauses.ravel())))
    adjacency = triu(incidence @ incidence.T, k=1, format="csr").sorted_indices()
    first, second = adjacency.nonzero()
    # For each literal of the first clause and each of the second: 1 if equal, -1 if opposite.
    shared = clauses[first, :, None] == clauses[second, None, :]
    overlaps = shared * np.where(signs[first, :, None] == signs[second, None, :], 1, -1)
    codes = (overlaps.reshape(-1, 9) + 1) @ 3 ** np.arange(9)
    # Value v makes true the literals in the bits of v + 1.
    truth = 2 * (np.arange(1, 8)[:, None] >> np.arange(3) & 1) - 1
    scopes = np.column_stack([first, second]).astype(np.int64)
    tables = []
    for code, index in zip(*np.unique(codes, return_index=True), strict=True):
        is_consistent = truth @ overlaps[index] @ truth.T == shared[index].sum()
        tables.append(
            Table(scopes[codes == code], np.ascontiguousarray(np.argwhere(is_consistent)))
        )
    return tables
