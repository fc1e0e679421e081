"""What a type checker makes of the package. `mypy` checks this, and reports an ignore that is not needed."""

from typing import assert_type

import torch
from torch import Tensor

import hotfuse as hf


@hf.fuse
def scaled(x: Tensor, rate: float = 1.0) -> Tensor:
    return x * rate


@hf.fuse
def normed(x: hf.Expr) -> hf.Expr:
    assert_type(x.float().softmax(-1).sum(0, keepdim=True).reshape(2, -1), hf.Expr)
    x.sotfmax(-1)  # type: ignore[attr-defined]
    x.sum(0, keep=True)  # type: ignore[call-arg]
    return x / x.amax()


class Layer(torch.nn.Module):
    @hf.fuse
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return x, -x


def calls(x: Tensor) -> None:
    assert_type(scaled(x, rate=0.5), Tensor)
    assert_type(scaled(x, out=x), Tensor)
    assert_type(Layer().forward(x), tuple[Tensor, Tensor])
    normed(x)
    scaled(x, "fast")  # type: ignore[call-overload]
    scaled(x, speed=0.5)  # type: ignore[call-overload]
