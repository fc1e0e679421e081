"""`fuse` and `evaluate`."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, overload

from . import _native
from ._binding import Unbound
from ._cache import Cache, Shortcut
from ._errors import classified
from ._expr import ACTIVE, Expr, is_dynamo_tracing, plain_number, unwrap
from ._hosts import Unseen, host_of
from ._native import Error
from ._tracing.trace import Key, Trace

# The texts that `evaluate` keeps.
_MOST_TEXTS = 256

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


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


def _as_function(fused: Function[..., Any]) -> Callable[..., Any]:
    """What a class shows of a fused method, since `torch.compile` and `torch.export` want a real function."""

    def method(*args: Any, **kwargs: Any) -> Any:
        return fused(*args, **kwargs)

    # Dynamo keeps a few graphs for each code object.
    method.__code__ = method.__code__.replace()
    functools.update_wrapper(method, fused._body, updated=())
    method.__dict__ = vars(fused)
    vars(method)["explain"] = fused.explain
    return method


class Function(Generic[P, R], metaclass=Unbound):
    """What `fuse` makes of a function."""

    # Pickles name it, so they must not depend on this file's name.
    __module__ = "hotfuse"
    # A body may read attributes that the user has given it, and ours are not among those.
    __slots__ = ("__dict__", "__weakref__", "_body", "_cache", "_method")

    def __init__(self, body: Callable[P, R]) -> None:
        if _has_out(body):
            raise Error("a fused function cannot have a parameter `out`: a call takes its outputs there")
        functools.update_wrapper(self, body, updated=())
        self._body: Callable[..., Any] = body
        self._cache = Cache(body, (float,))
        self._method: Callable[..., Any] | None = None

    @overload
    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __call__(self, /, *args: Any, out: Any, **kwargs: Any) -> R: ...
    # A body that is annotated with expressions is called with arrays.
    @overload
    def __call__(self: Function[Concatenate[Expr, ...], Any], /, *args: Any, **kwargs: Any) -> Any: ...
    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Runs the function. `out` is an array, or has an array or None for each output."""
        if (torch := sys.modules.get("torch")) and torch.compiler.is_dynamo_compiling():
            from ._interop import dynamo

            return dynamo.call(self, args, kwargs, out)
        if torch and torch.autograd.profiler._is_profiler_enabled:
            with torch._C._profiler._RecordFunctionFast(f"hotfuse::{getattr(self, '__name__', 'function')}"):
                return self._call(args, kwargs, out)
        return self._call(args, kwargs, out)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        if out is not None:
            out = _checked(out if isinstance(out, tuple | list) else (out,))
        variant = self._cache.last
        try:
            inputs = variant.read(args, kwargs, out)
            if inputs is not None and (result := variant.call(*inputs)) is not None:
                if type(result) is Shortcut:
                    return result.pack(result.run(*inputs))
                return variant.run(result, inputs, args, kwargs, out) if type(result) is Trace else result
            if ACTIVE.recorder is None:
                return self._cache.call(args, kwargs, out)
        except Unseen as unseen:
            where = unseen.where
        except Error as error:
            raise classified(error) from error.__cause__
        if ACTIVE.recorder is None:
            from ._interop import plain

            return plain.run(self._body, where, args, kwargs, out)
        if out is not None:
            raise Error("`out` is refused inside another fused function")
        with ACTIVE.recorder.inlining():
            return self._body(*args, **kwargs)

    def explain(self, /, *args: Any, arch: int | None = None, **kwargs: Any) -> str:
        """Describes a call's kernels, with `arch=90` those for such a GPU. It compiles and runs nothing."""
        traced = self._cache.trace(args, kwargs, None)
        constants = (each.example if type(each) is Key else each for each in traced.trace.constants)
        return traced.trace.runner.explain((*traced.inputs, *constants), arch)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Function[P, R]: ...
    @overload
    def __get__(
        self: Function[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Callable[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if is_dynamo_tracing():
            return self if instance is None else functools.partial(self, instance)
        if self._method is None:
            self._method = _as_function(self)
        return self._method if instance is None else types.MethodType(self._method, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it has taken its body's name, so pickle cannot find the body.
        name = getattr(self._body, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Function, (self._body,))


def fuse(body: Callable[P, R]) -> Function[P, R]:
    """Makes a function of expressions into one of arrays, compiled once for each set of shapes and dtypes.

    It does what `body` would on the same arguments, or raises an error. Arrays and floats, also inside
    tuples, lists and dicts, reach `body` as expressions, so a new value of a float compiles nothing. Whatever
    else `body` reads is a constant, and a new value of it is a new trace.
    """
    return Function(body)


@functools.lru_cache(_MOST_TEXTS)
def _parse(source: str) -> tuple[Function[..., Any], list[str], list[str]]:
    text = _native.Text(source)

    def inline(*inputs: Expr) -> list[Expr]:
        return list(map(Expr, text.inline(map(unwrap, inputs))))

    def body(*inputs: Expr) -> dict[str, Expr]:
        if ACTIVE.recorder is None:
            raise Error("`evaluate` takes only plain tensors, outside PyTorch's tracers and transforms")
        return dict(zip(text.outputs, ACTIVE.recorder.call(inline, inputs, {}), strict=True))

    function = Function(body)
    function._cache = Cache(body, (bool, int, float))
    return function, text.inputs, text.outputs


def evaluate(text: str, /, **inputs: Any) -> dict[str, Any]:
    """Runs a program in the text language on arrays and numbers, and returns its outputs by name.

    `out={name: array}` has arrays for some outputs to go into. Inputs that are not used are ignored.
    """
    if is_dynamo_tracing():
        found: dict[str, Any] = sys.modules["torch"].compiler.disable(evaluate)(text, **inputs)
        return found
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
