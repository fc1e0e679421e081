"""The layers in plain PyTorch, their inputs, and the check of an engine's answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

EPS = 1e-6

# The largest error, as a share of a result's norm. One rounding to bf16 gives about 0.002.
TOLERANCE = 2e-2

Layer = Callable[..., Any]


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x, weight.shape, weight, EPS)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, EPS)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight), total


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def rotary(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def rotate(x: Tensor) -> Tensor:
        half = x.shape[-1] // 2
        return x * cos + torch.cat([-x[..., half:], x[..., :half]], dim=-1) * sin

    return rotate(q), rotate(k)


def softmax(x: Tensor) -> Tensor:
    return torch.softmax(x, dim=-1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits, target)


def cross_entropy_f32(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), target)


@dataclass(frozen=True)
class Inputs:
    """What one step reads. An engine may overwrite any of it."""

    sources: Sequence[Tensor]  # The first arguments, whose gradients are wanted.
    constants: Sequence[Tensor]  # The other arguments.
    seeds: Sequence[Tensor]  # The gradient of each output.

    def copy(self, dtype: torch.dtype | None = None) -> "Inputs":
        """The same values and strides in new memory, with the floats in `dtype` if there is one."""

        def copies(tensors: Sequence[Tensor]) -> list[Tensor]:
            return [x.to(dtype if dtype and x.is_floating_point() else x.dtype, copy=True) for x in tensors]

        return Inputs(copies(self.sources), copies(self.constants), copies(self.seeds))


@dataclass(frozen=True)
class Case:
    layer: Layer
    shape: tuple[int, ...]
    small_shape: tuple[int, ...]

    def inputs(self, device: str, is_small: bool) -> Inputs:
        shape = self.small_shape if is_small else self.shape
        generator = torch.Generator(device).manual_seed(0)

        def normal(*sizes: int) -> Tensor:
            return torch.randn(sizes, generator=generator, device=device, dtype=torch.bfloat16)

        if self.layer is rotary:
            # Projections and attention's gradients both store a token's heads together.
            batch, heads, tokens, width = shape
            q, k, dq, dk = (normal(batch, tokens, n, width).transpose(1, 2) for n in [heads, heads // 4] * 2)
            angles = normal(tokens, width // 2).repeat(1, 2)
            return Inputs([q, k], [angles.cos(), angles.sin()], [dq, dk])
        rows, width = shape
        if self.layer in (cross_entropy, cross_entropy_f32):
            target = torch.randint(width, [rows], generator=generator, device=device)
            dtype = torch.bfloat16 if self.layer is cross_entropy else torch.float32
            return Inputs([normal(*shape)], [target], [torch.ones([], dtype=dtype, device=device)])
        matrices, vectors, outputs = _COUNTS[self.layer]
        sources = [normal(*shape) for _ in range(matrices)] + [normal(width) for _ in range(vectors)]
        return Inputs(sources, [], [normal(*shape) for _ in range(outputs)])


# How many matrices and vectors a layer takes, and how many matrices it returns.
_COUNTS: dict[Layer, tuple[int, int, int]] = {
    rms_norm: (1, 1, 1),
    layer_norm: (1, 2, 1),
    add_rms_norm: (2, 1, 2),
    swiglu: (2, 0, 1),
    softmax: (1, 0, 1),
}

CASES = {
    "rms_norm_128": Case(rms_norm, (524288, 128), (16, 8)),
    "rms_norm_4096": Case(rms_norm, (16384, 4096), (8, 64)),
    "layer_norm": Case(layer_norm, (16384, 4096), (8, 64)),
    "add_rms_norm": Case(add_rms_norm, (16384, 5120), (8, 80)),
    "swiglu": Case(swiglu, (16384, 14336), (8, 56)),
    "rotary": Case(rotary, (4, 32, 4096, 128), (2, 8, 6, 16)),
    "softmax": Case(softmax, (16384, 4096), (8, 64)),
    "cross_entropy_bf16": Case(cross_entropy, (4096, 128256), (8, 100)),
    "cross_entropy_f32": Case(cross_entropy_f32, (4096, 151936), (8, 120)),
}


def step(layer: Layer, inputs: Inputs) -> list[Tensor]:
    """Runs forward and backward, and returns the outputs and then the gradients."""
    sources = [x.detach().requires_grad_() for x in inputs.sources]
    result = layer(*sources, *inputs.constants)
    outputs = result if isinstance(result, tuple) else (result,)
    return [y.detach() for y in (*outputs, *torch.autograd.grad(outputs, sources, inputs.seeds))]


def check(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    """Raises an error unless each result is near its f32 value in two norms.

    The targets' entries make up nearly all of the 2-norm of cross entropy's gradient, and half of its 1-norm.
    """
    for index, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if ours.shape != theirs.shape:
            raise ValueError(f"result {index} has the shape {list(ours.shape)}, and not {list(theirs.shape)}")
        difference = theirs - ours
        for order in (1, 2):
            error = float(
                torch.linalg.vector_norm(difference, order) / torch.linalg.vector_norm(theirs, order)
            )
            if not error <= TOLERANCE:
                raise ValueError(f"result {index} differs from eager's by {error:.2g} of its {order}-norm")
