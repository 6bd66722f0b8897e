"""How often θ ± 1.96 standard errors contains the true θ. Run `make coverage`."""

import itertools
import sys

import numpy as np

import plmrf
from benchmarks.harness import flatten_theta
from plmrf.core.context import RunContext
from plmrf.inference.mcmc.state import create_state
from plmrf.inference.mcmc.transitions import GibbsSweeps
from plmrf.mrf.theta import Domain

REPLICATE_COUNT, REPLICATES_PER_BATCH = 1000, 50
H, BETA = 0.01, 0.1
# The image count, the side, and whether the images are successive frames of one chain.
DESIGNS = {
    "one 64×64 image": (1, 64, False),
    "5 of 28×28": (5, 28, False),
    "200 of 28×28": (200, 28, False),
    "2,000 frames of one chain": (2000, 28, True),
}


def generate_datasets(model, image_count, side, is_chain, covariates):
    for seed in range(REPLICATE_COUNT // REPLICATES_PER_BATCH):
        count = REPLICATES_PER_BATCH * (1 if is_chain else image_count)
        frames = [plmrf.sample(model, count, shape=(side, side), covariates=covariates, seed=seed)]
        if is_chain:
            rasters = {name: values[None] for name, values in covariates.items()}
            field = model.theta.build_field(Domain(lattice=model.build_lattice((side, side), ""), covariates=rasters))
            state = create_state(field, frames[0], RunContext(seed=REPLICATE_COUNT + seed))
            for _ in range(image_count - 1):
                GibbsSweeps(1).update_state(state, field)
                frames.append(state.get_images())
        yield from np.stack(frames, axis=1).reshape(REPLICATES_PER_BATCH, image_count, side, side)


def compute_naive_errors(images, covariates, theta):
    """Return the standard errors of logistic regression, from the information of up to 50 images."""
    subset = images[:: max(1, len(images) // 50)]
    spins = np.pad(2.0 * subset - 1, [(0, 0), (1, 1), (1, 1)])
    sums = spins[:, 1:-1, 2:] + spins[:, 1:-1, :-2], spins[:, 2:, 1:-1] + spins[:, :-2, 1:-1]
    design = np.reshape(np.broadcast_arrays(1.0, *sums, *covariates.values()), (len(theta), -1))
    information = design / np.cosh(theta @ design) ** 2 @ design.T * len(images) / len(subset)
    return np.sqrt(np.diag(np.linalg.inv(information)))


def estimate_parameters(images, covariates):
    model = plmrf.fit(images, covariates=covariates, jobs=1)
    theta = flatten_theta(model.theta)
    errors = flatten_theta(model.standard_errors) if model.standard_errors else theta * np.nan
    return theta, errors, compute_naive_errors(images, covariates, theta)


def main():
    print("| data | true J | h | J across | J down | β | naive J | no error given |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    is_valid = True
    for (name, design), J, has_covariate in itertools.product(DESIGNS.items(), (0.2, 0.4), (False, True)):
        side = design[1]
        slope = np.linspace(-1, 1, side) + np.random.default_rng(0).normal(0, 0.7, (side, side))
        covariates = {"x": slope} if has_covariate else {}
        model = plmrf.Model({"theta": {"h": H, "J": [J, J], "covariates": dict.fromkeys(covariates, BETA)}})
        estimates = [
            estimate_parameters(images, covariates) for images in generate_datasets(model, *design, covariates)
        ]
        theta, errors, naive_errors = np.stack(estimates, axis=1)
        deviations, has_errors = np.abs(theta - flatten_theta(model.theta)), ~np.isnan(errors[:, 0])
        coverage = (deviations <= 1.96 * errors)[has_errors].mean(axis=0)
        naive_coverage = (deviations <= 1.96 * naive_errors)[:, 1:3].mean()
        is_valid &= coverage.min() >= 0.92 and coverage[1:].max() <= 0.97 and naive_coverage < 0.92
        cells = [f"{share:.1%}" for share in coverage] + [""] * (not has_covariate)
        print(f"| {name} | {J} | {' | '.join(cells)} | {naive_coverage:.1%} | {np.sum(~has_errors)} |", flush=True)
    if not is_valid:
        sys.exit("Expected a coverage of 92-97% for J and β, at least 92% for h, and less for the naive J.")


if __name__ == "__main__":
    main()
