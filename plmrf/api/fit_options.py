"""The options of `fit`: as the user gave them, and as a plan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from plmrf.api.options import ModelSource
from plmrf.core.arrays import Shape
from plmrf.core.options import Method
from plmrf.models.model import Model
from plmrf.mrf.structure import Structure


@dataclass(frozen=True, slots=True, kw_only=True)
class FitOptions:
    """As the user gave them. None takes the value of the `init` model if there is one, and else the default."""

    parameters: str | None = None
    neighbours: int | None = None
    radius: float | None = None
    offsets: Sequence[Sequence[int]] | None = None
    long_offsets: Sequence[int] | None = None
    boundary: str | None = None
    field: bool | None = None
    ridge: float | Sequence[float] | None = None
    components: int | None = None
    auto: bool = False
    cliques: str | None = None
    dimensions: int | None = None
    block: str | Sequence[int] | None = None
    cd_steps: int | None = None
    method: str | None = None
    init: ModelSource | None = None

    @property
    def ridges(self) -> list[Any]:
        return [] if self.ridge is None else list(self.ridge) if np.ndim(self.ridge) else [self.ridge]  # type: ignore[arg-type]

    @property
    def has_offsets(self) -> bool:
        return self.offsets is not None and len(self.offsets) > 0

    @property
    def has_neighbourhood(self) -> bool:
        return self.has_offsets or any(value is not None for value in (self.neighbours, self.radius, self.init))

    @property
    def needs_selection(self) -> bool:
        return self.auto or len(self.ridges) > 1


@dataclass(frozen=True, slots=True, kw_only=True)
class FitPlan:
    """The validated options, with every default filled in."""

    structure: Structure
    method: Method
    ridge: float
    components_per_label: int = 1
    block_shape: Shape = ()
    sweep_count: int = 1
    is_from_slices: bool = False
    prefers_equilibrium: bool = False  # Short runs give way to the likelihood where chains mix quickly.
    is_mixture: bool = False  # of components or of labels
    initial_model: Model | None = None
    requires_all_offsets: bool = False  # An offset that the user listed must join a pair of pixels.
