"""Lowering of `BinPacking`."""

from collections.abc import Mapping, Sequence

from csp_backend.backends.native.lowering.context import LoweringContext
from csp_backend.constraints.bin_packing import BinPacking
from csp_backend.modelling.formulas import (
    Condition,
    Terms,
    make_comparison,
    make_disjunction,
    make_sum,
)
from csp_backend.modelling.limits import MAX_DOMAIN_SIZE, check_term_count
from csp_backend.modelling.terms import collect_variables, variable


def prepare_domains(constraint: BinPacking, lowering: LoweringContext) -> None:
    lowering.request_bitsets(collect_variables(constraint.bins), MAX_DOMAIN_SIZE)


def post_constraint(constraint: BinPacking, lowering: LoweringContext) -> None:
    items = [lowering.define_variable(item, needs_bitset=True) for item in constraint.bins]
    if constraint.first is None:
        domains = {layout.domain for layout in lowering.relations.get_layouts(items)}
        check_term_count(sum(map(len, domains)))
        conditions = dict.fromkeys(sorted(set().union(*domains)), constraint.conditions[0])
    else:
        conditions = dict(enumerate(constraint.conditions, constraint.first))
    items = [lowering.restrict_to_values(item, conditions) for item in items]
    sizes = [
        item if isinstance(item, int) else variable(lowering.define_variable(item))
        for item in constraint.sizes
    ]
    name, bound = constraint.conditions[0] if constraint.first is None else ("le", 0)
    if name == "le" and isinstance(bound, int) and bound >= 0:  # an empty bin satisfies it too
        return post_loads(lowering, items, sizes, conditions)
    check_term_count(8 * len(items) * len(conditions))
    for bin_index, condition in conditions.items():
        memberships = [("eq", variable(item), bin_index) for item in items]
        lowering.post_condition(
            (
                "imp",
                make_disjunction(memberships),
                make_comparison(make_sum(memberships, sizes), condition),
            )
        )


def post_loads(
    lowering: LoweringContext,
    items: Sequence[int],
    sizes: Terms,
    conditions: Mapping[int, Condition],
) -> None:
    """Post each condition on the load of its bin. Items may also be in other bins."""
    layouts = set(lowering.relations.get_layouts(items))
    constant_sizes = [item for item in sizes if isinstance(item, int) and item >= 0]
    first_bin, last_bin = min(conditions, default=0), max(conditions, default=0)
    # The propagator scans every value of every item, whereas a sum reads one value of each.
    has_few_bins = any(
        layout.bounds_only or layout.size > 4 * len(conditions) for layout in layouts
    )
    if (
        has_few_bins
        or len(constant_sizes) < len(sizes)
        or last_bin - first_bin > 64 * len(conditions)
    ):
        check_term_count(4 * len(items) * len(conditions))
        for bin_index, condition in conditions.items():
            memberships = [("eq", variable(item), bin_index) for item in items]
            lowering.post_condition(make_comparison(make_sum(memberships, sizes), condition))
        return
    total_size, positions = (
        sum(constant_sizes),
        {bin_index: position for position, bin_index in enumerate(conditions)},
    )
    loads = [_define_load(lowering, condition, total_size) for condition in conditions.values()]
    table = [positions.get(bin_index, -1) for bin_index in range(first_bin, last_bin + 1)]
    parameters = len(items), first_bin, len(table), *constant_sizes, *table
    lowering.network.add_propagator(
        "bin_loads", (*items, *loads), parameters, costly=True, scratch=2 * len(loads)
    )
    is_closed = all(value in conditions for layout in layouts for value in layout.domain)
    lowering.expressions.sums.post_sum(
        make_sum([*map(variable, loads)]), total_size * is_closed, total_size
    )


def _define_load(lowering: LoweringContext, condition: Condition, max_load: int) -> int:
    """Return a load variable that satisfies `condition`."""
    match condition:
        case ("eq", int() | tuple() as term):
            return lowering.define_variable(term)
        case ("le", int(bound)):
            return lowering.add_range_variable(range(min(bound, max_load) + 1), ())
        case ("in", range(start=start, stop=stop)):
            return lowering.add_range_variable(range(max(start, 0), min(stop, max_load + 1)), ())
    load = lowering.add_range_variable(range(max_load + 1), ())
    lowering.post_condition(make_comparison(variable(load), condition))
    return load
