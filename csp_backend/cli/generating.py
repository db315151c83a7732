"""`csp-backend generate`: a command for each family, whose parameters are its options."""

import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import csp_backend
from csp_backend.generators import FAMILIES
from csp_backend.modelling.problem import CSP
from hh_core.cli import exit_on_error

app = typer.Typer(
    help="Write random instances as XCSP3.",
    no_args_is_help=True,
    subcommand_metavar="FAMILY [ARGS]...",
    context_settings={"token_normalize_func": lambda token: token.replace("_", "-")},
)


def _create_command(generator: Callable[..., CSP]) -> Callable[..., None]:
    options = dict(inspect.signature(generator).parameters)
    del options["seed"]

    def generate_instances(
        *,
        seed: Annotated[int, typer.Option(min=0, help="The first instance's seed.")] = 0,
        count: Annotated[
            int, typer.Option(min=1, help="The number of instances; seeds increase.")
        ] = 1,
        out: Annotated[
            Path | None,
            typer.Option("--out", "-o", help="A directory or .xml file; default: standard output."),
        ] = None,
        force: Annotated[bool, typer.Option("--force", help="Overwrite existing files.")] = False,
        **parameters: Any,
    ) -> None:
        output_directory = None if out is None or ".xml" in out.suffixes else out
        if count > 1 and output_directory is None:
            raise typer.BadParameter(f"--count {count} needs a directory", param_hint="--out")
        # A file name includes the non-default parameters, so that series can share a directory.
        changed = [name for name in options if parameters[name] != options[name].default]
        stem = "-".join([generator.__name__, *(f"{name}{parameters[name]}" for name in changed)])
        paths = {
            each: output_directory / f"{stem}-{each:03}.xml" if output_directory else out
            for each in range(seed, seed + count)
        }
        with exit_on_error():
            for path in paths.values():
                if path and path.exists() and not force:
                    raise ValueError(f"{path} exists: choose another --out, or give --force")
            for instance_seed, path in paths.items():
                csp = generator(seed=instance_seed, **parameters)
                if path:
                    path.parent.mkdir(parents=True, exist_ok=True)
                csp_backend.write(csp, path or sys.stdout)

    *common_options, _ = inspect.signature(generate_instances).parameters.values()
    signature = inspect.Signature([*options.values(), *common_options])
    generate_instances.__signature__ = signature  # type: ignore[attr-defined]
    generate_instances.__doc__ = re.sub(
        "`+", "", (inspect.getdoc(generator) or "").partition("\nParameters")[0]
    )
    return generate_instances


for _family, _generator in FAMILIES.items():
    app.command(_family.replace("_", "-"))(_create_command(_generator))
