"""`fuse` and `evaluate`."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _native
from ._cache import Cache
from ._expr import ACTIVE, Expr, plain_number, unwrap
from ._hosts import host_of
from ._native import Error
from ._tracing.trace import Key, Trace

# The texts that `evaluate` keeps.
_MOST_TEXTS = 256


def _checked(out: Sequence[Any]) -> Sequence[Any]:
    for array in out:
        if array is not None and not isinstance(array, Expr) and host_of(array) is None:
            raise Error(f"`out` takes arrays and None, and not a `{type(array).__name__}`")
    return out


def _has_out(body: Callable[..., Any]) -> bool:
    try:
        return "out" in inspect.signature(body).parameters
    except ValueError:  # A built-in function, such as `torch.relu`, may have no signature.
        return False


class Function:
    """What `fuse` makes of a function."""

    # Pickles name it, so they must not depend on this file's name.
    __module__ = "hotfuse"
    # A body may read attributes that the user has given it, and ours are not among those.
    __slots__ = ("__dict__", "__weakref__", "_body", "_cache")

    def __init__(self, body: Callable[..., Any]) -> None:
        if _has_out(body):
            raise Error("a fused function cannot have a parameter `out`: a call takes its outputs there")
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._cache = Cache(body, (float,))

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Runs the function. `out` is an array, or has an array or None for each output."""
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__)(*args, out=out, **kwargs)
        if out is not None:
            out = _checked(out if isinstance(out, tuple | list) else (out,))
        variant = self._cache.last
        inputs = variant.read(args, kwargs, out)
        if inputs is not None and (result := variant.call(*inputs)) is not None:
            return variant.run(result, inputs, args, kwargs, out) if type(result) is Trace else result
        if ACTIVE.recorder is None:
            return self._cache.call(args, kwargs, out)
        if out is not None:
            raise Error("`out` is refused inside another fused function")
        with ACTIVE.recorder.inlining():
            return self._body(*args, **kwargs)

    def explain(self, /, *args: Any, arch: int | None = None, **kwargs: Any) -> str:
        """Describes a call's kernels, with `arch=90` those for such a GPU. It compiles and runs nothing."""
        traced = self._cache.trace(args, kwargs, None)
        constants = (each.example if type(each) is Key else each for each in traced.trace.constants)
        return traced.trace.runner.program.explain((*traced.inputs, *constants), arch)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it has taken its body's name, so pickle cannot find the body.
        name = getattr(self._body, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Function, (self._body,))


def fuse(body: Callable[..., Any]) -> Function:
    """Makes a function of expressions into one of arrays, compiled once for each set of shapes and dtypes.

    It does what `body` would on the same arguments, or raises an error. Arrays and floats, also inside
    tuples, lists and dicts, reach `body` as expressions, so a new value of a float compiles nothing. Whatever
    else `body` reads is a constant, and a new value of it is a new trace.
    """
    return Function(body)


@functools.lru_cache(_MOST_TEXTS)
def _parse(source: str) -> tuple[Function, list[str], list[str]]:
    text = _native.Text(source)

    def inline(*inputs: Expr) -> list[Expr]:
        return list(map(Expr, text.inline(map(unwrap, inputs))))

    def body(*inputs: Expr) -> dict[str, Expr]:
        assert ACTIVE.recorder is not None
        return dict(zip(text.outputs, ACTIVE.recorder.call(inline, inputs, {}), strict=True))

    function = Function(body)
    function._cache = Cache(body, (bool, int, float))
    return function, text.inputs, text.outputs


def evaluate(text: str, /, **inputs: Any) -> dict[str, Any]:
    """Runs a program in the text language on arrays and numbers, and returns its outputs by name.

    `out={name: array}` has arrays for some outputs to go into. Inputs that are not used are ignored.
    """
    function, input_names, output_names = _parse(text)
    out = None if "out" in input_names else inputs.get("out")
    if not isinstance(out, Mapping | None):
        raise Error(f"`out` must be a dict from outputs' names to arrays, and not a `{type(out).__name__}`")
    if missing := [name for name in input_names if name not in inputs]:
        raise Error(f"the program needs {_listed(missing)}, but was given {_listed(list(inputs))}")
    values = [plain_number(inputs[name]) for name in input_names]
    for name, value in zip(input_names, values, strict=True):
        if type(value) not in (bool, int, float) and not isinstance(value, Expr) and host_of(value) is None:
            raise Error(f"`{name}` must be an array or a number, and not a `{type(value).__name__}`")
    if unknown := [name for name in out or () if name not in output_names]:
        raise Error(f"the program's outputs are {_listed(output_names)}, and not {_listed(unknown)}")
    outputs: dict[str, Any] = function(*values, out=[out.get(name) for name in output_names] if out else None)
    return outputs


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "nothing"
