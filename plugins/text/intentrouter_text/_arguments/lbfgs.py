"""Finding the lowest point of a smooth, convex function."""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_REMEMBERED_STEPS = 8
_SETTLED = 1e-5  # a round that lowers the loss by a smaller share is the last


def minimise(
    loss_and_gradient: Callable[[Array], tuple[float, Array]], size: int, rounds: int
) -> Array:
    """L-BFGS from zero, halving each step until it goes downhill."""
    point = np.zeros(size)
    loss, gradient = loss_and_gradient(point)
    history: deque[tuple[Array, Array]] = deque(maxlen=_REMEMBERED_STEPS)
    for _ in range(rounds):
        step = -_newton_step(gradient, history)
        for _ in range(30):
            new_loss, new_gradient = loss_and_gradient(point + step)
            if new_loss <= loss + 1e-4 * (gradient @ step):
                break
            step /= 2
        else:
            break
        point = point + step
        if loss - new_loss <= _SETTLED * loss:
            break
        history.append((step, new_gradient - gradient))
        loss, gradient = new_loss, new_gradient
    return point


def _newton_step(gradient: Array, history: Sequence[tuple[Array, Array]]) -> Array:
    """The gradient over the curvature, as the earlier steps have shown it."""
    if not history:
        return gradient / max(float(np.linalg.norm(gradient)), 1.0)
    direction, shares = gradient.copy(), []
    for step, change in reversed(history):
        shares.append((step @ direction) / (step @ change))
        direction -= shares[-1] * change
    step, change = history[-1]
    direction *= (step @ change) / (change @ change)
    for step, change in history:
        direction += (shares.pop() - (change @ direction) / (step @ change)) * step
    return direction
