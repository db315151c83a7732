import subprocess
import sys
from types import ModuleType

import pytest

from hh_core.execution.fingerprints import (
    UNKNOWN,
    compute_digest,
    compute_fingerprint,
    describe_changes,
    pack_value,
    unpack_value,
)

SOURCE = """
import dataclasses, functools, math
from random import randint
import my_settings

DEPTH, NAMES, UNREAD = 1, {"a", "b", "c"}, 0

@functools.cache
def helper(n):
    return n and helper(n - 1) + DEPTH

@dataclasses.dataclass
class Rule:
    weight: int
    SCALE = 2
    _STEPS = 10
    @functools.cached_property
    def offset(self):
        return 11
    def __call__(self):
        return self.weight * self.SCALE

RULES = [Rule(3), functools.partial(max, 4)]

def solve(instance, bias=5):
    names = [name for name in instance if name in NAMES]
    return helper(6) + RULES[0]() + my_settings.LIMIT + solve.extra + randint(0, math.inf)

solve.extra = 7
"""


def define_modules(monkeypatch, source=SOURCE, limit=8):
    for name, text in (("my_settings", f"LIMIT = {limit}"), ("my_solver", source)):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
        exec(text, vars(module))
    return module


@pytest.mark.parametrize("digest", [compute_digest, compute_fingerprint])
@pytest.mark.parametrize(
    "edit",
    [
        ("= 1,", "= 0,"),
        ('"c"', '"d"'),
        ("+ DEPTH", "- DEPTH"),
        ("SCALE = 2", "SCALE = 0"),
        ("_STEPS = 10", "_STEPS = 0"),
        ("return 11", "return 0"),
        ("weight * ", "weight + "),
        ("Rule(3)", "Rule(0)"),
        ("max, 4", "max, 0"),
        ("bias=5", "bias=0"),
        ("extra = 7", "extra = 0"),
        ("in NAMES", "not in NAMES"),
    ],
)
def test_everything_that_a_function_reads_changes_its_digest(monkeypatch, digest, edit):
    before = digest(define_modules(monkeypatch).solve)
    assert digest(define_modules(monkeypatch, SOURCE.replace(*edit)).solve) != before
    assert digest(define_modules(monkeypatch, limit=0).solve) != before
    assert (
        digest(define_modules(monkeypatch, "\n" + SOURCE.replace("}, 0", "}, 9")).solve) == before
    )


def test_another_process_gets_the_same_digest(tmp_path):
    (tmp_path / "my_settings.py").write_text("LIMIT = 8")
    script = tmp_path / "script.py"
    imports = f"from {compute_digest.__module__} import compute_digest"
    script.write_text(f"{SOURCE}{imports}\nprint(compute_digest(solve))")
    (digest,) = {subprocess.check_output([sys.executable, script], text=True) for _ in range(2)}
    assert not digest.startswith(UNKNOWN)


def test_a_packed_function_carries_its_globals(monkeypatch):
    module = define_modules(monkeypatch)
    packed = pack_value(module.solve)
    module.DEPTH = module.my_settings.LIMIT = module.UNREAD = 99
    assert unpack_value(packed) is module.solve
    assert (module.DEPTH, module.my_settings.LIMIT, module.UNREAD) == (1, 8, 99)


@pytest.mark.parametrize("read", ["globals()[name]", "getattr(my_settings, name)"])
def test_a_variable_read_by_a_computed_name_is_covered(monkeypatch, read):
    module = define_modules(monkeypatch, f"import my_settings\ndef solve(name): return {read}")
    before = compute_digest(module.solve)
    module.LIMIT = module.my_settings.LIMIT = 0
    assert compute_digest(module.solve) != before


def test_a_lazy_import_is_resolved_before_packing():
    namespace = {"__name__": "__main__"}
    exec("lazy import colorsys\ndef solve(): return colorsys.ONE_THIRD", namespace)
    assert unpack_value(pack_value(namespace["solve"]))() == 1 / 3


def test_changes_are_named(monkeypatch):
    before = compute_fingerprint(define_modules(monkeypatch).solve)
    after = compute_fingerprint(define_modules(monkeypatch, limit=0).solve)
    assert describe_changes(before, after) == ["my_settings.LIMIT"]
