"""Whether a problem is still the one that produced a journal's evaluations."""

from types import SimpleNamespace

from pymoo.core.meta import Meta
from pymoo.core.problem import Problem

from hh_core.execution.dependencies import create_module_search_path
from hh_core.execution.fingerprints import Fingerprint, compute_fingerprint, describe_changes
from pymoo_hh.mchh.journal.migration import find_changed_attributes
from pymoo_hh.mchh.journal.records import Record

_MEMOIZED_METHODS = {"ideal_point", "nadir_point", "pareto_front", "pareto_set"}


def fingerprint_problem(problem: Problem) -> Fingerprint:
    """Digest the problem's class and attributes, apart from its runner and pymoo's memo."""
    attributes = {**vars(problem), "elementwise_runner": None}
    if isinstance(memo := attributes.get("cache"), dict) and memo.keys() <= _MEMOIZED_METHODS:
        del attributes["cache"]
    # pymoo's wrappers create a new class for each instance.
    attributes["<class>"] = type(problem).__bases__ if isinstance(problem, Meta) else type(problem)
    return compute_fingerprint(SimpleNamespace(attributes))


def find_changes(
    header: Record, records: list[Record], problem: Problem, fingerprint: Fingerprint
) -> list[str]:
    """Name the attributes, code and files that differ from those that a journal recorded."""
    if header["version"] == 1:
        return find_changed_attributes(header, problem)
    changes = min((describe_changes(each, fingerprint) for each in header["fingerprints"]), key=len)
    search_path = create_module_search_path(in_process=True)
    files = {item for record in records for item in record.get("files", {}).items()}
    changed_files = {name for name, digest in files if search_path.digest_current(name) != digest}
    return changes + [f"the file {name}" for name in sorted(changed_files)]
