"""An ensemble: chains, the field that they target, and the transitions that advance them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from plmrf.core.arrays import Pixels
from plmrf.core.context import RunContext
from plmrf.core.diagnostics import Diagnostic
from plmrf.inference.mcmc.state import ChainState, create_state
from plmrf.inference.mcmc.transitions import GibbsSweeps, Transition, apply_transitions, select_applicable
from plmrf.mrf.field import RandomField


class Ensemble(Protocol):
    @property
    def state(self) -> ChainState:
        """The chains that target the field."""

    def advance_chains(self, step_count: int) -> None: ...

    def diagnose_mixing(self) -> Diagnostic | None:
        """Return a failed test that is specific to the method."""


@dataclass(frozen=True, slots=True)
class PlainEnsemble:
    """One step applies each of `transitions` once."""

    state: ChainState
    field: RandomField
    transitions: Sequence[Transition]

    def advance_chains(self, step_count: int) -> None:
        match self.transitions:
            case [GibbsSweeps(sweep_count=sweep_count)]:  # One call keeps each block in the cache for all its sweeps.
                GibbsSweeps(sweep_count * step_count).update_state(self.state, self.field)
            case _:
                for _ in range(step_count):
                    apply_transitions(self.transitions, self.state, self.field)

    def diagnose_mixing(self) -> None:
        return None


def create_ensemble(
    transitions: Sequence[Transition], field: RandomField, images: Pixels, context: RunContext
) -> Ensemble:
    return PlainEnsemble(create_state(field, images, context), field, select_applicable(transitions, field))
