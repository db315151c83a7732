"""The table from constraint type to the functions that lower it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.backends.native.lowering.handlers import (
    all_different,
    automaton,
    bin_packing,
    cardinality,
    circuit,
    cumulative,
    disjunctive,
    element,
    intension,
    lex,
    no_overlap,
    predicate,
    table,
)
from csp_backend.backends.native.lowering.layouts import DomainLayout
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.automaton import Automaton
from csp_backend.constraints.bin_packing import BinPacking
from csp_backend.constraints.cardinality import Cardinality
from csp_backend.constraints.circuit import Circuit
from csp_backend.constraints.cumulative import Cumulative, OptionalCumulative
from csp_backend.constraints.disjunctive import Disjunctive
from csp_backend.constraints.element import Element
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.lex import Lex
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.constraints.predicate import Predicate
from csp_backend.constraints.table import Table
from csp_backend.modelling.evaluation import Assignment
from csp_backend.modelling.problem import CSP, Constraint

#: The default estimate of looseness samples this many assignments, with this many values in total.
MAX_SAMPLES, MAX_SAMPLED_VALUES = 32, 2048


def sample_looseness(constraint: Constraint, csp: CSP, layouts: Sequence[DomainLayout]) -> float:
    """Return a Monte Carlo estimate of the fraction of assignments that satisfy `constraint`."""
    scope, assignment = constraint.get_variable_indices(), Assignment(np.empty(0), csp.shown)
    n_samples = min(MAX_SAMPLES, MAX_SAMPLED_VALUES // max(len(scope), 1) + 1)
    samples = [
        layout.sample_values(index)[:n_samples].tolist() for index, layout in enumerate(layouts)
    ]
    n_allowed = 0
    for row in zip(*samples, strict=True):
        assignment.value_list = dict(zip(scope, row, strict=True))
        n_allowed += constraint.find_violated([constraint], assignment) is None
    return max(n_allowed, 0.5) / n_samples  # a sample cannot prove a looseness of 0


class Handler(NamedTuple):
    """How the native backend lowers one constraint type."""

    #: Adds the propagators.
    post_constraint: Callable[[Any, LoweringContext], None]
    #: Runs before the domain layout is fixed, to reduce large domains or to request bitsets.
    prepare_domains: Callable[[Any, LoweringContext], None] = lambda constraint, lowering: None
    #: Returns the fraction of assignments that are allowed, for `kappa` and the features.
    estimate_looseness: Callable[[Any, CSP, Sequence[DomainLayout]], float] = sample_looseness


#: A type that is absent here is lowered as its decomposition.
HANDLERS: dict[type[Constraint], Handler] = {
    AllDifferent: Handler(
        all_different.post_constraint,
        all_different.prepare_domains,
        all_different.estimate_looseness,
    ),
    Automaton: Handler(
        automaton.post_constraint, automaton.prepare_domains, automaton.estimate_looseness
    ),
    BinPacking: Handler(bin_packing.post_constraint, bin_packing.prepare_domains),
    Cardinality: Handler(cardinality.post_constraint, cardinality.prepare_domains),
    Circuit: Handler(circuit.post_constraint, circuit.prepare_domains),
    Cumulative: Handler(cumulative.post_constraint),
    Disjunctive: Handler(disjunctive.post_constraint),
    Element: Handler(element.post_constraint, element.prepare_domains, element.estimate_looseness),
    Intension: Handler(
        intension.post_constraint, intension.prepare_domains, intension.estimate_looseness
    ),
    Lex: Handler(lex.post_constraint, estimate_looseness=lex.estimate_looseness),
    NoOverlap: Handler(no_overlap.post_constraint),
    OptionalCumulative: Handler(cumulative.post_optional_constraint),
    Predicate: Handler(
        predicate.post_constraint, predicate.prepare_domains, predicate.estimate_looseness
    ),
    Table: Handler(table.post_constraint, table.prepare_domains, table.estimate_looseness),
}
