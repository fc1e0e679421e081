"""The tensor that a body gets in place of one of PyTorch's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._body import replace
from .._expr import ACTIVE, OUTSIDE, Expr, method
from .._native import Error
from .._tracing.memory import Place
from .._tracing.scalars import Number
from .._tracing.slots import ABSENT, Slot
from .eager import Like


class Traced(torch.Tensor):
    """A real tensor to PyTorch, autograd included, with a place in a recording for its memory."""

    _place: Place
    # For an input, while its body runs.
    _slot: Slot | None = None

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @classmethod
    def at(
        cls,
        place: Place,
        dtype: torch.dtype,
        shape: Sequence[int],
        strides: Sequence[int],
        device: torch.device,
        offset: int = 0,
    ) -> Traced:
        """A tensor of this layout."""
        made: Traced = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, offset, dtype=dtype, device=device
        )
        made._place = place
        # An extension that asks for its memory then gets an error, and not a null pointer.
        torch._C._set_throw_on_mutable_data_ptr(made)
        return made

    @classmethod
    def like(cls, place: Place, tensor: torch.Tensor) -> Traced:
        """A tensor that is laid out as another."""
        return cls.at(place, tensor.dtype, tensor.shape, tensor.stride(), tensor.device)

    @classmethod
    def __torch_dispatch__(cls, *args: object, **kwargs: object) -> Any:
        # A recorder's mode comes first.
        raise Error(OUTSIDE)

    def __getattr__(self, name: str) -> Any:
        """An attribute that the user has given the real tensor, or else one of our operations as a method."""
        if self._slot and ACTIVE.recorder and not name.startswith("__"):
            value = ACTIVE.recorder.reads.attribute(self._slot, name)
            if value is not ABSENT:
                return value
        return method(self, name)

    def __hash__(self) -> int:
        # A dict that has the real tensor for a key then compares the two, which raises, and does not just
        # miss.
        return id(self._slot.value if self._slot else self)

    def __repr__(self, *, tensor_contents: Any = None) -> Any:  # type: ignore[override]
        dtype, shape, _ = self._place.layout
        return f"Expr({dtype}{list(shape or ())})"

    def __format__(self, spec: str) -> str:
        return repr(self)


Expr.register(Traced)


def likes_of(arguments: Any, tracks: bool = False) -> Any:
    """Some arguments as eager PyTorch can be asked about them."""

    def like(each: Any) -> Any:
        return each.example() if type(each) is Number else Like.of(each, tracks and each.requires_grad)

    return replace(arguments, (Traced, Number), like)
