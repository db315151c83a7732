"""A Bayesian linear model of log cost: an instance effect plus the parameters' effects.

Each parameter has its own prior variance, learned by automatic relevance determination. Capped runs
are right-censored observations (a Tobit likelihood), and outliers are down-weighted (Student's t).
With several clusters of instances, each has its own deviation from the common effects.
"""

import numpy as np
from scipy import linalg, sparse, special

from sk_hh.tuning.features import Effects, FeatureMap

#: Prior standard deviations of a parameter's effect on log cost, and of a cluster's deviation.
PRIOR_SCALE, DEVIATION_SCALE = 0.2, 0.12
#: The prior variance counts as this many observed effects.
PRIOR_WEIGHT = 0.7
#: The prior mean of the effect of leaving a default.
DEFAULT_PREFERENCE = 0.02
INITIAL_NOISE, MIN_NOISE = 0.5, 0.01
STUDENT_DEGREES = 6.0
MIN_CENSORED_WEIGHT = 0.3
#: A run that is predicted to exceed the best by this much has half the weight, since effects add
#: up only near the best configuration.
LOCALITY = 1.0
#: A weight beyond either is not pooled. A slow default is mostly capped, so its z-score is low.
SIGNIFICANT_Z_SCORE, LARGE_WEIGHT = 3.2, 0.18
POOLING_ITERATIONS = 12
MAX_INTERACTION_COUNT, MIN_INTERACTION_Z_SCORE = 12, 4.8
#: Until the main effects have converged, an interaction could stand in for one.
MIN_REFITS_BEFORE_INTERACTIONS = 6


class LogCostModel:
    """`refit` estimates everything from all runs. `add_observation` is a cheap update between."""

    def __init__(self, features: FeatureMap, clusters: np.ndarray) -> None:
        """`clusters` has the cluster of each instance."""
        self.features, self.clusters = features, clusters
        self.cluster_count = int(clusters.max()) + 1
        self.noise, self._refit_count = INITIAL_NOISE, 0
        parameter_count, owners = len(features.grid.names), features.basis_owners
        # Columns: the common effects, each cluster's deviations, then the interactions.
        deviation_count = self.cluster_count if self.cluster_count > 1 else 0
        self._groups = np.concatenate([owners, *[owners + parameter_count] * deviation_count])
        self._base_variances = np.repeat([PRIOR_SCALE, DEVIATION_SCALE], parameter_count) ** 2
        self._variances = self._base_variances.copy()
        self._prior_means = DEFAULT_PREFERENCE * features.distances
        self._best_effects = np.zeros(self.cluster_count)
        empty = np.zeros(0)
        self._solve_weighted(np.zeros((0, len(self._groups))), empty.astype(int), empty, empty)

    def refit(
        self,
        configurations: np.ndarray,
        instances: np.ndarray,
        targets: np.ndarray,
        is_censored: np.ndarray,
        frequencies: np.ndarray,
    ) -> None:
        """Run two steps of iteratively reweighted least squares. `frequencies` are case weights."""
        targets = targets - self._evaluate_prior_mean(configurations)
        design = self._build_design(configurations, instances)
        self._refit_count += 1
        for iteration in range(2):
            counts = np.bincount(instances, minlength=len(self.clusters))
            residuals = np.bincount(instances, targets - design @ self._mean, len(counts))
            is_new = self._instance_weights == 0
            offsets = np.where(is_new, residuals / counts.clip(1), self._get_instance_effects())
            working, weights = self._reweight(design, instances, targets, is_censored, offsets)
            weights *= frequencies
            self._solve_weighted(design, instances, working, weights)
            residuals = working - design @ self._mean - self._get_instance_effects()[instances]
            self._update_variances(residuals, weights, frequencies.sum() - np.count_nonzero(counts))
            has_converged = iteration and self._refit_count > MIN_REFITS_BEFORE_INTERACTIONS
            if has_converged and self._find_interaction(configurations, residuals, weights):
                design = self._build_design(configurations, instances)
                self._solve_weighted(design, instances, working, weights)

    def add_observation(
        self,
        configuration: np.ndarray,
        instance: int,
        target: float,
        is_censored: bool,
        frequency: float,
    ) -> None:
        """Update the sums of squares within the instance, as in Welford's algorithm."""
        instances = np.array([instance])
        design = self._build_design(configuration[None], instances)
        targets = target - self._evaluate_prior_mean(configuration[None])
        offsets, total = self._get_instance_effects(), self._instance_weights[instance]
        offsets[instance] = offsets[instance] if total else targets[0] - design[0] @ self._mean
        (working,), (weight,) = self._reweight(
            design, instances, targets, np.array([is_censored]), offsets
        )
        weight *= frequency
        difference = design[0] - self._instance_rows[instance]
        target_difference = working - self._instance_targets[instance]
        fraction = weight / (total + weight)
        self._gram += np.outer(total * fraction * difference, difference)
        self._moments += total * fraction * target_difference * difference
        self._instance_rows[instance] += fraction * difference
        self._instance_targets[instance] += fraction * target_difference
        self._instance_weights[instance] += weight
        self._factorize()

    def sample_effects(self, cluster: int, rng: np.random.Generator, scale: float) -> Effects:
        """Draw from the posterior, with its standard deviation multiplied by `scale`."""
        normal = rng.standard_normal(len(self._mean))
        deviation = linalg.solve_triangular(self._cholesky, normal, check_finite=False)
        return self._convert_to_effects(self._mean + scale * deviation, cluster)

    def get_effects(self, cluster: int | None, pessimism: float = 0) -> Effects:
        """Return the posterior mean plus `pessimism` standard deviations.

        The cluster None stands for the average instance.
        """
        effects = self._convert_to_effects(self._mean, cluster)
        if not pessimism:
            return effects
        basis, shares = self.features.basis, self._get_block_shares(cluster)
        size = basis.shape[1] * len(shares)
        blocks = self._invert()[:size, :size].reshape(len(shares), -1, len(shares), basis.shape[1])
        covariance = np.einsum("a,aibj,b->ij", shares, blocks, shares)
        deviations = np.sqrt(((basis @ covariance) * basis).sum(axis=1).clip(0))
        return effects._replace(by_level=effects.by_level + pessimism * deviations)

    def pool_variances(self) -> None:
        """Give the groups without a distinct effect one prior variance, by empirical Bayes.

        If their estimates are only noise, that variance and so their effects tend to zero.
        """
        count, groups = len(self._variances), self._groups
        z_scores = np.abs(self._mean) / np.sqrt(np.diag(self._invert()))
        is_distinct = (z_scores > SIGNIFICANT_Z_SCORE) | (np.abs(self._mean) > LARGE_WEIGHT)
        is_pooled = np.bincount(groups, is_distinct, count) == 0
        for _ in range(POOLING_ITERATIONS):
            determined = 1 - np.diag(self._invert()) / self._variances[groups]
            for base in np.unique(self._base_variances):
                members = is_pooled & (self._base_variances == base)
                columns = members[groups]
                variance = (self._mean[columns] ** 2).sum() / max(determined[columns].sum(), 1e-9)
                self._variances[members] = max(variance, 1e-8)
            self._factorize()

    def set_incumbents(self, incumbents: list[np.ndarray]) -> None:
        """Centre the locality weights on each cluster's best configuration."""
        self._best_effects = np.array(
            [
                self.features.evaluate_effects(self.get_effects(cluster), incumbent[None])[0]
                - self._evaluate_prior_mean(incumbent[None])[0]
                for cluster, incumbent in enumerate(incumbents)
            ]
        )

    def predict_instances(self, configuration: np.ndarray) -> np.ndarray:
        """Predict the target on each instance; NaN on one that has had no run."""
        representatives = np.unique(self.clusters, return_index=True)[1]
        rows = np.tile(configuration, (len(representatives), 1))
        effects = self._build_design(rows, representatives) @ self._mean
        predictions = (effects + self._evaluate_prior_mean(rows))[self.clusters]
        return np.where(
            self._instance_weights > 0, predictions + self._get_instance_effects(), np.nan
        )

    def _get_instance_effects(self) -> np.ndarray:
        return self._instance_targets - self._instance_rows @ self._mean

    def _evaluate_prior_mean(self, configurations: np.ndarray) -> np.ndarray:
        return self._prior_means[configurations + self.features.grid.offsets].sum(axis=1)

    def _get_block_shares(self, cluster: int | None) -> np.ndarray:
        """Return the coefficient of the common block of columns, and of each cluster's."""
        if self.cluster_count == 1:
            return np.ones(1)
        sizes = np.bincount(self.clusters) / len(self.clusters)
        return np.r_[1, sizes if cluster is None else np.arange(len(sizes)) == cluster]

    def _convert_to_effects(self, weights: np.ndarray, cluster: int | None) -> Effects:
        basis, shares = self.features.basis, self._get_block_shares(cluster)
        size = basis.shape[1] * len(shares)
        by_level = basis @ (shares @ weights[:size].reshape(len(shares), -1))
        return Effects(by_level + self._prior_means, weights[size:])

    def _build_design(self, configurations: np.ndarray, instances: np.ndarray) -> np.ndarray:
        features = self.features
        blocks = [features.evaluate_columns(features.basis, features.basis_owners, configurations)]
        for cluster in range(self.cluster_count) if self.cluster_count > 1 else ():
            blocks.append(blocks[0] * (self.clusters[instances] == cluster)[:, None])
        return np.hstack([*blocks, features.evaluate_interactions(configurations)])

    def _reweight(
        self,
        design: np.ndarray,
        instances: np.ndarray,
        targets: np.ndarray,
        is_censored: np.ndarray,
        instance_effects: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the working targets and the weights of one Newton step."""
        effects = design @ self._mean
        predictions = effects + instance_effects[instances]
        excess = (effects - self._best_effects[self.clusters[instances]]).clip(0)
        inflation = 1 + (excess / LOCALITY) ** 2
        noise = self.noise * np.sqrt(inflation)
        z_scores = ((targets - predictions) / noise).clip(-1e3, 1e3)
        hazards = np.sqrt(2 / np.pi) / special.erfcx(z_scores.clip(-20) / np.sqrt(2))
        information = np.where(is_censored, hazards * (hazards - z_scores), 1)
        information = information.clip(MIN_CENSORED_WEIGHT, 1)
        scores = np.where(is_censored, hazards, z_scores)
        robustness = (STUDENT_DEGREES + 1) / (STUDENT_DEGREES + scores**2)
        working = np.where(is_censored, predictions + noise * hazards / information, targets)
        return working, information * robustness.clip(0.1) / inflation

    def _solve_weighted(
        self, design: np.ndarray, instances: np.ndarray, targets: np.ndarray, weights: np.ndarray
    ) -> None:
        """Compute the posterior. Centring within each instance eliminates the instance effects."""
        count = len(self.clusters)
        self._instance_weights = np.bincount(instances, weights, count).astype(float)
        totals = self._instance_weights.clip(1e-300)
        membership = sparse.csr_array(
            (weights / totals[instances], (instances, np.arange(len(instances)))),
            (count, len(instances)),
        )
        self._instance_rows, self._instance_targets = membership @ design, membership @ targets
        centred = (design - self._instance_rows[instances]) * np.sqrt(weights)[:, None]
        self._gram = centred.T @ centred
        self._moments = centred.T @ (
            (targets - self._instance_targets[instances]) * np.sqrt(weights)
        )
        self._factorize()

    def _factorize(self) -> None:
        precision = self._gram / self.noise**2
        precision[np.diag_indices_from(precision)] += 1 / self._variances[self._groups]
        self._cholesky = linalg.cholesky(precision, overwrite_a=True, check_finite=False)
        moments = self._moments / self.noise**2
        self._mean = linalg.cho_solve((self._cholesky, False), moments, check_finite=False)

    def _invert(self) -> np.ndarray:
        return linalg.cho_solve(
            (self._cholesky, False), np.eye(len(self._mean)), check_finite=False
        )

    def _update_variances(
        self, residuals: np.ndarray, weights: np.ndarray, degrees_of_freedom: float
    ) -> None:
        """Apply MacKay's evidence updates to the prior variances and to the noise."""
        count = len(self._variances)
        determined = 1 - np.diag(self._invert()) / self._variances[self._groups]
        squares = np.bincount(self._groups, self._mean**2, count)
        self._variances = (squares + PRIOR_WEIGHT * self._base_variances) / (
            np.bincount(self._groups, determined, count) + PRIOR_WEIGHT
        )
        freedom = max(degrees_of_freedom - determined.sum(), 0)
        variance = (weights @ residuals**2 + INITIAL_NOISE**2) / (freedom + 1)
        self.noise = max(float(np.sqrt(variance)), MIN_NOISE)
        self._factorize()

    def _find_interaction(
        self, configurations: np.ndarray, residuals: np.ndarray, weights: np.ndarray
    ) -> bool:
        """Add the product of two indicators that correlates most with the residuals, if any."""
        features, owners = self.features, self.features.indicator_owners
        if len(features.interactions) >= MAX_INTERACTION_COUNT or not len(owners):
            return False
        values = features.evaluate_columns(features.indicators, owners, configurations)
        values -= weights @ values / weights.sum()
        covariances = (values.T * (weights * residuals)) @ values
        variances = (values.T**2 * weights) @ values**2
        z_scores = np.abs(covariances) / (self.noise * np.sqrt(variances + 0.1))
        z_scores[np.greater_equal.outer(owners, owners)] = 0
        z_scores[tuple(features.interactions.T)] = 0
        if z_scores.max() < MIN_INTERACTION_Z_SCORE:
            return False
        features.add_interaction(*divmod(int(z_scores.argmax()), len(owners)))
        self._groups = np.append(self._groups, len(self._variances))
        self._base_variances = np.append(self._base_variances, PRIOR_SCALE**2)
        self._variances = np.append(self._variances, PRIOR_SCALE**2)
        return True
