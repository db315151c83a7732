"""The user's heuristics, and the validation of a pool of them."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Self

KINDS = ("perturb", "improve", "destroy", "repair", "combine")
COMPOUND_KINDS = frozenset({"improve", "repair"})  # a move with such a step is compound


@dataclass(frozen=True)
class Heuristic:
    """A function that returns a new solution from a given one, and its kind.

    Parameters
    ----------
    function : callable
        ``function(solution, rng)`` returns a new solution and must not modify its argument; only a
        repair may. A crossover is ``function(solution, other, rng)``. A parameter named
        ``strength`` receives a learned value in (0, 1].
    kind : {"perturb", "improve", "destroy", "repair", "combine"}, optional
        A perturbation may increase the cost, and an improvement heuristic never does. A destroy is
        always followed by a repair, and its partial solution is never evaluated. By default a
        function of two solutions is "combine". Any other is "improve" until it first increases the
        cost, and "perturb" from then on.
    name : str, optional
        The name in tables, plots and errors. By default the function's.
    repairs : list, optional
        For a destroy, the repairs that may follow it: names, functions or heuristics. By default
        all.
    """

    function: Callable[..., Any]
    kind: str | None = None
    name: str | None = None
    repairs: Iterable[Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or isinstance(self.function, type):
            raise TypeError(f"a heuristic must be a function, not {self.function!r}")
        if self.name is None:
            inner = getattr(self.function, "func", self.function)  # of a functools.partial
            object.__setattr__(self, "name", getattr(inner, "__name__", type(inner).__name__))
        if self.kind is not None and self.kind not in KINDS:
            raise ValueError(
                f"heuristic {self.name!r} has the unknown kind {self.kind!r}: "
                f"choose from {', '.join(KINDS)}"
            )
        if self.repairs is not None:
            if self.kind != "destroy":
                raise ValueError(f"heuristic {self.name!r} has repairs, but is not a destroy")
            is_single = isinstance(self.repairs, str) or not isinstance(self.repairs, Iterable)
            repairs = (self.repairs,) if is_single else tuple(self.repairs)
            object.__setattr__(self, "repairs", repairs)

    def __deepcopy__(self, memo: dict) -> Self:
        return self  # pymoo deep-copies the algorithm; a bound method's object must not be copied


class AdaptiveHeuristic(Heuristic):
    """A built-in heuristic whose ``function.update_model`` receives each cost difference."""

    def __deepcopy__(self, memo: dict) -> Self:
        return replace(self, function=copy.deepcopy(self.function, memo))  # one model for each run


type Heuristics = Iterable[Heuristic | Callable] | Mapping[str, Heuristic | Callable]


class HeuristicPool:
    """Validated heuristics, which the rest of the search identifies by index.

    Attributes
    ----------
    kinds : list of str
        The declared or inferred kind of each. An inferred "improve" may change to "perturb".
    repairs : dict
        For each destroy, the repairs that may follow it.
    """

    def __init__(self, heuristics: Heuristics) -> None:
        if not isinstance(heuristics, Iterable) or isinstance(heuristics, str):
            raise TypeError(f"heuristics must be a list or a dict, not {heuristics!r}")
        if isinstance(heuristics, Mapping):
            heuristics = [replace(_to_heuristic(h), name=name) for name, h in heuristics.items()]
        self.heuristics = [_to_heuristic(heuristic) for heuristic in heuristics]
        if not self.heuristics:
            raise ValueError("heuristics is empty: give at least one")
        self.names = _make_unique(str(heuristic.name) for heuristic in self.heuristics)
        signatures = [_inspect_signature(heuristic) for heuristic in self.heuristics]
        self.kinds = [kind for kind, _ in signatures]
        self.takes_strength = [takes_strength for _, takes_strength in signatures]
        self.repairs = {index: self._find_repairs(index) for index in self._find_kind("destroy")}
        if unused := set(self._find_kind("repair")).difference(*self.repairs.values()):
            raise ValueError(f"repair {self.names[min(unused)]!r} follows no destroy")

    def _find_kind(self, kind: str) -> list[int]:
        return [index for index, actual in enumerate(self.kinds) if actual == kind]

    def _find_repairs(self, destroy: int) -> list[int]:
        repairs, references = self._find_kind("repair"), self.heuristics[destroy].repairs
        if references is not None:
            repairs = sorted({i for each in references for i in self._match_repair(each, destroy)})
        if not repairs:
            raise ValueError(f"destroy {self.names[destroy]!r} has no repair to follow it")
        return repairs

    def _match_repair(self, reference: Any, destroy: int) -> list[int]:
        key = reference.function if isinstance(reference, Heuristic) else reference
        if matches := [
            index
            for index in self._find_kind("repair")
            if key in (self.names[index], self.heuristics[index].function)
        ]:
            return matches
        raise ValueError(
            f"repairs of destroy {self.names[destroy]!r} contains {reference!r}, "
            'which is not a heuristic of kind "repair" in the pool'
        )


def _to_heuristic(heuristic: Heuristic | Callable) -> Heuristic:
    return heuristic if isinstance(heuristic, Heuristic) else Heuristic(heuristic)


def _make_unique(names: Iterable[str]) -> list[str]:
    """Number repeated names: "swap", "swap 2", "swap 3"."""
    unique: list[str] = []
    for name in names:
        numbered = (f"{name} {number}" if number > 1 else name for number in count(1))
        unique.append(next(candidate for candidate in numbered if candidate not in unique))
    return unique


def _inspect_signature(heuristic: Heuristic) -> tuple[str, bool]:
    """The heuristic's kind, and whether it has a ``strength`` parameter."""
    try:
        signature = inspect.signature(heuristic.function)
    except ValueError:  # a function of an extension module may have no signature
        return heuristic.kind or "improve", False
    strength = {"strength": 1.0} if "strength" in signature.parameters else {}
    for kind in [heuristic.kind] if heuristic.kind else ["improve", "combine"]:
        try:
            signature.bind(*[None] * (3 if kind == "combine" else 2), **strength)
        except TypeError:
            continue
        return kind, bool(strength)
    expected = "solution, other, rng" if heuristic.kind == "combine" else "solution, rng"
    raise TypeError(
        f"heuristic {heuristic.name!r} must take ({expected}), and may take a strength after "
        f"them; it takes {signature}"
    )
