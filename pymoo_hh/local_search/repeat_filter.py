"""Exclude repeated calls of an improvement heuristic on one solution, unless they succeed."""

INITIAL_REPEATS = 4.0  # failed repeats before a heuristic is assumed to be idempotent
INITIAL_REPEATS_WITHOUT_PERTURBATION = 300.0  # the only alternative is a restart
REPEATS_PER_SUCCESS = 200  # on a plateau, one improvement takes many calls
REPEATS_PER_FIRST_CALL = 0.02  # so that no exclusion is permanent


class RepeatFilter:
    """A token bucket for each improvement heuristic and each outcome of its previous call.

    A repeat after a success is useful unless the heuristic returns a local optimum. A repeat after
    a failure is useful only if the heuristic is randomised.

    Attributes
    ----------
    candidate_calls, current_calls : dict
        The heuristics already applied to the candidate and to the current solution, and whether
        each succeeded.
    """

    def __init__(self, kinds: list[str]) -> None:
        self.candidate_calls: dict[int, bool] = {}
        self.current_calls: dict[int, bool] = {}
        only_improvers = set(kinds) == {"improve"}
        tokens = INITIAL_REPEATS_WITHOUT_PERTURBATION if only_improvers else INITIAL_REPEATS
        self._tokens = [[tokens, tokens] for _ in kinds]

    def record_call(self, heuristic: int, improved: bool) -> None:
        tokens, calls = self._tokens[heuristic], self.candidate_calls
        if heuristic in calls:
            tokens[calls[heuristic]] += REPEATS_PER_SUCCESS if improved else -1
        else:
            tokens[improved] += REPEATS_PER_FIRST_CALL
        self.candidate_calls = {heuristic: True} if improved else calls | {heuristic: False}

    def get_excluded(self) -> tuple[int, ...]:
        calls = self.candidate_calls.items()
        return tuple([index for index, improved in calls if self._tokens[index][improved] < 1])
