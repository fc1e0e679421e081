"""Special functions as series, in f64 whatever their argument is, since their terms cancel."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

# The asymptotic series start this far to the right, where what they omit is below f64's precision.
_SHIFT = 12
# Bernoulli's numbers of the orders 2, 4 and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _series(z: Tensor, coefficients: list[float]) -> Any:
    """The sum of each coefficient over the next even power of `z`."""
    total: Any = 0.0
    for coefficient in reversed(coefficients):
        total = (total + coefficient) * (z * z).reciprocal()
    return total


def _reflected(x: Tensor) -> tuple[Tensor, Tensor]:
    """A positive argument, and the angle that relates its value to that of a negative one."""
    x = x.double()
    return torch.where(x < 0, 1 - x, x), (x - x.round()) * math.pi


def digamma(x: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    y, angle = _reflected(x)
    far = y + _SHIFT
    tail = _series(far, [number / (2 * n) for n, number in enumerate(_BERNOULLI, 1)])
    value = (
        far.log() - 0.5 / far - tail - sum(((y + n).reciprocal() for n in range(1, _SHIFT)), y.reciprocal())
    )
    return torch.where(x < 0, torch.where(angle == 0, math.nan, value - math.pi / angle.tan()), value)


def trigamma(x: Tensor) -> Tensor:
    """The derivative of `digamma`."""
    y, angle = _reflected(x)
    far = y + _SHIFT
    value = (1 + 0.5 / far + _series(far, list(_BERNOULLI))) / far
    value = value + sum((y + n).square().reciprocal() for n in range(_SHIFT))
    return torch.where(x < 0, (math.pi / angle.sin()).square() - value, value)


def log_ndtr(x: Tensor) -> Tensor:
    """The logarithm of the normal distribution, also where that itself underflows."""
    x = x.double()
    # The odd double factorials, with alternating signs.
    terms = [(-1.0) ** n * math.prod(range(1, 2 * n, 2)) for n in range(1, 8)]
    tail = _series(x, terms).log1p() - x * x / 2 - (-x * math.sqrt(2 * math.pi)).log()
    beyond = (x.abs() * math.sqrt(0.5)).erfc() / 2
    return torch.where(x > 0, (-beyond).log1p(), torch.where(x < -30, tail, beyond.log()))
