"""The built-in variable orderings. The search calls them as it calls a user's ordering."""

import math

from csp_backend.backends.native.engine.branching.tasks import TaskFields
from csp_backend.backends.native.engine.compiling import inlined, jit
from csp_backend.backends.native.engine.domains import get_min
from csp_backend.backends.native.engine.graph import compute_information_loss, compute_tightness
from csp_backend.backends.native.engine.memory import INFINITY, State
from csp_backend.strategy import ORDERINGS
from hh_core.compiling import kernel

DOM, DEG, KAPPA, WDEG, DOM_DEG, DOM_WDEG, DOM_BLAME, DOM_MISSES, CONFLICT, FIRST, EARLIEST = range(
    len(ORDERINGS)
)


@inlined
def _compute_score(engine: TaskFields, ordering: int, variable: int) -> float:
    size = engine.sizes[variable]
    if ordering == DOM_BLAME:
        score = size / engine.blame[variable]
    elif ordering == DOM:
        score = float(size)
    elif ordering == DOM_MISSES:
        score = (
            size
            * (engine.decision_counts[variable] + 1.0)
            / (engine.immediate_failure_counts[variable] + 0.5)
        )
    elif ordering == CONFLICT:
        score = (
            -float(engine.last_failures[variable])
            if engine.last_failures[variable]
            else size / engine.blame[variable]
        )
    elif ordering == FIRST:
        score = float(variable)
    elif ordering == EARLIEST:
        is_candidate = engine.is_start[variable] or not engine.has_starts
        score = get_min(engine, variable) - 1 / size if is_candidate else float(INFINITY) * size
    else:
        weighted = (ordering == WDEG) | (ordering == DOM_WDEG)
        degree = engine.weighted_degrees[variable] if weighted else engine.degrees[variable]
        score = (size if ordering >= DOM_DEG else 1) / (degree if degree else 1e-30)
    return score if size > 1 else math.inf


@inlined
def _scan_block(engine: TaskFields, ordering: int, first: int, end: int) -> int:
    best, best_score = first, math.inf
    for variable in range(first, end):
        score = _compute_score(engine, ordering, variable)
        if score < best_score:
            best, best_score = variable, score
    return best


@jit
def _select_by_score(engine: TaskFields, ordering: int) -> int:
    """Return the first variable of minimum score. Only stale blocks are rescanned."""
    best, best_score = -1, math.inf
    ordering_changed, engine.cached_ordering = ordering != engine.cached_ordering, ordering
    for block in range(((engine.n_model_variables - 1) >> engine.block_bits) + 1):
        if engine.stale_blocks[block] or ordering_changed:
            first = block << engine.block_bits
            end = min(first + (1 << engine.block_bits), engine.n_model_variables)
            # Specialise the loop for the most used orderings, by passing a constant.
            if ordering == DOM_BLAME:
                candidate = _scan_block(engine, DOM_BLAME, first, end)
            elif ordering == DOM:
                candidate = _scan_block(engine, DOM, first, end)
            elif ordering == DOM_WDEG:
                candidate = _scan_block(engine, DOM_WDEG, first, end)
            else:
                candidate = _scan_block(engine, ordering, first, end)
            engine.block_best_variables[block], engine.stale_blocks[block] = candidate, 0
            engine.work += 2 * (end - first)
        score = _compute_score(engine, ordering, engine.block_best_variables[block])
        if score < best_score:
            best, best_score = engine.block_best_variables[block], score
        engine.work += 3
    return best


@jit
def _select_by_kappa(engine: TaskFields) -> int:
    """Return the variable whose removal minimises kappa: information loss over domain bits."""
    total_loss, domain_bits = 0.0, 0.0
    for variable in range(engine.n_model_variables):
        engine.information_losses[variable] = 0.0
        if engine.sizes[variable] > 1:
            domain_bits += math.log2(engine.sizes[variable])
    for factor in range(engine.n_factors):
        if engine.unfixed_counts[factor] > 1:
            loss = compute_information_loss(compute_tightness(engine, factor))
            total_loss += loss
            for index in range(engine.factor_starts[factor], engine.factor_starts[factor + 1]):
                engine.information_losses[engine.factor_variables[index]] += loss
    best, best_kappa = -1, math.inf
    for variable in range(engine.n_model_variables):
        if engine.sizes[variable] > 1:
            remaining_bits = max(domain_bits - math.log2(engine.sizes[variable]), 1.0)
            kappa = (total_loss - engine.information_losses[variable]) / remaining_bits
            if kappa < best_kappa - 1e-10:  # rounding must not break a tie
                best, best_kappa = variable, kappa
    engine.work += engine.n_factors + 15 * engine.n_model_variables
    return best


@kernel
def choose(state: State, ordering: int) -> int:
    """Return the variable that a built-in ordering selects.

    Parameters
    ----------
    state
        The argument of your ordering.
    ordering
        An index into `ORDERINGS`.
    """
    return (
        _select_by_kappa(state.engine)
        if ordering == KAPPA
        else _select_by_score(state.engine, ordering)
    )


@kernel
def describe(state: State) -> tuple[float, float, float]:
    """Return the density, tightness and kappa of the subproblem on the unfixed variables.

    Parameters
    ----------
    state
        The argument of your ordering.
    """
    engine = state.engine
    n_factors, total_tightness, total_loss, domain_bits = 0, 0.0, 0.0, 0.0
    for factor in range(engine.n_factors):
        if engine.unfixed_counts[factor] > 1:
            tightness = compute_tightness(engine, factor)
            n_factors += 1
            total_tightness += tightness
            total_loss += compute_information_loss(tightness)
    for variable in range(engine.n_model_variables):
        domain_bits += math.log2(engine.sizes[variable])
    engine.work += engine.n_factors + 8 * engine.n_model_variables
    n_unfixed = engine.n_model_variables - engine.n_fixed
    density = min(2 * n_factors / max(n_unfixed * (n_unfixed - 1), 1), 1.0)
    return density, total_tightness / max(n_factors, 1), total_loss / max(domain_bits, 1.0)


@kernel
def choose_built_in(state: State) -> int:
    return choose(state, int(state.parameters[0]))


@kernel
def pop_python_choice(state: State) -> int:
    """Return the choice of a Python ordering. If it is -1, the search returns to ask for one."""
    variable, state.engine.python_choice = state.engine.python_choice, -1
    return variable
