"""The API reference describes every parameter of what it lists."""

import importlib
import inspect
import re
from enum import Enum
from pathlib import Path

import pytest

from pymoo_hh import Selector

PAGES = "".join(page.read_text() for page in (Path(__file__).parents[1] / "docs").glob("*/api.md"))
WITHOUT_MEMBERS = re.findall(r"autoclass:: \S+\.(\w+)\n +:no-members:", PAGES)


def is_ours(member):
    return str(getattr(member, "__module__", "")).startswith(
        ("csp_backend", "hh_", "pymoo_hh", "sk_hh")
    )


def undocumented(call, *versions):
    """The parameters that have no numpydoc entry, here or in a version that this one overrides."""
    text = "\n".join(inspect.getdoc(each) or "" for each in (call, *versions))
    entries = re.findall(r"^([\w*, ]+?)(?: : .*)?$", text, re.MULTILINE)
    named = {"self", "context", *(name.strip("* ") for each in entries for name in each.split(","))}
    return [] if ":meta private:" in text else sorted({*inspect.signature(call).parameters} - named)


def methods(cls):
    """Each method with what it overrides, but for those that only another library calls."""
    bases = (*cls.__mro__, Selector) if issubclass(cls, Selector) else cls.__mro__
    for name, method in inspect.getmembers(cls, inspect.isroutine):
        versions = [getattr(base, name) for base in bases if name in vars(base)]
        hook = not is_ours(versions[-1]) and name.startswith(
            ("getSol", "sample_", "infer", "after")
        )
        if is_ours(method) and not name.startswith("_") and not hook:
            yield name, method, versions


@pytest.mark.parametrize("name", re.findall(r"automodule:: (\S+)", PAGES))
def test_every_parameter_is_documented(name):
    module, missing = importlib.import_module(name), {}
    own = [key for key, value in vars(module).items() if inspect.getmodule(value) is module]
    for key in getattr(module, "__all__", [key for key in own if not key.startswith("_")]):
        member = getattr(module, key)
        if not (callable(member) and is_ours(member)):
            continue
        if not inspect.isclass(member):
            missing[key] = undocumented(member)
        elif not issubclass(member, Exception | Enum) and key not in WITHOUT_MEMBERS:
            missing[key] = [] if member is Selector else undocumented(member)
            for part, method, versions in methods(member):
                missing[f"{key}.{part}"] = undocumented(method, *versions)
    assert missing
    assert not {key: names for key, names in missing.items() if names}
