"""`grid_sample` as a weighted sum of pixels, in terms that autograd can differentiate."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import torch
from torch import Tensor

# The slope of PyTorch's cubic kernel at a distance of one.
_SLOPE = -0.75


class _Axis(NamedTuple):
    """The rows or the columns of an image."""

    size: int
    padding: str
    aligns_corners: bool

    def taps(self, coordinates: Tensor, mode: str) -> list[tuple[Tensor, Any]]:
        """The positions that count for each point, which may lie outside, and their weights."""
        # The gradient jumps at a pixel's centre, so this must round as eager does.
        x = (coordinates + 1) * ((self.size - self.aligns_corners) / 2)
        x = x if self.aligns_corners else x - 0.5
        x = x if mode == "bicubic" else self._padded(x)
        if mode == "nearest":
            return [(x.round(), 1)]
        below = x.detach().floor()
        part = x - below
        if mode == "bilinear":
            return [(below, 1 - part), (below + 1, part)]
        weights = [_far(1 + part), _near(part), _near(1 - part), _far(2 - part)]
        return [(self._padded(below + step), weight) for step, weight in enumerate(weights, -1)]

    def _padded(self, x: Tensor) -> Tensor:
        if self.padding == "zeros":
            return x
        if self.padding == "reflection" and self.size > 1:
            start, span = (0.0, self.size - 1) if self.aligns_corners else (-0.5, self.size)
            turn = (x - start).abs().fmod(2 * span)
            x = torch.where(turn > span, 2 * span - turn, turn) + start
        # Unlike `clamp`, this gives a point on the border no gradient, and takes a NaN to the first pixel.
        return torch.where(x > 0, torch.where(x < self.size - 1, x, self.size - 1), 0)


def _near(distance: Tensor) -> Any:
    return ((_SLOPE + 2) * distance - (_SLOPE + 3)) * distance * distance + 1


def _far(distance: Tensor) -> Any:
    return (((distance - 5) * distance + 8) * distance - 4) * _SLOPE


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Any:
    """Of images. The nearest pixel would give the grid no gradient, where eager gives it zeros."""
    if input.ndim != 4 or (grid.requires_grad and mode == "nearest"):
        return NotImplemented
    count, channels, height, width = input.shape
    rows = _Axis(height, padding_mode, bool(align_corners)).taps(grid[:, None, ..., 1], mode)
    columns = _Axis(width, padding_mode, bool(align_corners)).taps(grid[:, None, ..., 0], mode)
    images = torch.arange(count, device=input.device).view(-1, 1, 1, 1)
    planes = torch.arange(channels, device=input.device).view(-1, 1, 1)
    terms = []
    for (row, down), (column, across) in itertools.product(rows, columns):
        is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        y, x = (torch.where(is_inside, each, 0).long() for each in (row, column))
        # A weight of zero would not hide a NaN of the pixel that is read in place of one outside.
        terms.append(torch.where(is_inside, input[images, planes, y, x], 0) * (down * across))
    return sum(terms[1:], terms[0])
