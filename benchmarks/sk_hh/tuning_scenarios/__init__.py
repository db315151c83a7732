"""Algorithm configuration scenarios on real solvers that count their own work.

Costs are deterministic, so results do not depend on the machine or its load. The `HELD_OUT`
scenarios are for reporting only: no design decision of a tuner may depend on them.
"""

from benchmarks.sk_hh.tuning_scenarios.scenario import (
    DEVELOPMENT,
    HELD_OUT,
    MIXED,
    Scenario,
    load_scenario,
)

__all__ = ["DEVELOPMENT", "HELD_OUT", "MIXED", "Scenario", "load_scenario"]
