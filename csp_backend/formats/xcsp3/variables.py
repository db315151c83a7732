"""The variables of an XCSP3 file, and the resolution of names in its constraints."""

import math
import re
import struct
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from csp_backend.building.builder import CSPBuilder, generate_cell_names
from csp_backend.constraints.automaton import Automaton
from csp_backend.errors import ModelError, UnsupportedError
from csp_backend.formats.elements import (
    Node,
    check_element,
    format_excerpt,
    get_attribute,
    get_children,
    get_text,
)
from csp_backend.formats.notation import (
    INTEGER,
    parse_domain,
    parse_expression,
    parse_integer,
    parse_interval,
    split_words,
)
from csp_backend.formats.tuples import parse_xcsp3_tuples, split_matrix_rows
from csp_backend.formats.xcsp3.auxiliary import AUXILIARY_CLASS
from csp_backend.modelling import limits
from csp_backend.modelling.bounds import compute_range
from csp_backend.modelling.problem import Domain, Integers, make_domain
from csp_backend.modelling.terms import Term

# Both marks are illegal in XML, so they cannot occur in a file.
#: Followed by n, refers to column n of a group's arguments: the variable `FIRST_COLUMN` + n.
COLUMN_MARK = "\x01"
FIRST_COLUMN = limits.MAX_VARIABLES
#: A word that ends a row of arguments, and its code.
END_MARK = "\x02"
END_CODE = -1

_IDENTIFIER = re.compile(r"[^\W\d][^\s(),\[\]%{}]*")
_SIZE = re.compile(r"(?:\[[0-9]+\]){1,32}")
_REFERENCE = re.compile(r"([^\[(]+)\[([^(]*)\]")
_REPEAT = re.compile(r"([+-]?[0-9]+(?:\.\.[+-]?[0-9]+)?|\*)x([0-9]+)")
_SPACES_IN_CALL = re.compile(r"(?<=[(,])\s+|(?<!\s)\s++(?=[),])")
_TUPLE_LIST = re.compile(r"\s*+\(.*\)\s*+", re.DOTALL)
_INT64 = struct.Struct("q")
_UNDECLARED = -1


class _LazyDict(dict):
    """A dictionary that computes missing values, so that a hit costs no Python call."""

    def __init__(self, method: Callable) -> None:
        self.method: Any = weakref.WeakMethod(method)  # a cycle would keep the file's text alive

    def __missing__(self, key: object) -> object:
        value = self[key] = self.method()(key)
        return value


class VariableTable:
    """Declares variables, then turns words into codes and terms.

    A code is a variable's index, or ``~position`` in `literals` for any other word.
    """

    def __init__(self, builder: CSPBuilder, definitions: dict[str, str]) -> None:
        self.builder, self._definitions = builder, definitions
        self._inlined_terms: dict[str, Term] = {}
        self.arrays: dict[str, Integers] = {}
        self.symbols: dict[str, int] = {}
        self.literals = [END_MARK]
        self.automata: dict[Hashable, Automaton] = {}  # by their text
        self._symbolic: set[int] = set()
        self._domains = cache(partial(parse_domain, builder=builder))
        self._codes = _LazyDict(self._encode_word)  # packed as bytes, which join quickly
        self._codes[END_MARK] = _INT64.pack(END_CODE)
        self._tuples = _LazyDict(self._parse_tuples)
        self._items = _LazyDict(self._parse_item)
        self._leaves = _LazyDict(self._parse_leaf)

    def read_declaration(self, node: Node) -> None:
        start_attributes = ["startIndex"] if node.get("startIndex") == "0" else []
        check_element(node, ["var", "array"], ["type", "as", "size", *start_attributes])
        name, variable_type = get_attribute(node, "id"), node.get("type", "integer")
        if variable_type not in ("integer", "symbolic"):
            raise UnsupportedError(f'variables of type="{variable_type}" are not supported')
        if not _IDENTIFIER.fullmatch(name):
            raise ModelError(f"{format_excerpt(name)} is not a valid id")
        if name in self.arrays or name in self.builder.indices or name in self._inlined_terms:
            raise ModelError(f"{name} is declared twice")
        first = len(self.builder.names)
        symbolic = variable_type == "symbolic"
        if node.get("as") is not None:
            common_domain, symbolic = self._resolve_alias(node)
        elif node.tag == "var" or not len(node):
            common_domain = self._read_domain(get_text(node), symbolic)
        else:
            common_domain = None
        if node.tag == "array":
            self._declare_array(node, name, common_domain, symbolic)
        elif node.get("size") is not None or common_domain is None:
            raise ModelError("only an <array> has a size")
        elif not (
            node.get("class") == AUXILIARY_CLASS and self._inline_auxiliary(name, common_domain)
        ):
            self.builder.declare_variables([name], common_domain)
        if symbolic:
            self._symbolic.update(range(first, len(self.builder.names)))

    def _inline_auxiliary(self, name: str, values: Domain) -> bool:
        """Treat `name` as its defining term, unless its domain differs from the term's range."""
        if name in self._definitions:
            term = self.parse_term(self._definitions[name])
            if values == compute_range(term, self.builder.domains):
                self._inlined_terms[name] = term
        return name in self._inlined_terms

    def _read_domain(self, text: str, symbolic: bool) -> Domain:
        if not symbolic:
            return self._domains(text)
        for word in split_words(text):
            if not _IDENTIFIER.fullmatch(word):
                raise ModelError(f"{format_excerpt(word)} is not a valid symbol")
        return make_domain(
            self.symbols.setdefault(word, len(self.symbols)) for word in split_words(text)
        )

    def _resolve_alias(self, node: Node) -> tuple[Domain, bool]:
        """Return the domain that `as` refers to, and whether it is symbolic."""
        other = node.get("as")
        if get_text(node).strip():
            raise ModelError("it has both `as` and a domain of its own")
        if other not in self.arrays:
            indices = [self._get_variable_index(other)]
        else:
            indices = [cell for cell in self.arrays[other].ravel().tolist() if cell != _UNDECLARED]
            self.builder.reserve_terms(len(indices))
        if len({id(self.builder.domains[index]) for index in indices}) != 1:
            raise UnsupportedError(f'as="{other}" is not supported: its domains differ')
        return self.builder.domains[indices[0]], indices[0] in self._symbolic

    def _declare_array(
        self, node: Node, name: str, common_domain: Domain | None, symbolic: bool
    ) -> None:
        size = get_attribute(node, "size").replace(" ", "")
        if not _SIZE.fullmatch(size):
            raise ModelError(f"the size {format_excerpt(size)} is not of the form [2][3]")
        shape = [parse_integer(extent) for extent in size[1:-1].split("][")]
        if 0 in shape:
            raise ModelError(f"the size {size} leaves no variable")
        self.builder.check_variable_count(n_cells := math.prod(shape))
        self.builder.reserve_terms(n_cells)
        self.arrays[name] = np.arange(n_cells).reshape(shape)  # for <domain for=...> to index
        if common_domain is None:
            distinct_domains, domain_indices = self._read_cell_domains(node, name, symbolic)
        else:
            distinct_domains, domain_indices = [common_domain], np.zeros(n_cells, np.int64)
        indices = len(self.builder.names) + (domain_indices != _UNDECLARED).cumsum() - 1
        self.arrays[name] = np.where(domain_indices == _UNDECLARED, _UNDECLARED, indices).reshape(
            shape
        )
        names = generate_cell_names(name, shape)
        for domain_index, run in groupby(domain_indices.tolist()):
            run_names = [next(names) for _ in run]
            if domain_index != _UNDECLARED:
                self.builder.declare_variables(run_names, distinct_domains[domain_index])

    def _read_cell_domains(
        self, node: Node, name: str, symbolic: bool
    ) -> tuple[list[Domain], Integers]:
        """Return the domains of an array, and each cell's index among them."""
        distinct_domains: list[Domain] = []
        domain_indices = np.full(self.arrays[name].size, _UNDECLARED)
        for child in get_children(node):
            check_element(child, ["domain"], ["for"])
            for word in split_words(get_attribute(child, "for")):
                if word != "others" and not word.startswith(name + "["):
                    raise ModelError(f"{format_excerpt(word)} is not part of {name}")
                cells = (
                    np.flatnonzero(domain_indices == _UNDECLARED)
                    if word == "others"
                    else self._get_cells(word)
                )
                self.builder.reserve_terms(len(domain_indices) if word == "others" else 0)
                if (domain_indices[cells] != _UNDECLARED).any():
                    raise ModelError(f"{word} is given two domains")
                domain_indices[cells] = len(distinct_domains)
            distinct_domains.append(self._read_domain(get_text(child), symbolic))
        return distinct_domains, domain_indices

    def finish_variables(self) -> None:
        """Record the symbols, and fix each unreferenced cell of a partly referenced array."""
        self.builder.symbols = dict.fromkeys(sorted(self._symbolic), tuple(self.symbols))
        if not self.arrays:
            return
        domains = self.builder.domains
        codes = np.frombuffer(b"".join(self._codes.values()), np.int64)
        is_referenced = np.zeros(len(domains), np.bool_)
        is_referenced[codes[(codes >= 0) & (codes < len(domains))]] = True
        for array in self.arrays.values():
            cells = array[array != _UNDECLARED]
            if is_referenced[cells].any():
                for cell in cells[~is_referenced[cells]].tolist():
                    domains[cell] = make_domain(domains[cell][:1])

    def encode_list(self, text: str) -> Integers:
        """Return the codes of a list, with its slices and repetitions expanded."""
        if "(" in text:
            text = _SPACES_IN_CALL.sub("", text)
        runs = list(map(self._codes.__getitem__, split_words(text)))
        limits.check_term_count(sum(map(len, runs)) // _INT64.size)
        return np.frombuffer(b"".join(runs), np.int64)

    def decode_word(self, code: int) -> str:
        return self.literals[~code] if code < 0 else str(self.builder.names[code])

    def get_literal_term(self, code: int) -> Term:
        item = self._items[code]
        if isinstance(item, range):
            raise ModelError(f"expected a term, but found the interval {self.decode_word(code)}")
        return item

    def parse_items(self, text: str) -> list[Term | range]:
        """Parse a list of terms and intervals."""
        limits.check_term_count(text.count(","))
        return list(map(self._items.__getitem__, self.encode_list(text).tolist()))

    def parse_terms(self, text: str) -> list[Term]:
        """Parse a list of terms, and expand each interval to its values."""
        items: list[Any] = self.parse_items(text)
        if ".." not in text:
            return items
        terms: list[Term] = []
        for item in items:
            if isinstance(item, range):
                self.builder.reserve_terms(len(item))
                terms += item
            else:
                terms.append(item)
        return terms

    def parse_term(self, text: str) -> Term:
        return parse_expression(text, self._leaves.__getitem__)

    def parse_value(self, word: str) -> int:
        return self.symbols[word] if word in self.symbols else parse_integer(word)

    def get_tuples(self, text: str, arity: int) -> Integers:
        """Return a table's tuples. Equal texts share one array, so their tables are merged."""
        return self._tuples[text, arity]

    def preload_tuples(self, texts: Sequence[str], arity: int) -> None:
        """Parse many small tables in one vectorised pass, and cache them for `get_tuples`."""
        texts = [text for text in dict.fromkeys(texts) if (text, arity) not in self._tuples]
        if texts and all(map(_TUPLE_LIST.fullmatch, texts)):
            tuples = parse_xcsp3_tuples(
                "".join(map(str.strip, texts)), arity, self.parse_value, self.builder
            )
            offsets = accumulate([text.count("(") for text in texts], initial=0)
            for text, (start, end) in zip(texts, pairwise(offsets), strict=True):
                self._tuples[text, arity] = tuples[start:end]

    def _parse_tuples(self, key: tuple[str, int]) -> Integers:
        text, arity = key
        if arity > 1 or "(" in text:
            return parse_xcsp3_tuples(text, arity, self.parse_value, self.builder)
        values_as_text = (str(self.symbols.get(word, word)) for word in split_words(text))
        values = parse_domain(" ".join(values_as_text), self.builder)
        self.builder.reserve_table_cells(len(values))
        return np.fromiter(values, np.int64).reshape(-1, 1)

    def parse_matrix(self, text: str) -> list[list[Term]]:
        """Parse the rows of ``x[][]`` or ``(a,b)(c,d)``."""
        if text.lstrip().startswith("("):
            rows = []
            for row in split_matrix_rows(text):
                rows.append(self.parse_terms(row))
                self.builder.reserve_terms(len(rows[-1]))
            return rows
        rows = []
        for word in split_words(text):  # each a matrix, or one row
            cells = self._get_cells(word)
            if cells.ndim not in (1, 2) or _UNDECLARED in cells:
                raise ModelError(f"{format_excerpt(text)} is not a full matrix of two dimensions")
            terms, width = self.parse_terms(word), cells.shape[-1]
            rows += [terms[start : start + width] for start in range(0, len(terms), width)]
        return rows

    def _parse_item(self, code: int) -> Term | range:
        if code >= 0:
            return ("var", code)
        word = self.decode_word(code)
        if "(" in word:
            return self.parse_term(word)
        return parse_interval(word) if ".." in word and "[" not in word else self._leaves[word]

    def _encode_word(self, word: str) -> bytes:
        if word in self.builder.indices:
            return _INT64.pack(self.builder.indices[word])
        if word.startswith(COLUMN_MARK) and word[1:].isdecimal():
            return _INT64.pack(FIRST_COLUMN + int(word[1:]))
        if repeat := _REPEAT.fullmatch(word):
            self.builder.reserve_terms(n_repeats := parse_integer(repeat[2]))
            return self._codes[repeat[1]] * n_repeats
        if _REFERENCE.fullmatch(word):
            cells = self._get_cells(word)
            if cells.ndim == 0 and cells == _UNDECLARED:
                raise ModelError(f"{word} has no domain")
            self.builder.reserve_terms(cells.size)
            return cells[cells != _UNDECLARED].tobytes()
        self.literals.append(word)
        return _INT64.pack(-len(self.literals))

    def _parse_leaf(self, word: str) -> Term:
        if INTEGER.match(word):
            return parse_integer(word)
        if word in self._inlined_terms:
            return self._inlined_terms[word]
        codes = memoryview(self._codes[word]).cast("q")
        if len(codes) != 1:
            raise ModelError(f"expected one variable, but found {word}")
        if codes[0] >= 0:
            return ("var", codes[0])
        if word in self.symbols:
            return self.symbols[word]
        return int(word == "true") if word in ("true", "false") else self._get_variable_index(word)

    def _get_variable_index(self, name: str) -> int:
        if name in self.arrays:
            raise ModelError(
                f"{name} is an array; its cells are {name}{'[]' * self.arrays[name].ndim}"
            )
        if name not in self.builder.indices:
            raise ModelError(f"the variable {format_excerpt(name)} is not declared")
        return self.builder.indices[name]

    def _get_cells(self, word: str) -> Integers:
        """Return the array slice that a reference such as ``x[2][1..3][]`` selects."""
        reference = _REFERENCE.fullmatch(word)
        if not reference or reference[1] not in self.arrays:
            raise ModelError(f"{format_excerpt(word)} is not part of a declared array")
        array, subscripts = self.arrays[reference[1]], reference[2].split("][")
        if len(subscripts) != array.ndim:
            raise ModelError(
                f"{format_excerpt(word)} does not fit the {array.ndim} dimensions of its array"
            )
        index: list[int | slice] = []
        for subscript, extent in zip(subscripts, array.shape, strict=True):
            span = parse_interval(subscript) if subscript else range(extent)
            if span.start < 0 or span.stop > extent:
                raise ModelError(f"{format_excerpt(word)} lies outside its array")
            index.append(span.start if subscript.isdigit() else slice(span.start, span.stop))
        return array[tuple(index)]
