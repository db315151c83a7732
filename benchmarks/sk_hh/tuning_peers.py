"""Optuna, irace and SMAC on the tuning scenarios.

Each starts from the defaults, caps runs adaptively, respects conditions and forbidden
combinations, and gets the same budget in summed run costs. irace needs `Rscript` on the PATH.
"""

import json
import math
import subprocess
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, geometric_mean
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import pandas as pd
import typer
from ConfigSpace import CategoricalHyperparameter, Configuration, ConfigurationSpace
from ConfigSpace.exceptions import ForbiddenValueError
from ConfigSpace.hyperparameters import Hyperparameter, IntegerHyperparameter
lazy import optuna
lazy import smac
lazy from smac.acquisition.function import EI
lazy from smac.model.random_forest import RandomForest
lazy from smac.runhistory import TrialValue
lazy from smac.runhistory.encoder import RunHistoryLogScaledEncoder

from benchmarks.common import CACHE, print_table
from benchmarks.sk_hh.tuning_scenarios import DEVELOPMENT, HELD_OUT, Scenario, load_scenario
from benchmarks.sk_hh.tuning_scenarios.scenario import CUTOFF_FACTOR, TIMEOUT_PENALTY
from benchmarks.sk_hh.tuning_scenarios.spaces import convert_to_parameters
from hh_core.io.atomic import replace_files

type Parameters = dict[str, Any]
type Costs = dict[str, float]  # by instance

RESULT_DIRECTORY = CACHE / "tuning_peers"
CAPPING_SLACK = 1.5

# The target runner writes a request to stdout and reads its cost from stdin.
IRACE_SCRIPT = """
library(irace)
replies <- file("stdin", "r")
send <- function(kind, ...) {
  cat(kind, sapply(c(...), format, digits = 15), "\\n")
  flush(stdout())
}
parameters <- readParameters("parameters.txt", digits = 14)
run_target <- function(experiment, scenario) {
  bound <- if (is.null(experiment$bound)) Inf else experiment$bound
  send("RUN", experiment$instance, bound, experiment$configuration[parameters$names])
  cost <- as.numeric(readLines(replies, 1))
  list(cost = cost, time = min(cost, bound))
}
elites <- irace(list(
  parameters = parameters, targetRunner = run_target, instances = readLines("instances.txt"),
  configurationsFile = "defaults.txt", deterministic = TRUE, logFile = "", quiet = TRUE, %s
))
send("BEST", elites[1, parameters$names])
"""


@dataclass
class Evaluator:
    """Runs the solver and keeps the budget. Work is in units of the mean default run."""

    scenario: Scenario
    budget: float
    spent: float = 0
    run_count: int = 0

    @property
    def is_exhausted(self) -> bool:
        return self.spent >= self.budget

    @cached_property
    def objective_scale(self) -> float:
        return self.scenario.solve(self.scenario.training[0], **self.scenario.defaults)

    def run_solver(self, instance: str, parameters: Parameters, limit: float) -> float:
        """Return the scaled objective, or the work, which is inf above `limit`."""
        self.run_count += 1
        if self.scenario.is_quality:
            self.spent += 1
            objective = self.scenario.solve(instance, **parameters)
            return min(objective / self.objective_scale, TIMEOUT_PENALTY)
        unit = self.scenario.mean_default_cost
        work = self.scenario.solve(instance, limit * unit, **parameters) / unit
        self.spent += min(work, limit)
        return work

    def run_capped(
        self, instance: str, parameters: Parameters, costs: Costs, incumbent_costs: Costs
    ) -> bool:
        """Add a run to a challenger's `costs`, and return whether adaptive capping stopped it.

        The challenger may spend `CAPPING_SLACK` times the incumbent's cost on the same instances,
        plus one mean run of the incumbent. A run that is stopped counts twice its limit.
        """
        limit, incumbent_cost = CUTOFF_FACTOR, incumbent_costs.get(instance)
        if incumbent_cost is not None:
            shared = [name for name in costs if name in incumbent_costs]
            surplus = sum(CAPPING_SLACK * incumbent_costs[name] - costs[name] for name in shared)
            allowance = surplus + CAPPING_SLACK * incumbent_cost + fmean(incumbent_costs.values())
            limit = min(limit, max(allowance, incumbent_cost))
        cost = self.run_solver(instance, parameters, limit)
        costs[instance] = TIMEOUT_PENALTY * limit if math.isinf(cost) else cost
        return math.isinf(cost) and limit < CUTOFF_FACTOR


def suggest_parameters(trial: optuna.Trial, space: ConfigurationSpace) -> Parameters:
    parameters: Parameters = {}
    for name, domain in space.items():  # in topological order
        conditions = space.parent_conditions_of[name]
        if not all(parameters.get(item.parent.name) in item.values for item in conditions):
            continue
        if isinstance(domain, CategoricalHyperparameter):
            parameters[name] = trial.suggest_categorical(name, domain.choices)
        else:
            is_integer = isinstance(domain, IntegerHyperparameter)
            suggest = trial.suggest_int if is_integer else trial.suggest_float
            parameters[name] = suggest(name, domain.lower, domain.upper, log=domain.log)
    return parameters


def tune_with_optuna(evaluator: Evaluator, seed: int) -> Parameters:
    """Multivariate TPE with `WilcoxonPruner`, on as many instances as 5% of the budget buys."""
    scenario, rng = evaluator.scenario, np.random.default_rng(seed)
    instances = rng.permutation(scenario.training)[: int(evaluator.budget / 20)].tolist()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(multivariate=True, group=True, seed=seed),
        pruner=optuna.pruners.WilcoxonPruner(p_threshold=0.1),
    )
    study.enqueue_trial(scenario.defaults)
    incumbent, incumbent_costs = scenario.defaults, {}
    while not evaluator.is_exhausted:
        trial = study.ask()
        parameters = suggest_parameters(trial, scenario.space)
        try:
            Configuration(scenario.space, parameters)
        except ForbiddenValueError:
            study.tell(trial, math.inf)
            continue
        costs: Costs = {}
        for index in rng.permutation(len(instances)).tolist():
            is_capped = evaluator.run_capped(instances[index], parameters, costs, incumbent_costs)
            trial.report(costs[instances[index]], index)
            if is_capped or trial.should_prune() or evaluator.is_exhausted:
                break
        value = fmean(costs.values())
        if len(costs) < len(instances):
            # A pruned trial returns an estimate, as Optuna's tutorial advises. This one is paired,
            # and never replaces the best trial.
            ratio = value / fmean(incumbent_costs[name] for name in costs)
            value = study.best_value * max(ratio, 1.001)
        study.tell(trial, value)
        if study.best_trial.number == trial.number:
            incumbent, incumbent_costs = parameters, costs
    return incumbent


def tune_with_smac(evaluator: Evaluator, seed: int) -> Parameters:
    """`AlgorithmConfigurationFacade` with a model of log cost, as is usual for runtimes.

    SMAC 2.4's own capping subtracts the incumbent's total cost from its per-run cutoff, which
    soon reaches zero, so `run_capped` replaces it.
    """
    space, instances = evaluator.scenario.space, evaluator.scenario.training
    features = {name: [index] for index, name in enumerate(instances)}  # as SMAC advises
    with TemporaryDirectory() as output_directory:
        settings = smac.Scenario(
            space,
            output_directory=Path(output_directory),
            deterministic=True,
            instances=instances,
            instance_features=features,
            n_trials=10**6,
            seed=seed,
        )
        facade = smac.AlgorithmConfigurationFacade(
            settings,
            lambda config, instance, seed: math.nan,  # not called under ask and tell
            model=RandomForest(
                space, n_trees=10, max_depth=20, log_y=True, instance_features=features, seed=seed
            ),
            acquisition_function=EI(log=True),
            runhistory_encoder=RunHistoryLogScaledEncoder(settings),
            logging_level=False,
        )
        costs: dict[Configuration, Costs] = {}
        while not evaluator.is_exhausted:
            trial = facade.ask()
            trial_costs = costs.setdefault(trial.config, {})
            incumbent_costs = costs.get(facade.intensifier.get_incumbent(), {})
            parameters = convert_to_parameters(trial.config)
            evaluator.run_capped(trial.instance, parameters, trial_costs, incumbent_costs)
            facade.tell(trial, TrialValue(trial_costs[trial.instance]), save=False)
        return convert_to_parameters(facade.intensifier.get_incumbent())


def format_irace_value(domain: Hyperparameter, value: Any) -> str:
    """Return a number, a category's index, or NA for an inactive parameter."""
    if value is None:
        return "NA"
    is_categorical = isinstance(domain, CategoricalHyperparameter)
    return f'"{domain.choices.index(value)}"' if is_categorical else str(value)


def parse_irace_values(space: ConfigurationSpace, words: list[str]) -> Parameters:
    parameters = {}
    for (name, domain), word in zip(space.items(), words, strict=True):
        if word == "NA":
            continue
        if isinstance(domain, CategoricalHyperparameter):
            parameters[name] = domain.choices[int(word)]
        else:
            is_integer = isinstance(domain, IntegerHyperparameter)
            parameters[name] = round(float(word)) if is_integer else float(word)
    return parameters


def format_irace_space(space: ConfigurationSpace) -> str:
    lines = []
    for name, domain in space.items():
        if isinstance(domain, CategoricalHyperparameter):
            kind, values = "c", domain.choices
        else:
            kind = "i" if isinstance(domain, IntegerHyperparameter) else "r"
            kind, values = kind + ",log" * domain.log, (domain.lower, domain.upper)
        line = f'{name} "" {kind} ({format_irace_list(domain, values)})'
        for item in space.parent_conditions_of[name]:  # at most one
            line += f" | {item.parent.name} %in% c({format_irace_list(item.parent, item.values)})"
        lines.append(line)
    if space.forbidden_clauses:
        lines.append("[forbidden]")
    lines.extend(
        " & ".join(
            f"({item.hyperparameter.name} == {format_irace_value(item.hyperparameter, item.value)})"
            for item in clause.components
        )
        for clause in space.forbidden_clauses
    )
    return "\n".join(lines)


def format_irace_list(domain: Hyperparameter, values: Any) -> str:
    return ", ".join(format_irace_value(domain, value) for value in values)


def tune_with_irace(evaluator: Evaluator, seed: int) -> Parameters:
    """Elitist irace with capping.

    Its default number of survivors needs a budget of over 700 runs for 40 parameters, so it is
    lowered. `nbIterations` stays unset, or irace would stop with most of `maxTime` unspent.
    """
    scenario, space = evaluator.scenario, evaluator.scenario.space
    options = f"seed = {seed + 1}, minNbSurvival = 3, " + (
        f"maxExperiments = {evaluator.budget}"
        if scenario.is_quality
        else f"maxTime = {evaluator.budget}, capping = TRUE, boundMax = {CUTOFF_FACTOR}, "
        f"boundPar = {TIMEOUT_PENALTY}, boundDigits = 3, minMeasurableTime = 0.001"
    )
    defaults = [format_irace_value(space[name], scenario.defaults.get(name)) for name in space]
    files = {
        "tune.R": IRACE_SCRIPT % options,
        "parameters.txt": format_irace_space(space),
        "defaults.txt": f"{' '.join(space)}\n{' '.join(defaults)}",
        "instances.txt": "\n".join(scenario.training),
    }
    with TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text + "\n", encoding="utf-8")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with (
            subprocess.Popen(["Rscript", "tune.R"], cwd=directory, text=True, **pipes) as process,
            ExitStack() as stack,
        ):
            stack.callback(process.kill)  # a forked worker may hold its stdin open
            for line in process.stdout:
                match line.split():
                    case ["RUN", instance, bound, *words]:
                        parameters = parse_irace_values(space, words)
                        cost = evaluator.run_solver(instance, parameters, float(bound))
                        print(min(cost, float(bound)), file=process.stdin, flush=True)
                    case ["BEST", *words]:
                        return parse_irace_values(space, words)
    raise RuntimeError(f"irace returned no configuration for {scenario.name}; see its stderr")


PEERS = {"optuna": tune_with_optuna, "irace": tune_with_irace, "smac": tune_with_smac}


def tune_with_peer(
    peer: str, scenario: Scenario, budget_in_default_runs: int, seed: int
) -> Parameters:
    """Return the active parameters of the configuration that `peer` recommends."""
    return PEERS[peer](Evaluator(scenario, budget_in_default_runs), seed)


def measure_peer(peer: str, scenario_name: str, budget: int, seed: int) -> dict[str, Any]:
    """Return one row of `load_peer_results`, tuning only if it is not cached."""
    path = RESULT_DIRECTORY / f"{peer}_{scenario_name}_{budget}_{seed}.json"
    if not path.exists():
        evaluator = Evaluator(load_scenario(scenario_name), budget)
        parameters = PEERS[peer](evaluator, seed)
        result = {
            "peer": peer,
            "scenario": scenario_name,
            "budget": budget,
            "seed": seed,
            "speedup": evaluator.scenario.measure_speedup(parameters),
            "spent": evaluator.spent,
            "run_count": evaluator.run_count,
            "parameters": parameters,
        }
        RESULT_DIRECTORY.mkdir(parents=True, exist_ok=True)
        replace_files({path: json.dumps(result).encode()})
    return json.loads(path.read_bytes())


def load_peer_results() -> pd.DataFrame:
    """Return the cached results, one row for each peer, scenario, budget and seed."""
    paths = sorted(RESULT_DIRECTORY.glob("*.json"))
    return pd.DataFrame([json.loads(path.read_bytes()) for path in paths])


def main(
    peers: Annotated[list[str], typer.Option("--peer")] = tuple(PEERS),
    scenarios: Annotated[list[str], typer.Option("--scenario")] = HELD_OUT + DEVELOPMENT,
    budget: Annotated[int, typer.Option(help="In mean runs of the defaults.")] = 400,
    seed_count: int = 3,
) -> None:
    for seed in range(seed_count):
        for scenario_name in scenarios:
            for peer in peers:
                result = measure_peer(peer, scenario_name, budget, seed)
                print(f"{peer} {scenario_name} seed {seed}: {result['speedup']:.2f}", flush=True)
    speedups = load_peer_results().groupby(["scenario", "budget", "peer"])["speedup"]
    table = speedups.agg(geometric_mean=geometric_mean, worst="min", seed_count="count")
    print_table("Speedup over the defaults on the test instances", table)
