"""HyFlex's problem domains, through JPype, as a problem and heuristics for MarkovSearch."""

import jpype
from pymoo.optimize import minimize

from benchmarks.common import DATA
from pymoo_hh import Heuristic, MarkovSearch, ObjectProblem

DOMAINS = {
    "SAT": "SAT.SAT",
    "BinPacking": "BinPacking.BinPacking",
    "FlowShop": "FlowShop.FlowShop",
    "TSP": "travelingSalesmanProblem.TSP",
    "VRP": "VRP.VRP",
}
KINDS = {
    "MUTATION": "perturb",
    "RUIN_RECREATE": "perturb",
    "LOCAL_SEARCH": "improve",
    "CROSSOVER": "combine",
}
SLOT_COUNT = 64  # of a domain's solution memory: more than the search references


def load_domain(domain, instance, seed):
    if not jpype.isJVMStarted():
        # A large heap: Lean-GIHH's CPU clock excludes garbage collection, our wall clock does not.
        jpype.startJVM("-XX:+UseSerialGC", "-Xms2g", classpath=[str(DATA / "hyflex.jar")])
    java_domain = jpype.JClass(DOMAINS[domain])(seed)
    java_domain.loadInstance(instance)
    return java_domain


class SolutionHandle:
    """A slot of the domain's memory, released when the search drops its last reference."""

    __slots__ = ("cost", "free_slots", "slot")

    def __init__(self, free_slots):
        self.free_slots, self.slot = free_slots, free_slots.pop()

    def __del__(self):
        self.free_slots.append(self.slot)


def wrap_domain(java_domain):
    """The domain as a problem and its heuristics."""
    java_domain.setMemorySize(SLOT_COUNT)
    free_slots, apply = list(range(SLOT_COUNT)), java_domain.applyHeuristic
    setters = dict.fromkeys(
        java_domain.getHeuristicsThatUseDepthOfSearch(), java_domain.setDepthOfSearch
    )
    for index in java_domain.getHeuristicsThatUseIntensityOfMutation():
        setters[index] = java_domain.setIntensityOfMutation

    def create_start(rng):
        new = SolutionHandle(free_slots)
        java_domain.initialiseSolution(new.slot)
        new.cost = float(java_domain.getFunctionValue(new.slot))
        return new

    def create_function(index, kind):
        def apply_unary(solution, rng):
            new = SolutionHandle(free_slots)
            new.cost = float(apply(index, solution.slot, new.slot))
            return new

        def apply_with_strength(solution, rng, strength):
            setters[index](strength)
            return apply_unary(solution, rng)

        def apply_crossover(solution, other, rng):
            new = SolutionHandle(free_slots)
            new.cost = float(apply(index, solution.slot, other.slot, new.slot))
            return new

        return (
            apply_crossover
            if kind == "combine"
            else apply_with_strength
            if index in setters
            else apply_unary
        )

    types = jpype.JClass("AbstractClasses.ProblemDomain$HeuristicType")
    heuristics = [
        Heuristic(create_function(int(index), kind), kind, name=f"{name.lower()} {index}")
        for name, kind in KINDS.items()
        for index in java_domain.getHeuristicsOfType(types.valueOf(name)) or ()
    ]
    return ObjectProblem(lambda solution: solution.cost, create_start), heuristics


def run_markov_search(domain, instance, seed, seconds, learning="markov"):
    problem, heuristics = wrap_domain(load_domain(domain, instance, seed))
    search = MarkovSearch(heuristics, learning=learning)
    return minimize(problem, search, ("time", seconds), seed=seed).F[0]


def run_lean_gihh(domain, instance, seed, seconds):
    java_domain = load_domain(domain, instance, seed)
    peer = jpype.JClass("leangihh.LeanGIHH")(seed)
    peer.setTimeLimit(int(1000 * seconds))
    peer.loadProblemDomain(java_domain)
    peer.run()
    return float(java_domain.getBestSolutionValue())
