"""Successors form one circuit. A node that is its own successor is not part of it.

Scope: the successors, whose values are positions in the scope. That they all differ, and that the
circuit is not empty, are posted separately.
"""

from csp_backend.backends.native.engine.bits import find_lowest_bit
from csp_backend.backends.native.engine.compiling import jit
from csp_backend.backends.native.engine.domains import (
    get_min,
    get_value,
    has_value,
    keep_range,
    remove_value,
)
from csp_backend.backends.native.engine.propagators import (
    PropagatorFields,
    get_arity,
    get_scope,
    get_scratch_array,
)
from csp_backend.modelling.problem import Integers
from hh_core.compiling import kernel


@jit
def _mark_reachable(
    engine: PropagatorFields, successors: Integers, n_nodes: int, root: int, is_visited: Integers
) -> None:
    """Set `is_visited` for exactly the nodes reachable from `root`, by depth-first search."""
    stack = get_scratch_array(engine, 3, n_nodes)
    for node in range(n_nodes):
        is_visited[node] = node == root
    stack[0], stack_size, n_visited = root, 1, 1
    while stack_size and n_visited < n_nodes:
        stack_size -= 1
        variable = successors[stack[stack_size]]
        engine.work += 2 * engine.sizes[variable]
        for cell in range(engine.low_cells[variable], engine.high_cells[variable] + 1):
            word = engine.cells[cell]
            while word:
                node = get_value(engine, variable, (cell << 6) + find_lowest_bit(word))
                word &= word - 1
                if not is_visited[node]:
                    is_visited[node], stack[stack_size] = 1, node
                    stack_size, n_visited = stack_size + 1, n_visited + 1


@kernel
def propagate_circuit(engine: PropagatorFields, propagator: int) -> bool:
    successors, n_nodes = get_scope(engine, propagator), get_arity(engine, propagator)
    fixed_successors = get_scratch_array(engine, 0, n_nodes)
    has_predecessor = get_scratch_array(engine, 1, n_nodes)
    is_visited = get_scratch_array(engine, 2, n_nodes)
    engine.work += 15 * n_nodes
    for node in range(n_nodes):
        fixed_successors[node], has_predecessor[node], is_visited[node] = -1, 0, 0
    n_required, root = 0, -1
    for node in range(n_nodes):
        variable = successors[node]
        if not has_value(engine, variable, node):
            n_required, root = n_required + 1, node
            if engine.sizes[variable] == 1:
                successor = fixed_successors[node] = get_min(engine, variable)
                if has_predecessor[successor]:
                    return False
                has_predecessor[successor] = 1
    # Subtour elimination: a path of fixed arcs may close only if it has every required node.
    for head in range(n_nodes):
        if fixed_successors[head] >= 0 and not has_predecessor[head]:
            tail, path_length = head, 1
            while fixed_successors[tail] >= 0:
                is_visited[tail] = 1
                tail, path_length = fixed_successors[tail], path_length + 1
            if path_length < n_required and not remove_value(engine, successors[tail], head):
                return False
    for node in range(n_nodes):
        if fixed_successors[node] >= 0 and not is_visited[node]:  # on no path, so on a cycle
            root = node
    if root < 0:
        return True
    _mark_reachable(engine, successors, n_nodes, root, is_visited)
    for node in range(n_nodes):
        if not is_visited[node] and not keep_range(engine, successors[node], node, node):
            return False
    return True
