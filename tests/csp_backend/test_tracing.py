"""The tracer of python-constraint functions, compared with calling the function."""

import itertools
import operator
import random
import textwrap
import warnings
from collections import Counter

import constraint as pc
import numpy as np
import pytest

from csp_backend import Solver, count, from_problem
from csp_backend.constraints.intension import Intension
from csp_backend.constraints.predicate import Predicate
from csp_backend.python_constraint import calls, interpreter
from csp_backend.python_constraint.tracing import trace_function

PRELUDE = """
LIMIT, FLAG, WEIGHTS, TABLE, ONE = 2, True, [3, -1, 2], {0: 1, 1: -2}, (True,)
def shift(x, y=1, *rest, scale=2): return x * scale + y + sum(rest)
def forward(*args, **kwargs): return shift(*args, **kwargs)
def make_adder(offset): return lambda x: x + offset
def repeat(x):
    yield x
    yield x + 1
add_two, CALLBACKS = make_adder(2), (abs, lambda x: x is True)
"""
ATOMS = [*"aabbcx", "0", "1", "2", "-1", "-3", "True", "False", "LIMIT", "FLAG", "(a < b)"]
OPERATORS = ["+", "-", "*", "==", "!=", "<", "<=", ">", ">=", "and", "or"]
SUPPORTED = [
    *("(not {})", "(-{})", "abs({})", "bool({})", "({} % 3)", "({} // 2)", "({} ** 2)"),
    *("({} // c)", "({} % c)", "({} in (1, 2))", "({} not in [b, {}])", "({} in range(2))"),
    *("min({}, {})", "max([{}, {}], key=abs)", "min({}, {}, key=CALLBACKS[1])", "sum([{}, {}])"),
    *("({} if {} else b)", "({} < b <= {})", "(({}, 1) < (a, {}))", "([{}] == [{}])"),
    *("({} is True)", "({} is not False)", "(False is {})", "({} is None)", "({} is not None)"),
    *("((a < {}) & (b > 0))", "(((a < {}) | 0) is True)", "(((a < {}) ^ FLAG) is False)"),
    *("all(y > 0 for y in ({}, {}))", "any(y == a for y in repeat({}))", "(x := {})"),
    *("sum(w * y for w, y in zip(WEIGHTS, ({}, {})))", "sum([x * i for i, x in enumerate([{}])])"),
    *("tuple(y for y in ({}, {}) if y)[-1:] == (1,)", "len(list(y for y in ({}, b) if y))"),
    *("shift({})", "shift({}, scale={})", "shift(y={}, x={})", "shift(*[{}, {}, 1])"),
    *("forward({}, y={})", "add_two({})", "make_adder({})({})", "(lambda y, z={}: y - z)({})"),
    *("(lambda *, z={}: z)()", "[{}, {}, c][::2][1]", "({}, {}, c)[LIMIT - 1 :][0]"),
    *("TABLE[bool({})]", "{{1: {}, 2: {}}}[LIMIT]", "(*ONE, {})[1]"),
]
UNSUPPORTED = [
    *("({} / 2 > {})", "({} // {})", "({} % {})", "({} ** {})", "({} & {})", "({} | {})"),
    *("({} ^ {})", "({} << 1)", "(+{})", "WEIGHTS[{}]", "TABLE[{}]", "({} in TABLE)"),
    *("(type({}) is int)", "isinstance({}, bool)", "({} in {{1, 2}})", "({} == 1.0)"),
    *("(str({}) == '1')", "('%s' % {} == 'True')", "len(range({}))", "len([0] * {})"),
    *("({} == None)", "shift({}, x={})", "shift(1, z={})", "add_two({}, {})", "undefined"),
]
STATEMENTS = [
    "x = {}",
    "x += {}",
    "a, b = {}, {}",
    "a, *rest, x = {}, b, c, {}\nb = sum(rest)",
    "if {}: return {}",
    "if {}: z = {}\nx = z",
    "if ({}) is None: return 1",
    "for y in ({}, {}):\n    if y == 1: continue\n    if y > 2: break\n    x -= y\nelse: x += 1",
    "i = 0\nwhile i < 2:\n    i += 1\n    x = {}",
    "match {}:\n    case True: return {}\n    case 1 | 2: x = 5\n    case False | None: x = b",
    "match {}:\n    case 0: x = 1\n    case y if y > {}: return y",
    "match {}:\n    case bool(): return {}",
    "def inner(y: int): return y + a\nx = inner({})",
    "def inner():\n    nonlocal x\n    x = {}\ninner()",
    "items = alias = [a]\nitems += [{}]\nx = len(alias)",
    "assert {}",
    "try: x = 6 // {}\nexcept Exception: x = {}",
]
DOMAINS = [range(-3, 4), [0, 1], [1, 2, 4]]


def generate_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(ATOMS)
    binary = [f"({{}} {symbol} {{}})" for symbol in OPERATORS]
    template = rng.choice(rng.choices([binary, SUPPORTED, UNSUPPORTED], [10, 14, 1])[0])
    return f"({fill_template(rng, template, depth - 1)})"


def fill_template(rng, template, depth):
    return template.format(generate_expression(rng, depth), generate_expression(rng, depth))


def generate_functions(seed, function_count):
    """Yield the source of each random function, and the function."""
    rng = random.Random(seed)
    for _ in range(function_count):
        body = [fill_template(rng, each, 1) for each in rng.sample(STATEMENTS, rng.randrange(3))]
        body = ["x = c", *body, f"return {generate_expression(rng, 3)}"]
        source = "def function(a, b, c):\n" + textwrap.indent("\n".join(body), "    ")
        namespace = {}
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                exec(PRELUDE + source, namespace)
        except SyntaxError:  # := is not allowed everywhere
            continue
        yield source, namespace["function"]


def find_accepted(function):
    return [values for values in itertools.product(*DOMAINS) if function(*values)]


def convert_function(function, domains=(range(30), range(30))):
    problem = pc.Problem(Solver())
    for name, values in enumerate(domains):
        problem.addVariable(name, values)
    problem.addConstraint(function)
    return from_problem(problem)


@pytest.mark.parametrize("seed", range(3))
def test_generated_functions_have_the_solutions_of_the_plain_function(seed, monkeypatch):
    monkeypatch.setattr(calls, "MAX_UNANALYSED_ASSIGNMENTS", 0)
    is_traced = Counter()
    for source, function in generate_functions(seed, 400):
        term = trace_function(function, tuple((values[0], values[-1]) for values in DOMAINS))
        is_traced[term is not None] += 1
        if term is not None:  # so the function must not raise either
            domains = dict(zip("abc", DOMAINS, strict=True))
            found = Solver().getSolutions(domains, [(pc.FunctionConstraint(function), "abc")], {})
            assert sorted(tuple(each.values()) for each in found) == find_accepted(function), source
    assert is_traced[True] > 150
    assert is_traced[False] > 50


@pytest.mark.parametrize("template", [*SUPPORTED, *STATEMENTS[:5], *STATEMENTS[6:11]])
def test_each_supported_construct_is_traced(template):
    body = template.format("a", "b") if template in STATEMENTS else "x = " + template.format(*"ab")
    namespace = {}
    body = textwrap.indent(f"x = c\n{body}\nreturn x", "    ")
    exec(f"{PRELUDE}def function(a, b, c):\n{body}", namespace)
    assert trace_function(namespace["function"], ((-3, 3), (0, 1), (1, 4))) is not None


def match_comparison(a, b):
    match a < b:
        case True:
            return True
    return False


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda a, b: (a < b) is True, 435),
        (lambda a, b: (a < b) is not False, 435),
        (match_comparison, 435),
        (lambda a, b: (a < b) + 0 is True or a is False, 0),
        (lambda a, b: all(x > 3 for x in (a, b)), 676),
        (lambda a, b: a != b and abs(a - b) != 3, 816),
        (lambda *values: max([2 * x for x in values]) < 40, 400),
    ],
)
def test_common_predicates_are_propagated(function, expected):
    csp = convert_function(function)
    assert not isinstance(csp.constraints[0], Predicate)
    assert count(csp) == expected


class Anything:
    def __eq__(self, other):
        return type(other) is int


def catch_error(a, b):
    try:
        return [1, 0][a % 2]
    except TypeError:
        return False


ANYTHING, NUMPY_LIMIT = [Anything()], np.int64(3)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a is b,
        lambda a, b: isinstance(a, int) and a < b,
        lambda a, b: f"{a}{b}" == "12",
        lambda a, b: "%s" % a == "1",  # noqa: UP031
        lambda a, b: a in {1, 2},
        lambda a, b: a == "1" or b == 1.0,
        lambda a, b: a.bit_length() == b,
        lambda a, b: [3, 1, 2][a % 3] == b,
        lambda a, b, tests=(callable, type): tests[1](a) == tests[1](1),
        lambda a, b: a * 2**62 + b > 2**63,
        lambda a, b: [a] == ANYTHING,
        lambda a, b: a < NUMPY_LIMIT,
        lambda a, b: b == 0 or a % b == 1,
        lambda a, b: a // -2 == -b,
        catch_error,
        operator.lt,
    ],
)
def test_other_functions_are_called(function):
    csp = convert_function(function)
    assert isinstance(csp.constraints[0], Predicate)
    assert count(csp) == sum(bool(function(a, b)) for a in range(30) for b in range(30))


def test_tracing_does_not_modify_the_users_objects():
    log = []

    def record(a, b):
        alias = log
        alias += [a]
        return a < b

    assert isinstance(convert_function(record).constraints[0], Predicate)
    assert log == []


def test_an_infinite_loop_on_an_infeasible_path_ends_the_trace():
    def loop(a, b):
        while a < 0:
            pass
        return a < b

    assert count(convert_function(loop)) == 435


def test_a_function_is_traced_with_its_own_builtins():
    function = eval("lambda a, b: abs(a) < b", {"__builtins__": {"abs": lambda x: x + 1}})
    csp = convert_function(function)
    assert isinstance(csp.constraints[0], Intension)
    assert count(csp) == 406


def test_a_small_difference_of_large_values_does_not_overflow():
    domains = [range(2**59, 2**59 + 300)] * 2
    assert count(convert_function(lambda a, b: (a - b) * 1000 > 0, domains)) == 300 * 299 // 2


def test_another_python_version_is_not_traced(monkeypatch):
    monkeypatch.setattr(interpreter, "_IS_SUPPORTED_PYTHON", False)
    assert trace_function(lambda uncached: uncached > 1, ((0, 5),)) is None
