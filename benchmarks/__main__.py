"""Run one benchmark by name: every module here that defines `main` is a command."""

import ast
import importlib
import sys

import typer

from benchmarks.common import ROOT


def find_benchmarks() -> dict[str, tuple[str, str]]:
    """Return each benchmark's module and summary without importing it: its peers may be absent."""
    benchmarks = {}
    for path in sorted((ROOT / "benchmarks").rglob("[!_]*.py")):
        module = ast.parse(path.read_text(encoding="utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            module_name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            benchmarks[path.stem] = (
                module_name,
                (ast.get_docstring(module) or "").partition("\n")[0],
            )
    return benchmarks


if __name__ == "__main__":
    benchmarks = find_benchmarks()
    name = sys.argv.pop(1) if len(sys.argv) > 1 else ""
    if name not in benchmarks:
        listing = "\n".join(
            f"  {command:22}{summary}" for command, (_, summary) in benchmarks.items()
        )
        sys.exit(f"usage: python -m benchmarks NAME [--help]\n\n{listing}")
    typer.run(importlib.import_module(benchmarks[name][0]).main)
