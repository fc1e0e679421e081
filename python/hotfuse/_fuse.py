"""`fuse` and `evaluate`: from a user's arguments to a program's flat ones."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _native
from ._expr import Expr, plain_number, unwrap
from ._hosts import HOSTS, common_host, host_of
from ._native import Error
from ._program import Program
from ._tree import Tree, flatten, unflatten

# The combinations of constants that a function keeps, and the texts that `evaluate` keeps.
_MOST_PROGRAMS = 256


def _is_input(value: object) -> bool:
    return isinstance(value, float | Expr) or host_of(value) is not None


def _checked(out: Sequence[Any]) -> Sequence[Any]:
    for array in out:
        if array is not None and host_of(array) is None:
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

    def __init__(self, body: Callable[..., Any]) -> None:
        if _has_out(body):
            raise Error("a fused function cannot have a parameter `out`: a call takes its outputs there")
        functools.update_wrapper(self, body, updated=())
        self._body = body
        self._plain = Program(body)
        self._nested = functools.lru_cache(_MOST_PROGRAMS)(self._with_constants)

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        """Runs the function. `out` is an array, or has an array or None for each output."""
        if out is None and not kwargs:
            # The usual call has only floats and arrays of one known library.
            host = None
            for arg in args:
                if type(arg) is not float:
                    found = HOSTS.get(type(arg))
                    if found is None or (host is not None and host is not found):
                        break
                    host = found
            else:
                if host is not None:
                    return host.run(self._plain, args, None)

        program, inputs = self._flatten(args, kwargs)
        if any(isinstance(value, Expr) for value in inputs):
            if out is not None:
                raise Error("`out` is refused inside another fused function")
            return self._body(*args, **kwargs)
        if out is not None:
            out = _checked(out if isinstance(out, tuple | list) else [out])
        return common_host([*inputs, *(out or ())]).run(program, inputs, out)

    def explain(self, /, *args: Any, arch: int | None = None, **kwargs: Any) -> str:
        """Describes a call's kernels, with `arch=90` those for such a GPU. It compiles and runs nothing."""
        program, inputs = self._flatten(args, kwargs)
        return program.explain(common_host(inputs), inputs, arch)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        # As a decorator it has taken its body's name, so pickle cannot find the body.
        name = getattr(self._body, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Function, (self._body,))

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Program, list[Any]]:
        inputs: list[Any] = []
        tree = flatten((args, kwargs), _is_input, inputs)
        if tree == (tuple, (), ((tuple, (), (None,) * len(args)), (dict, (), ()))):
            return self._plain, inputs
        try:
            return self._nested(tree), inputs
        except TypeError as error:
            raise Error(f"an argument that is not an array or a float must be hashable: {error}") from None

    def _with_constants(self, tree: Tree) -> Program:
        def body(*inputs: Expr) -> Any:
            args, kwargs = unflatten(tree, inputs)
            return self._body(*args, **kwargs)

        return Program(body)


def fuse(body: Callable[..., Any]) -> Function:
    """Makes a function of expressions into one of arrays, compiled once for each set of shapes and dtypes.

    Arrays and floats, also inside tuples, lists and dicts, reach `body` as expressions, so a new value of a
    float compiles nothing. Any other argument is a constant, and a new value of it is a new trace.
    """
    return Function(body)


@functools.lru_cache(_MOST_PROGRAMS)
def _parse(source: str) -> tuple[Program, list[str], list[str]]:
    text = _native.Text(source)

    def body(*inputs: Expr) -> dict[str, Expr]:
        return dict(zip(text.outputs, map(Expr, text.inline(map(unwrap, inputs))), strict=True))

    return Program(body), text.inputs, text.outputs


def evaluate(text: str, /, **inputs: Any) -> dict[str, Any]:
    """Runs a program in the text language on arrays and numbers, and returns its outputs by name.

    `out={name: array}` has arrays for some outputs to go into. Inputs that are not used are ignored.
    """
    program, input_names, output_names = _parse(text)
    out = None if "out" in input_names else inputs.get("out")
    if not isinstance(out, Mapping | None):
        raise Error(f"`out` must be a dict from outputs' names to arrays, and not a `{type(out).__name__}`")
    if missing := [name for name in input_names if name not in inputs]:
        raise Error(f"the program needs {_listed(missing)}, but was given {_listed(list(inputs))}")
    values = [plain_number(inputs[name]) for name in input_names]
    for name, value in zip(input_names, values, strict=True):
        if type(value) not in (bool, int, float) and host_of(value) is None:
            raise Error(f"`{name}` must be an array or a number, and not a `{type(value).__name__}`")
    if unknown := [name for name in out or () if name not in output_names]:
        raise Error(f"the program's outputs are {_listed(output_names)}, and not {_listed(unknown)}")
    targets = _checked([out.get(name) for name in output_names]) if out else None
    outputs: dict[str, Any] = common_host([*values, *(targets or ())]).run(program, values, targets)
    return outputs


def _listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names) or "nothing"
