"""The Python side of the native search: branch and bound, the chain, and its neighbourhoods."""
