"""The solver backends. `protocol` defines what `csp_backend.solving` requires of one."""
