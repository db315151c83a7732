"""The paper's Algorithm 1: a mask population for each label, evaluated with the others' best."""

from collections.abc import Callable, Iterator

import numpy as np
from joblib import Parallel, delayed

from sk_hh.knn.search.evolution import MaskPopulation
from sk_hh.knn.search.fitness import MaskObjective

# Takes the collaborators' (n_labels, n_voters, n_rows) masks, and gives each label's objective.
type ObjectiveFactory = Callable[[np.ndarray], Callable[[int], MaskObjective]]


def coevolve(
    populations: list[MaskPopulation],
    create_objectives: ObjectiveFactory,
    n_voters: int = 1,
    n_jobs: int | None = None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """After each generation, yield each population's `n_voters` best masks and best fitness."""

    def get_best_masks() -> np.ndarray:
        return np.stack([population.masks[:n_voters] for population in populations])

    def evolve(label: int, n_children: int) -> None:  # steps 6 to 8, or 3 with no children
        populations[label].evolve(create_objective(label), n_children)

    masks = get_best_masks()  # step 2
    for n_children in populations[0].evolution.get_offspring_counts():
        create_objective = create_objectives(masks)
        tasks = (delayed(evolve)(label, n_children) for label in range(len(populations)))
        Parallel(n_jobs, require="sharedmem")(tasks)
        masks = get_best_masks()  # step 5
        yield masks, np.array([population.fitness[0] for population in populations])
