"""One of hotfuse's operations on PyTorch's own tensors, as a call of the operator."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from .._body import Ref, instances, replace
from .._dtype import DType
from .._expr import WITH_INDICES, Extreme
from .._native import Error
from .._torch.host import draw_keys
from .._torch.recorder import NO_GRADIENT
from .._torch.spellings import DRAWS
from .operator import apply
from .report import report
from .script import OWN, Result, Script, Step
from .shapes import Form, forms, hint

_DRAWS = tuple(DRAWS.split())


def call(name: str, device: torch.device, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What a function of `hf` does in a call on this device. Dynamo traces this, and not `operation`."""
    named = {key: _theirs(value) for key, value in kwargs.items()}
    if name in _DRAWS and named.get("key") is None:
        named["key"] = draw_keys((), device)
    result = operation(name, device, *[_theirs(each) for each in args], **named)
    return Extreme(*result) if name in WITH_INDICES and isinstance(result, tuple) else result


def _theirs(value: Any) -> Any:
    if isinstance(value, DType):
        return getattr(torch, value.value)
    return tuple(value) if isinstance(value, range) else value


def operation(name: str, device: torch.device, /, *args: Any, **kwargs: Any) -> Any:
    """The same, once its arguments are all PyTorch's."""
    spread = sys.modules.get("torch.distributed.tensor")
    if spread and (shards := instances((args, kwargs), spread.DTensor)):
        return _replicated(spread, shards[0].device_mesh, name, device, args, kwargs)
    # Where nothing is recorded, a float that is a symbol only meets fake tensors, so it need not be fixed.
    fixed: Callable[[Any], Any] = float if get_proxy_mode() else hint
    args, kwargs = replace(replace((args, kwargs), torch.SymFloat, fixed), torch.SymBool, bool)
    found = forms(name, args, kwargs)
    tensors = instances((args, kwargs), Tensor) or [torch.empty(0, device=device)]
    sizes = instances((args, kwargs), torch.SymInt)
    if len({x.device for x in tensors}) > 1:
        raise Error(f"the tensors of `hotfuse.{name}` must be on one device")
    count = len(tensors) + len(sizes)
    refs = iter(map(Ref, range(count)))
    given = replace((args, kwargs), Tensor, lambda _: next(refs))
    refs = iter(map(Ref, range(len(tensors), count)))
    steps = [Step(OWN + name, *replace(given, torch.SymInt, lambda _: next(refs)))]
    reaches = [n for n, x in enumerate(tensors) if x.is_floating_point() and name not in NO_GRADIENT]
    results = []
    for position, form in enumerate(instances(found, Form)):
        if not isinstance(found, Form):
            steps.append(Step("operator.getitem", (Ref(count), position), {}))
        value = count + len(steps) - 1
        results.append(Result(value, form.dtype, form.order, reaches * form.dtype.is_floating_point))
    made = iter(apply(Script(steps, results, is_single=True).text(), tensors, sizes))
    return replace(found, Form, lambda _: next(made))


def _replicated(spread: Any, mesh: Any, name: str, device: torch.device, args: Any, kwargs: Any) -> Any:
    """No rule says how the operation may be sharded, so each rank computes all of it."""
    report(f"`hotfuse.{name}` gathers its DTensors on every rank: PyTorch's own function may not have to")
    args, kwargs = replace((args, kwargs), spread.DTensor, operator.methodcaller("full_tensor"))
    return replace(
        operation(name, device, *args, **kwargs), Tensor, lambda y: spread.DTensor.from_local(y, mesh)
    )
