"""The hybrid under a work limit: no decision reads a clock, so a run repeats exactly.

CP-SAT cannot be suspended at a given deterministic time, so it runs in episodes of growing budgets.
"""

from csp_backend.backends.cp_sat.parameters import format_repeatable_search
from csp_backend.backends.hybrid.run import HybridRun
from csp_backend.backends.protocol import POLL_INTERVAL_SECONDS, TimeoutCheck
lazy from csp_backend.backends.cp_sat.client import CpSatClient

FIRST_EPISODE_WORK, EPISODE_WORK_GROWTH = 300_000_000, 1.5
#: An episode with a smaller budget is not worth its presolve.
MIN_EPISODE_WORK = 50_000_000
WORK_PER_SECOND = 1e9


class WorkSharingRun(HybridRun):
    """Each round is an episode, and the chain's work in proportion. With two jobs they overlap."""

    _round_start_work = 0  # the chain's work when the last episode started
    _episode_budget = 0.0
    _is_waiting = False  # whether the chain has done the work that overlaps the episode

    def _schedule_step(self, client: CpSatClient, is_timed_out: TimeoutCheck) -> bool:
        self._native_progress.effort = self._native.work / WORK_PER_SECOND
        self._cp_sat_progress.effort = client.work / WORK_PER_SECOND
        share, round_work = self._get_native_share(), self._native.work - self._round_start_work
        if self._n_jobs > 1:  # CP-SAT has a core of its own
            share = min(share, 0.5)
        if client.is_solving:
            client.enforce_quota(self._n_jobs)
            overlap = self._episode_budget * share / (1 - share) * (self._n_jobs > 1)
            if round_work < overlap and not self._is_waiting:
                return True
            self._is_waiting = True
            client.receive_event(POLL_INTERVAL_SECONDS)
            return False
        budget = FIRST_EPISODE_WORK * EPISODE_WORK_GROWTH**client.n_episodes
        budget = min(budget, (self._settings.work_limit - self.work) * (1 - share))
        if budget < MIN_EPISODE_WORK or round_work * (1 - share) < budget * share:
            return True
        if not client.is_ready:
            client.prepare_worker(is_timed_out)
            return False
        self._share_results(client)
        client.start_episode(format_repeatable_search(client.n_episodes), budget)
        self._round_start_work, self._episode_budget = self._native.work, budget
        self._is_waiting = False
        return False
