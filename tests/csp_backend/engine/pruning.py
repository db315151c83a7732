"""Propagate a model once, and read its domains."""

import numpy as np

from csp_backend import Model, Strategy, solve
from csp_backend.modelling.problem import make_domain


class StopAtRoot(Exception):
    pass


def propagate_root(domains, constrain, propagation="ac"):
    """Return the domains before the first decision, or None if propagation fails."""
    model = Model()
    constrain(model, *[model.variable(index, values) for index, values in enumerate(domains)])

    def report_domains(state):
        raise StopAtRoot([read_domain(state.engine, index) for index in range(len(domains))])

    try:
        solution = solve(model, Strategy(report_domains, propagation)).solution
    except StopAtRoot as stop:
        return stop.args[0]
    return solution and [make_domain([solution[index]]) for index in range(len(domains))]


def read_domain(engine, variable):
    first, end = engine.cell_starts[variable : variable + 2]
    if engine.is_wide[variable]:
        return range(engine.cells[first], engine.cells[first + 1] + 1)
    flags = np.unpackbits(engine.cells[first:end].view(np.uint8), bitorder="little")
    shifted = flags.nonzero()[0] + 64 * first + engine.value_offsets[variable]
    return make_domain((engine.values[shifted] if engine.is_sparse[variable] else shifted).tolist())


def check_pruning(constrain, before, after, propagation="ac"):
    assert propagate_root(before, constrain, propagation) == (
        after and list(map(make_domain, after))
    )
