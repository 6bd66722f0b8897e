"""The choices of enumerated options. This module does not import NumPy, so that `--help` is quick."""

from enum import StrEnum


class Parameters(StrEnum):
    SHARED = "shared"
    ISOTROPIC = "isotropic"
    PER_PIXEL = "per-pixel"


class Boundary(StrEnum):
    FREE = "free"
    PERIODIC = "periodic"
    STATIONARY = "stationary"


class Method(StrEnum):
    PSEUDOLIKELIHOOD = "pseudolikelihood"
    LIKELIHOOD = "likelihood"
    COMPOSITE = "composite"
    PROBABILITY_FLOW = "probability-flow"
    CONTRASTIVE_DIVERGENCE = "contrastive-divergence"
    STOCHASTIC_LIKELIHOOD = "stochastic-likelihood"
    IPF = "ipf"
    SHORT_RUN = "short-run"

    @property
    def is_likelihood(self) -> bool:
        """Whether the method maximises the likelihood."""
        return self in (Method.LIKELIHOOD, Method.STOCHASTIC_LIKELIHOOD, Method.IPF)


class Decoding(StrEnum):
    MARGINAL = "marginal"
    GRAPH_CUT = "graph-cut"
    ICM = "icm"
    MEAN_FIELD = "mean-field"
