"""MCHH: the algorithm, its operators, their surrogate models and its journal."""
