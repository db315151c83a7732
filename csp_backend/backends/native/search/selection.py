"""The chain's pool of choices, and the Markov chain that selects among them."""

from collections import Counter
from collections.abc import Callable, Collection

from csp_backend.backends.chain_statistics import ChoiceStatistics
from csp_backend.backends.native.engine.controller import SearchController
from csp_backend.strategy import POOL, Chain, Strategy
from hh_core.markov.trajectory_learner import MarkovState, TrajectoryLearner

_BUILT_IN_ORDERINGS = {name: Strategy.of(name) for name in POOL["ordering"]}


class ChoicePool:
    """The choices of a `Chain` that apply to one model."""

    def __init__(self, chain: Chain, search: SearchController, has_objective: bool) -> None:
        self.chain, custom = chain, chain.own
        self.orderings = _BUILT_IN_ORDERINGS | custom["ordering"]
        self.custom_neighbourhoods = custom["neighbourhood"]
        self._is_applicable = {
            "dom/blame+order": len(search.precedences),
            "earliest": len(search.task_starts),
            "greedy": has_objective,
        }
        #: The ordering that keeps a fixed fraction of the complete search.
        self.baseline_ordering = "dom/blame"
        if has_objective:
            self.baseline_ordering += "+order" if len(search.precedences) else "+lc"

    def get_priors(self, kind: str) -> dict[str, float]:
        """Return the prior weight of each choice of `kind`. Custom choices get the largest."""
        priors = POOL[kind] | dict.fromkeys(self.chain.own.get(kind, ()), max(POOL[kind].values()))
        selected = {name: weight for name, weight in priors.items() if name in self.chain.only}
        return selected or {
            name: weight for name, weight in priors.items() if self._is_applicable.get(name, True)
        }


class ChoiceSelector:
    """Selects one choice of each kind, conditioned on the previous kind's, and learns from rewards.

    The first kind is conditioned on its own last choice, and on whether that was rewarded.

    Parameters
    ----------
    priors
        By kind, the prior weight of each choice.
    learning
        As for `Chain`.
    draw_uniform
        Returns a uniform random number in [0, 1).
    """

    def __init__(
        self, priors: dict[str, dict[str, float]], learning: str, draw_uniform: Callable[[], float]
    ) -> None:
        is_uniform = learning == "uniform"
        self._model, self._draw_uniform = (
            TrajectoryLearner("prior" if is_uniform else learning),
            draw_uniform,
        )
        self._names = {kind: list(weights) for kind, weights in priors.items()}
        self._priors = {
            kind: [1.0 if is_uniform else weight for weight in weights.values()]
            for kind, weights in priors.items()
        }
        self._states: dict[tuple[str, str], MarkovState] = {}
        self._initial_state, self._choices = "start", dict[str, str]()
        self._uses: Counter[tuple[str, str]] = Counter()
        self._successes, self._work = self._uses.copy(), self._uses.copy()

    def select(self, terminal: Collection[str] = ()) -> dict[str, str]:
        """Return a choice for each kind, stopping early after a choice that is `terminal`."""
        self._choices, name = {}, self._initial_state
        for kind, names in self._names.items():
            if (kind, name) not in self._states:
                self._states[kind, name] = self._model.add_state(self._priors[kind], group=kind)
            name = names[self._model.sample_action(self._states[kind, name], self._draw_uniform())]
            self._choices[kind] = name
            if name in terminal:
                break
        return self._choices

    def update(self, reward: float, work: int) -> None:
        """Credit the last choices with `reward`, obtained for `work`."""
        self._model.add_reward(reward, max(work, 1))
        self._model.finish_trajectory()
        for key in self._choices.items():
            self._uses[key] += 1
            self._successes[key] += reward > 0
            self._work[key] += work
        # Users read these two suffixes in `ChainStatistics.transitions`.
        suffix = ", paid" if reward else ", in vain"
        self._initial_state = next(iter(self._choices.values())) + suffix

    def get_statistics(self, search: str) -> list[ChoiceStatistics]:
        keys = [(kind, name) for kind, names in self._names.items() for name in names]
        return [
            ChoiceStatistics(search, *key, self._uses[key], self._successes[key], self._work[key])
            for key in keys
        ]

    def get_transitions(self) -> dict[str, dict[str, float]]:
        return {
            previous: dict(
                zip(self._names[kind], self._model.get_probabilities(state), strict=True)
            )
            for (kind, previous), state in self._states.items()
        }
