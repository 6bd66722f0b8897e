"""The joint log probability of images and components, from which likelihoods and posteriors follow."""

from dataclasses import dataclass

import numpy as np

from plmrf.core.arrays import Floats, Spins, normalise_log_weights, split_range
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import raise_for_failures
from plmrf.core.parallel import map_ordered
from plmrf.data.batch import Batch
from plmrf.inference.evidence import estimate_log_evidence
from plmrf.models.base import Distribution
from plmrf.models.partitions import PartitionCache
from plmrf.mrf.field import RandomField
from plmrf.mrf.theta import Domain

_FEATURES_PER_PART = 2**22
# With more coefficients than this, products are in float32. Their error of 10⁻³ is below that of an annealed log Z.
_MAX_DOUBLE_COEFFICIENTS = 2**16
_NEGLIGIBLE_POSTERIOR = 1e-3


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class LogJoint:
    values: Floats  # (image_count, component_count): log p(image, component)
    errors: Floats  # broadcasts against `values`


def build_domain(distribution: Distribution, batch: Batch) -> Domain:
    return Domain(
        lattice=distribution.structure.build_lattice(batch.shape), mask=batch.mask, covariates=batch.covariates
    )


def build_fields(distribution: Distribution, domain: Domain) -> list[RandomField]:
    return [component.theta.build_field(domain) for component in distribution.components]


def get_log_weights(distribution: Distribution) -> Floats:
    weights = np.array([component.weight for component in distribution.components])
    return np.log(weights / weights.sum())


def compute_log_priors(
    distribution: Distribution, domain: Domain, partitions: PartitionCache, images: range | None = None
) -> LogJoint:
    """Return log weight − log Z, for each field of `domain`."""
    log_z, errors = partitions.solve_immediately(build_fields(distribution, domain), images)
    return LogJoint(values=get_log_weights(distribution) - log_z.T, errors=errors.T)


def compute_log_joint(
    distribution: Distribution,
    batch: Batch,
    partitions: PartitionCache,
    context: RunContext,
    *,
    is_precise: bool = True,
) -> LogJoint:
    """Unobserved pixels are summed over: to the precision of log Z if `is_precise`, and else to that of a posterior."""
    domain, spins, image_count = build_domain(distribution, batch), batch.compute_spins(), len(batch.pixels)
    priors = compute_log_priors(
        distribution, domain, partitions, range(batch.first_index, batch.first_index + image_count)
    )
    values = _compute_log_potentials(distribution, domain, spins, context.jobs) + priors.values
    if not len(incomplete := np.flatnonzero(batch.is_incomplete)):
        return LogJoint(values=values, errors=priors.errors)
    log_priors, errors = (np.broadcast_to(array, values.shape).copy() for array in (priors.values, priors.errors))
    fields = build_fields(distribution, domain.take_fields(incomplete))
    log_odds = np.where(spins[incomplete], np.copysign(np.inf, spins[incomplete]), 0)
    evidence = estimate_log_evidence(fields, log_priors[incomplete], log_odds, context)
    raise_for_failures("The sum over the unobserved pixels", evidence.failures, "Try smaller images with --tile")
    if is_precise:
        rows, components = np.nonzero(normalise_log_weights(evidence.values)[0] > _NEGLIGIBLE_POSTERIOR)
        clamped = [
            fields[k].take_fields([row]).clamp_sites(spins[incomplete[[row]]])
            for row, k in zip(rows.tolist(), components.tolist())
        ]
        log_z, log_z_errors = partitions.solve_immediately(clamped)
        evidence.values[rows, components] = log_z[:, 0] + log_priors[incomplete[rows], components]
        evidence.errors[rows, components] = log_z_errors[:, 0]
    values[incomplete] = evidence.values
    errors[incomplete] += evidence.errors
    return LogJoint(values=values, errors=errors)


def _compute_log_potentials(distribution: Distribution, domain: Domain, spins: Spins, jobs: int) -> Floats:
    """Return (image_count, component_count), as one matrix product of the features with every θ."""
    thetas, lattice = [component.theta for component in distribution.components], domain.lattice
    coefficients = np.array([theta.coefficients.ravel() for theta in thetas]).T
    coefficients = coefficients.astype(np.float32 if coefficients.size > _MAX_DOUBLE_COEFFICIENTS else float)

    def multiply_features(part: slice) -> Floats:
        if not thetas[0].site_shape:
            return lattice.sum_terms(spins[part]) @ coefficients
        terms = np.stack([*lattice.iterate_terms(spins[part])], axis=1, dtype=coefficients.dtype)
        return terms.reshape(len(terms), -1) @ coefficients

    parts = split_range(len(spins), _FEATURES_PER_PART // (lattice.site_count * (1 + len(lattice.cliques))))
    potentials = np.concatenate([*map_ordered(multiply_features, parts, jobs)], dtype=float)
    for name in distribution.structure.covariate_names:
        sums = (spins * domain.covariates[name]).reshape(len(spins), -1).sum(axis=1)
        potentials += np.outer(sums, [theta.covariates[name] for theta in thetas])
    return potentials
