"""Random draws. Their step is lent a key, which comes from PyTorch's generator."""

import functools
from collections.abc import Callable
from typing import Any

from ... import _operations as hf
from ..._dtype import DType
from ..._expr import Expr
from ..._native import Error
from .table import lowers, wide


def _draws(names: str) -> Callable[[Callable[..., Any]], None]:
    """Enters a lowering for the calls that leave the generator to PyTorch."""

    def enter(lowering: Callable[..., Any]) -> None:
        @lowers(names)
        @functools.wraps(lowering)
        def checked(*args: Any, generator: object = None, **kwargs: Any) -> Any:
            if generator is not None:
                raise Error("a `generator` is not supported: seed the default one, or draw outside")
            return lowering(*args, **kwargs)

    return enter


for _name in ["rand", "randn", "rand_like", "randn_like"]:
    _draws(f"{_name}.default")(hf.named(_name))
_draws("randint.default randint.low")(hf.randint)
_draws("randint_like.default randint_like.low_dtype")(hf.randint_like)
_draws("bernoulli.default")(hf.bernoulli)
_draws("bernoulli.p")(lambda x, p=0.5: hf.bernoulli(x, p))
_draws("bernoulli.Tensor")(lambda x, p: hf.cast(hf.bernoulli(hf.expand(p, x.shape)), x.dtype))


@lowers("native_dropout")
def _dropout(x: Expr, p: float, train: bool | None) -> tuple[Expr, Expr]:
    everywhere = hf.ones_like(x, dtype=DType.bool)
    if train is False:
        return x.clone(), everywhere
    if "float" not in x.dtype.value or isinstance(p, Expr):
        raise Error("dropout is not supported here, except of floats by a constant probability")
    kept = hf.dropout(hf.ones_like(x), p) != 0
    return wide(x) * hf.where(kept, hf.full([], 1 / (1 - p) if p < 1 else 0, dtype=wide(x).dtype), 0), kept
