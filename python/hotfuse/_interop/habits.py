"""Teaches Dynamo two things that a body may do with a tensor, and that PyTorch's own code may not.

Dynamo has no place for this, so two of its methods are wrapped. Each acts only on hotfuse's names or dtypes.
A release that lacks one is left as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo import variables

from .. import _operations as hf
from .._dtype import DType

_OUR_METHODS = {name: name for name in hf.__all__ if not hasattr(torch.Tensor, name)} | {"astype": "cast"}


def _bound(operation: Callable[..., Any], tensor: torch.Tensor) -> Callable[..., Any]:
    return functools.partial(operation, tensor)


def _with_our_methods(find: Callable[..., Any], is_in_body: Callable[[Any], bool]) -> Callable[..., Any]:
    @functools.wraps(find)
    def wrapper(tensor: Any, tracer: Any, name: str) -> Any:
        if name not in _OUR_METHODS or not is_in_body(tracer):
            return find(tensor, tracer, name)
        build = functools.partial(variables.VariableTracker.build, tracer)
        return build(_bound).call_function(tracer, [build(hf.named(_OUR_METHODS[name])), tensor], {})

    return wrapper


def _with_equal_dtypes(call_method: Callable[..., Any]) -> Callable[..., Any]:
    """Dynamo takes a member of an enum to equal nothing else."""

    @functools.wraps(call_method)
    def wrapper(member: Any, tracer: Any, name: str, args: Any, kwargs: Any) -> Any:
        if isinstance(member.value, DType) and name == "__eq__" and args[0].is_python_constant():
            return variables.ConstantVariable.create(member.value == args[0].as_python_constant())
        return call_method(member, tracer, name, args, kwargs)

    return wrapper


def install(is_in_body: Callable[[Any], bool]) -> None:
    """`is_in_body` tells whether Dynamo's tracer is inside a fused function."""
    tensors: Any = variables.TensorVariable
    if hasattr(tensors, "var_getattr"):
        tensors.var_getattr = _with_our_methods(tensors.var_getattr, is_in_body)
    if members := getattr(variables, "EnumVariable", None):
        members.call_method = _with_equal_dtypes(members.call_method)
