"""CP-SAT as a command on an XCSP3 file, which CPMpy translates for it."""

import sys

import cpmpy
from cpmpy.tools.xcsp3 import load_xcsp3
from cpmpy.transformations.get_variables import get_variables_model

model = load_xcsp3(sys.argv[1])
solver = cpmpy.SolverLookup.get("ortools", model)
if solver.solve(num_workers=1):
    variables = get_variables_model(model)
    names = " ".join(each.name for each in variables)
    values = " ".join(str(int(each.value())) for each in variables)
    print(
        f"o {solver.objective_value()}\ns OPTIMUM FOUND"
        if model.has_objective()
        else "s SATISFIABLE"
    )
    print(f"v <instantiation> <list> {names} </list> <values> {values} </values> </instantiation>")
else:
    proved = solver.status().exitstatus.name == "UNSATISFIABLE"
    print("s UNSATISFIABLE" if proved else "s UNKNOWN")
