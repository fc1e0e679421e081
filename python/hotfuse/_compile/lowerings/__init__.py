"""ATen's operations in terms of ours.

A lowering takes its operation's arguments, with an expression for each tensor. Where the result is of a
half type, it may return f32. It raises `Error` for a case that it leaves to PyTorch.
"""

from . import elementwise, norms, pools, reductions, shapes
from .table import LOWERINGS, VIEWS

__all__ = ["LOWERINGS", "VIEWS", "elementwise", "norms", "pools", "reductions", "shapes"]
