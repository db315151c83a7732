"""Multi-output ridge regression with leave-one-out predictions."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from sk_hh.knn.data import Matrix, iter_batches

# For rows of about unit norm. The penalty is the noise-to-signal ratio of a first fit. The model is
# refitted only if that differs from INITIAL_PENALTY by more than REFIT_RATIO.
INITIAL_PENALTY, PENALTY_RANGE, REFIT_RATIO = 3.0, (1.0, 15.0), 1.6
MAX_EXACT = 5000  # the largest Gram matrix that is factorised
N_FOLDS = 5  # above MAX_EXACT and for groups, cross-validation replaces leave-one-out
BLOCK_CELLS = 2**22


def fit_ridge(
    Z: Matrix,
    targets: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
    folds: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients, with the intercepts as last row, and leave-one-out predictions.

    Z is float32, dense or CSR, and `weights` are positive. With `folds`, whole folds are left out.
    """
    means = np.average(targets, axis=0, weights=weights).astype(np.float32)
    sqrt_weights = np.sqrt(weights, dtype=np.float32)[:, None]
    if sparse.issparse(Z):
        Z = sparse.hstack([Z.multiply(sqrt_weights), sparse.csr_array(sqrt_weights)], format="csr")
    else:
        Z = np.hstack([Z * sqrt_weights, sqrt_weights])
    centred = (targets.astype(np.float32) - means) * sqrt_weights
    coefficients, errors = solve_ridge(Z, centred, INITIAL_PENALTY, rng, folds)
    noise, total = (row_norms(table, squared=True).sum(dtype=float) for table in (errors, centred))
    penalty = float(np.clip(noise / max(total - noise, 1e-9), *PENALTY_RANGE))
    if not 1 / REFIT_RATIO < penalty / INITIAL_PENALTY < REFIT_RATIO:
        coefficients, errors = solve_ridge(Z, centred, penalty, rng, folds)
    coefficients[-1] += means
    return np.ascontiguousarray(coefficients), (centred - errors) / sqrt_weights + means


def solve_ridge(
    Z: Matrix,
    targets: np.ndarray,
    penalty: float,
    rng: np.random.Generator,
    folds: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients, with no intercept, and the held-out residuals."""
    is_large = min(Z.shape) > MAX_EXACT
    if folds is None and not is_large:
        return _solve_exactly(Z, targets, penalty)

    def solve(rows: np.ndarray) -> np.ndarray:
        system = Z[rows], targets[rows], penalty
        return _run_conjugate_gradients(*system) if is_large else _solve_exactly(*system)[0]

    folds = (rng.permutation(len(targets)) if folds is None else folds) % N_FOLDS
    errors = targets.copy()
    for fold in np.unique(folds) if folds.any() else ():
        errors[folds == fold] -= Z[folds == fold] @ solve(folds != fold)
    return solve(folds >= 0), errors


def _solve_exactly(Z: Matrix, targets: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    return (_solve_dual if Z.shape[0] < Z.shape[1] else _solve_primal)(Z, targets, penalty)


def _solve_dual(Z: Matrix, targets: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    factor = _invert_cholesky(safe_sparse_dot(Z, Z.T, dense_output=True), penalty)
    duals = factor @ (factor.T @ targets)
    return Z.T @ duals, duals / row_norms(factor, squared=True)[:, None]


def _solve_primal(Z: Matrix, targets: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    factor = _invert_cholesky(safe_sparse_dot(Z.T, Z, dense_output=True), penalty)
    coefficients = factor @ (factor.T @ (Z.T @ targets))
    batches = iter_batches(Z.shape[0], BLOCK_CELLS // Z.shape[1])
    leverages = np.concatenate([row_norms(Z[batch] @ factor, squared=True) for batch in batches])
    return coefficients, (targets - Z @ coefficients) / (1 - leverages[:, None]).clip(min=1e-6)


def _invert_cholesky(gram: np.ndarray, penalty: float) -> np.ndarray:
    """Return R such that ``R @ R.T == inv(gram + penalty * I)``."""
    # The penalty must exceed float32 rounding errors, which scale with the trace.
    gram[np.diag_indices_from(gram)] += max(penalty, 1e-6 * gram.trace())
    lower = linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
    return linalg.lapack.strtri(lower, lower=True, overwrite_c=True)[0].T


def _run_conjugate_gradients(Z: Matrix, targets: np.ndarray, penalty: float) -> np.ndarray:
    def multiply(flat: np.ndarray) -> np.ndarray:
        return (Z.T @ (Z @ flat.reshape(Z.shape[1], -1))).ravel() + penalty * flat

    right_side = (Z.T @ targets).ravel()
    system = LinearOperator((len(right_side), len(right_side)), multiply, dtype=np.float32)
    return cg(system, right_side, rtol=3e-3, maxiter=100)[0].reshape(Z.shape[1], -1)
