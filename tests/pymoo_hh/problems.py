import numpy as np
from pymoo.core.problem import ElementwiseProblem
from pymoo.core.variable import Binary, Choice, Integer, Real
from pymoo.optimize import minimize


class Spy(ElementwiseProblem):
    """A problem that records every evaluated point. By default its objectives are two spheres."""

    def __init__(self, f=None, g=None, h=None, **settings):
        self.f = f or (lambda x: [np.sum((x - 0.3) ** 2), np.sum((x - 0.6) ** 2)])
        self.g, self.h, self.evaluated_points = g, h, []
        defaults = {"n_obj": 2} | ({} if "vars" in settings else {"n_var": 3, "xl": 0, "xu": 1})
        counts = {"n_ieq_constr": int(g is not None), "n_eq_constr": int(h is not None)}
        super().__init__(**defaults | counts | settings)

    def _evaluate(self, x, out, *args, **kwargs):
        self.evaluated_points.append(x.copy())
        out["F"] = self.f(x)
        if self.g:
            out["G"] = [self.g(x)]
        if self.h:
            out["H"] = [self.h(x)]


def create_mixed_problem():
    """Its optimum is 0, at steel, 7 bolts, a coat and a width of 1.5."""
    price = {"wood": 2.0, "steel": 0.0, None: 5.0}
    variables = {
        "material": Choice(options=list(price)),
        "bolts": Integer(bounds=(2, 12)),
        "coat": Binary(),
        "width": Real(bounds=(1, 4)),
    }

    def compute_cost(x):
        return (
            price[x["material"]] + abs(x["bolts"] - 7) + (not x["coat"]) + (x["width"] - 1.5) ** 2
        )

    return Spy(compute_cost, vars=variables, n_obj=1)


def run_minimize(problem, algorithm, n_evals=100, seed=1, **options):
    return minimize(problem, algorithm, ("n_evals", n_evals), seed=seed, **options)


def perturb_point(x, rng):
    return x + 0.1 * rng.standard_normal(len(x))


def find_non_dominated(F):
    """Return the non-dominated rows as a set, by brute force."""
    F = np.asarray(F)
    return {tuple(f) for f in F if not ((f >= F).all(axis=1) & (f > F).any(axis=1)).any()}
