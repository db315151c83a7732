from typer.testing import CliRunner

from sk_hh.cli import app


def test_demo_shows_three_jobs_and_explains_its_rows():
    result = CliRunner().invoke(app, "demo --instances 2")
    assert result.exit_code == 0, result.output
    for words in ("kappa", "known only with hindsight", "pymoo's GA", "IGD+"):
        assert words in result.output
