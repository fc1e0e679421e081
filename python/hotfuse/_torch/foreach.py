"""PyTorch's `_foreach_` functions, as the loops that they stand for. The engine finds the list again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import eager

PREFIX = "_foreach_"

Call = Callable[[Any, Sequence[Any], dict[str, Any]], Any]

# Unlike their methods, these take numbers as well as tensors.
_AS_CLAMPS = {"maximum": "clamp_min", "minimum": "clamp_max"}
# The keywords of a last operand, which the methods name otherwise.
_NUMBERS = ("scalar", "scalars")


def loop(call: Call, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Makes one call for each tensor, or gives NotImplemented for a function that is no such loop."""
    name = name.removeprefix(PREFIX)
    plain, suffix = name.removesuffix("_"), "_" * name.endswith("_")
    function = getattr(Tensor, _AS_CLAMPS.get(plain, plain) + suffix, None)
    if name in ("norm", "pow"):
        function = torch.linalg.vector_norm if name == "norm" else torch.pow
    lists = [each for each in (*args, *kwargs.values()) if isinstance(each, list | tuple)]
    if function is None or not args or not lists:
        return NotImplemented
    if not lists[0]:
        raise eager.refusal(RuntimeError("Tensor list must have at least one tensor."))
    if any(len(each) != len(lists[0]) for each in lists):
        lengths = " and ".join(str(len(each)) for each in lists)
        raise eager.refusal(
            RuntimeError(f"the lists of `{PREFIX}{name}` must be of one length, not {lengths}")
        )
    args = [*args, *(each for key, each in kwargs.items() if key in _NUMBERS)]
    kwargs = {key: each for key, each in kwargs.items() if key not in _NUMBERS}
    if plain in ("addcmul", "addcdiv") and len(args) > 3:
        if isinstance(args[3], Tensor):
            return NotImplemented
        args, kwargs = args[:3], kwargs | {"value": args[3]}
    elif any(isinstance(each, Tensor) and each.ndim for each in (*args, *kwargs.values())):
        raise eager.refusal(RuntimeError(f"a tensor beside the lists of `{PREFIX}{name}` must have no axes"))

    def at(position: int, argument: Any) -> Any:
        return argument[position] if isinstance(argument, list | tuple) else argument

    results = tuple(
        call(function, [at(n, each) for each in args], {key: at(n, each) for key, each in kwargs.items()})
        for n in range(len(lists[0]))
    )
    return args[0] if suffix else results
