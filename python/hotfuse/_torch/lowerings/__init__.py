"""ATen's operations in terms of ours.

A lowering takes its operation's arguments, with an expression for each tensor. Where the result is of a
half type, it may return f32. It raises `Error` for a case that it leaves to PyTorch.
"""

from . import draws, elementwise, lookups, norms, pools, reductions, resizing, shapes
from .table import LOWERINGS, NEED_STRIDES, VIEWS, without_placement

__all__ = [
    "LOWERINGS",
    "NEED_STRIDES",
    "VIEWS",
    "draws",
    "elementwise",
    "lookups",
    "norms",
    "pools",
    "reductions",
    "resizing",
    "shapes",
    "without_placement",
]
