"""Adapters that make functions and pymoo's operators into operators of the chain."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from pymoo.core.crossover import Crossover
from pymoo.core.duplicate import NoDuplicateElimination
from pymoo.core.individual import Individual
from pymoo.core.infill import InfillCriterion
from pymoo.core.mating import Mating
from pymoo.core.mutation import Mutation
from pymoo.core.population import Population
from pymoo.core.problem import Problem
from pymoo.core.variable import Binary, Choice, Integer, Real
from pymoo.operators.crossover.binx import BinomialCrossover
from pymoo.operators.crossover.expx import ExponentialCrossover
from pymoo.operators.crossover.hux import HalfUniformCrossover
from pymoo.operators.crossover.pntx import PointCrossover
from pymoo.operators.crossover.ux import UniformCrossover
from pymoo.operators.mutation.bitflip import BitflipMutation
from pymoo.operators.mutation.rm import ChoiceRandomMutation

from pymoo_hh.mchh.search import Child, Operator, Search
from pymoo_hh.mchh.space import get_numeric_domain, to_number, to_value

type Pool = Sequence[Any] | Mapping[str, Any]

MAX_MATING_POOL_SIZE = 50  # pymoo's selections take time linear in the population
# The types of variable that pymoo's operators vary. Any other operator is taken to be arithmetic.
VARIABLE_TYPES: dict[Any, tuple[type, ...]] = {
    BitflipMutation: (Binary,),
    ChoiceRandomMutation: (Choice,),
    (
        UniformCrossover
        | HalfUniformCrossover
        | PointCrossover
        | BinomialCrossover
        | ExponentialCrossover
    ): (Real, Integer, Binary, Choice),
}


class InvalidChildError(ValueError):
    """An operator's result is not a point of the problem."""


def adapt_pool(operators: Pool) -> dict[str, Operator]:
    """Return a user's operators by name. Repeated names, as of lambdas, are numbered."""
    if not isinstance(operators, Iterable) or isinstance(operators, str):
        raise TypeError(f"operators must be a list or a dict, not {operators!r}")
    if not isinstance(operators, Mapping):
        unnamed, operators = operators, {}
        for operator in unnamed:
            stem = name = getattr(operator, "__name__", type(operator).__name__)
            number = 1
            while name in operators:
                number += 1
                name = f"{stem} {number}"
            operators[name] = operator
    if not operators:
        raise ValueError("operators is empty: give at least one, or None for the default pool")
    return {
        str(name): operator if isinstance(operator, Operator) else OperatorAdapter(operator)
        for name, operator in operators.items()
    }


class OperatorAdapter(Operator):
    """Wraps a function ``(x, rng) -> child``, or a pymoo mutation, crossover or mating."""

    def __init__(self, wrapped: Any) -> None:
        if isinstance(wrapped, type):
            raise TypeError(f"operator {wrapped.__name__} is a class: pass {wrapped.__name__}()")
        if not callable(wrapped):
            raise TypeError(
                f"an operator is a function (x, rng), a pymoo Mutation, Crossover or Mating, "
                f"or a pymoo_hh Operator, not {wrapped!r}"
            )
        # MixedVariableMating() stores the flag True where it later expects an object.
        if isinstance(wrapped, InfillCriterion) and isinstance(wrapped.eliminate_duplicates, bool):
            wrapped = copy.copy(wrapped)
            wrapped.eliminate_duplicates = NoDuplicateElimination()
        self._wrapped = wrapped
        self._subproblem: _Subproblem | None = None
        # Convert the variables to the argument of a function, and its result back.
        self.function_codec: tuple[Callable, Callable] | None = None

    def bind_problem(self, problem: Problem, name: str) -> None:
        """Restrict an operator on arrays to those of the problem's ``vars`` that have its type."""
        variables, types = getattr(problem, "vars", None), _get_variable_types(self._wrapped)
        if variables is None or not types:
            return
        variables = {key: each for key, each in variables.items() if isinstance(each, types)}
        if not variables:
            type_names = " or ".join(each.__name__ for each in types)
            raise ValueError(f"operator {name!r} varies {type_names} variables, and vars has none")
        self._subproblem = _Subproblem(variables, bool if types == (Binary,) else float)

    def propose(self, search: Search) -> Child | None:
        parent = search.parent()
        x = copy.copy(search.archive.get_individuals([parent])[0].X)
        codec = None
        if not isinstance(self._wrapped, Mutation | Crossover | InfillCriterion):
            codec = self.function_codec
            children = [self._wrapped(codec[0](x) if codec else x, search.rng)]
        elif not (children := self._apply_pymoo_operator(search, parent)):
            return None
        child = children[search.pick(len(children))]
        try:
            child = x | self._subproblem.to_dict(child) if self._subproblem else child
            return Child(search.space.encode(codec[1](child) if codec else child), parent)
        except (ValueError, TypeError, LookupError) as error:
            raise InvalidChildError(f"{child!r} ({type(error).__name__}: {error})") from error

    def _apply_pymoo_operator(self, search: Search, parent: int) -> list:
        operator, rng = self._wrapped, search.rng
        if isinstance(operator, Mutation):
            arguments: list = [self._copy_parents(search, [parent])]
        elif isinstance(operator, Crossover):
            mates, count = search.mates(), operator.n_parents - 1
            mates = mates[mates != parent] if (mates != parent).any() else mates
            rows = [parent, *rng.choice(mates, count, replace=len(mates) < count)]
            arguments = [self._copy_parents(search, rows)[None]]
        else:
            mates = search.mates()
            if len(mates) > MAX_MATING_POOL_SIZE:
                mates = rng.choice(mates, MAX_MATING_POOL_SIZE, replace=False)
            arguments = [self._copy_parents(search, mates), 1]
        problem = self._subproblem or search.problem
        children = operator(problem, *arguments, random_state=rng, algorithm=search.host)
        return [child.X for child in children]

    def _copy_parents(self, search: Search, rows: Any) -> Population:
        """Return copies that a pymoo operator may overwrite."""
        parents: list[Individual] = [
            individual.copy(deep=False) for individual in search.archive.get_individuals(rows)
        ]
        for each in parents:
            each.X = self._subproblem.to_array(each.X) if self._subproblem else copy.copy(each.X)
            # NSGA-II's tournament reads these keys. MCHH's parents are mutually non-dominated.
            each.data = {"rank": 0, "crowding": 0.0} | each.data
        return Population(parents)


class _Subproblem(Problem):
    """Some variables of a mixed-variable problem as an array. A choice is its option's index."""

    def __init__(self, variables: dict[str, Any], dtype: type) -> None:
        self._variables, self._dtype = variables, dtype
        domains = np.array([get_numeric_domain(each) for each in variables.values()], dtype=float)
        self._is_discrete = domains[:, 2] > 0
        super().__init__(n_var=len(variables), xl=domains[:, 0], xu=domains[:, 1])
        self.vars = {  # ChoiceRandomMutation samples from them
            name: Choice(options=range(len(each.options))) if isinstance(each, Choice) else each
            for name, each in variables.items()
        }

    def to_array(self, x: dict[str, Any]) -> np.ndarray:
        numbers = [to_number(name, each, x[name]) for name, each in self._variables.items()]
        return np.array(numbers, dtype=self._dtype)

    def to_dict(self, array: np.ndarray) -> dict[str, Any]:
        numbers = np.clip(array.astype(float), self.xl, self.xu)
        numbers = np.where(self._is_discrete, np.rint(numbers), numbers)
        return {
            name: to_value(variable, number)
            for (name, variable), number in zip(self._variables.items(), numbers, strict=True)
        }


def _get_variable_types(operator: Any) -> tuple[type, ...]:
    """Return the variable types of an operator on arrays; none for one that takes dicts."""
    if isinstance(operator, Mating):
        crossover_types = _get_variable_types(operator.crossover)
        mutation_types = _get_variable_types(operator.mutation)
        return tuple(each for each in crossover_types if each in mutation_types) or mutation_types
    is_builtin = any(
        base.__module__.startswith("pymoo.operators.") for base in type(operator).__mro__
    )
    if not (isinstance(operator, Crossover) or (isinstance(operator, Mutation) and is_builtin)):
        return ()
    matches = (types for classes, types in VARIABLE_TYPES.items() if isinstance(operator, classes))
    return next(matches, (Real, Integer))
