"""What the operator does: it runs a script as a fused function, or only finds the forms of its results."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _operations as hf
from .._body import instances, replace
from .._cache import Cache
from .._errors import classified
from .._expr import Expr, call
from .._native import Error
from .._torch.saving import allowing_hooks, may_be_lossy
from .script import OWN, Script, autocasting, parsed
from .shapes import Form, forms


def device_of(script: Script, tensors: Sequence[Tensor]) -> torch.device:
    """Where a call runs."""
    return next(x.device for n, x in enumerate(tensors) if n not in script.floats)


def real(text: str, tensors: list[Any], sizes: list[int]) -> list[Tensor]:
    """The results, which autograd knows nothing of."""
    cache, floats, sources = _prepared(text)
    inputs = [x.detach() for x in tensors] if sources or forward_ad._current_level >= 0 else tensors
    for position in floats:
        inputs[position] = inputs[position].item()
    for position in sources:
        inputs[position].requires_grad = True
    args = (*inputs, *sizes)
    had_grad = torch.is_grad_enabled()
    torch._C._set_grad_enabled(False)
    try:
        with _with_own_hooks() if _hooks_are_refused() or may_be_lossy() else _AS_THEY_ARE:
            results: list[Tensor] = cache.call(args, {}, None)
    except Error as error:
        raise classified(error) from error.__cause__
    finally:
        torch._C._set_grad_enabled(had_grad)
    return results


_AS_THEY_ARE = contextlib.nullcontext()
_hooks_are_refused = torch._C._autograd._saved_tensors_hooks_get_disabled_error_message


@contextlib.contextmanager
def _with_own_hooks() -> Iterator[None]:
    """The user's have seen all that the operator saves."""
    with allowing_hooks(), torch.autograd.graph.saved_tensors_hooks(_same, _same):
        yield


def _same(tensor: Tensor) -> Tensor:
    return tensor


def _whole(script: Script) -> Script:
    """On its own, `hotfuse.grad` would find that nothing depends on anything."""
    if script.forward:
        _whole(script.forward)
    elif script.is_single and script.steps[0].name == f"{OWN}grad":
        raise Error("`hotfuse.grad` cannot see the rest of its function here: use `torch.func.grad`")
    return script


@functools.lru_cache(4096)
def _prepared(text: str) -> tuple[Cache, Sequence[int], set[int]]:
    script = _whole(parsed(text))

    def fused_call(*inputs: Any) -> list[Tensor]:
        count = sum(type(each) is not int for each in inputs)
        with torch.set_grad_enabled(script.forward is not None):
            found = _traced(script, inputs[:count], inputs[count:], is_outermost=True)
        # A copy is in memory of its own, as an operator's result must be. The kernels make none for it.
        return [
            y.detach()
            .permute(order)
            .to(dtype, copy=True, memory_format=torch.contiguous_format)
            .permute(back)
            for y, (_, dtype, order, _) in zip(found, script.results, strict=True)
            for back in [sorted(range(len(order)), key=order.__getitem__)]
        ]

    return Cache(fused_call, (float,)), script.floats, script.sources()


def _traced(script: Script, tensors: Sequence[Any], sizes: Sequence[int], is_outermost: bool = False) -> Any:
    if script.forward is None:
        with autocasting(script.autocasts):
            return script.apply([*tensors, *sizes], call, device_of(script, tensors))
    count = len(tensors) - len(script.seeded)
    results = _traced(script.forward, tensors[:count], sizes)
    sources = [tensors[each.value] for each in script.results]
    pairs = [(results[n], seed) for n, seed in zip(script.seeded, tensors[count:], strict=True)]
    pairs = [(y, seed.to(y.dtype)) for y, seed in pairs if y.requires_grad]
    found: Sequence[Any] = [None] * len(sources)
    if pairs:
        outputs, seeds = zip(*pairs, strict=True)
        found = torch.autograd.grad(outputs, sources, seeds, create_graph=not is_outermost, allow_unused=True)
    return [torch.zeros_like(x) if g is None else g for x, g in zip(sources, found, strict=True)]


def fake(text: str, tensors: list[Tensor], sizes: list[Any]) -> list[Tensor]:
    """Tensors with the layouts of the results."""
    script = parsed(text)
    device = device_of(script, tensors)
    if script.forward:
        found = [tensors[each.value] for each in script.results]
    else:
        # No shape depends on a float that is still a variable.
        inputs = [0.5 if n in script.floats else x for n, x in enumerate(tensors)]

        def own(name: str, /, *args: Any, **kwargs: Any) -> Any:
            return replace(forms(name, args, kwargs), Form, lambda form: form.empty(tensors[0], device))

        with torch.no_grad(), autocasting(script.autocasts):
            found = script.apply([*inputs, *sizes], own, device)
    pairs = zip(found, script.results, strict=True)
    return [Form(each.dtype, y.shape, each.order).empty(y, device) for y, each in pairs]


def lowered(text: str, tensors: Sequence[Expr], sizes: Sequence[int]) -> list[Expr]:
    """The operator as a part of one of the back end's regions."""
    if not (script := parsed(text)).is_own:
        raise Error("it is a fused function of its own")
    return _on_tape(_whole(script), tensors, sizes)


def _on_tape(script: Script, tensors: Sequence[Expr], sizes: Sequence[int]) -> list[Expr]:
    if script.forward is None:
        return script.apply([*tensors, *sizes], call, None)
    count, wanted = len(tensors) - len(script.seeded), [each.value for each in script.results]
    # A source must be this use of its value alone.
    inputs = [x.clone() if n in wanted else x for n, x in enumerate(tensors[:count])]
    results = _on_tape(script.forward, inputs, sizes)
    found = hf.grad([results[n] for n in script.seeded], [inputs[n] for n in wanted], list(tensors[count:]))
    return instances(found, Expr)
