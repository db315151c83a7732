"""An interpreter for the subset of CPython 3.15 bytecode that is exact on symbolic integers.

CPython never executes a user's code on a symbolic value, as `is`, `match`, `type` and exception
handlers could distinguish it from an integer. Each supported instruction is implemented here, and
any other raises `UntraceableError`. A symbolic value therefore reaches only the operators and
builtins below, which act on it through its special methods. No instruction modifies an object that
existed before the call, and any exception ends the trace.
"""

import dis
import inspect
import operator
import sys
from collections.abc import Generator, Iterable
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from csp_backend.python_constraint.symbolic import SymbolicInteger, UntraceableError

#: The opcode name, the raw argument, the resolved argument and the index of the jump target.
type _Instruction = tuple[str, Any, Any, Any]

#: Bytecode semantics change with each minor release, so other versions are not traced.
_IS_SUPPORTED_PYTHON = sys.implementation.cache_tag == "cpython-315"
#: Limits for one function, over all its execution paths.
_MAX_INSTRUCTIONS, _MAX_OBJECTS = 200_000, 1000

SCALAR_TYPES = (int, bool, str, range, type(None))
BUILTINS = (abs, all, any, bool, enumerate, len, list, max, min, range, sum, tuple, zip)
_BUILTIN_IDS = frozenset(map(id, BUILTINS))
_VALID_TYPE_IDS = frozenset(
    map(id, (*SCALAR_TYPES, tuple, list, dict, FunctionType, SymbolicInteger))
)
_FUNCTION_ATTRIBUTES = {1: "__defaults__", 2: "__kwdefaults__", 16: "__annotate__"}
_OPERATORS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "[]": operator.getitem,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    ">=": operator.ge,
    "TO_BOOL": bool,
    "UNARY_NOT": operator.not_,
    "UNARY_NEGATIVE": operator.neg,
}
#: CPython's NULL: an unbound local variable, or an unused stack slot.
_NULL: Any = object()


class Interpreter:
    """Executes calls whose arguments may be symbolic, within the limits on one trace."""

    def __init__(self) -> None:
        self._instruction_count = 0
        self._validated: dict[int, object] = {}  # holds each object, so that its id stays unique

    def call_function(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if id(function) in _BUILTIN_IDS:
            if (key := kwargs.get("key")) is not None:  # the only callback of these builtins
                kwargs["key"] = lambda item: self.call_function(key, item)
            return function(*args, **kwargs)
        if type(function) is not FunctionType or type(function.__globals__) is not dict:
            raise UntraceableError
        frame = self._execute_frame(function, self._bind_arguments(function, args, kwargs))
        result = next(frame)
        return frame if function.__code__.co_flags & inspect.CO_GENERATOR else result

    def _validate_object(self, value: Any) -> Any:
        """Return `value` if it contains no object whose operators could run a user's code."""
        pending: list[Any] = [value]
        for item in pending:
            item_type = type(item)
            if item_type in (tuple, list, dict) and id(item) not in self._validated:
                if len(self._validated) + len(pending) + len(item) > _MAX_OBJECTS:
                    raise UntraceableError
                self._validated[id(item)] = item
                pending += [*item, *item.values()] if item_type is dict else item
            elif id(item_type) not in _VALID_TYPE_IDS and id(item) not in _BUILTIN_IDS:
                raise UntraceableError
        return value

    def _bind_arguments(
        self, function: FunctionType, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        """Return the initial local variables: parameters, other locals, cells, free variables."""
        code = function.__code__
        names, positional_count = code.co_varnames, code.co_argcount
        named_count = positional_count + code.co_kwonlyargcount
        has_varargs = bool(code.co_flags & inspect.CO_VARARGS)
        has_varkw = bool(code.co_flags & inspect.CO_VARKEYWORDS)
        first_keyword = max(min(len(args), positional_count), code.co_posonlyargcount)
        extra_args = args[positional_count:]
        extra_kwargs = {name: kwargs[name] for name in kwargs if name not in names[:named_count]}
        is_misbound = any(name in kwargs for name in names[:first_keyword])
        if is_misbound or (extra_args and not has_varargs) or (extra_kwargs and not has_varkw):
            raise UntraceableError
        defaults = reversed(self._validate_object(function.__defaults__) or ())
        values = dict(zip(reversed(names[:positional_count]), defaults, strict=False))
        values |= self._validate_object(function.__kwdefaults__) or {}
        values |= kwargs | dict(zip(names[:positional_count], args, strict=False))
        variables = [values[name] for name in names[:named_count]]
        variables += [extra_args] if has_varargs else []
        variables += [extra_kwargs] if has_varkw else []
        variables += [_NULL] * (len({*names, *code.co_cellvars}) - len(variables))
        return [*variables, *(function.__closure__ or ())]

    def _execute_frame(self, function: Any, variables: list[Any]) -> Generator[Any]:
        """Yield the function's result. A generator yields None when created, and then its items."""
        code, stack, index = function.__code__, list[Any](), 0
        instructions = _decode_instructions(code)

        def pop_items(count: int) -> list[Any]:
            items = stack[len(stack) - count :]
            del stack[len(stack) - count :]
            return items

        while self._instruction_count < _MAX_INSTRUCTIONS:
            self._instruction_count += 1
            opname, arg, value, target = instructions[index]
            index += 1
            match opname:
                case "LOAD_FAST" | "LOAD_FAST_BORROW":
                    stack.append(variables[arg])
                case "LOAD_FAST_LOAD_FAST" | "LOAD_FAST_BORROW_LOAD_FAST_BORROW":
                    stack += variables[arg >> 4], variables[arg & 15]
                case "LOAD_CONST" | "LOAD_SMALL_INT" | "LOAD_COMMON_CONSTANT":
                    stack.append(value)
                case "BINARY_OP":
                    right, left = stack.pop(), stack.pop()
                    if value.endswith("=") and type(left) in (list, dict):  # an in-place update
                        raise UntraceableError
                    stack.append(_OPERATORS[value.removesuffix("=")](left, right))
                case "COMPARE_OP":
                    result = _OPERATORS[value](*pop_items(2))
                    stack.append(bool(result) if arg & 16 else result)
                case "RESUME" | "NOP" | "NOT_TAKEN" | "EXTENDED_ARG" | "COPY_FREE_VARS":
                    pass
                case "RETURN_VALUE":
                    if not code.co_flags & inspect.CO_GENERATOR:
                        yield stack.pop()
                    return
                case "TO_BOOL" | "UNARY_NOT" | "UNARY_NEGATIVE":
                    stack.append(_OPERATORS[opname](stack.pop()))
                case "POP_JUMP_IF_FALSE" | "POP_JUMP_IF_TRUE":
                    is_taken = bool(stack.pop()) == (opname == "POP_JUMP_IF_TRUE")
                    index = target if is_taken else index
                case "COPY":
                    stack.append(stack[-arg])
                case "SWAP":
                    stack[-1], stack[-arg] = stack[-arg], stack[-1]
                case "POP_TOP" | "END_FOR":
                    stack.pop()
                case "PUSH_NULL":
                    stack.append(_NULL)

                case "LOAD_GLOBAL":
                    is_global = value in function.__globals__
                    namespace = function.__globals__ if is_global else function.__builtins__
                    stack += self._validate_object(namespace[value]), *[_NULL] * (arg & 1)
                case "LOAD_DEREF":
                    stack.append(self._validate_object(variables[arg].cell_contents))
                case "STORE_FAST":
                    variables[arg] = stack.pop()
                case "STORE_FAST_LOAD_FAST":
                    variables[arg >> 4] = stack.pop()
                    stack.append(variables[arg & 15])
                case "STORE_FAST_STORE_FAST":
                    variables[arg >> 4], variables[arg & 15] = stack.pop(), stack.pop()
                case "LOAD_FAST_CHECK" if variables[arg] is not _NULL:
                    stack.append(variables[arg])
                case "LOAD_FAST_AND_CLEAR":
                    stack.append(variables[arg])
                    variables[arg] = _NULL
                case "MAKE_CELL":
                    is_unbound = variables[arg] is _NULL
                    variables[arg] = CellType() if is_unbound else CellType(variables[arg])
                case "STORE_DEREF" if value not in code.co_freevars:
                    variables[arg].cell_contents = stack.pop()

                case "CALL" | "CALL_KW":
                    names = stack.pop() if opname == "CALL_KW" else ()
                    kwargs = dict(zip(names, pop_items(len(names)), strict=True))
                    # The slot after the callable is NULL or the first argument.
                    items = [item for item in pop_items(arg - len(names) + 2) if item is not _NULL]
                    stack.append(self.call_function(*items, **kwargs))
                case "CALL_FUNCTION_EX":
                    callee, _, args, kwargs = pop_items(4)
                    kwargs = {} if kwargs is _NULL else kwargs
                    stack.append(self.call_function(callee, *args, **kwargs))
                case "MAKE_FUNCTION":
                    nested = stack.pop()
                    cells = tuple([CellType() for _ in nested.co_freevars])
                    stack.append(FunctionType(nested, function.__globals__, closure=cells))
                case "SET_FUNCTION_ATTRIBUTE" if arg == 8:  # the closure, which is set first
                    cells, nested = pop_items(2)
                    stack.append(FunctionType(nested.__code__, nested.__globals__, closure=cells))
                case "SET_FUNCTION_ATTRIBUTE":
                    setattr(stack[-1], _FUNCTION_ATTRIBUTES[arg], stack.pop(-2))

                case "GET_ITER":
                    stack += iter(stack.pop()), _NULL
                case "FOR_ITER":
                    stack.append(next(stack[-2], _NULL))
                    index = target if stack[-1] is _NULL else index
                case "POP_ITER":
                    pop_items(2)
                case "JUMP_FORWARD" | "JUMP_BACKWARD" | "JUMP_BACKWARD_NO_INTERRUPT":
                    index = target
                case "POP_JUMP_IF_NONE" | "POP_JUMP_IF_NOT_NONE":
                    is_taken = (stack.pop() is None) == (opname == "POP_JUMP_IF_NONE")
                    index = target if is_taken else index
                case "RETURN_GENERATOR" if code.co_flags & inspect.CO_GENERATOR:
                    stack.append((yield None))
                case "YIELD_VALUE":
                    stack.append((yield stack.pop()))

                case "IS_OP":
                    stack.append(_is_identical(*pop_items(2)) != arg)
                case "CONTAINS_OP":
                    item, container = pop_items(2)
                    stack.append((item in container) != arg)
                case "BUILD_TUPLE":
                    stack.append(tuple(pop_items(arg)))
                case "BUILD_LIST":
                    stack.append(pop_items(arg))
                case "BUILD_MAP":
                    items = pop_items(2 * arg)
                    stack.append(dict(zip(items[::2], items[1::2], strict=True)))
                case "BUILD_SLICE":
                    stack.append(slice(*pop_items(arg)))
                case "BINARY_SLICE":
                    sequence, start, stop = pop_items(3)
                    stack.append(sequence[start:stop])
                case "LIST_APPEND":
                    stack[-arg - 1].append(stack.pop())
                case "LIST_EXTEND":
                    stack[-arg - 1].extend(stack.pop())
                case "DICT_MERGE":
                    mapping = stack.pop()
                    stack[-arg] = dict(**stack[-arg], **mapping)  # raises on a duplicate key
                case "CALL_INTRINSIC_1" if value == "INTRINSIC_LIST_TO_TUPLE":
                    stack.append(tuple(stack.pop()))
                case "UNPACK_SEQUENCE":
                    items = [item for item, _ in zip(stack.pop(), range(arg), strict=True)]
                    stack += reversed(items)
                case "UNPACK_EX":
                    stack += reversed(_unpack_starred(stack.pop(), arg & 255, arg >> 8))
                case _:
                    raise UntraceableError
        raise UntraceableError


@lru_cache(maxsize=1024)
def _decode_instructions(code: CodeType) -> list[_Instruction]:
    instructions = list(dis.get_instructions(code))
    # A `finally` block of an abandoned generator would run without being interpreted.
    if not _IS_SUPPORTED_PYTHON or any(each.opname == "PUSH_EXC_INFO" for each in instructions):
        raise UntraceableError
    indices = {each.offset: index for index, each in enumerate(instructions)}
    return [
        (
            each.opname,
            each.arg,
            each.argrepr if each.opname in ("BINARY_OP", "CALL_INTRINSIC_1") else each.argval,
            indices.get(each.jump_target),
        )
        for each in instructions
    ]


def _is_identical(left: object, right: object) -> bool:
    """Evaluate `left is right`, which the language defines only if an operand is a singleton."""
    for value, other in (left, right), (right, left):
        if other is None or type(other) is bool or id(other) in _BUILTIN_IDS:
            if isinstance(value, SymbolicInteger) and value.is_bool and type(other) is bool:
                value = bool(value)
            return value is other
    raise UntraceableError


def _unpack_starred(iterable: Iterable[Any], head_count: int, tail_count: int) -> list[Any]:
    """Return the values of the targets in an assignment such as `head, *rest, tail = iterable`."""
    items = list(iterable)
    tail_start = len(items) - tail_count
    if tail_start < head_count:
        raise UntraceableError
    return [*items[:head_count], items[head_count:tail_start], *items[tail_start:]]
