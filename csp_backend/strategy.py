"""Search strategies: variable and value orderings, propagation levels and restart policies."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

#: Incremented when a strategy's work or a feature changes, which invalidates stored labels.
ENGINE_VERSION = 2

PAPER = ("dom", "deg", "kappa", "wdeg", "dom/deg")
ORDERINGS = (*PAPER, "dom/wdeg", "dom/blame", "dom/misses", "conflict", "first", "earliest")
PROPAGATIONS = ("ac", "fc", "partial", "strong")
VALUE_ORDERS = ("min", "max", "random", "promise", "split", "greedy")
_FLAGS = {
    "restarts": "restarts",
    "lc": "last_conflict",
    "phase": "phase_saving",
    "order": "order_tasks",
}


@dataclass(frozen=True)
class Ordering:
    """An ordering function with a name.

    Parameters
    ----------
    name
        Shown in tables and results.
    function
        From a `State` to the index of the variable to branch on.
    parameters
        Numbers that the function reads as ``state.parameters``. A numba function is compiled once,
        however many sets of them it is given.
    """

    name: str
    function: Callable[[Any], int]
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True)
class Strategy:
    """A search configuration. ``str(strategy)`` is a name that `solve` accepts.

    Parameters
    ----------
    ordering
        Which variable to branch on: one of `ORDERINGS`, a function of the search's state that
        returns a variable's index, or an `Ordering`.
    propagation
        "ac" maintains arc consistency, with an allDifferent as its pairs. "fc" propagates only the
        changes that fix a variable, and "partial" those that leave at most three values. "strong"
        is "ac" that also reasons on each allDifferent as a whole.
    restarts
        Restart after a geometrically growing number of failures, and record nogoods.
    last_conflict
        Keep branching on a variable that failed until it is assigned.
    phase_saving
        Try first the value that the variable had in the best solution or, until there is one, in
        the largest partial assignment so far.
    values
        Which value to try: "min", "max", "random" (the same for the same seed); "promise", the one
        that leaves most supports to the variables that share a binary constraint with it; "split",
        the lower half of the domain; or "greedy", the one that leaves the objective the best bound.
    order_tasks
        Before any variable, branch on the order of each two tasks that must not overlap.

    Examples
    --------
    >>> str(Strategy("dom/wdeg", propagation="fc", restarts=True))
    'dom/wdeg+fc+restarts'
    >>> Strategy.of("dom+lc") == Strategy("dom", last_conflict=True)
    True
    """

    ordering: str | Callable[[Any], int] | Ordering = "dom/wdeg"
    propagation: str = "ac"
    restarts: bool = False
    last_conflict: bool = False
    phase_saving: bool = False
    values: str = "min"
    order_tasks: bool = False

    def __post_init__(self) -> None:
        choices: dict[str, tuple[str, ...]] = {"propagation": PROPAGATIONS, "values": VALUE_ORDERS}
        if not (callable(self.ordering) or isinstance(self.ordering, Ordering)):
            choices["ordering"] = ORDERINGS
        for name, known in choices.items():
            if getattr(self, name) not in known:
                listed = ", ".join(known) + ", or the strategy 'hybrid', 'chain' or 'cp-sat'" * (
                    name == "ordering"
                )
                raise ValueError(f"unknown {name} {getattr(self, name)!r}: use {listed}")

    @classmethod
    def of(cls, strategy: StrategyLike) -> Strategy:
        """Convert a name or an ordering function to a strategy.

        Parameters
        ----------
        strategy
            A `Strategy`, a name such as ``"dom+restarts"``, or an ordering function.
        """
        if isinstance(strategy, Strategy):
            return strategy
        if not isinstance(strategy, str):
            return cls(strategy)
        ordering, *parts = (part.strip() for part in strategy.lower().split("+"))
        if ordering in _COMPLETE_STRATEGIES:
            if parts:
                raise ValueError(
                    f"{ordering} chooses its own parts, so {strategy!r} is not a strategy"
                )
            return _COMPLETE_STRATEGIES[ordering]
        settings: dict[str, tuple[str, Any]] = {
            **{name: ("propagation", name) for name in PROPAGATIONS},
            **{name: (flag, True) for name, flag in _FLAGS.items()},
            **{name: ("values", name) for name in VALUE_ORDERS},
        }
        for part in parts:
            if part not in settings:
                raise ValueError(
                    f"unknown part {part!r} in {strategy!r}: use {', '.join(settings)}"
                )
        options = dict(settings[part] for part in parts)
        if len(options) < len(parts):
            raise ValueError(f"{strategy!r} sets the same option twice")
        return cls(ordering, **options)

    def __str__(self) -> str:
        if isinstance(self.ordering, Ordering):
            parts = [self.ordering.name]
        elif isinstance(self.ordering, str):
            parts = [self.ordering]
        else:
            parts = [get_function_name(self.ordering)]
        parts += [self.propagation] * (self.propagation != "ac")
        parts += [name for name, flag in _FLAGS.items() if getattr(self, flag)]
        parts += [self.values] * (self.values != "min")
        return "+".join(parts)


type StrategyLike = Strategy | Ordering | str | Callable[[Any], int]

#: Given a solution, a size and a numpy generator, the names of about that many variables to relax.
type Neighbourhood = Callable[[Mapping[Hashable, Any], int, Any], Iterable[Hashable]]

#: By kind, the chain's choices and their prior weights.
POOL: dict[str, dict[str, float]] = {
    "ordering": {
        "dom/blame": 4,
        "dom/blame+lc": 2,
        "dom/blame+order": 4,
        "dom/misses+lc": 1,
        "conflict": 1,
        "first": 1,
        "dom": 0.5,
        "earliest": 2,
    },
    "value": {"min": 3, "max": 2, "random": 1, "split": 0.5, "greedy": 0.7},
    "phase": {"phase": 2, "no-phase": 1},
    "neighbourhood": {
        "complete": 1,
        "everything": 0.5,
        "scatter": 1,
        "propagation": 1,
        "graph": 1,
        "window": 1,
        "rows": 1,
    },
}
LEARNING = ("markov", "bandit", "uniform")


@dataclass(frozen=True)
class Chain(Strategy):
    """The hyper-heuristic: a Markov chain configures each restart, and learns from rewards.

    It begins as ``dom/blame+strong+restarts+phase``, which is also how it enumerates.

    Parameters
    ----------
    orderings
        Your own orderings, or names such as "dom/wdeg+lc", to join the built-in pool.
    neighbourhoods
        Your own functions ``(solution, size, rng) -> names``, which select the variables to relax.
        `size` is about how many variables to relax, and `rng` is a numpy generator.
    only
        Names from `POOL`, or of your own functions. Of each kind that is named, the rest are
        left out.
    learning
        "markov" learns each choice's reward given the previous choice, "bandit" learns it
        unconditionally, and "uniform" selects at random.

    Examples
    --------
    >>> str(Chain()), str(Chain(only=["window", "min"]))
    ('chain', 'chain(only window min)')
    """

    ordering: str = field(default="dom/blame", init=False, repr=False)
    propagation: str = field(default="strong", init=False, repr=False)
    restarts: bool = field(default=True, init=False, repr=False)
    last_conflict: bool = field(default=False, init=False, repr=False)
    phase_saving: bool = field(default=True, init=False, repr=False)
    values: str = field(default="min", init=False, repr=False)
    order_tasks: bool = field(default=False, init=False, repr=False)

    orderings: Sequence[StrategyLike] = ()
    neighbourhoods: Sequence[Neighbourhood] = ()
    only: Sequence[str] = ()
    learning: str = "markov"

    def __post_init__(self) -> None:
        for name in "orderings", "neighbourhoods", "only":
            if isinstance(value := getattr(self, name), str) or not isinstance(value, Iterable):
                raise TypeError(f"{name} must be a list, not {value!r}")
            object.__setattr__(self, name, tuple(value))
        if self.learning not in LEARNING:
            raise ValueError(f"unknown learning {self.learning!r}: use {', '.join(LEARNING)}")
        if any(isinstance(Strategy.of(each), CpSat) for each in self.orderings):
            raise ValueError("'cp-sat' is not an ordering: use Hybrid to add CP-SAT to the chain")
        if not all(map(callable, self.neighbourhoods)):
            raise TypeError("each neighbourhood must be a function (solution, size, rng) -> names")
        known = [name for pool in (*POOL.values(), *self.own.values()) for name in pool]
        if unknown := [name for name in self.only if name not in known]:
            raise ValueError(f"{unknown[0]!r} is not in the pool: {', '.join(known)}")

    @property
    def own(self) -> dict[str, dict[str, Any]]:
        """The user's additions to the pool, by kind and by a unique name."""
        own: dict[str, dict[str, Any]] = {"ordering": {}, "neighbourhood": {}}
        members: list[tuple[str, str, Any]]
        members = [("ordering", str(each), each) for each in map(Strategy.of, self.orderings)]
        members += [
            ("neighbourhood", get_function_name(each), each) for each in self.neighbourhoods
        ]
        for kind, name, member in members:
            while name in POOL[kind] or name in own[kind]:
                name += "'"
            own[kind][name] = member
        return own

    def __str__(self) -> str:
        parts = [name for members in self.own.values() for name in members]
        parts += ["only", *self.only] * bool(self.only)
        parts += [self.learning] * (self.learning != "markov")
        return f"chain({' '.join(parts)})" if parts else "chain"


@dataclass(frozen=True)
class Hybrid(Chain):
    """The default: the chain and CP-SAT share the time, and exchange solutions and bounds.

    Parameters
    ----------
    orderings, neighbourhoods, only, learning
        Configure its `Chain`.

    Examples
    --------
    >>> str(Hybrid()), str(Hybrid(orderings=["dom/wdeg"]))
    ('hybrid', 'hybrid(dom/wdeg)')
    """

    def __str__(self) -> str:
        return "hybrid" + super().__str__().removeprefix("chain")


class CpSat(Strategy):
    """The strategy "cp-sat". Its fields are used only for enumeration, which is native."""

    def __str__(self) -> str:
        return "cp-sat"


def get_function_name(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


#: The default strategy of `solve`, and its native part.
DEFAULT, CHAIN = Hybrid(), Chain()
_COMPLETE_STRATEGIES = {
    str(strategy): strategy
    for strategy in (DEFAULT, CHAIN, CpSat("dom/blame", "strong", restarts=True, phase_saving=True))
}
#: Strategies that complement each other, for a selector to choose from.
PORTFOLIO = (
    str(CHAIN),
    "dom/wdeg+partial+restarts+phase+promise",
    "dom/blame+fc+promise",
)
