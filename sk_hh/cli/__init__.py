"""The `sk-hh` command. Nothing here loads scikit-learn or numba until there is work to do."""

from hh_core.cli import create_app
from sk_hh.cli import demonstration, portfolio, reporting, selecting, solving, tuning

app = create_app("Tune your solver, or learn which heuristic suits which instance.")
app.command("demo")(demonstration.run_demo)
app.command("tune")(tuning.tune_solver)
app.command("label")(portfolio.label_instances)
app.command("report")(reporting.write_report)
app.command()(selecting.evaluate)
app.command()(selecting.train)
app.command()(selecting.recommend)
# `run` parses its own arguments, as it does when `sk_hh.__main__` calls it directly.
app.command("run", **portfolio.PASS_THROUGH_OPTIONS)(portfolio.run_portfolio)
app.command()(solving.solve)
app.command()(solving.train_solver)
