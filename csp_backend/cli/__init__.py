"""The `csp-backend` command. Importing it does not import numba or pandas."""

from csp_backend.cli import conflicts, generating, labelling, solving
from hh_core.cli import create_app

app = create_app("Solve, describe, generate and label constraint satisfaction problems.")
app.command("solve")(solving.solve_instance)
app.command("conflict")(conflicts.print_conflict)
app.command("features")(solving.print_features)
app.add_typer(generating.app, name="generate")
app.command("label")(labelling.label_instances)
app.command("export")(labelling.export_scenario)
