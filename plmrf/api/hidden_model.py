"""The model that `denoise` uses: the parts that the user fixed, and estimates of the rest."""

import copy
import math

from plmrf.api.remedies import explain_fit_errors
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic, describe_failures
from plmrf.core.errors import InputError, OptionError
from plmrf.core.options import Decoding, Parameters
from plmrf.data.batch import Batch
from plmrf.data.dataset import Dataset
from plmrf.data.observations import Observations
from plmrf.data.tiles import sample_tiles
from plmrf.estimation.class_evidence import explains_correlation, is_bimodal, is_clean, is_spatially_correlated
from plmrf.estimation.hidden import HiddenFit, NoiseSpec, fit_hidden_field, fit_noise, select_observed
from plmrf.models.document import Document
from plmrf.models.model import Model
from plmrf.models.noise import FlipNoise, GaussianNoise, Noise
from plmrf.models.partitions import PartitionCache
from plmrf.mrf.cliques import build_pairs, list_offsets
from plmrf.mrf.structure import Structure

# Further pixels would barely improve so few estimates, so larger data is represented by evenly spaced tiles.
_MAX_FIT_PIXELS, _MAX_NOISE_FIT_PIXELS, _TILE_SITES = 2**19, 2**16, 2**14
_MAX_FLIP_RATE_SUM = 0.9  # At 1, the values say nothing about the classes.
_PRIOR_RADII = frozendict({2: 3, 3: 2})


def fit_hidden_model(
    dataset: Dataset,
    observations: Observations,
    prior: Model | None,
    level: float | None,
    method: Decoding,
    context: RunContext,
) -> tuple[Model, tuple[Diagnostic, ...]]:
    spec, shape = _build_noise_spec(dataset, observations, prior, level), observations.batches[0].shape
    if prior and spec.fixed:
        return _attach_noise(prior, spec.fixed), ()
    batches = _select_batches(observations.batches, prior)
    values = [batch.pixels for batch in batches]
    if not (spec.is_grey or spec.fixed) and is_clean(batches):
        spec = copy.replace(spec, fixed=FlipNoise(rates=(0, 0)))
    has_two_modes = spec.is_grey and (bool(spec.fixed) or is_bimodal(batches))
    observed_values = select_observed(batches, values)
    if not spec.fixed and not (observed_values.size and observed_values.min() < observed_values.max()):
        raise _build_no_classes_error(dataset, "it is constant")
    if not (prior or spec.fixed or has_two_modes or is_spatially_correlated(batches, values)):
        raise _build_no_classes_error(dataset, "neighbouring pixels are not positively correlated")
    with explain_fit_errors(dataset):
        if prior:
            fit = fit_noise(
                batches, prior.distribution, spec, PartitionCache(prior.log_partitions, context, is_required=True)
            )
        else:
            fit = fit_hidden_field(batches, _build_structure(len(shape), dataset, method), spec, context)
    _check_classes(dataset, batches, fit, has_two_modes=has_two_modes or bool(prior))
    if prior:
        return _attach_noise(prior, fit.noise), fit.failures
    record = {"method": "stochastic EM", "converged": not fit.failures}
    record |= {"problem": describe_failures(fit.failures)} if fit.failures else {}
    document = Document(distribution=fit.distribution, data={"shape": list(shape)}, fit=record, noise=fit.noise)
    return Model(document, "the estimated model"), fit.failures


def _build_noise_spec(
    dataset: Dataset, observations: Observations, prior: Model | None, level: float | None
) -> NoiseSpec:
    if observations.is_grey and level == 0:
        raise OptionError(f"{dataset.title} is grey, so --noise is a standard deviation, and must be above 0.")
    if level is not None and not observations.is_grey:
        if level >= 0.5:
            raise OptionError(
                f"{dataset.title} is binary, so --noise is a flip rate, and must be below 0.5, got {level:g}."
            )
        return NoiseSpec(is_grey=False, fixed=FlipNoise(rates=(level, level)))
    if prior and prior.noise and level is None:
        if isinstance(prior.noise, GaussianNoise) != observations.is_grey:
            raise InputError(
                f"{prior.name} has {prior.noise.kind} noise, but {dataset.title} is "
                f"{'grey' if observations.is_grey else 'binary'}. Specify --noise, or remove --model."
            )
        return NoiseSpec(is_grey=observations.is_grey, fixed=prior.noise)
    return NoiseSpec(
        is_grey=observations.is_grey, level=level, is_inverted=dataset.config.invert and observations.is_grey
    )


def _select_batches(batches: list[Batch], prior: Model | None) -> list[Batch]:
    max_pixel_count, pixel_count = (
        _MAX_NOISE_FIT_PIXELS if prior else _MAX_FIT_PIXELS,
        sum(batch.pixels.size for batch in batches),
    )
    if pixel_count <= max_pixel_count:
        return batches
    needs_whole_images = prior and (prior.site_shape or len(prior.components) > 1)
    site_count = max(math.prod(batch.shape) for batch in batches) if needs_whole_images else _TILE_SITES
    return sample_tiles(batches, site_count, pixel_count // max_pixel_count)


def _build_structure(ndim: int, dataset: Dataset, method: Decoding) -> Structure:
    """Wider neighbourhoods have negative couplings, which a graph cut cannot take."""
    if method is Decoding.GRAPH_CUT:
        return Structure(cliques=build_pairs(list_offsets(1, ndim), ndim), covariate_names=dataset.covariate_names)
    cliques = build_pairs(list_offsets(_PRIOR_RADII[ndim], ndim), ndim)
    return Structure(cliques=cliques, parameters=Parameters.ISOTROPIC, covariate_names=dataset.covariate_names)


def _check_classes(dataset: Dataset, batches: list[Batch], fit: HiddenFit, *, has_two_modes: bool) -> None:
    if not fit.noise.is_valid or (isinstance(fit.noise, FlipNoise) and sum(fit.noise.rates) > _MAX_FLIP_RATE_SUM):
        raise _build_no_classes_error(dataset, "the estimated classes are alike")
    if isinstance(fit.noise, GaussianNoise) and not (
        has_two_modes or explains_correlation(batches, fit.noise, fit.posteriors)
    ):
        raise _build_no_classes_error(dataset, "its values vary smoothly, with one mode")


def _build_no_classes_error(dataset: Dataset, finding: str) -> InputError:
    return InputError(
        f"{dataset.title} shows no evidence of two classes: {finding}. Check the input, or specify --model and --noise."
    )


def _attach_noise(prior: Model, noise: Noise) -> Model:
    model = Model(Document(distribution=prior.distribution, data=prior.data, fit=prior.fit, noise=noise), prior.name)
    model.log_partitions = prior.log_partitions
    return model
