"""The compiled constraint solver: lowering, engine and search."""
