"""The `SatParameters` of each kind of episode, in text format."""

#: Each episode repeats presolve, and by default its probing alone can take seconds.
LIGHT_PRESOLVE = (
    "max_presolve_iterations:1 probing_deterministic_time_limit:0.05 "
    "presolve_probing_deterministic_time_limit:0.05 "
    "symmetry_detection_deterministic_time_limit:0.05"
)
#: Complete searches, in the order in which a portfolio of growing size includes them.
SUBSOLVERS = ("max_lp", "quick_restart_no_lp", "core", "default_lp", "no_lp")
#: Under a work limit, episodes have one thread and take turns among these.
REPEATABLE_SEARCHES = (
    "linearization_level:2",
    "linearization_level:0 search_branching:PORTFOLIO_WITH_QUICK_RESTART_SEARCH",
    "linearization_level:1",
)
#: From this number of jobs on, CP-SAT chooses its own portfolio.
MIN_DEFAULT_PORTFOLIO_JOBS = 4
#: The least number of threads for which CP-SAT's own portfolio has all its main searches.
DEFAULT_PORTFOLIO_THREADS = 8


def format_portfolio(n_jobs: int, has_objective: bool, expects_refutation: bool = False) -> str:
    """Return the portfolio that runs beside the chain. One thread is for its local searches."""
    if n_jobs >= MIN_DEFAULT_PORTFOLIO_JOBS:
        return f"{LIGHT_PRESOLVE} num_workers:{max(n_jobs, DEFAULT_PORTFOLIO_THREADS)}"
    names = [name for name in SUBSOLVERS if has_objective or name != "core"]
    names = names[: n_jobs if expects_refutation else 2 * n_jobs]
    sizes = f"num_workers:{len(names) + 1} num_full_subsolvers:{len(names)}"
    return f"{LIGHT_PRESOLVE} {sizes} subsolvers:{names}"


def format_repeatable_search(episode: int) -> str:
    search = REPEATABLE_SEARCHES[episode % len(REPEATABLE_SEARCHES)]
    return f"{LIGHT_PRESOLVE} num_workers:1 {search}"


def format_standalone_search(n_jobs: int, is_repeatable: bool) -> str:
    """Return CP-SAT's defaults for `n_jobs` cores."""
    if n_jobs == 1:
        return "num_workers:1"
    return f"num_workers:{max(n_jobs, DEFAULT_PORTFOLIO_THREADS)} interleave_search:{is_repeatable}"
