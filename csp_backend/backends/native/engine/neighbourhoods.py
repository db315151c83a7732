"""Grow a set of related variables from a seed, along constraints or by propagation.

Both kernels run at the root. `marks` is 1 for a variable that may be relaxed and 0 otherwise, plus
2 once it is visited. They fill `relaxed_variables` and return its length.
"""

from csp_backend.backends.native.engine.branching.values import (
    draw_integer,
    probe_value,
    undo_probe,
)
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.propagators import get_arity, get_scope
from csp_backend.backends.native.engine.search import Engine
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel

#: Random-walk steps per requested variable. Most steps reach auxiliary or visited variables.
WALK_STEPS_PER_VARIABLE = 40
#: The most variables that one probe adds, so that the set also grows in depth.
VARIABLES_PER_PROBE = 4


@jit
def _get_incident_propagator(engine: Engine, variable: int, index: int) -> int:
    n_watchers = engine.watcher_starts[variable + 1] - engine.watcher_starts[variable]
    if index < n_watchers:
        return engine.watchers[engine.watcher_starts[variable] + index]
    return engine.member_propagators[engine.member_starts[variable] + index - n_watchers]


@jit
def _draw_neighbour(engine: Engine, variable: int) -> int:
    n_arc_words = engine.arc_word_starts[variable + 1] - engine.arc_word_starts[variable]
    n_propagators = engine.watcher_starts[variable + 1] - engine.watcher_starts[variable]
    n_propagators += engine.member_starts[variable + 1] - engine.member_starts[variable]
    if n_arc_words + n_propagators == 0:
        return variable
    index = draw_integer(engine, n_arc_words + n_propagators)
    if index >= n_propagators:
        return engine.cell_variables[
            engine.arc_word_cells[engine.arc_word_starts[variable] + index - n_propagators]
        ]
    # Prefer the smaller of two scopes, since a very large one says little about relatedness.
    first = _get_incident_propagator(engine, variable, index)
    second = _get_incident_propagator(engine, variable, draw_integer(engine, n_propagators))
    propagator = first if get_arity(engine, first) <= get_arity(engine, second) else second
    return get_scope(engine, propagator)[draw_integer(engine, get_arity(engine, propagator))]


@kernel
def grow_along_graph(engine: Engine, marks: Integers, visited: Integers, size: int) -> int:
    visited[0], n_visited, n_relaxed = engine.relaxed_variables[0], 1, 1
    marks[visited[0]] += 2
    for _ in range(WALK_STEPS_PER_VARIABLE * size):
        if n_relaxed == size:
            break
        variable = _draw_neighbour(engine, visited[draw_integer(engine, n_visited)])
        engine.work += 60
        if marks[variable] < 2 and engine.sizes[variable] > 1 and variable != engine.objective:
            if marks[variable]:
                engine.relaxed_variables[n_relaxed] = variable
                n_relaxed += 1
            marks[variable] += 2
            visited[n_visited] = variable
            n_visited += 1
    return n_relaxed


@kernel
def grow_by_propagation(engine: Engine, marks: Integers, visited: Integers, size: int) -> int:
    """Add variables that a relaxed variable's value prunes (Perron, Shaw and Furnon, 2004)."""
    marks[engine.relaxed_variables[0]] += 2
    n_relaxed, n_probed = 1, 0
    engine.trail_top = engine.processed_trail_top = 0
    while n_probed < n_relaxed < size and engine.work < engine.work_limit:
        probe_value(
            engine,
            engine.relaxed_variables[n_probed],
            engine.phases[engine.relaxed_variables[n_probed]],
        )
        n_probed += 1
        n_pruned = 0
        for index in range(0, engine.trail_top, 2):
            if engine.trail[index] < engine.n_domain_cells:
                visited[n_pruned] = engine.cell_variables[engine.trail[index]]
                n_pruned += marks[visited[n_pruned]] == 1
        undo_probe(engine, 0)
        for _ in range(min(VARIABLES_PER_PROBE, n_pruned, size - n_relaxed)):
            variable = visited[draw_integer(engine, n_pruned)]
            if marks[variable] == 1:
                marks[variable] += 2
                engine.relaxed_variables[n_relaxed] = variable
                n_relaxed += 1
    return n_relaxed
