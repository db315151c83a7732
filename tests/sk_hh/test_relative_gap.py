import operator
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sk_hh
from sk_hh.portfolio import Portfolio
from sk_hh.selection.cost_measure import CostMeasure
from tests.sk_hh.selection_helpers import create_small_selector

# "b" is 1% better on two huge instances and 50% worse on 28 small ones. No feature tells which.
BASE = np.where(np.arange(30) < 2, 1e9, 100)
COSTS = pd.DataFrame({"a": BASE, "b": BASE * np.where(BASE > 100, 0.99, 1.5)})
X = pd.DataFrame({"constant": np.zeros(30)})


def test_gaps_match_manual_computation():
    costs = np.array([[100, 150, 400], [-100, -50, 100], [0, 3, 12], [0, 0, np.inf], [np.nan] * 3])
    expected = [[0, 0.5, 5 / 3], [0, 0.5, 1.5], [0, 1, 1.75], [0, 0, 2], [2, 2, 2]]
    np.testing.assert_allclose(CostMeasure(None).compute_losses(costs), expected)
    np.testing.assert_allclose(CostMeasure(None, maximize=True).compute_losses(-costs), expected)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_gaps_are_bounded_and_monotonic(values):
    (gaps,) = CostMeasure(None).compute_losses(np.sort([values]))
    assert gaps[0] == 0 and gaps[-1] <= 2 and (np.diff(gaps) >= 0).all()


@pytest.mark.parametrize(("shift", "sign"), [(0, 1), (0, -1), (-100, 1), (-200, 1)])
def test_huge_instances_do_not_dominate(shift, sign):
    costs = sign * (COSTS + shift)
    selector = create_small_selector(cutoff=None, maximize=sign < 0)
    assert set(selector.fit(X, costs).predict(X)) == {"a"} and selector.single_best_ == "a"
    assert selector.set_params(relative_gap=False).fit(X, costs).single_best_ == "b"


def test_evaluation_uses_the_selectors_measure():
    scenario, selector = sk_hh.Scenario(X, COSTS), create_small_selector(cutoff=None)
    result = sk_hh.evaluate(scenario, selector, cv=3)
    summary = result.summary()
    assert set(result.choices) == {"a"} and "relative gap" in result.verdict()
    assert summary.loc["b", ["mean", "relative gap"]].tolist() == pytest.approx(
        [COSTS["b"].mean(), 0.5 * 28 / 30]
    )
    absolute = sk_hh.evaluate(scenario, selector.set_params(relative_gap=False), cv=3)
    assert absolute.losses["b"].equals(COSTS["b"])


def test_quality_portfolio_uses_the_relative_gap():
    solvers = {name: partial(operator.getitem, COSTS[name].tolist()) for name in COSTS}
    portfolio = Portfolio(solvers, lambda row: {"constant": 0}, cutoff=60, quality=True)
    assert portfolio.fit(range(30), random_state=0).solve(7).solver == "a"
    portfolio.close()
