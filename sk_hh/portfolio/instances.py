"""Find and identify a portfolio's instances."""

from pathlib import Path
from typing import Any

from hh_core.execution.dependencies import digest_content
from hh_core.execution.instances import identify_instances
from hh_core.execution.runs import Instance
from hh_core.io.discovery import expand_sources, format_path
from sk_hh.portfolio.commands import get_instance_path
from sk_hh.portfolio.settings import Settings


def collect_instances(
    sources: Any, settings: Settings, run_directory: Path | None
) -> tuple[list[Instance], dict[str, str]]:
    """Return the instances without repeats, and the reason for each that cannot be read."""

    def identify_file(source: Any) -> Instance | None:
        settings.check_instance_type(source)
        if (path := get_instance_path(source)) is None:
            return None
        if path.is_dir():
            raise ValueError("it is a directory, and holds no instance file")
        if path.exists() and not path.is_file():
            raise ValueError("not a regular file")
        return Instance(
            format_path(path), digest_content(path), source, format_path(path.resolve())
        )

    expanded = expand_sources(sources, excluded_directory=run_directory)
    return identify_instances(
        expanded, identify_file, "instance", is_persistent=run_directory is not None
    )
