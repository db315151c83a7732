"""Lowering: translate a model to the engine's flat arrays.

A *layout* encodes a domain as a bitset or as two bounds. An *auxiliary* variable is one that
lowering adds. A *factor* is a node of the constraint graph: one scope of a constraint, or one pair
of an allDifferent. *Arc words* are the 64-bit words of a binary constraint's conflict matrix.
"""
