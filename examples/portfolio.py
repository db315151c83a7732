"""Run two algorithms for subset sum, and learn which one to run on a new instance."""

import random

import matplotlib.pyplot as plt

import sk_hh
from sk_hh.portfolio import Portfolio


def solve_by_bitset(instance):
    """Slow on large numbers: it keeps a bit for every sum."""
    numbers, target = instance
    sums = 1
    for number in numbers:
        sums |= sums << number
    return bool(sums >> target & 1)


def solve_by_halves(instance):
    """Slow on many numbers: it lists the sums of each half."""
    numbers, target = instance
    halves = [{0}, {0}]
    for index, number in enumerate(numbers):
        halves[index % 2] |= {each + number for each in halves[index % 2]}
    return any(target - each in halves[1] for each in halves[0])


def compute_features(instance):
    numbers, _ = instance
    return {"numbers": len(numbers), "bits": max(numbers).bit_length()}


def generate_instance(count, bits):
    rng = random.Random(100 * count + bits)
    numbers = [rng.randrange(2 ** (bits - 1), 2**bits) for _ in range(count)]
    return numbers, sum(numbers) // 2


if __name__ == "__main__":
    solvers = {"dynamic programming": solve_by_bitset, "meet in the middle": solve_by_halves}
    portfolio = Portfolio(solvers, features=compute_features, cutoff=0.1, memory_mb=1000)
    sizes = [(count, bits) for count in range(8, 41, 6) for bits in range(8, 24, 3)]
    portfolio.fit(
        {f"{count}x{bits}": generate_instance(count, bits) for count, bits in sizes}, random_state=0
    )
    labels = portfolio.labels_

    for count, bits in ((36, 12), (12, 22)):
        outcome = portfolio.solve(generate_instance(count, bits))
        print(f"{count} numbers of {bits} bits: {outcome.answer}, by {outcome.solver}")

    figure, (space, times) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    choices = portfolio.selector_.predict(labels.features)
    for name in solvers:
        space.scatter(*labels.features[choices == name].T.values, s=120, label=name)
    space.set(xlabel="numbers", ylabel="bits in each", title="The solver that is chosen")
    space.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2, frameon=False)
    scenario = sk_hh.Scenario(labels.features, labels.runtimes, labels.cutoff, unit=labels.unit)
    sk_hh.plot_cactus(sk_hh.evaluate(scenario, cv=3), ax=times)
    times.set_title("On instances held out")
    figure.savefig("portfolio.png", dpi=120)
