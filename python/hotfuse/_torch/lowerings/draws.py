"""Random draws. Their step is lent a key, which comes from PyTorch's generator."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ... import _operations as hf
from ..._dtype import DType
from ..._expr import Expr
from ..._native import Error
from .table import lowers, wide

NO_GENERATOR = "a `generator` is not supported: seed the default one, or draw outside"


def _draws(names: str) -> Callable[[Callable[..., Any]], None]:
    """Enters a lowering for the calls that leave the generator to PyTorch."""

    def enter(lowering: Callable[..., Any]) -> None:
        @lowers(names)
        @functools.wraps(lowering)
        def checked(*args: Any, generator: object = None, **kwargs: Any) -> Any:
            if generator is not None:
                raise Error(NO_GENERATOR)
            return lowering(*args, **kwargs)

    return enter


for _name in ["rand", "randn", "rand_like", "randn_like"]:
    _draws(f"{_name}.default")(hf.named(_name))
_draws("randint.default randint.low")(hf.randint)
_draws("randint_like.default randint_like.low_dtype")(hf.randint_like)
_draws("bernoulli.default")(hf.bernoulli)
_draws("bernoulli.p")(lambda x, p=0.5: hf.bernoulli(x, p))
_draws("bernoulli.Tensor")(lambda x, p: hf.cast(hf.bernoulli(hf.expand(p, x.shape)), x.dtype))


def _of_floats(draw: Callable[..., Expr], x: Expr) -> Expr:
    """Numbers in the shape of `x`, and in the dtype that it computes in."""
    if "float" not in x.dtype.value:
        raise Error(f"this distribution is not supported for {x.dtype}")
    return draw(wide(x))


def _normal(x: Expr, mean: Any = 0, std: Any = 1) -> Any:
    if not isinstance(std, Expr) and not std >= 0:
        raise Error(f"a standard deviation must be at least 0, and not {std}")
    return _of_floats(hf.randn_like, x) * std + mean


def _exponential(x: Expr, lambd: float = 1) -> Any:
    # Eager's is never zero, so its logarithm is finite.
    least = torch.finfo(getattr(torch, x.dtype.value)).tiny
    return hf.clamp(-hf.log1p(-_of_floats(hf.rand_like, x)) / lambd, least)


def _uniform(x: Expr, low: float = 0, high: float = 1) -> Any:
    # Rounding may reach the upper bound, which is excluded.
    value = hf.cast(_of_floats(hf.rand_like, x) * (high - low) + low, x.dtype)
    return hf.where(value == high, low, value)


_draws("normal_functional")(_normal)
_draws("normal.Tensor_float")(lambda mean, std=1: _normal(mean, mean, std))
_draws("log_normal.default")(lambda x, mean=1, std=2: hf.exp(_normal(x, mean, std)))
_draws("exponential.default")(_exponential)
_draws("cauchy.default")(
    lambda x, median=0, sigma=1: hf.tan((_of_floats(hf.rand_like, x) - 0.5) * math.pi) * sigma + median
)
_draws("uniform.default")(_uniform)


@lowers("native_dropout")
def _dropout(x: Expr, p: float, train: bool | None) -> tuple[Expr, Expr]:
    everywhere = hf.ones_like(x, dtype=DType.bool)
    if train is False:
        return x.clone(), everywhere
    if "float" not in x.dtype.value or isinstance(p, Expr):
        raise Error("dropout is not supported here, except of floats by a constant probability")
    kept = hf.dropout(hf.ones_like(x), p) != 0
    return wide(x) * hf.where(kept, hf.full([], 1 / (1 - p) if p < 1 else 0, dtype=wide(x).dtype), 0), kept
