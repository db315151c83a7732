"""Auxiliary variables, which replace a term where XCSP3 allows only a variable.

One block of equations defines them. Other solvers treat them as ordinary variables. `read` inlines
the terms, so a round trip preserves the set of variables.
"""

import re

from csp_backend.formats.elements import Node

#: The class of each such variable, and of the block.
AUXILIARY_CLASS = "standIn"
_DEFINITION = re.compile(r"\s*eq\((\w+),(.*)\)\s*")


def read_definitions(root: Node) -> dict[str, str]:
    """Return the text of each auxiliary variable's term, by name."""
    equations = root.xpath(
        f'constraints/*[1][self::block][@class="{AUXILIARY_CLASS}"]/intension/text()'
    )
    return {match[1]: match[2] for match in map(_DEFINITION.fullmatch, equations) if match}
