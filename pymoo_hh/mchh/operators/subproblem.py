"""The trust-region subproblem: minimise a quadratic in the unit ball, under constraints."""

import math

import numpy as np
from scipy.optimize import nnls

from hh_core.compiling import fast_math_kernel

BISECTIONS = 6  # of the logarithm of the damping, in the constrained case
MIN_RELATIVE_DAMPING = 1e-6  # times the gradient norm, so that a linear model has a solution
MAX_SQUARED_STEP = 2.0  # above 1, since so few bisections are coarse


def solve_subproblem(
    gradient: np.ndarray, eigenvalues: np.ndarray, normals: np.ndarray, slacks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return a step with ``normals @ step <= slacks``, and the Lagrange multipliers.

    `eigenvalues` is the diagonal of the Hessian, in ascending order.
    """
    step = -gradient / (eigenvalues + _find_damping(gradient, eigenvalues))
    duals = np.zeros(len(slacks))
    if (normals @ step <= slacks).all():
        return step, duals
    norms = np.linalg.norm(normals, axis=1)
    in_range = slacks < norms
    normals, slacks = normals[in_range] / norms[in_range, None], slacks[in_range] / norms[in_range]
    convexified = eigenvalues + max(-eigenvalues[0], 0.0)
    high = float(np.linalg.norm(gradient))
    low, step = MIN_RELATIVE_DAMPING * high, np.zeros(len(gradient))
    for _ in range(BISECTIONS):
        damping = math.sqrt(low * high)
        trial, trial_duals = solve_convex_qp(gradient, convexified + damping, normals, slacks)
        if trial @ trial <= MAX_SQUARED_STEP:
            high, step, duals[in_range] = damping, trial, trial_duals / norms[in_range]
        else:
            low = damping
    return step, duals


def solve_convex_qp(
    gradient: np.ndarray, eigenvalues: np.ndarray, normals: np.ndarray, slacks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Solve by Lawson and Hanson's least-distance programming. An infinite step means failure."""
    roots, newton_step = np.sqrt(eigenvalues), -gradient / eigenvalues
    scale = np.linalg.norm(gradient / roots)
    system = np.vstack([-(normals / roots).T * scale, normals @ newton_step - slacks])
    try:
        solution = nnls(system, np.append(np.zeros(len(gradient)), 1.0))[0]
    except RuntimeError, ValueError:  # nearly parallel constraints make the solver cycle
        return np.full(len(gradient), np.inf), slacks
    if (residual := 1 - system[-1] @ solution) <= 0:  # the constraints are inconsistent
        return np.full(len(gradient), np.inf), slacks
    duals = solution * scale**2 / residual
    return newton_step - duals @ normals / eigenvalues, duals


@fast_math_kernel
def _find_damping(gradient: np.ndarray, eigenvalues: np.ndarray) -> float:
    """Return the least d >= 0 with ||gradient / (eigenvalues + d)|| <= 1, by bisection."""
    low, width = max(-eigenvalues[0], 0.0), 1e-150
    for axis in range(len(gradient)):
        width += abs(gradient[axis])
    high = low + max(width, 1e-12 * low)
    for _ in range(40):  # twelve digits
        middle, square = (low + high) / 2, 0.0
        for axis in range(len(gradient)):
            square += (gradient[axis] / (eigenvalues[axis] + middle)) ** 2
        low, high = (low, middle) if square <= 1 else (middle, high)
    return high
