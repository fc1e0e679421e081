"""What a call's arguments and its `out` come to, where the body runs on PyTorch's own tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._native import Error


def leaves_of(value: Any) -> list[Any]:
    """All in some tuples, lists and dicts that is none of those, in order. Dynamo can trace this."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in leaves_of(item)]
    return [value]


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors among them."""
    return [leaf for leaf in leaves_of(value) if isinstance(leaf, Tensor)]


def delivered(result: Any, out: Sequence[Any]) -> Any:
    """The result, once its tensors are in those of `out`."""
    found = tensors_in(result)
    if len(found) != len(out):
        raise Error(f"`out` has {len(out)} entries, but the function has {len(found)} outputs")
    for y, target in zip(found, out, strict=True):
        if target is not None and (y.shape != target.shape or y.dtype != target.dtype):
            raise Error("an array of `out` must have the shape and the dtype of its result")
        if target is not None and y.requires_grad:
            raise Error("`out` cannot take part in autograd: use `torch.no_grad()`, or leave `out` out")
    # A result may be a view of an input that another one overwrites.
    copies = [y.clone() for y in found]
    return _with(result, [y if x is None else x.copy_(y) for y, x in zip(copies, out, strict=True)])


def _with(value: Any, tensors: list[Tensor]) -> Any:
    if isinstance(value, Tensor):
        return tensors.pop(0)
    if isinstance(value, dict):
        return {key: _with(item, tensors) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = [_with(item, tensors) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
