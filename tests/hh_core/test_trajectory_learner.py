import math
from random import Random

import pytest

from hh_core.markov.acceptance import MIN_TEMPERATURE_FACTOR, AdaptiveAnnealing
from hh_core.markov.trajectory_learner import TrajectoryLearner


def learn_second_step(learning, get_reward, trajectory_count=2000, unit=1.0):
    learner, uniform = TrajectoryLearner(learning), Random(0).random
    second = [learner.add_state([1, 1], group="second") for _ in range(2)]
    for _ in range(trajectory_count):
        a = int(uniform() < 0.5)
        b = learner.sample_action(second[a], uniform())
        learner.add_reward(unit * get_reward(a, b), 1 / unit)
        learner.finish_trajectory()
    return [learner.get_probabilities(state) for state in second]


def test_only_markov_learning_depends_on_the_state():
    chain, bandit, prior = (
        learn_second_step(kind, int.__ne__) for kind in ("markov", "bandit", "prior")
    )
    assert chain[0][1] > 0.9 and chain[1][0] > 0.9
    assert bandit[0] == bandit[1]
    assert prior == [[0.5, 0.5], [0.5, 0.5]]


def test_the_units_of_reward_and_cost_do_not_matter():
    assert learn_second_step("markov", int.__ne__, unit=2.0**40) == learn_second_step(
        "markov", int.__ne__
    )


def test_equally_efficient_actions_are_drawn_less_often_at_higher_cost():
    learner, uniform, total_costs = TrajectoryLearner(), Random(0).random, [0, 0]
    state = learner.add_state([1, 1])
    for _ in range(30_000):
        action = learner.sample_action(state, uniform())
        cost = (1, 10)[action]
        total_costs[action] += cost
        learner.add_reward(float(uniform() < 0.05 * cost), cost)
        learner.finish_trajectory()
    assert total_costs[1] / total_costs[0] == pytest.approx(10**0.3, rel=0.4)


@pytest.mark.parametrize("is_second_rewarded", [False, True])
def test_trajectory_ends_if_continuing_is_less_efficient_than_restarting(is_second_rewarded):
    learner, uniform = TrajectoryLearner(), Random(0).random
    first, second = learner.add_state([1]), learner.add_state([1], end_weight=1)
    for _ in range(2000):
        learner.sample_action(first, uniform())
        learner.add_reward(float(uniform() < 0.1), 10)
        if learner.sample_action(second, uniform()) == 0:
            learner.add_reward(float(is_second_rewarded), 1)
        learner.finish_trajectory()
    continue_probability = learner.get_probabilities(second)[0]
    assert continue_probability > 0.9 if is_second_rewarded else continue_probability < 0.25


def test_probabilities_track_nonstationary_rewards():
    learner, uniform = TrajectoryLearner(), Random(0).random
    state = learner.add_state([1, 1])
    for step in range(4000):
        learner.add_reward(float(learner.sample_action(state, uniform()) == (step > 2000)), 1)
        learner.finish_trajectory()
    assert learner.get_probabilities(state)[1] > 0.8


def test_excluded_and_forbidden_actions_are_never_drawn():
    learner = TrajectoryLearner()
    state = learner.add_state([1, 0, 1, 1])
    uniforms = [0.0, 0.3, 0.6, 1 - 2**-53]
    assert {learner.sample_action(state, uniform, excluded=(3,)) for uniform in uniforms} == {0, 2}
    assert {learner.sample_action(state, uniform, excluded=(0, 2, 3)) for uniform in uniforms} == {
        4
    }


def test_temperature_scale_is_a_quantile_of_the_improvements():
    def is_accepted(uniform):
        accept = AdaptiveAnnealing(quantile=0.25)
        assert all(accept(-improvement, 0.0, 0.0) for improvement in (1e300, 9, 4, 2, 7))
        return accept(4 * MIN_TEMPERATURE_FACTOR, 1.0, uniform)  # delta = T: P = 1 / e

    assert is_accepted(1 - 1 / math.e + 0.01) and not is_accepted(1 - 1 / math.e - 0.01)


@pytest.mark.parametrize(("progress", "expected_rate"), [(0.0, 0.3), (0.5, 0.075), (1.0, 0.0)])
def test_uphill_acceptance_rate_reaches_its_target_under_stagnation(progress, expected_rate):
    accept, uniform = AdaptiveAnnealing(), Random(0).random
    accepted = [accept(7.0, progress, uniform()) for _ in range(6000)]
    assert sum(accepted[:80]) == 0
    assert sum(accepted[3000:]) / 3000 == pytest.approx(expected_rate, abs=0.01)


def test_temperature_stays_low_while_the_best_improves():
    accept, uniform = AdaptiveAnnealing(), Random(0).random
    deltas = [-1.0 if move % 10 == 0 else 1.0 for move in range(5000)]
    assert [delta for delta in deltas if accept(delta, 0.0, uniform())] == [-1.0] * 500


def test_closed_action_gets_no_later_reward():
    learner = TrajectoryLearner()
    first, second = learner.add_state([1]), learner.add_state([1])
    learner.sample_action(first, 0.5)
    learner.add_reward(0.0, 2.0)
    learner.close_actions(1)
    learner.sample_action(second, 0.5)
    learner.add_reward(9.0, 6.0)
    learner.finish_trajectory()
    ((closed,),), ((rewarded,),) = first.statistics, second.statistics
    assert (closed.reward, closed.expected_reward, closed.cost) == (0, 0.25, 2)
    assert (rewarded.reward, rewarded.expected_reward, rewarded.cost) == (1, 0.75, 6)


def test_a_state_that_was_never_visited_learns_from_its_group_and_family():
    learner, uniform = TrajectoryLearner(), Random(0).random
    visited, same_group, same_family = (
        learner.add_state([1, 1], group, family="all") for group in "aab"
    )
    unrelated = learner.add_state([1, 1])
    for _ in range(200):
        learner.add_reward(float(learner.sample_action(visited, uniform())), 1.0)
        learner.finish_trajectory()
    assert (
        learner.get_probabilities(same_group)[1] > 0.8
        and learner.get_probabilities(same_family)[1] > 0.8
    )
    assert learner.get_probabilities(unrelated) == [0.5, 0.5]


def test_min_efficiency_keeps_an_unrewarded_action_in_use():
    learner, uniform = TrajectoryLearner(), Random(0).random
    state = learner.add_state([1, 1], min_efficiency=0.5)
    for _ in range(2000):
        learner.add_reward(float(learner.sample_action(state, uniform())), 1.0)
        learner.finish_trajectory()
    # Action 1 has probability p and efficiency e = 1 / p; p = e**3 / (e**3 + 0.5**3) gives 0.913.
    assert learner.get_probabilities(state)[0] == pytest.approx(0.087, abs=0.02)
