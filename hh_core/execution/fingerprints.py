"""Digests of the code and data that a function or an object holds in memory.

A fingerprint covers everything reachable from the value. The user's functions and classes are
followed into their globals; a library's are not. `dependencies` covers the files that a run loads.
"""

import dis
import hashlib
import io
import pickle
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from inspect import isdatadescriptor
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    LazyImportType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import cloudpickle

#: A digest for each variable, by its path from the value, and one for all code under `CODE`.
type Fingerprint = dict[str, str]

CODE = "<code>"
#: Separates the path of a dict from one of its keys.
ENTRY = "<entry>"
#: Prefix of the digest of a value that does not pickle. The rest is random, so it never matches.
UNKNOWN = "?"

_LIBRARY_PACKAGES = {*sys.stdlib_module_names, "csp_backend", "hh_core", "pymoo_hh", "sk_hh"}
_PLAIN_TYPES = {bool, bytes, dict, float, int, list, str, tuple, type(None)}
_MAX_RECORD_KEYS = 100  # a larger dict is digested whole, which is faster
_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
_METHOD_TYPES = FunctionType | staticmethod | classmethod | property
# Code that uses one of these can read a variable that it does not name.
_DYNAMIC_GLOBALS, _DYNAMIC_ATTRIBUTES = {"globals", "eval", "exec"}, {"getattr", "vars", "__dict__"}


def compute_digest(value: object) -> str:
    """Return one digest of `value`, of the code in it, and of what that code reads."""
    return _ObjectWalker().compute_digest(value)


def compute_fingerprint(value: object) -> Fingerprint:
    """Digest `value` variable by variable, so that `describe_changes` can name a difference."""
    walker, code_digests, fingerprint, visited = _ObjectWalker(), [], {}, {}
    pending: list[tuple[str, Any]] = [("", value)]
    while pending:
        path, item = pending.pop()
        members = walker.get_members(item)
        if members is None and path.endswith(CODE):
            code_digests.append(walker.compute_digest(item))
        elif _is_record(item):
            fingerprint[path] = walker.compute_digest(list(item))
            for key, entry in item.items():
                fingerprint[f"{path}{ENTRY}{key!a}"] = walker.compute_digest(entry)
        elif members is None:
            fingerprint[path] = walker.compute_digest(item)
        elif id(item) not in visited:
            visited[id(item)] = item
            pending += [(f"{path}.{name}", member) for name, member in members.items()]
    return {CODE: combine_digests(code_digests), **fingerprint}


def combine_digests(digests: list[str]) -> str:
    is_unknown = any(digest.startswith(UNKNOWN) for digest in digests)
    return UNKNOWN * is_unknown + hashlib.sha256(ascii(digests).encode()).hexdigest()


def describe_changes(before: Fingerprint, after: Fingerprint) -> list[str]:
    """Name what differs between two fingerprints, for a message."""
    changes = []
    for path in sorted(before.keys() | after.keys()):
        if before.get(path) != after.get(path):
            variable, _, key = path.lstrip(".").partition(ENTRY)
            name = (
                "its code or command"
                if path == CODE
                else (variable or "its value") + (key and f"[{key}]")
            )
            is_unknown = after.get(path, "").startswith(UNKNOWN)
            changes.append(name + " (does not pickle, so cannot be compared)" * is_unknown)
    return changes


def pack_value(value: object) -> bytes:
    """Pickle `value` with the current values of the globals that its functions read.

    Another process would otherwise import their modules again, and see the initial values.
    """
    walker = _ObjectWalker()
    walker.compute_digest(value)
    packed_globals = {}
    for module_and_name, item in walker.globals_read.items():
        if not (callable(item) or isinstance(item, ModuleType | io.IOBase) or type(item) is object):
            with suppress(Exception):  # the import provides what does not pickle
                packed_globals[module_and_name] = cloudpickle.dumps(item)
    return cloudpickle.dumps((value, packed_globals))


def unpack_value(packed: bytes) -> Any:
    value, packed_globals = pickle.loads(packed)
    for (module, name), item in packed_globals.items():
        if module in sys.modules and module != "__main__":  # else it was pickled by value
            setattr(sys.modules[module], name, pickle.loads(item))
    return value


def is_user_namespace(namespace: Mapping[str, Any]) -> bool:
    """Return whether `namespace` holds the globals of a user's module, not of a library's."""
    package, file = str(namespace.get("__name__")).partition(".")[0], str(namespace.get("__file__"))
    return package == "__main__" or not (
        package in _LIBRARY_PACKAGES or "site-packages" in file or "dist-packages" in file
    )


class _ObjectWalker:
    def __init__(self) -> None:
        self.globals_read: dict[tuple[str, str], object] = {}
        self._digests: dict[int, tuple[object, str]] = {}  # the reference keeps the id unique

    def compute_digest(self, value: Any) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "a cycle"
            try:
                digest = combine_digests(self._list_digests(value))
            except Exception:  # it does not pickle, or exceeds the recursion limit
                digest = UNKNOWN + uuid.uuid4().hex
            self._digests[id(value)] = value, digest
        return self._digests[id(value)][1]

    def _list_digests(self, value: Any) -> list[str]:
        if (members := self.get_members(value)) is not None:
            return [*(name, self.compute_digest(member)) for name, member in members.items()]
        if isinstance(value, set | frozenset):  # iteration order differs between processes
            return sorted(map(self.compute_digest, value))
        nested_digests: list[str] = []

        def digest_nested(item: Any) -> int | None:
            if type(item) in _PLAIN_TYPES or item is value:
                return None
            if not isinstance(item, set | frozenset) and self.get_members(item) is None:
                return None
            nested_digests.append(self.compute_digest(item))
            return len(nested_digests)

        hasher = hashlib.sha256()
        _HashingPickler(hasher.update, digest_nested).dump(value)
        return [hasher.hexdigest(), *nested_digests]

    def get_members(self, value: Any) -> Mapping[str, object] | None:
        """Return the parts of code or of an instance of a user's class; None for plain data."""
        if isinstance(value, FunctionType):
            return {CODE: _format_code(value.__code__), **dict(self._iterate_variables(value))}
        if isinstance(value, MethodType | BuiltinMethodType) and _is_global_random(value):
            return {CODE: value.__name__}  # the generator's state differs between processes
        if isinstance(value, MethodType):
            return {"function": value.__func__, "self": value.__self__}
        if isinstance(value, partial):
            arguments = {str(index): item for index, item in enumerate(value.args)}
            return {"<function>": value.func, **arguments, **value.keywords}
        if isinstance(value, staticmethod | classmethod | property):
            return {"function": value.fget if isinstance(value, property) else value.__func__}
        if isinstance(value, ModuleType):
            return {CODE: value.__name__}
        if isinstance(value, _LOCK_TYPES) or _is_write_only(value):
            return {}
        if isinstance(value, type):
            return _get_class_members(value) if _is_user_class(value) else None
        attributes = getattr(value, "__dict__", {})
        for name in ("py_func", "__wrapped__"):  # numba pickles a random id with its functions
            if name in attributes:
                return {"function": attributes[name]}
        if isinstance(value, SimpleNamespace):
            return attributes
        is_user_object = attributes and all(map(_is_user_class, type(value).__mro__[:-1]))
        if is_user_object and not hasattr(value, "__slots__"):
            return {"<class>": type(value), **attributes}
        return None

    def _iterate_variables(self, function: FunctionType) -> Iterator[tuple[str, object]]:
        """Yield the defaults, closure variables and globals that `function` can read."""
        yield from ((str(index), item) for index, item in enumerate(function.__defaults__ or ()))
        variables = dict(function.__kwdefaults__ or {})
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # not yet assigned
                variables[name] = cell.cell_contents
        names = _find_names(function.__code__)
        if is_user_namespace(function.__globals__):
            loaded = None if _DYNAMIC_GLOBALS.intersection(names.loaded) else names.loaded
            variables |= self._read_globals(function.__globals__, loaded)
            yield from ((f"<attribute>{name}", item) for name, item in vars(function).items())
            for name in names.imported:
                yield f"{name}.{CODE}", b""
                if (module := sys.modules.get(name)) and is_user_namespace(vars(module)):
                    variables[name] = module
        attributes = None if _DYNAMIC_ATTRIBUTES.intersection(names.all) else names.all
        modules = set()
        while variables:
            name, item = variables.popitem()
            yield name, item
            if isinstance(item, ModuleType) and item not in modules:
                modules.add(item)
                if is_user_namespace(vars(item)):
                    read = self._read_globals(vars(item), attributes)
                    variables |= {f"{name}.{key}": value for key, value in read.items()}

    def _read_globals(self, namespace: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
        """Return the named globals, or all of them if `names` is None."""
        if names is None:
            names = sorted(name for name in namespace if not name.startswith("__"))
        read = {name: namespace[name] for name in names if name in namespace}
        for name, item in read.items():
            if isinstance(item, LazyImportType):  # cloudpickle cannot pickle the proxy
                read[name] = namespace[name] = item.resolve()
            self.globals_read[namespace.get("__name__", ""), name] = read[name]
        return read


class _HashingPickler(cloudpickle.Pickler):
    def __init__(self, update_hash: Callable[[bytes], None], digest_nested: Any) -> None:
        self._digest_nested = digest_nested
        super().__init__(SimpleNamespace(write=update_hash), protocol=4)

    def persistent_id(self, value: Any) -> int | None:
        return self._digest_nested(value)


def _is_record(value: object) -> bool:
    is_small_dict = type(value) is dict and len(value) <= _MAX_RECORD_KEYS
    return is_small_dict and all(type(key) is str for key in value)  # type: ignore[attr-defined]


def _is_write_only(value: object) -> bool:
    return isinstance(value, io.IOBase) and (value.closed or not value.readable())


def _get_class_members(cls: type) -> dict[str, object]:
    members = {
        name: member
        for name, member in vars(cls).items()
        if name not in ("__annotate_func__", "_abc_impl")  # the first holds a line number
        and (
            isinstance(member, _METHOD_TYPES)
            or not (name.startswith("__") or isdatadescriptor(member))
        )
    }
    return {CODE: cls.__qualname__, "<bases>": cls.__bases__, **members}


def _is_global_random(method: Any) -> bool:
    modules, name = (
        map(sys.modules.get, ("random", "numpy.random")),
        getattr(method, "__name__", ""),
    )
    return any(getattr(module, name, None) is method for module in modules)


def _is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return module is None or is_user_namespace(vars(module))


class _Names(NamedTuple):
    loaded: list[str]  # globals
    imported: list[str]
    all: list[str]  # attribute names and string constants too


@lru_cache(maxsize=1024)
def _find_names(code: CodeType) -> _Names:
    instructions = list(dis.get_instructions(code))
    name_sets = (
        {item.argval for item in instructions if item.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        {item.argval for item in instructions if item.opname == "IMPORT_NAME"},
        {*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))},
    )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            for names, nested_names in zip(name_sets, _find_names(constant), strict=True):
                names.update(nested_names)
    return _Names(*map(sorted, name_sets))


def _format_code(value: object) -> str:
    """Format code and its constants as text that is independent of process and line number."""
    if isinstance(value, CodeType):  # lambdas and generators are among the constants
        return _format_code((value.co_code, value.co_consts, value.co_names))
    if isinstance(value, tuple):
        return f"({','.join(map(_format_code, value))})"
    if isinstance(value, frozenset):
        return _format_code(tuple(sorted(map(_format_code, value))))
    return ascii(value)
