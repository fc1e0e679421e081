"""Each engine's ways to run a layer. An engine's time is that of its fastest mode that is right."""

import importlib
from typing import Any

import torch
from torch import Tensor

from . import cases
from .cases import EPS, Layer


def _rms_norm_modes(function: Any) -> dict[str, Layer]:
    def mode(casting: str, in_place: bool) -> Layer:
        return lambda *tensors: function.apply(*tensors, EPS, 0.0, casting, in_place)

    return {
        f"casting {casting}{', in place' * in_place}": mode(casting, in_place)
        for casting in ("llama", "gemma", "none")
        for in_place in (True, False)
    }


def _liger_modes(layer: Layer) -> dict[str, Layer]:
    ops = importlib.import_module("liger_kernel.ops")

    def strided_rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, ...]:
        outputs = ops.LigerStridedRopeFunction.apply(q.transpose(1, 2), k.transpose(1, 2), cos, sin, None, 1)
        return tuple(y.transpose(1, 2) for y in outputs)

    def loss(logits: Tensor, target: Tensor, dtype: torch.dtype | None = None) -> Any:
        defaults = (None, -100, 0.0, 0.0, "mean", None, False, False, False)
        return ops.LigerCrossEntropyFunction.apply(logits, target, *defaults, dtype)[0]

    modes: dict[Layer, dict[str, Layer]] = {
        cases.rms_norm: _rms_norm_modes(ops.LigerRMSNormFunction)
        | {"row mode": lambda x, w: ops.LigerRMSNormFunction.apply(x, w, EPS, 0.0, "llama", True, True)},
        cases.layer_norm: {"default": lambda *tensors: ops.LigerLayerNormFunction.apply(*tensors, EPS)},
        cases.add_rms_norm: _rms_norm_modes(ops.LigerFusedAddRMSNormFunction),
        cases.swiglu: {"in place": ops.LigerSiLUMulFunction.apply},
        cases.rotary: {"in place": ops.LigerRopeFunction.apply, "strided": strided_rotary},
        cases.softmax: {"default": ops.LigerSoftmaxFunction.apply},
        cases.cross_entropy: {"in place": loss},
        cases.cross_entropy_f32: {
            "cast first": lambda logits, target: loss(logits.float(), target),
            # Its kernel computes in f32 whatever it reads, so this too gives the answer.
            "in place, f32 loss": lambda logits, target: loss(logits, target, torch.float32),
        },
    }
    return modes[layer]


def modes(engine: str, layer: Layer) -> dict[str, Layer]:
    if engine == "liger":
        return _liger_modes(layer)
    if engine == "hotfuse":
        return {"default": importlib.import_module("hotfuse").fuse(layer)}
    # `fullgraph` makes anything that would fall back to eager an error.
    return {"default": torch.compile(layer, dynamic=False, fullgraph=True)}
