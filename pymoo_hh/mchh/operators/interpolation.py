"""Interpolation of a one-dimensional minimum by a parabola, a V or a cusp."""

import math

from scipy.optimize import brentq

PARABOLA_TOLERANCE = 0.15  # the relative error at a fourth sample up to which a parabola is used
CONVEXITY_TOLERANCE = 0.999999  # a V's outer slope must be at least the chord's, up to rounding
# If one interval exceeds the other by this ratio, a step is at most their geometric mean / 10.
MAX_INTERVAL_RATIO = 1000
CUSP_EXPONENT_RANGE = 0.03, 0.7  # lower exponents underflow, and a V approximates higher ones

type Minimum = tuple[float, float]  # a position, and the value predicted there


def fit_parabola(positions: list[float], values: list[float]) -> tuple[float, float, float] | None:
    """Return the vertex, its value and the quadratic coefficient; None unless it is convex."""
    (a, b, c), (f_a, f_b, f_c) = positions, values
    left_slope, right_slope = (f_b - f_a) / (b - a), (f_c - f_b) / (c - b)
    curvature = (right_slope - left_slope) / (c - a)
    if not 0 < curvature < math.inf:
        return None
    vertex = (a + b) / 2 - left_slope / (2 * curvature)
    return vertex, f_b - curvature * (vertex - b) * (vertex - b), curvature


def interpolate_minimum(
    positions: list[float], values: list[float], index: int, assume_kink: bool
) -> Minimum | None:
    """Predict the minimum near the sample `index`, with the shape that fits its neighbours.

    Three samples fit every shape. `assume_kink` then selects the V instead of the parabola.
    """
    if len(positions) < 3:
        return None
    middle = min(max(index, 1), len(positions) - 2)
    bracket = slice(middle - 1, middle + 2)
    if math.inf in values[bracket]:
        return _bisect_towards_infeasible(positions, values, index) if middle == index else None
    parabola = fit_parabola(positions[bracket], values[bracket])
    if parabola is None or not positions[middle - 1] < parabola[0] < positions[middle + 1]:
        if middle == index:
            return None
        # The values still decrease at the last sample, so expand the bracket.
        step = 2 * (positions[index] - positions[middle])
        return positions[index] + step, 2 * values[index] - values[middle]
    vertex, vertex_value, curvature = parabola
    if middle != index or (len(positions) == 3 and not assume_kink):
        return vertex, vertex_value
    if outer := [each for each in (index - 2, index + 2) if 0 <= each < len(positions)]:
        fourth = min(outer, key=lambda each: abs(positions[each] - positions[index]))
        expected_rise = curvature * (positions[fourth] - vertex) ** 2
        if abs(values[fourth] - vertex_value - expected_rise) < PARABOLA_TOLERANCE * expected_rise:
            return vertex, vertex_value
        if values[index] == min(values) and (cusp := _fit_cusp(positions, values, index, fourth)):
            return cusp
    kinks = filter(None, [_fit_kink(positions, values, index, side) for side in (-1, 1)])
    return min(kinks, key=lambda minimum: minimum[1], default=(vertex, vertex_value))


def _fit_kink(positions: list[float], values: list[float], index: int, side: int) -> Minimum | None:
    """Intersect two lines to find a V between the samples `index` and `index + side`."""
    previous, following, outer = index - side, index + side, index + 2 * side
    previous_width = abs(positions[previous] - positions[index])
    width = abs(positions[following] - positions[index])
    height = values[following] - values[index]
    down_slope = up_slope = (values[previous] - values[index]) / previous_width
    if 0 <= outer < len(positions):
        slope = (values[outer] - values[following]) / abs(positions[outer] - positions[following])
        if CONVEXITY_TOLERANCE * height / width < slope < math.inf:
            up_slope = slope
    if down_slope <= 0 or up_slope * width <= height:
        return None
    step = (up_slope * width - height) / (up_slope + down_slope)
    if width > MAX_INTERVAL_RATIO * previous_width:
        step = min(step, math.sqrt(previous_width * width) / 10)
    return positions[index] + side * step, values[index] - down_slope * step


def _fit_cusp(
    positions: list[float], values: list[float], index: int, fourth: int
) -> Minimum | None:
    """Fit a + b * |x - tip|^p with p < 1 to the samples around `index` and the sample `fourth`."""
    samples = [index - 1, index + 1, fourth]
    left, right, outer = (positions[each] - positions[index] for each in samples)
    f_left, f_right, f_outer = (values[each] - values[index] for each in samples)
    inner, f_inner = (left, f_left) if outer < 0 else (right, f_right)
    if not (min(f_left, f_right) > 0 and f_inner < f_outer < f_inner * outer / inner):
        return None

    def compute_rise(position: float, tip: float, p: float) -> float:
        return abs(position - tip) ** p - abs(tip) ** p

    def solve_tip(p: float) -> float:
        max_tip = (right if (-left) ** p * f_right < right**p * f_left else left) / 2

        # The tip can be very near 0, so the unknown is (tip / max_tip)^p.
        def compute_imbalance(unknown: float) -> float:
            tip = max_tip * unknown ** (1 / p)
            return compute_rise(left, tip, p) * f_right - compute_rise(right, tip, p) * f_left

        return max_tip * brentq(compute_imbalance, 0.0, 1.0, xtol=1e-10, disp=False) ** (1 / p)

    def compute_residual(p: float) -> float:
        tip = solve_tip(p)
        return compute_rise(outer, tip, p) / f_outer - compute_rise(inner, tip, p) / f_inner

    try:
        p = brentq(compute_residual, *CUSP_EXPONENT_RANGE, xtol=1e-7, disp=False)
        tip = solve_tip(p)
        depth = f_inner * abs(tip) ** p / compute_rise(inner, tip, p)
    except ValueError, ZeroDivisionError:  # no exponent in the range fits
        return None
    return positions[index] + tip, values[index] - depth


def _bisect_towards_infeasible(
    positions: list[float], values: list[float], index: int
) -> Minimum | None:
    """Return the midpoint towards an infeasible neighbour, if the other one is feasible."""
    side = 1 if values[index + 1] == math.inf else -1
    if values[index - side] == math.inf:
        return None
    step = (positions[index + side] - positions[index]) / 2
    slope = (values[index] - values[index - side]) / (positions[index] - positions[index - side])
    return positions[index] + step, values[index] + slope * step / 2
