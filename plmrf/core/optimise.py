"""Newton's method, conjugate gradients and L-BFGS, for concave objectives.

SciPy's versions are slow to import, and its L-BFGS takes neither a preconditioner nor a noise tolerance.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from plmrf.core.arrays import Floats

type LinearMap = Callable[[Floats], Floats]
# From a position and its gradient to an approximate inverse of the negated Hessian.
type Preconditioner = Callable[[Floats, Floats], LinearMap]

_MAX_NEWTON_STEP, _MAX_LBFGS_STEP = 4.0, 1.0
_LBFGS_MEMORY, _MAX_BACKTRACK_COUNT, _BACKTRACK_FACTOR = 60, 8, 0.3


class QuadraticModel(Protocol):
    """An objective's second-order expansion at one position."""

    @property
    def value(self) -> float: ...

    @property
    def gradient(self) -> Floats: ...

    def solve_step(self) -> Floats: ...


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Point:
    position: Floats
    value: float
    gradient: Floats
    step: Floats  # the full next step

    @property
    def gain(self) -> float:
        """The predicted increase of the objective under `step`."""
        return float(self.gradient @ self.step) / 2

    @property
    def step_length(self) -> float:
        return float(np.abs(self.step).max(initial=0))


def iterate_newton[Model: QuadraticModel](
    expand_objective: Callable[[Floats], Model], position: Floats
) -> Iterator[tuple[Point, Model]]:
    """Yield the iterates of damped Newton ascent. The variables should have scales near 1."""
    model = expand_objective(position)
    while True:
        point = Point(position=position, value=model.value, gradient=model.gradient, step=model.solve_step())
        yield point, model
        step = point.step * min(1.0, _MAX_NEWTON_STEP / point.step_length)
        while (model := expand_objective(position + step)).value < point.value - 1e-12 * abs(point.value):
            step = step / 2
        position = position + step


def solve_conjugate_gradients(multiply: LinearMap, target: Floats, precondition: LinearMap, tolerance: float) -> Floats:
    """Solve `multiply(x) = target` for a positive definite map, to a relative `tolerance`."""
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    squared_norm = residual @ direction
    final_squared_norm = squared_norm * tolerance**2
    for _ in range(10 * len(target)):
        product = multiply(direction)
        curvature = direction @ product
        if squared_norm <= final_squared_norm or curvature <= 0:
            break
        solution += squared_norm / curvature * direction
        residual -= squared_norm / curvature * product
        preconditioned = precondition(residual)
        squared_norm, previous_squared_norm = residual @ preconditioned, squared_norm
        direction = preconditioned + squared_norm / previous_squared_norm * direction
    return solution


def iterate_lbfgs(
    evaluate: Callable[[Floats], tuple[float, Floats]], position: Floats, preconditioner: Preconditioner, noise: float
) -> Iterator[Point]:
    """Yield the iterates of L-BFGS ascent on values that are accurate to `noise`, until the line search fails."""
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_LBFGS_MEMORY)
    value, gradient = evaluate(position)
    while True:
        direction = _apply_two_loop_recursion(gradient, history, preconditioner(position, gradient))
        yield (point := Point(position=position, value=value, gradient=gradient, step=direction))
        step = direction * min(1.0, _MAX_LBFGS_STEP / (point.step_length + 1e-300))
        for _ in range(_MAX_BACKTRACK_COUNT):
            value, gradient = evaluate(position + step)
            if value >= point.value - noise:
                break
            step = step * _BACKTRACK_FACTOR
        else:
            return
        if step @ (point.gradient - gradient) > 0:
            history.append((step, point.gradient - gradient))
        position = position + step


def _apply_two_loop_recursion(
    gradient: Floats, history: deque[tuple[Floats, Floats]], precondition: LinearMap
) -> Floats:
    coefficients = []
    for step, change in reversed(history):
        coefficients.append(step @ gradient / (step @ change))
        gradient = gradient - coefficients[-1] * change
    scale = history[-1][0] @ history[-1][1] / (history[-1][1] @ precondition(history[-1][1])) if history else 0.25
    direction = scale * precondition(gradient)
    for (step, change), coefficient in zip(history, reversed(coefficients)):
        direction = direction + (coefficient - change @ direction / (step @ change)) * step
    return direction
