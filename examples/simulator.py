"""Design a car's suspension with a simulator that sometimes fails, and survive a crash.

The simulator drives a quarter of a car over a bump. Comfort needs room to travel, and
where the suspension hits its stop there is no answer.
"""

import os
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from pymoo.core.problem import ElementwiseProblem
from pymoo.core.variable import Real
from pymoo.optimize import minimize
from scipy.signal import lsim

from pymoo_hh import MCHH

BODY, WHEEL, TRAVEL = 300.0, 40.0, 0.055  # kg, kg, m
TIME = np.linspace(0, 2, 300)
ROAD = 0.06 * np.sin(np.pi * np.minimum(TIME / 0.2, 1)) ** 2  # a bump of 6 cm


class Suspension(ElementwiseProblem):
    def __init__(self):
        ranges = {"spring": (5e3, 60e3), "damper": (200, 5000), "tyre": (150e3, 300e3)}
        super().__init__(vars={name: Real(bounds=each) for name, each in ranges.items()}, n_obj=2)
        self.call_count = 0

    def _evaluate(self, x, out, *args, **kwargs):
        self.call_count += 1
        if self.call_count > int(os.environ["LICENSED_CALLS"]):
            raise ConnectionError("lost the licence server")
        # The state is the body's height and speed, then the wheel's.
        strut = np.array([-x["spring"], -x["damper"], x["spring"], x["damper"]])
        tyre = np.array([0, 0, -x["tyre"], 0])
        A = [[0, 1, 0, 0], strut / BODY, [0, 0, 0, 1], (tyre - strut) / WHEEL]
        B = [[0], [0], [0], [x["tyre"] / WHEEL]]
        state = lsim((A, B, np.eye(4), np.zeros((4, 1))), ROAD, TIME)[1]
        travel = np.abs(state[:, 0] - state[:, 2]).max()
        if travel > TRAVEL:
            out["F"] = [np.nan, np.nan]
        else:
            out["F"] = [np.std(state @ strut / BODY), 1000 * travel]


with tempfile.TemporaryDirectory() as directory:
    algorithm = MCHH(journal=Path(directory) / "suspension.jsonl")
    os.environ["LICENSED_CALLS"] = "89"
    try:
        minimize(Suspension(), algorithm, ("n_evals", 200), seed=1)
    except ConnectionError as error:
        print(f"The run stopped: {error}")
    os.environ["LICENSED_CALLS"] = "1000"
    res = minimize(Suspension(), algorithm, ("n_evals", 200), seed=1)

table = res.algorithm.table
failed, succeeded, best = table[table["failed"]], table[~table["failed"]], table[table["optimal"]]
print(f"The second run made {res.problem.call_count} of the {len(table)} simulations.")
print(f"{len(failed)} failed, and {len(best)} designs are on the front.")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for rows, style in (
    (succeeded, {"color": "0.7", "label": "simulated"}),
    (best, {"color": "tab:blue", "label": "on the front"}),
    (failed, {"color": "tab:red", "marker": "x", "label": "hit the stop"}),
):
    left.scatter(rows["spring"] / 1000, rows["damper"], s=16, **style)
    right.scatter(rows["f0"], rows["f1"], s=16, **style)
left.set(xlabel="spring (kN/m)", ylabel="damper (N s/m)", title="Designs")
right.set(xlabel="body's acceleration (m/s²)", ylabel="travel (mm)", title="Trade-off")
left.legend()
figure.savefig("simulator.png", dpi=90)
