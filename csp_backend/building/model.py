"""Build a model in Python: its constraints and its objective."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Sized
from contextlib import AbstractContextManager
from itertools import islice
from typing import Any

import numpy as np

from csp_backend.building.declarations import Declarations, get_constants, get_terms
from csp_backend.building.expressions import Expression, Variable, flatten_items
from csp_backend.constraints import automaton, channel, element, lex, ordered
from csp_backend.constraints.all_different import AllDifferent
from csp_backend.constraints.bin_packing import BinPacking
from csp_backend.constraints.cardinality import Cardinality
from csp_backend.constraints.circuit import Circuit
from csp_backend.constraints.cumulative import Cumulative, OptionalCumulative
from csp_backend.constraints.disjunctive import Disjunctive
from csp_backend.constraints.no_overlap import NoOverlap
from csp_backend.constraints.predicate import Predicate
from csp_backend.constraints.table import Table
from csp_backend.errors import ModelError
from csp_backend.modelling import formulas, limits
from csp_backend.modelling.problem import CSP, STAR, Integers, Objective
from csp_backend.modelling.terms import Term

#: Tables are validated and hashed in blocks of this many cells, to avoid a full copy.
_BLOCK_CELLS = 2**17
_ORDERS = {"<": "lt", "<=": "le", ">=": "ge", ">": "gt"}


class Model(Declarations):
    """Variables and constraints, combined with Python's operators.

    Wherever a method takes several items, they may be expressions or constants, in nested
    lists, arrays and generators.

    Examples
    --------
    >>> model = Model()
    >>> queens = model.array("queen", 8, range(8))
    >>> for slope in (-1, 0, 1):
    ...     model.all_different(queen + slope * row for row, queen in enumerate(queens))
    >>> model.add(queens[0] < queens[-1])
    >>> model.build()
    <CSP of 8 variables and 4 constraints>
    """

    def __init__(self) -> None:
        super().__init__()
        self._tuples: dict[tuple[int, bytes], Integers] = {}

    def build(self) -> CSP:
        """Return the current model as a `CSP`. Later additions do not change the result."""
        return self._builder.build()

    # The objective

    def minimize(self, objective: Any) -> None:
        """Minimise an expression. This replaces any earlier objective.

        Parameters
        ----------
        objective
            An integer expression.
        """
        self._builder.set_objective(Objective(self._convert_term(objective)))

    def maximize(self, objective: Any) -> None:
        """Maximise an expression. This replaces any earlier objective.

        Parameters
        ----------
        objective
            An integer expression.
        """
        self._builder.set_objective(Objective(self._convert_term(objective), maximize=True))

    # Constraints

    def constraint_group(self, name: str) -> AbstractContextManager[None]:
        """A context that names the constraints added inside it, so that a conflict can cite them.

        Parameters
        ----------
        name
            Using a name again extends its group. A nested group is named ``"outer/inner"``.
        """
        _check_type("name", name, str, "a string")
        if not name:
            raise ModelError("the name of a constraint group must not be empty")
        return self._builder.enter_group(name)

    def add(self, *conditions: Any) -> None:
        """Require that each condition holds.

        Parameters
        ----------
        *conditions
            Expressions, each of which holds unless it is 0.
        """
        self._builder.add(*self._convert_terms(conditions))

    def all_different(self, *items: Any, excepted: Any = ()) -> None:
        """Require that no two items are equal, unless their value is `excepted`.

        Parameters
        ----------
        *items
            Expressions or constants.
        excepted
            One constant, or several, that any number of items may take.
        """
        operands, excepted_values = self._convert_comparable(items, excepted)
        self._builder.add(
            AllDifferent(tuple(get_terms(operands)), tuple(get_constants(excepted_values)))
        )

    def all_equal(self, *items: Any) -> None:
        """Require that the items take one value.

        Parameters
        ----------
        *items
            Expressions or constants.
        """
        self._builder.add(ordered.create_all_equal(get_terms(*self._convert_comparable(items))))

    def ordered(self, items: Any, order: str = "<=") -> None:
        """Require that each item is ``<``, ``<=``, ``>=`` or ``>`` the next.

        Parameters
        ----------
        items
            Expressions or constants.
        order
            One of ``"<"``, ``"<="``, ``">="`` and ``">"``.
        """
        self._builder.add(ordered.create_ordered(self._convert_terms(items), _parse_order(order)))

    def lex(self, rows: Iterable[Any], order: str = "<=") -> None:
        """Require that each row is ``<``, ``<=``, ``>=`` or ``>`` the next, as lists compare.

        Parameters
        ----------
        rows
            Lists of one length, or a matrix.
        order
            One of ``"<"``, ``"<="``, ``">="`` and ``">"``.
        """
        _check_type("rows", rows, Iterable, "a list of rows")
        self._builder.add(
            *lex.decompose_lex([self._convert_terms(row) for row in rows], _parse_order(order))
        )

    def cardinality(self, items: Any, occurrences: Mapping[Any, Any]) -> None:
        """Require that each key occurs as often as its constant, expression or range says.

        Parameters
        ----------
        items
            Expressions or constants.
        occurrences
            For each value, how many items take it. Other values may occur freely.
        """
        _check_type("occurrences", occurrences, Mapping, "a mapping from values to counts")
        operands, values = self._convert_comparable(items, list(occurrences))
        counts: list[Term | range] = []
        conditions = []
        for value, count in occurrences.items():
            if isinstance(count, range) and count.step != 1:  # becomes a membership condition
                conditions.append(self.count(operands, [value]).isin(count).term)
                count = range(len(operands) + 1)
            counts.append(count if isinstance(count, range) else self._convert_term(count))
        terms, value_terms = tuple(get_terms(operands)), tuple(get_terms(values))
        self._builder.add(*conditions, Cardinality(terms, value_terms, tuple(counts)))

    def element(self, items: Any, index: Any, value: Any) -> None:
        """Require ``items[index] == value``, with the index counted from 0 and not negative.

        Parameters
        ----------
        items
            Expressions or constants.
        index, value
            Each an expression or a constant.
        """
        operands, (target,) = self._convert_comparable(items, [value])
        (position,) = self._factory.convert_numeric([index])
        self._builder.add(
            *element.decompose_element(get_terms(operands), position.term, ("eq", target.term))
        )

    def channel(self, first: Any, second: Any) -> None:
        """Require that ``first[i] == j`` implies ``second[j] == i``: the lists are inverses.

        Parameters
        ----------
        first, second
            Expressions or constants, indexed from 0. `first` is no longer than `second`.
        """
        self._builder.add(
            channel.create_channel(self._convert_terms(first), self._convert_terms(second))
        )

    def no_overlap(
        self,
        origins: Iterable[Any],
        lengths: Iterable[Any],
        *,
        present: Any = None,
        setup_times: Any = None,
    ) -> None:
        """Require that tasks do not overlap; or boxes, if each origin and length is a tuple.

        Parameters
        ----------
        origins
            The start of each task, or the minimum corner of each box.
        lengths
            The length of each. One with a length of 0 may overlap any other, unless there are
            `setup_times`.
        present
            For each task or box, a condition. Where it is false, the task is ignored.
        setup_times
            A square matrix of constants, none negative. If task i is anywhere before task j, then
            ``origins[i] + lengths[i] + setup_times[i][j] <= origins[j]``. Not for boxes.
        """
        _check_type("origins", origins, Iterable, "a list with an item for each task")
        _check_type("lengths", lengths, Iterable, "a list with an item for each task")
        origin_terms, length_terms = (
            tuple(tuple(self._convert_terms(box)) for box in boxes) for boxes in (origins, lengths)
        )
        constraint = NoOverlap(origin_terms, length_terms)
        if present is None and setup_times is None:
            return self._builder.add(constraint)
        n_tasks = len(origin_terms)
        presences = (1,) * n_tasks if present is None else tuple(self._convert_terms(present))
        formulas.check_equal_lengths("origins and present", origin_terms, presences)
        if constraint.n_dimensions == 1:
            starts, durations = (
                tuple(term for (term,) in boxes) for boxes in (origin_terms, length_terms)
            )
            matrix = None if setup_times is None else self._convert_setups(setup_times, n_tasks)
            self._builder.add(Disjunctive(starts, durations, presences, matrix))
        elif setup_times is None:  # an absent box has lengths of 0
            masked_lengths = tuple(
                formulas.mask_terms(box, [presence] * len(box))
                for box, presence in zip(length_terms, presences, strict=True)
            )
            guards = formulas.make_definedness_guards(presences)
            self._builder.add(*guards, NoOverlap(origin_terms, masked_lengths))
        else:
            raise ModelError(
                f"setup_times is for tasks, not for boxes of {constraint.n_dimensions} dimensions"
            )

    def cumulative(
        self, origins: Any, lengths: Any, heights: Any, capacity: Any, *, present: Any = None
    ) -> None:
        """Require that the total height of the running tasks never exceeds `capacity`.

        Parameters
        ----------
        origins, lengths, heights
            For each task: when it starts, how long it runs, and its demand for the resource.
        capacity
            An expression or a constant.
        present
            For each task, a condition. Where it is false, the task uses none of the resource.
        """
        starts, durations, demands = (
            tuple(self._convert_terms(items)) for items in (origins, lengths, heights)
        )
        constraint = Cumulative(starts, durations, demands, self._convert_term(capacity))
        self._builder.add(
            constraint
            if present is None
            else OptionalCumulative(constraint, tuple(self._convert_terms(present)))
        )

    def bin_packing(self, bins: Any, sizes: Any, loads: Any) -> None:
        """Require that the sizes of the items in each bin add up to its load.

        Parameters
        ----------
        bins
            For each item, the index of its bin in `loads`.
        sizes
            For each item, an expression or a constant.
        loads
            For each bin, an expression or a constant. A variable's domain gives the capacity.
        """
        conditions = tuple(("eq", load) for load in self._convert_terms(loads))
        self._builder.add(
            BinPacking(
                tuple(self._convert_terms(bins)), tuple(self._convert_terms(sizes)), conditions
            )
        )

    def circuit(self, successors: Any) -> None:
        """Require one tour of at least two nodes. A node that is its own successor is left out.

        Parameters
        ----------
        successors
            For each node, numbered from 0, the node that follows it.
        """
        self._builder.add(Circuit(tuple(self._convert_terms(successors))))

    def regular(
        self,
        variables: Any,
        transitions: Iterable[tuple[Hashable, Any, Hashable]],
        start: Hashable,
        finals: Iterable[Hashable],
    ) -> None:
        """Require that some path of (state, value, next state) spells the variables' values.

        Parameters
        ----------
        variables
            The word, as variables.
        transitions
            Triples. A state is anything hashable, and may have several arcs for one value.
        start
            The first state.
        finals
            The states in which the word may end.
        """
        (operands,) = self._convert_comparable(variables)
        symbolic = any(operand.symbolic for operand in operands)
        arcs = [
            (source, self._factory.encode_constant(value, symbolic), target)
            for source, value, target in transitions
        ]
        final_states = [finals] if isinstance(finals, str | int) else finals
        self._builder.add(
            automaton.create_automaton(get_terms(operands), arcs, start, final_states)
        )

    def table(self, variables: Any, tuples: Iterable[Sequence[Any]], supports: bool = True) -> None:
        """Allow only these tuples or, if `supports` is false, all others. ``...`` is any value.

        Parameters
        ----------
        variables
            A variable for each column.
        tuples
            Rows of values, or a matrix of integers.
        supports
            Whether the tuples are the allowed ones.
        """
        scope = self._get_scope(variables)
        symbolic_flags = [index in self._builder.symbols for index in scope]
        if not scope:
            raise ModelError("a table needs at least one variable")
        _check_type("tuples", tuples, Iterable, "a list of rows")
        if isinstance(tuples, Sized):
            limits.check_table_size(len(tuples) * len(scope))
        if (
            isinstance(tuples, np.ndarray)
            and tuples.dtype.kind in "iubf"
            and not any(symbolic_flags)
        ):
            if tuples.shape[1:] != (len(scope),):
                raise ModelError(
                    f"tuples of shape {tuples.shape} do not fit {len(scope)} variables"
                )
            matrix = self._intern_tuples(tuples, has_stars=False)
        else:
            cells = (cell for row in tuples for cell in self._encode_row(row, symbolic_flags))
            matrix = np.fromiter(islice(cells, limits.MAX_TABLE_CELLS + 1), np.int64)
            limits.check_table_size(matrix.size)
            matrix = self._intern_tuples(matrix.reshape(-1, len(scope)), has_stars=True)
        self._builder.add(Table(np.array([scope], np.int64), matrix, bool(supports)))

    def predicate(self, function: Callable[..., object], variables: Any = None) -> None:
        """Require that a function is true of the variables' values: by default, of all so far.

        Parameters
        ----------
        function
            Takes a value for each variable. It must give the same answer to the same values.
        variables
            Its arguments, in order.
        """
        if not callable(function):
            raise TypeError(f"expected a function and then its variables, not {function!r}")
        all_indices = range(len(self._builder.names))
        scope = tuple(all_indices) if variables is None else self._get_scope(variables)
        self._builder.add(Predicate(scope, function))

    def __repr__(self) -> str:
        return repr(self.build()).replace("CSP", "Model")

    def _convert_terms(self, items: Any) -> list[Term]:
        return get_terms(self._factory.convert_numeric(flatten_items(items)))

    def _convert_term(self, item: Any) -> Term:
        return self._factory.convert_numeric([item])[0].term

    def _convert_setups(self, setup_times: Any, n_tasks: int) -> tuple[tuple[int, ...], ...]:
        limits.check_term_count(n_tasks**2)
        matrix = np.array(setup_times, object)
        if matrix.shape != (n_tasks, n_tasks) and (n_tasks or matrix.size):
            raise ModelError(
                f"setup_times must have a row and a column for each of the {n_tasks} tasks, "
                f"but its shape is {matrix.shape}"
            )
        for index, value in np.ndenumerate(matrix):
            if isinstance(value, Expression) or self._factory.encode_constant(value, False) < 0:
                raise ModelError(
                    f"setup_times{list(index)} must be a constant of at least 0, not {value!r}"
                )
        return tuple(map(tuple, matrix.astype(np.int64).tolist()))

    def _get_scope(self, items: Any) -> tuple[int, ...]:
        flat_items = list(flatten_items(items))
        for item in flat_items:
            if not isinstance(item, Variable):
                raise TypeError(f"expected a variable, not {item!r}")
        return formulas.get_variable_indices(
            [self._factory.convert_comparable([item])[0].term for item in flat_items]
        )

    def _intern_tuples(self, tuples: np.ndarray, has_stars: bool) -> Integers:
        """Return an int64 copy of `tuples` that equal tables share. Check the limits first."""
        digest = hashlib.sha256()
        for block in np.array_split(tuples, tuples.size // _BLOCK_CELLS + 1):
            if not has_stars:
                fractions = block[block != np.floor(block)][:1] if block.dtype.kind == "f" else ()
                for value in (*fractions, block.min(initial=0), block.max(initial=0)):
                    self._factory.encode_constant(value.item(), symbolic=False)
            digest.update(np.ascontiguousarray(block, np.int64))
        key = tuples.shape[1], digest.digest()
        if key not in self._tuples:
            self._builder.reserve_table_cells(tuples.size)
            self._tuples[key] = np.array(tuples, np.int64, order="C")
        return self._tuples[key]

    def _encode_row(self, row: Sequence[Any], symbolic_flags: list[bool]) -> list[int]:
        if isinstance(row, str) or not isinstance(row, Iterable) or len(row) != len(symbolic_flags):
            raise ModelError(f"{row!r} is not a tuple of length {len(symbolic_flags)}")
        return [
            STAR if cell is ... else self._factory.encode_constant(cell, symbolic)
            for cell, symbolic in zip(row, symbolic_flags, strict=True)
        ]


def _check_type(name: str, value: object, expected_type: type, description: str) -> None:
    if not isinstance(value, expected_type):
        raise TypeError(f"{name} must be {description}, not {type(value).__name__}")


def _parse_order(order: str) -> str:
    if order not in _ORDERS:
        raise ModelError(f"the order must be one of {', '.join(_ORDERS)}, not {order!r}")
    return _ORDERS[order]
