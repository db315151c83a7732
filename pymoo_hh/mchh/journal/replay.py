"""Resume a run from its journal, and save the evaluations of a run that had none."""

import os
import tempfile
from collections import OrderedDict, defaultdict, deque

from pymoo.core.individual import Individual
from pymoo.core.population import Population
from pymoo.core.problem import Problem

from pymoo_hh.mchh.journal.file import Journal
from pymoo_hh.mchh.space import Space


class ReplayBuffer:
    """A journal's evaluations, which answer a run that asks for the same points again.

    Attributes
    ----------
    remaining : dict
        The evaluations that have not been asked for, by their index in the journal.
    """

    def __init__(self, individuals: list[Individual], space: Space) -> None:
        self._space, self.remaining = space, OrderedDict(enumerate(individuals))
        self._indices: dict[bytes, deque[int]] = defaultdict(deque)
        for index, individual in self.remaining.items():
            self._indices[space.encode(individual.X).tobytes()].append(index)

    def find_next(self, individuals: list[Individual]) -> int | None:
        """Return the index in `individuals` of the first remaining evaluation's point."""
        expected = self._space.encode(next(iter(self.remaining.values())).X).tobytes()
        keys = [self._space.encode(individual.X).tobytes() for individual in individuals]
        return keys.index(expected) if expected in keys else None

    def pop_all(self) -> list[Individual]:
        individuals, self.remaining = list(self.remaining.values()), OrderedDict()
        return individuals

    def pop_evaluation(self, individual: Individual) -> Individual:
        """Return the journal's evaluation of the same point, or else `individual`."""
        indices = self._indices.get(self._space.encode(individual.X).tobytes())
        return self.remaining.pop(indices.popleft()) if indices else individual


def attach_evaluations(
    error: BaseException, problem: Problem, seed: int | None, individuals: list[Individual]
) -> None:
    """Store a run's evaluations on the error that ended it, and in a temporary journal."""
    error.evaluated = Population(individuals)  # type: ignore[attr-defined]
    if not individuals:
        return
    error.add_note(
        f"The {len(individuals)} finished evaluations are this error's `evaluated` (at a prompt, "
        "`sys.last_value.evaluated`), which MCHH(sampling=...) starts from at no cost."
    )
    try:
        descriptor, path = tempfile.mkstemp(prefix="mchh-", suffix=".jsonl")
        os.close(descriptor)
        journal = Journal(path, problem, None)
        journal.open(seed)
        journal.append(individuals)
        journal.release_lock()
    except (OSError, ValueError, TypeError) as save_error:  # must not hide the user's error
        error.add_note(f"They could not be saved to a file: {save_error}")
    else:
        error.add_note(f"They are saved too: MCHH(journal={path!r}) resumes from them.")
