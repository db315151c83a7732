"""The default backend: the native chain and CP-SAT share the time or the cores."""
