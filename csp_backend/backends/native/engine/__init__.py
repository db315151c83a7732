"""The compiled search.

`memory` defines the state, `search` has the main loop, and `controller` is the Python interface.
"""
