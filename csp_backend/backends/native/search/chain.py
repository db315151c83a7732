"""The chain: complete search and large neighbourhood search (LNS), each configured by a
Markov chain. docs/csp_backend/chain.md describes the method.
"""

from collections.abc import Generator
from random import Random

from csp_backend.backends.chain_statistics import ChainStatistics
from csp_backend.backends.native.engine.propagation import FOUND, RESTARTED
from csp_backend.backends.native.engine.search import FIRST_FAILURE_LIMIT, RESTART_GROWTH
from csp_backend.backends.native.search.branch_and_bound import BranchAndBoundRun, SearchSteps
from csp_backend.backends.native.search.large_neighbourhood_search import LargeNeighbourhoodSearch
from csp_backend.backends.native.search.selection import ChoicePool, ChoiceSelector
from csp_backend.backends.protocol import TimeoutCheck
from csp_backend.modelling.problem import CSP
from csp_backend.strategy import Chain

#: The initial strategy runs alone for this much work, which solves most easy models.
WARM_UP_WORK = 2_000_000
#: The work of one slice of complete search between LNS moves.
COMPLETE_SLICE_WORK = 2_000_000
#: The minimum fraction of all work for complete search: by default; when LNS has not improved for
#: two thirds of the run; and when, in addition, a proof is likely.
COMPLETE_FRACTION, STALLED_COMPLETE_FRACTION, PROVING_COMPLETE_FRACTION = 0.2, 0.5, 0.75
#: The fraction of complete search for the baseline strategy, as proofs need long, similar restarts.
BASELINE_FRACTION = 0.5
#: A proof is likely when a baseline restart refutes more than the first number, as a fraction of
#: the search space. The second then replaces BASELINE_FRACTION.
OPTIMISATION_PROOF_SETTINGS, SATISFACTION_PROOF_SETTINGS = (1e-6, 0.85), (1e-12, 0.95)
#: A smaller refuted fraction is not used as a reward.
MIN_REFUTED_FRACTION = 1e-9
#: A chosen restart also ends once work > OFFSET + FACTOR * (the work at its start).
RESTART_WORK_FACTOR, RESTART_WORK_OFFSET = 1.5, 10_000_000


class ChainRun(BranchAndBoundRun):
    """A run that reconfigures its complete search at each restart, and interleaves it with LNS.

    The reward of a restart is the estimated fraction of the search space that it refutes. If that
    is negligible, a restart gets MIN_REFUTED_FRACTION for a better solution or a new largest
    partial assignment.
    """

    strategy: Chain

    def __init__(self, csp: CSP, strategy: Chain, seed: int, is_timed_out: TimeoutCheck) -> None:
        super().__init__(csp, strategy, seed, is_timed_out)
        self.complete_search.report_restarts(from_work=0 if strategy.only else WARM_UP_WORK)
        self._pool = ChoicePool(strategy, self.complete_search, csp.objective is not None)
        self._selector: ChoiceSelector | None = None
        self._lns: LargeNeighbourhoodSearch | None = None
        self._restart_intervals: dict[str, float] = {}
        self._baseline_work = self._n_baseline_restarts = self._max_fixed = 0
        self._is_proof_likely = False
        self._proof_threshold, self._proving_baseline_fraction = (
            SATISFACTION_PROOF_SETTINGS if csp.objective is None else OPTIMISATION_PROOF_SETTINGS
        )
        # The state of the current restart.
        self._work_at_restart = self._failures_at_restart = 0
        self._is_baseline, self._has_improved = True, False

    def get_chain_statistics(self) -> ChainStatistics | None:
        candidates = {"complete": self._selector, "local": self._lns and self._lns.selector}
        selectors = {name: selector for name, selector in candidates.items() if selector}
        if not selectors:
            return None
        return ChainStatistics(
            tuple(row for name, each in selectors.items() for row in each.get_statistics(name)),
            {name: selector.get_transitions() for name, selector in selectors.items()},
        )

    def close(self) -> None:
        super().close()
        self._lns = None

    def _generate_steps(self) -> Generator[None]:
        search = self.complete_search
        if self.strategy.only:
            self._configure_restart()
        while not self.finished and (self.best is None or search.work < WARM_UP_WORK // 4):
            yield from self._run_complete_slice()
        if self.finished:
            return
        self._lns = lns = LargeNeighbourhoodSearch(self, self._pool, self._run_complete_slice)
        yield from lns.initialize()
        deficit = 0.0  # how far complete search is below its fraction of the work
        while not self.finished:
            fraction, total_before, complete_before = COMPLETE_FRACTION, self.work, search.work
            if total_before > 3 * lns.work_at_improvement:
                fraction = (
                    PROVING_COMPLETE_FRACTION
                    if self._is_proof_likely
                    else STALLED_COMPLETE_FRACTION
                )
            yield from self._run_complete_slice() if deficit > 0 else lns.make_move()
            due_work, complete_work = (
                fraction * (self.work - total_before),
                search.work - complete_before,
            )
            deficit = max(deficit + due_work - complete_work, -COMPLETE_SLICE_WORK)

    def _run_complete_slice(self) -> SearchSteps:
        outcome = yield from self.resume_complete_search(COMPLETE_SLICE_WORK)
        self._has_improved |= outcome == FOUND
        work_limit = RESTART_WORK_OFFSET + RESTART_WORK_FACTOR * self._work_at_restart
        if outcome == RESTARTED:
            self._reward_restart()
            self._configure_restart()
        elif not self._is_baseline and self.complete_search.work > work_limit:
            self.complete_search.restart_after(0)
        return outcome

    def _reward_restart(self) -> None:
        search = self.complete_search
        work = search.work - self._work_at_restart
        n_failures = search.failures - self._failures_at_restart
        failure_depth_sum, max_fixed = search.pop_restart_statistics()
        # Use the mean depth, since a few shallow failures would dominate the sum of 2 ** -depth.
        refuted = n_failures * 2 ** (-failure_depth_sum / max(n_failures, 1))
        if self._is_baseline:
            self._baseline_work += work
            self._is_proof_likely = refuted > self._proof_threshold
        elif self._selector:
            has_progressed = self._has_improved or max_fixed > self._max_fixed
            reward = (
                refuted if refuted > MIN_REFUTED_FRACTION else MIN_REFUTED_FRACTION * has_progressed
            )
            self._selector.update(reward, work)
        self._max_fixed, self._has_improved = max(max_fixed, self._max_fixed), False
        self._work_at_restart, self._failures_at_restart = search.work, search.failures

    def _configure_restart(self) -> None:
        search = self.complete_search
        if self._selector is None:
            priors = {kind: self._pool.get_priors(kind) for kind in ("ordering", "value", "phase")}
            if len(priors["phase"]) > 1:  # the baseline already uses phase saving
                priors["phase"] = {"phase": 1, "no-phase": 2}
            self._selector = ChoiceSelector(
                priors, self.strategy.learning, Random(self.seed).random
            )
            self._restart_intervals["baseline"] = search.get_restart_interval()
            self._n_baseline_restarts = search.n_restarts - 1
        fraction = self._proving_baseline_fraction if self._is_proof_likely else BASELINE_FRACTION
        self._is_baseline = self._baseline_work < fraction * search.work and not self.strategy.only
        if self._is_baseline:
            self._n_baseline_restarts += 1
            name, ordering = "baseline", self._pool.baseline_ordering
            search.set_value_ordering("min", uses_phases=self._n_baseline_restarts % 4 != 3)
        else:
            choices = self._selector.select()
            name = ordering = choices["ordering"]
            search.set_value_ordering(choices["value"], choices["phase"] == "phase")
        search.set_variable_ordering(self._pool.orderings[ordering])
        # Each ordering has its own geometric failure limit, so a rarely used one stays cheap.
        interval = self._restart_intervals.get(name, FIRST_FAILURE_LIMIT)
        self._restart_intervals[name] = interval * RESTART_GROWTH
        search.restart_after(int(interval))
