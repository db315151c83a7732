"""The built-in operators. Users import them from `pymoo_hh.operators`."""
