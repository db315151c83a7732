"""The cases of `speed`. Each is a call, the name of a baseline, and the baseline's call.

The inputs are generated, and `scale` multiplies their size.
"""

from pathlib import Path

import csp_backend as csp
from benchmarks.csp_backend.speed_cases import (
    create_solver_cases,
    generate_loose_instance,
    generate_quasigroups,
)
from benchmarks.pymoo_hh.speed_cases import create_optimiser_cases
from benchmarks.sk_hh.speed_cases import (
    create_multilabel_cases,
    create_portfolio_cases,
    create_selection_cases,
    create_tables,
)

COMMANDS = [
    "csp-backend generate coloring --vertices $(cat size) --out generated.xml",
    "csp-backend solve instance.xml",
    "csp-backend features instance.xml",
    "csp-backend label instances --out labels -j 1 --work-limit 3000000",
    "csp-backend export labels --out scenario",
    "sk-hh train-solver instances --out solver.npz -j 1 --work-limit 3000000",
    "sk-hh solve instance.xml",
    "sk-hh evaluate features.csv costs.csv --cutoff 10 --folds 3",
    "sk-hh train features.csv costs.csv --cutoff 10 --out model.npz",
    "sk-hh recommend model.npz features.csv",
    "sk-hh label portfolio.toml instances --out runs --jobs 1",
    "sk-hh train runs --out portfolio.npz",
    "sk-hh run portfolio.toml portfolio.npz instance.xml",
]
STARTUP_COMMANDS = [
    "csp-backend --help",
    "sk-hh --help",
    "python -c 'from csp_backend import solve'",
    "python -c 'import numba'",
    "python -c 'from sk_hh import HeuristicSelector'",
    "python -c 'import sklearn.ensemble'",
    "python -c 'from pymoo_hh import MCHH'",
    "python -c 'import pymoo.algorithms.moo.nsga2'",
]


def write_command_inputs(scale: int) -> None:
    create_tables(scale)
    csp.write(generate_loose_instance(scale), "instance.xml")
    Path("size").write_text(str(300 * scale))
    solvers = (f'[solvers.{name}]\ncommand = "{name} {{instance}}"\n' for name in ("cat", "wc"))
    Path("portfolio.toml").write_text("cutoff = 10\n" + "".join(solvers))
    Path("instances").mkdir()
    for index, square in enumerate(generate_quasigroups(scale)):
        csp.write(square, f"instances/{index}.xml")


CASE_GROUPS = {
    "solver": create_solver_cases,
    "multilabel": create_multilabel_cases,
    "selection": create_selection_cases,
    "portfolio": create_portfolio_cases,
    "optimiser": create_optimiser_cases,
}
