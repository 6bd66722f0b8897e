"""The table of a fit's iterations."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from plmrf.estimation.base import FitProblem, Iterate
from plmrf.mrf.parameterisation import TiedParameterisation
lazy from plmrf.io.tables import write_table


@contextmanager
def record_trace(path: str | None) -> Iterator[Callable[[FitProblem, Iterate], None]]:
    """Yield an observer of iterates. Their table is written on exit, also after a failure, which it may explain."""
    rows: list[dict[str, float]] = []

    def add_row(problem: FitProblem, iterate: Iterate) -> None:
        if not path:
            return
        row = {"iteration": len(rows), "residual": iterate.residual, "tolerance": iterate.tolerance}
        row["objective"] = np.nan if iterate.objective is None else iterate.objective
        if isinstance(problem.parameterisation, TiedParameterisation) and not iterate.components:
            row |= zip(map(problem.parameterisation.get_parameter_name, range(len(iterate.theta))), iterate.theta)
        rows.append(row)

    try:
        yield add_row
    finally:
        if path and rows:
            write_table(path, [{name: np.array([row[name] for row in rows]) for name in rows[0]}])
