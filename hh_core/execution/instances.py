"""Identify instances by their content, and match them with those that a store already has."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hh_core.execution.runs import Instance
from hh_core.io.discovery import format_path
lazy from hh_core.execution.fingerprints import compute_digest


class InstanceRecord(NamedTuple):
    name: str
    location: str | None
    digest: str


def identify_instances(
    sources: Iterable[tuple[str | None, Any]],
    identify_file: Callable[[Any], Instance | None],
    name_prefix: str,
    *,
    is_persistent: bool,
) -> tuple[list[Instance], dict[str, str]]:
    """Return the instances without repeats, and the reason for each that cannot be read.

    `identify_file` returns None for a value in memory, which is digested only if `is_persistent`.
    """
    instances: dict[str | None, Instance] = {}
    errors = {}
    for index, (name, source) in enumerate(sources):
        try:
            instance = identify_file(source)
        except (OSError, ValueError) as error:
            row_name = format_path(Path(source)) if name is None else name
            errors[row_name] = getattr(error, "strerror", None) or str(error)
            continue
        if instance:
            named = instance if name is None else instance._replace(name=name)
            instances.setdefault(name or instance.location, named)
        else:
            digest = compute_digest(source) if is_persistent else uuid.uuid4().hex
            if name is None:
                name = f"{name_prefix}-{index}" + f"-{digest[-8:]}" * is_persistent
            instances[name] = Instance(name, digest, source)
    return list(instances.values()), errors


def merge_records(
    stored: Sequence[InstanceRecord], instances: Sequence[Instance]
) -> tuple[list[InstanceRecord], list[str]]:
    """Return the records after adding `instances`, and the names of those that have changed."""
    by_name = {instance.name: instance for instance in instances}
    by_location = {instance.location: instance for instance in instances if instance.location}
    digests = {instance.digest for instance in instances}
    records, changed_names = [], []
    for record in stored:
        name, location, digest = record
        if match := by_location.get(location) if location else by_name.get(name):
            changed_names += [match.name] * (match.digest != digest)
        elif name in by_name:
            if location and by_name[name].digest != digest:  # same name in another directory
                records.append(record._replace(name=location))
        elif digest not in digests or (location and _exists(location)):  # otherwise it has moved
            records.append(record)
    records += [InstanceRecord(item.name, item.location, item.digest) for item in instances]
    return records, changed_names


def separate_duplicates(
    stored: Sequence[InstanceRecord], instances: Sequence[Instance]
) -> list[Instance]:
    """Give identical instances the digests `digest`, `digest/2`, ... A stored one keeps its own."""
    by_name = {record.name: record.digest for record in stored}
    by_location = {record.location: record.digest for record in stored if record.location}
    digests: dict[int, str] = {}
    assigned = set()
    for index, instance in enumerate(instances):
        digest = by_location.get(instance.location or "") or by_name.get(instance.name, "")
        if digest.partition("/")[0] == instance.digest and digest not in assigned:
            digests[index] = digest
            assigned.add(digest)
    copy_counts = Counter[str]()
    for index, instance in enumerate(instances):
        while index not in digests:
            copy_counts[instance.digest] += 1
            digest = f"{instance.digest}/{copy_counts[instance.digest]}".removesuffix("/1")
            if digest not in assigned:
                digests[index] = digest
    return [instance._replace(digest=digests[index]) for index, instance in enumerate(instances)]


def _exists(location: str) -> bool:
    """A location may end in `#` and a parameter of the instance."""
    with suppress(OSError):
        return Path(location).exists() or Path(location.rpartition("#")[0]).is_file()
    return True  # inaccessible, which does not imply deleted
