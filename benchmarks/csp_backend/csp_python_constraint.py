"""Timed: python-constraint programs with our solver and with the fastest of its own.

Each time covers the whole `getSolution` or `getSolutions` call on a new problem, conversion
included, in a warm process. A peer that is stopped before it ends makes the ratio a lower bound.
"""

import math
import multiprocessing
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations, product
from typing import NamedTuple

import constraint
import pandas as pd

from benchmarks.common import DATA, print_table
from csp_backend import CSP, Solver, read
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.generators import geometric, model_b

PEERS = {
    "optimized": constraint.OptimizedBacktrackingSolver,
    "backtracking": constraint.BacktrackingSolver,
    "recursive": constraint.RecursiveBacktrackingSolver,
}
#: Without forward checking it has a loop of its own for `getSolutions`.
ENUMERATION_PEERS = {"optimized, unchecked": partial(constraint.OptimizedBacktrackingSolver, False)}
SERIES = ("bqwh-15-106", "bqwh-18-141", "composed-25-10-20", "ehi-85")
#: Two well-known puzzles by Arto Inkala, and one with only 17 clues.
SUDOKUS = (
    "800000000003600000070090200050007000000045700000100030001000068008500010090000400",
    "100007090030020008009600500005300900010080002600004000300000010040000007007000300",
    "000000010400000000020000000000050407008000300001090000300400200050100000000806000",
)


class Case(NamedTuple):
    name: str
    build: Callable[[constraint.Problem], None]
    method: str = "getSolution"


def build_from_csp(csp: CSP, problem: constraint.Problem) -> None:
    """Add the variables and constraints of `csp` as a python-constraint user would."""
    for index, values in enumerate(csp.domains):
        problem.addVariable(index, list(values))
    for each in csp.constraints:
        if isinstance(each, AllDifferent):
            scope = [index for _, index in each.terms]
            problem.addConstraint(constraint.AllDifferentConstraint(), scope)
            continue
        tuples = set(map(tuple, each.tuples.tolist()))
        for scope in each.scopes.tolist():
            if each.supports:
                problem.addConstraint(lambda a, b, tuples=tuples: (a, b) in tuples, scope)
            else:
                problem.addConstraint(lambda a, b, tuples=tuples: (a, b) not in tuples, scope)


def build_sudoku(puzzle: str, problem: constraint.Problem) -> None:
    cells = list(product(range(9), repeat=2))
    for cell, clue in zip(cells, map(int, puzzle), strict=True):
        problem.addVariable(cell, [clue] if clue else range(1, 10))
    for unit in (lambda r, c: r, lambda r, c: c, lambda r, c: r // 3 * 3 + c // 3):
        for index in range(9):
            scope = [cell for cell in cells if unit(*cell) == index]
            problem.addConstraint(constraint.AllDifferentConstraint(), scope)


def build_queens(size: int, problem: constraint.Problem) -> None:
    problem.addVariables(range(size), range(size))
    for left, right in combinations(range(size), 2):
        problem.addConstraint(
            lambda a, b, distance=right - left: a != b and abs(a - b) != distance, (left, right)
        )


def build_parameter_space(problem: constraint.Problem) -> None:
    problem.addVariables(["block_x", "block_y"], [1, 2, 4, 8, 16, 32, 64, 128])
    problem.addVariables(["tile_x", "tile_y", "unroll"], range(1, 9))
    problem.addVariable("layout", ["row", "column", "tiled"])
    problem.addVariable("shared", [True, False])
    problem.addConstraint(["block_x * block_y <= 1024", "tile_x * tile_y <= 48"])
    problem.addConstraint(lambda unroll, tile: unroll <= 4 * tile, ["unroll", "tile_x"])


def build_send_more_money(problem: constraint.Problem) -> None:
    problem.addVariables("sm", range(1, 10))
    problem.addVariables("endory", range(10))
    problem.addConstraint(constraint.AllDifferentConstraint())
    problem.addConstraint(
        lambda s, e, n, d, m, o, r, y: (
            1000 * (s + m) + 100 * (e + o) + 10 * (n + r) + d + e
            == 10000 * m + 1000 * o + 100 * n + 10 * e + y
        ),
        "sendmory",
    )


def build_doubling(problem: constraint.Problem) -> None:
    problem.addVariable("a", [1, 2, 3])
    problem.addVariable("b", [4, 5, 6])
    problem.addConstraint(lambda a, b: a * 2 == b, ("a", "b"))


def build_magic_square(problem: constraint.Problem) -> None:
    problem.addVariables(range(9), range(1, 10))
    problem.addConstraint(constraint.AllDifferentConstraint())
    for line in ("012", "345", "678", "036", "147", "258", "048", "246"):
        problem.addConstraint(constraint.ExactSumConstraint(15), list(map(int, line)))


def build_map_colouring(problem: constraint.Problem) -> None:
    problem.addVariables("abcdef", ["red", "green", "blue"])
    for border in ("ab", "ac", "bc", "bd", "cd", "ce", "cf", "de", "ef"):
        problem.addConstraint(lambda one, other: one != other, border)


def generate_cases(instances: int) -> Iterator[Case]:
    yield Case("toy: a * 2 == b", build_doubling, "getSolutions")
    yield Case("toy: map colouring", build_map_colouring)
    yield Case("toy: 3 x 3 magic square", build_magic_square)
    yield Case("toy: 4 queens, all", partial(build_queens, 4), "getSolutions")
    yield Case("10 queens, all", partial(build_queens, 10), "getSolutions")
    yield Case("parameter space, all", build_parameter_space, "getSolutions")
    yield Case("send + more = money, all", build_send_more_money, "getSolutions")
    for index, puzzle in enumerate(SUDOKUS):
        yield Case(f"hard sudoku {index}", partial(build_sudoku, puzzle))
    for family, seed in product((model_b, geometric), range(instances)):
        yield Case(f"{family.__name__} {seed}", partial(build_from_csp, family(seed=seed)))
    for series in SERIES:
        for path in sorted((DATA / "csp" / "xcsp3" / series).glob("*"))[:instances]:
            yield Case(path.name.partition(".")[0], partial(build_from_csp, read(path)))


def time_case(case: Case, solver: constraint.Solver) -> tuple[float, int]:
    """Return the minimum seconds of up to five calls, and the number of solutions."""
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 0.5:
        problem = constraint.Problem(solver)
        case.build(problem)
        start = time.perf_counter()
        answer = getattr(problem, case.method)()
        seconds.append(time.perf_counter() - start)
    return min(seconds), len(answer) if isinstance(answer, list) else int(answer is not None)


def time_peer(case: Case, solver: constraint.Solver, timeout: float) -> tuple[float, int] | None:
    """Run in a forked process, since compiled code cannot be interrupted. None at `timeout`."""
    receiver, sender = multiprocessing.Pipe()
    process = multiprocessing.get_context("fork").Process(
        target=lambda: sender.send(time_case(case, solver))
    )
    process.start()
    outcome = receiver.recv() if receiver.poll(timeout) else None
    process.kill()
    process.join()
    return outcome


def main(instances: int = 1, timeout_factor: float = 120, only: str = "") -> None:
    """Run `instances` of each series. `only` filters by name.

    A peer is stopped after `timeout_factor` times our time.
    """
    time_case(Case("warm-up", build_doubling), Solver())
    rows = {}
    for case in (each for each in generate_cases(instances) if only in each.name):
        ours, solution_count = time_case(case, Solver())
        best, fastest, timeout = math.inf, "all timed out", max(1.5, timeout_factor * ours)
        for name, peer in (
            PEERS | ENUMERATION_PEERS if case.method == "getSolutions" else PEERS
        ).items():
            if outcome := time_peer(case, peer(), min(timeout, best + 0.7)):
                assert outcome[1] == solution_count, f"{case.name}: {name} disagrees"
                best, fastest = min((best, fastest), (outcome[0], name))
        rows[case.name] = {
            "solutions": solution_count,
            "ours, ms": 1000 * ours,
            "peer, ms": 1000 * min(best, timeout),
            "ratio": min(best, timeout) / ours,
            "fastest peer": fastest,
        }
    print_table(
        "python-constraint's fastest solver against ours", pd.DataFrame.from_dict(rows, "index")
    )
