"""Write a `CpModelProto` in protobuf's text format, in which a Python list is a repeated field.

That is several times faster than building the message through one call per field.
"""

from collections.abc import Iterable, Sequence

from csp_backend.errors import UnsupportedError
from csp_backend.modelling.problem import Domain

#: The coefficient of each variable, by index. The key `CONSTANT` holds the constant term.
type Linear = dict[int, int]
#: A Boolean variable's index, or ``~index`` for its negation.
type Literal = int
#: The bounds of disjoint closed intervals, in ascending order.
type Intervals = Sequence[int]

CONSTANT = -1
UNBOUNDED = 2**62
MAX_TEXT_LENGTH = 200_000_000


def convert_to_intervals(values: Domain | Sequence[int]) -> list[int]:
    """`values` are distinct and ascending."""
    if isinstance(values, range) and values.step == 1:
        return [values[0], values[-1]] if values else []
    bounds: list[int] = []
    for value in values:
        if bounds and bounds[-1] == value - 1:
            bounds[-1] = value
        else:
            bounds += value, value
    return bounds


def complement_intervals(intervals: Intervals) -> list[int]:
    bounds = [-UNBOUNDED - 1, *intervals, UNBOUNDED + 1]
    gaps = zip(bounds[::2], bounds[1::2], strict=True)
    return [bound for end, start in gaps if end + 1 < start for bound in (end + 1, start - 1)]


def add_scaled(total: Linear, expression: Linear, factor: int = 1) -> Linear:
    """Add ``factor * expression`` to `total` in place, and return `total`."""
    for variable, coefficient in expression.items():
        total[variable] = total.get(variable, 0) + factor * coefficient
    return total


def subtract_linear(left: Linear, right: Linear) -> Linear:
    return add_scaled(dict(left), right, -1)


def convert_to_linear(literal: Literal) -> Linear:
    return {literal: 1} if literal >= 0 else {~literal: -1, CONSTANT: 1}


def split_linear(expression: Linear) -> tuple[list[int], list[int], int]:
    """Return the variables with a nonzero coefficient, those coefficients, and the constant."""
    variables = [index for index, factor in expression.items() if factor and index >= 0]
    return variables, [expression[index] for index in variables], expression.get(CONSTANT, 0)


def format_linear(field: str, *expressions: Linear) -> str:
    """Return a `LinearExpressionProto` named `field` for each expression."""
    return "".join(
        f"{field}{{vars:{variables} coeffs:{coefficients} offset:{constant}}}"
        for variables, coefficients, constant in map(split_linear, expressions)
    )


class ProtoBuilder:
    """The variables and constraints of a CP-SAT model. The first variables have `domains`."""

    def __init__(self, domains: Iterable[Domain]) -> None:
        self._variables: list[str] = []
        self._constraints: list[str] = []
        self._lows: list[int] = []
        self._highs: list[int] = []
        self._text_length = 0
        domain_intervals = list(map(convert_to_intervals, domains))
        for intervals in domain_intervals:
            self.create_variable(intervals or (0, 0))
        self.true: Literal = self.create_variable((1, 1))
        self.false: Literal = ~self.true
        if not all(domain_intervals):
            self.add_clause([])

    def format_model(self) -> str:
        return "\n".join(self._variables + self._constraints)

    def create_variable(self, intervals: Intervals = (0, 1)) -> int:
        self._lows.append(intervals[0])
        self._highs.append(intervals[-1])
        self._variables.append(f"variables{{domain:{list(intervals)}}}")
        return len(self._lows) - 1

    def compute_bounds(self, expression: Linear) -> tuple[int, int]:
        low = high = 0
        for variable, coefficient in expression.items():
            if variable == CONSTANT:
                low, high = low + coefficient, high + coefficient
            else:
                first = coefficient * self._lows[variable]
                second = coefficient * self._highs[variable]
                low, high = low + min(first, second), high + max(first, second)
        return low, high

    def add_constraint(self, kind: str, fields: str, enforcement: Sequence[Literal] = ()) -> int:
        """Add a constraint that holds if all of `enforcement` are true, and return its index."""
        prefix = f"enforcement_literal:{list(enforcement)} " if enforcement else ""
        self._constraints.append(f"constraints{{{prefix}{kind}{{{fields}}}}}")
        self._text_length += len(fields) + 30
        if self._text_length > MAX_TEXT_LENGTH:
            raise UnsupportedError(f"the translation exceeds {MAX_TEXT_LENGTH:,} bytes")
        return len(self._constraints) - 1

    def add_clause(self, literals: Sequence[Literal], enforcement: Sequence[Literal] = ()) -> None:
        if self.true not in literals:
            literals = [*literals, *[~literal for literal in enforcement]]
            self.add_constraint("bool_or", f"literals:{literals}")

    def add_linear(
        self, expression: Linear, intervals: Intervals, enforcement: Sequence[Literal] = ()
    ) -> None:
        """Require that the value of `expression` lies in `intervals`."""
        low, high = self.compute_bounds(expression)
        domain = clip_intervals(intervals, low, high)
        if not domain:
            self.add_clause([], enforcement)
        elif domain != [low, high]:
            variables, coefficients, constant = split_linear(expression)
            domain = [bound - constant for bound in domain]
            fields = f"vars:{variables} coeffs:{coefficients} domain:{domain}"
            self.add_constraint("linear", fields, enforcement)

    def add_equality(self, left: Linear, right: Linear, enforcement: Sequence[int] = ()) -> None:
        self.add_linear(subtract_linear(left, right), (0, 0), enforcement)

    def make_affine(self, expression: Linear) -> Linear:
        """Return an equal expression with at most one variable, as most constraints require."""
        if len(expression) - (CONSTANT in expression) <= 1:
            return expression
        variable = {self.create_variable(self.compute_bounds(expression)): 1}
        self.add_equality(variable, expression)
        return variable

    def define_function(self, kind: str, operands: Sequence[Linear], bounds: Intervals) -> Linear:
        """Return a new variable that is the target of the constraint `kind`, such as "lin_max"."""
        target = {self.create_variable(bounds): 1}
        fields = format_linear("target", target) + format_linear("exprs", *operands)
        self.add_constraint(kind, fields)
        return target

    def define_conjunction(self, literals: Sequence[Literal]) -> Literal:
        if self.false in literals:
            return self.false
        literals = [literal for literal in dict.fromkeys(literals) if literal != self.true]
        if len(literals) <= 1:
            return literals[0] if literals else self.true
        conjunction = self.create_variable()
        self.add_constraint("bool_and", f"literals:{literals}", [conjunction])
        self.add_clause([conjunction], literals)
        return conjunction

    def define_disjunction(self, literals: Sequence[Literal]) -> Literal:
        return ~self.define_conjunction([~literal for literal in literals])


def clip_intervals(intervals: Intervals, low: int, high: int) -> list[int]:
    """Return the part of `intervals` within [low, high]."""
    bounds: list[int] = []
    for index in range(0, len(intervals), 2):
        start, end = max(intervals[index], low), min(intervals[index + 1], high)
        if start <= end:
            bounds += start, end
    return bounds
