"""What a model is, apart from the values of its parameters."""

from dataclasses import dataclass

from plmrf.core.arrays import Shape
from plmrf.core.options import Boundary, Parameters
from plmrf.mrf.cliques import Cliques
from plmrf.mrf.lattice import Lattice


@dataclass(frozen=True, slots=True, kw_only=True)
class Structure:
    cliques: Cliques
    parameters: Parameters = Parameters.SHARED
    boundary: Boundary = Boundary.FREE
    has_bias: bool = True
    covariate_names: tuple[str, ...] = ()

    @property
    def ndim(self) -> int:
        """The dimension of the cliques, of which there must be at least one."""
        return len(self.cliques[0][0])

    @property
    def is_stationary(self) -> bool:
        return self.boundary is Boundary.STATIONARY

    def build_lattice(self, shape: Shape) -> Lattice:
        return Lattice(shape, self.cliques, self.boundary is Boundary.PERIODIC)
