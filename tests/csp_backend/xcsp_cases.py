"""Each XCSP3 constraint with an oracle in plain Python, and helpers to compare the two.

An oracle's parameters declare the variables, all in -1..2: `x` is an array of 3, `m` is a 2 by 2
matrix, and any other is a single variable.
"""

# ruff: noqa: E501

import inspect
import io
import math
import re
from itertools import combinations, pairwise, product

import numpy as np

from csp_backend import read
from csp_backend.modelling.checking import find_violation

VALUES = range(-1, 3)
SHAPES = {"x": (3,), "m": (2, 2)}


def parse_text(text, colors=None):
    return read(io.BytesIO(text.encode()), colors)


def format_instance(variables, constraints):
    return (
        f'<instance format="XCSP3" type="CSP">\n<variables>{variables}</variables>\n'
        f"<constraints>\n{constraints}\n</constraints></instance>"
    )


def enumerate_solutions(csp):
    """Every solution, as a tuple of integers."""
    return [
        row for row in product(*csp.domains) if find_violation(csp, np.array(row, np.int64)) is None
    ]


def declare_variables(oracle):
    return "".join(
        f'<array id="{name}" size="{"".join(f"[{n}]" for n in SHAPES[name])}"> -1..2 </array>'
        if name in SHAPES
        else f'<var id="{name}"> -1..2 </var>'
        for name in inspect.signature(oracle).parameters
    )


def enumerate_oracle_solutions(oracle):
    shapes = [SHAPES.get(name, ()) for name in inspect.signature(oracle).parameters]

    def split_arguments(row):
        cells = iter(row)
        return [
            np.fromiter(cells, int, math.prod(shape)).reshape(shape).tolist() for shape in shapes
        ]

    rows = product(VALUES, repeat=sum(map(math.prod, shapes)))
    return [row for row in rows if oracle(*split_arguments(row))]


def format_xml(tag, *parts, **children):
    """``format_xml("sum", list="a b")``. A positional part is XML, and a tag may carry attributes."""
    body = "".join(parts) + "".join(
        f"<{name.rstrip('_')}> {text} </{name.rstrip('_')}>" for name, text in children.items()
    )
    return f"<{tag}>{body}</{tag.split()[0]}>"


def format_group(template, *rows):
    return format_xml("group", template, *[format_xml("args", row) for row in rows])


def format_lists(*texts):
    return "".join(format_xml("list", text) for text in texts)


def format_intension(text):
    return format_xml("intension", text)


def are_distinct(items):
    return len(set(items)) == len(items)


def get_item(items, index):
    return items[index] if 0 <= index < len(items) else None


def compute_loads(starts, lengths, heights):
    tasks = list(zip(starts, lengths, heights, strict=True))
    return [sum(h for s, n, h in tasks if s <= time < s + n) for time in range(-3, 6)]


def are_disjoint(starts, lengths):
    tasks = zip(starts, lengths, strict=True)
    return all(s + n <= t or t + k <= s for (s, n), (t, k) in combinations(tasks, 2))


def get_first_occurrences(items, values):
    return [value for value in dict.fromkeys(items) if value in values]


def transpose_matrix(m):
    return [list(column) for column in zip(*m, strict=True)]


def compute_bin_load(x, index):
    return sum(size for size, bin_index in zip((1, 2, 3), x, strict=True) if bin_index == index)


# fmt: off
CASES = [
    # Tables
    (format_xml("extension", list="a b", supports="(0,1)(2,-1)(0,1)(7,7)"),
     lambda a, b: (a, b) in [(0, 1), (2, -1)]),
    (format_xml("extension", list="b a", conflicts="(0,1) ( 2 , +2 )\n(1,*)"),
     lambda a, b: (b, a) not in [(0, 1), (2, 2)] and b != 1),
    (format_xml("extension", list="x[]", supports="(*,0,*)(1,1,-1)"),
     lambda x: x[1] == 0 or x == [1, 1, -1]),
    (format_xml("extension", list="a a b", supports="(0,1,2)(1,1,0)"), lambda a, b: (a, b) == (1, 0)),
    (format_xml("extension", list="a", supports="-1 1..5"), lambda a: a != 0),
    (format_xml("extension", list="a", conflicts="(0)(2)"), lambda a: a in (-1, 1)),
    (format_xml("extension", list="a", supports="(*)"), lambda a: True),
    (format_xml("extension", list="a b", supports=""), lambda a, b: False),
    (format_xml("extension", list="a b", conflicts=""), lambda a, b: True),
    (format_xml("extension", list="a b", conflicts="(0,1)") + format_xml("extension", list="b a", conflicts="(0,1)")
     + format_xml("extension", list="a b", supports="(0,1)(1,0)(2,2)"), lambda a, b: a == b == 2),
    # Expressions
    (format_intension("eq(add(a,b,1),sub(mul(a,c,2),neg(b)))"), lambda a, b, c: a + 1 == 2 * a * c),
    (format_xml("intension", function="lt( dist(a , b), abs(sqr(c)) )"), lambda a, b, c: abs(a - b) < c * c),
    (format_intension("eq(div(sub(a,2),b),c)"), lambda a, b, c: b != 0 and int((a - 2) / b) == c),
    (format_intension("eq(mod(sub(a,2),b),c)"), lambda a, b, c: b != 0 and math.fmod(a - 2, b) == c),
    (format_intension("not(eq(div(a,b),1))"), lambda a, b: b == 0 or int(a / b) != 1),
    (format_intension("eq(pow(a,b),c)"), lambda a, b, c: b >= 0 and a**b == c),
    (format_intension("eq(if(b,div(a,b),1),c)"), lambda a, b, c: (int(a / b) if b else 1) == c),
    (format_intension("le(max(a,b,0),min(c,1))"), lambda a, b, c: max(a, b, 0) <= min(c, 1)),
    (format_intension("eq(a,b,c)"), lambda a, b, c: a == b == c),
    (format_intension("ne(a,b,c)"), lambda a, b, c: are_distinct([a, b, c])),
    (format_intension("xor(a,gt(b,0),c)"), lambda a, b, c: (bool(a) + (b > 0) + bool(c)) % 2),
    (format_intension("iff(a,b,ge(c,1))"), lambda a, b, c: bool(a) == bool(b) == (c >= 1)),
    (format_intension("imp(and(a,b),or(c,eq(a,b)))"), lambda a, b, c: not (a and b) or c or a == b),
    (format_intension("and(in(a,set(0,2)),notin(b,set(0,a)))"), lambda a, b: a in (0, 2) and b not in (0, a)),
    (format_intension("notin(div(2,a),set(0,b))"), lambda a, b: a and int(2 / a) != b),
    (format_intension("or(in(a,set()),eq(b,1))"), lambda a, b: b == 1),
    (format_intension("a"), lambda a: a),
    (format_intension("lt(1,2)"), lambda a: True),
    (format_intension("lt(2,1)"), lambda a: False),
    # Groups, blocks and slides
    (format_group(format_intension("eq(add(%0,%1,%2),1)"), "a b c", "a a 1"),
     lambda a, b, c: a + b + c == 1 and a == 0),
    (format_group(format_intension("eq(%0,%1,%2)"), "x[]", "a b 1"), lambda x, a, b: len(set(x)) == a == b == 1),
    (format_group(format_intension("lt(%1,add(%0,c))"), "a b", "b c", "2 a"),
     lambda a, b, c: b < a + c and b > 0 and a < 2 + c),
    (format_group(format_intension("le(add(%...),%0)"), "1 a b", "c a b c", "2 b c"),
     lambda a, b, c: a + b <= 0 and b + c <= 2),
    (format_group(format_intension("ne(%0,%1)"), "add(a, b) c", "mul(b,b) sub(c,a)", "a add(c,1)", "c add(b,1)"),
     lambda a, b, c: a + b != c and b * b != c - a and a != c + 1 and c != b + 1),
    (format_group(format_xml("extension", list="%1 c %0", conflicts="(0,1,2)(1,1,1)"), "a b", "b a"),
     lambda a, b, c: not {(b, c, a), (a, c, b)} & {(0, 1, 2), (1, 1, 1)}),
    (format_group(format_xml("sum", list="a b", coeffs="%...", condition="(le,%0)"), "1 2 -1", "c 1 c"),
     lambda a, b, c: 2 * a - b <= 1 and a + b * c <= c),
    (format_group(format_xml("sum", list="%1 %2", condition="(in,%0)"), "0..1 a b", "2..3 b c"),
     lambda a, b, c: a + b in (0, 1) and b + c in (2, 3)),
    (format_group(format_xml("allDifferent", "%..."), "m[0][]", "m[][1] a"),
     lambda m, a: are_distinct(m[0]) and are_distinct([m[0][1], m[1][1], a]) and m[1][0] == -1),
    (format_xml('block class="clues" note="any"', format_xml("block", format_intension("lt(a,b)"))), lambda a, b: a < b),
    (format_xml("slide", format_lists("x[] a"), format_intension("le(%0,%1)")), lambda x, a: [*x, a] == sorted([*x, a])),
    (format_xml('slide circular="true"', format_xml('list collect="2"', "x[]"), format_intension("ne(%0,%1)")),
     lambda x: are_distinct(x)),
    (format_xml("slide", format_xml('list collect="2" offset="2"', "m[][]"), format_intension("lt(%0,%1)")),
     lambda m: all(a < b for a, b in m)),
    (format_xml("slide", format_xml('list collect="2"', "x[]"), format_lists("a b"), format_intension("eq(add(%0,%1),%2)")),
     lambda x, a, b: [a, b] == [p + q for p, q in pairwise(x)]),
    # Comparisons
    (format_xml("allDifferent", "x[]"), lambda x: are_distinct(x)),
    (format_xml("allDifferent", "a b a"), lambda a, b: False),
    (format_xml("allDifferent", "a add(b,1) div(2,c) 1"),
     lambda a, b, c: c and are_distinct([a, b + 1, int(2 / c), 1])),
    (format_xml("allDifferent", list="x[] a", except_="0"), lambda x, a: are_distinct([v for v in [*x, a] if v])),
    (format_xml("allDifferent", list="x[]", except_="0 1"), lambda x: x.count(2) < 2 and x.count(-1) < 2),
    (format_xml("allDifferent", list="a abs(b) c", except_="0"),
     lambda a, b, c: are_distinct([v for v in (a, abs(b), c) if v])),
    (format_xml("allDifferent", matrix="m[][]"), lambda m: all(map(are_distinct, m + transpose_matrix(m)))),
    (format_xml("allDifferent", matrix="(a,b)(c,d)", except_="0"),
     lambda a, b, c, d: all(p != q or p == 0 for p, q in [(a, b), (c, d), (a, c), (b, d)])),
    (format_xml("allDifferent", format_lists("m[0][]", "m[1][]")), lambda m: m[0] != m[1]),
    (format_xml("allDifferent", format_lists("m[0][]", "m[1][]"), except_="(0,1)"),
     lambda m: m[0] != m[1] or m[0] == [0, 1]),
    (format_xml("allEqual", "x[] neg(a)"), lambda x, a: x == [-a] * 3),
    (format_xml("allEqual", list="x[]", except_="0"), lambda x: len(set(x) - {0}) <= 1),
    (format_xml("allEqual", format_lists("m[0][]", "m[1][]")), lambda m: m[0] == m[1]),
    (format_xml("ordered", list="x[]", operator="gt"), lambda x: x[0] > x[1] > x[2]),
    (format_xml('ordered case="increasing"', "x[]"), lambda x: x == sorted(x)),
    (format_xml("ordered", list="x[]", lengths="1 a", operator="le"),
     lambda x, a: x[0] + 1 <= x[1] and x[1] + a <= x[2]),
    (format_xml("lex", format_lists("m[0][]", "m[1][]"), operator="lt"), lambda m: m[0] < m[1]),
    (format_xml("lex", format_lists("a b", "b c", "c a"), operator="ge"), lambda a, b, c: (a, b) >= (b, c) >= (c, a)),
    (format_xml("lex", format_lists("x[]", "1 0 1"), operator="gt"), lambda x: x > [1, 0, 1]),
    (format_xml("lex", matrix="m[][]", operator="le"), lambda m: m == sorted(m) and transpose_matrix(m) == sorted(transpose_matrix(m))),
    (format_xml("precedence", list="x[]", values="2 0"), lambda x: get_first_occurrences(x, (2, 0)) in ([], [2], [2, 0])),
    (format_xml("precedence", format_lists("x[]"), format_xml('values covered="true"', "0 1")),
     lambda x: get_first_occurrences(x, (0, 1)) == [0, 1]),
    (format_xml("precedence", "x[]"), lambda x: get_first_occurrences(x, VALUES) == list(VALUES[: len(set(x))])),
    # Counting and summing
    (format_xml("sum", list="x[]", condition="(eq,a)"), lambda x, a: sum(x) == a),
    (format_xml("sum", list="x[]", coeffs="2x2 -3", condition="(gt,1)"), lambda x: 2 * (x[0] + x[1]) - 3 * x[2] > 1),
    (format_xml("sum", list="a b", coeffs="c d", condition="(ne,1)"), lambda a, b, c, d: a * c + b * d != 1),
    (format_xml("sum", list="eq(a,1) b abs(c)", condition="(in,1..2)"), lambda a, b, c: 1 <= (a == 1) + b + abs(c) <= 2),
    (format_xml("sum", list="x[]", condition="(notin,0..2)"), lambda x: sum(x) not in (0, 1, 2)),
    (format_xml("sum", list="x[]", condition="(in,{0, 3})"), lambda x: sum(x) in (0, 3)),
    (format_xml("count", list="x[]", values="1", condition="(eq,a)"), lambda x, a: x.count(1) == a),
    (format_xml("count", list="x[]", values="0 2 2", condition="(ge,2)"), lambda x: x.count(0) + x.count(2) >= 2),
    (format_xml("count", list="x[]", values="a 0", condition="(lt,2)"), lambda x, a: sum(v in (a, 0) for v in x) < 2),
    (format_xml("nValues", list="x[]", condition="(eq,a)"), lambda x, a: len(set(x)) == a),
    (format_xml("nValues", list="x[]", condition="(gt,1)"), lambda x: len(set(x)) > 1),
    (format_xml("nValues", list="x[]", except_="0", condition="(le,1)"), lambda x: len(set(x) - {0}) <= 1),
    (format_xml("nValues", list="a abs(b) c", except_="0", condition="(eq,2)"),
     lambda a, b, c: len({a, abs(b), c} - {0}) == 2),
    (format_xml("cardinality", list="x[]", values="0 1 2", occurs="1 0..1 a"),
     lambda x, a: x.count(0) == 1 and x.count(1) <= 1 and x.count(2) == a),
    (format_xml("cardinality", format_lists("x[]"), format_xml('values closed="true"', "a 1"), occurs="1..2 1..3"),
     lambda x, a: x.count(a) in (1, 2) and 1 in x and set(x) <= {a, 1}),
    # Connections
    (format_xml("minimum", list="x[]", condition="(eq,a)"), lambda x, a: min(x) == a),
    (format_xml("maximum", list="a neg(b)", condition="(lt,1)"), lambda a, b: max(a, -b) < 1),
    (format_xml("minimum", format_xml('list startIndex="-1"', "x[]"), index="a", condition="(ge,0)"),
     lambda x, a: get_item(x, a + 1) == min(x) >= 0),
    (format_xml('maximumArg rank="first"', list="x[]", condition="(eq,a)"), lambda x, a: x.index(max(x)) == a),
    (format_xml("element", list="x[]", index="a", value="b"), lambda x, a, b: get_item(x, a) == b),
    (format_xml("element", format_xml('list startIndex="1"', "2 0"), index="a", value="b"), lambda a, b: get_item([2, 0], a - 1) == b),
    (format_xml("element", list="a 1 b", index="a", value="c"), lambda a, b, c: get_item([a, 1, b], a) == c),
    (format_xml("element", list="x[]", value="1"), lambda x: 1 in x),
    (format_xml("element", format_lists("x[]"), format_xml('index rank="last"', "a"), value="1"),
     lambda x, a: get_item(x, a) == 1 and 1 not in x[a + 1 :]),
    (format_xml("element", list="x[]", index="a", condition="(gt,0)"), lambda x, a: a >= 0 and x[a] > 0),
    (format_xml("element", matrix="(1,2)(0,c)", index="a b", value="d"),
     lambda a, b, c, d: get_item(get_item([[1, 2], [0, c]], a) or [], b) == d),
    (format_xml("channel", "x[]"), lambda x: all(get_item(x, v) == i for i, v in enumerate(x))),
    (format_xml("channel", format_xml('list startIndex="1"', "m[0][]"), format_lists("m[1][]")),
     lambda m: m in ([[0, 1], [1, 2]], [[1, 0], [2, 1]])),
    (format_xml("channel", format_lists("a b", "x[]")), lambda a, b, x: get_item(x, a) == 0 and get_item(x, b) == 1),
    (format_xml("channel", list="x[]", value="a"), lambda x, a: [i for i in range(3) if x[i] == 1] == [a]),
    # Languages
    (format_xml("regular", list="x[]", transitions="(a,0,a)(a,1,b) (b,1,b)(b,2,c)", start="a", final="b c"),
     lambda x: re.fullmatch("0*1+2?", "".join(map(str, x)))),
    (format_xml("regular", list="x[]", transitions="(a,0,a)(a,1,a)(a,1,b)(b,0,c)(b,1,c)", start="a", final="c"),
     lambda x: set(x) <= {0, 1} and x[1] == 1),
    (format_group(format_xml("mdd", list="%...", transitions="(r,0,p)(r,1,q)(p,1,t)(q,1,t)(q,2,t)"), "a b", "b c"),
     lambda a, b, c: {(a, b), (b, c)} <= {(0, 1), (1, 1), (1, 2)}),
    # Packing and scheduling
    (format_xml("noOverlap", origins="x[]", lengths="1 2 1"), lambda x: are_disjoint(x, [1, 2, 1])),
    (format_xml("noOverlap", origins="a b c", lengths="2 d 0"), lambda a, b, c, d: not d or are_disjoint([a, b], [2, d])),
    (format_xml('noOverlap zeroIgnored="false"', origins="a b", lengths="2 0"), lambda a, b: b != a + 1),
    (format_xml("noOverlap", origins="(a,b)(c,d)", lengths="(2,1)(1,3)"),
     lambda a, b, c, d: are_disjoint([a, c], [2, 1]) or are_disjoint([b, d], [1, 3])),
    (format_xml("cumulative", origins="x[]", lengths="2 a 3", heights="1 2 1", condition="(le,2)"),
     lambda x, a: max(compute_loads(x, [2, a, 3], [1, 2, 1])) <= 2),
    (format_xml("cumulative", origins="a b", lengths="1 2", ends="c d", heights="1 1", condition="(lt,2)"),
     lambda a, b, c, d: (c, d) == (a + 1, b + 2) and are_disjoint([a, b], [1, 2])),
    (format_xml("binPacking", list="x[]", sizes="1 2 3", condition="(le,3)"),
     lambda x: all(compute_bin_load(x, v) <= 3 for v in x)),
    (format_xml("binPacking", list="x[]", sizes="1 2 3", condition="(ge,3)"),
     lambda x: all(compute_bin_load(x, v) >= 3 for v in x)),
    (format_xml("binPacking", list="x[]", sizes="1 2 3", limits="2 5"),
     lambda x: set(x) <= {0, 1} and compute_bin_load(x, 0) <= 2 and compute_bin_load(x, 1) <= 5),
    (format_xml("binPacking", list="x[]", sizes="1 2 3", loads="a 4"),
     lambda x, a: set(x) <= {0, 1} and (compute_bin_load(x, 0), compute_bin_load(x, 1)) == (a, 4)),
    (format_xml("knapsack", format_xml("weights", "2 3"), format_xml("condition", "(le,5)"), list="a b", profits="1 4", condition="(ge,c)"),
     lambda a, b, c: 2 * a + 3 * b <= 5 and a + 4 * b >= c),
    (format_xml("noOverlap", origins="m[][]", lengths="(2,1)(1,3)"),
     lambda m: are_disjoint(transpose_matrix(m)[0], [2, 1]) or are_disjoint(transpose_matrix(m)[1], [1, 3])),
    (format_xml("cumulative", origins="a b", lengths="2 2", heights="c 2", condition="(le,1)"),
     lambda a, b, c: max(compute_loads([a, b], [2, 2], [c, 2])) <= 1),
    (format_xml("binPacking", list="x[]", sizes="1 2 3", conditions="(le,2)(in,3..4) (ne,a)"),
     lambda x, a: min(x) >= 0 and compute_bin_load(x, 0) <= 2 and compute_bin_load(x, 1) in (3, 4) and compute_bin_load(x, 2) != a),
    (format_xml("binPacking", format_lists("x[]"), format_xml("sizes", "1 2 3"), format_xml('conditions startIndex="1"', "(ge,4)(ge,1)")),
     lambda x: min(x) >= 1 and compute_bin_load(x, 1) >= 4 and compute_bin_load(x, 2) >= 1),
    (format_xml("knapsack", list="a b", weights="2 3", profits="1 4", limit="5", condition="(ge,c)"),
     lambda a, b, c: 2 * a + 3 * b <= 5 and a + 4 * b >= c),
    (format_xml("knapsack", list="a b", weights="2 3", profits="1 4", limit="c", condition="(ge,2)"),
     lambda a, b, c: 2 * a + 3 * b <= c and a + 4 * b >= 2),
    (format_xml("slide", format_lists("x[]", "a b"), format_intension("le(%0,%1)")), lambda x, a, b: x[0] <= a and x[1] <= b and x[2] <= a),
    (format_xml("slide", format_lists("a b", "x[]"), format_intension("lt(%0,%1)")), lambda a, b, x: a < x[0] and b < x[1]),
    # Graphs
    (format_xml("circuit", "x[]"), lambda x: x in ([1, 2, 0], [2, 0, 1], [1, 0, 2], [2, 1, 0], [0, 2, 1])),
    (format_xml("circuit", format_xml('list startIndex="-1"', "x[]"), size="a"),
     lambda x, a: a == 2 and x in ([0, -1, 1], [1, 0, -1], [-1, 1, 0])),
    (format_xml("flow", list="x[]", balance="2 0 -2", arcs="(1,2)(2,3)(1,3)", weights="1 1 3", condition="(le,4)"),
     lambda x: x[0] == x[1] and x[0] + x[2] == 2 and x[0] + x[1] + 3 * x[2] <= 4),
    (format_xml("flow", list="a b", balance="1 -1", arcs="(0,1)(1,0)", capacities="0..1 -1..2"), lambda a, b: a - b == 1 and a in (0, 1)),
    # Elementary
    (format_xml("clause", "a not(b) c"), lambda a, b, c: a or not b or c),
    (format_group(format_xml("clause", "%..."), "not(a) b", "not(b) c", "a not(a)", "a b not(c)"),
     lambda a, b, c: (not a or b) and (not b or c) and (a or b or not c)),
    (format_xml("instantiation", list="x[] a", values="1x2 * -1"), lambda x, a: x[:2] == [1, 1] and a == -1),
    # Rarer forms
    (format_xml("element", list="x[]", index="a", condition="(ne,0)"), lambda x, a: a >= 0 and x[a] != 0),
    (format_xml("minimum", list="x[]", condition="(in,{-1,1})"), lambda x: min(x) in (-1, 1)),
    (format_xml("count", list="x[]", values="0..1", condition="(eq,2)"), lambda x: x.count(0) + x.count(1) == 2),
    (format_xml("allDifferent", matrix="(a,add(b,1))(c,0)"), lambda a, b, c: c != a != b + 1 and 0 not in (c, b + 1)),
]
# fmt: on
IDS = [f"{re.match(r'<([A-Za-z]+)', text)[1]}-{index}" for index, (text, _) in enumerate(CASES)]
