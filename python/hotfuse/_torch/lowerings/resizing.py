"""The operations behind `interpolate`. `torch.compile` takes them apart into lookups before we see them."""

import functools
from collections.abc import Sequence
from typing import Any

from ... import _operations as hf
from ..._expr import Expr
from ..._native import Error
from .table import lowers


def _resized(mode: str, x: Expr, size: Sequence[int], *options: Any) -> Expr:
    """The options are `align_corners`, unless it is nearest, and then a factor for each axis or for none."""
    aligned, factors = (options[0], options[1:]) if "nearest" not in mode else (None, options)
    if not any(factors):
        return hf.interpolate(x, size, mode=mode, align_corners=aligned)
    y = hf.interpolate(x, scale_factor=factors, mode=mode, align_corners=aligned)
    if list(y.shape[2:]) != list(size) or len(factors) != len(size):
        raise Error("a size that does not follow from the scale factors is not supported")
    return y


for _rank, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    _modes = {
        "upsample_nearest": "nearest",
        "_upsample_nearest_exact": "nearest-exact",
        f"upsample_{_linear}": _linear,
    }
    for _name, _mode in _modes.items():
        lowers(f"{_name}{_rank}d.default")(functools.partial(_resized, _mode))
lowers("upsample_bicubic2d.default")(functools.partial(_resized, "bicubic"))
