"""A function for each entry of the operation table. `python -m hotfuse._stubs` writes their stubs."""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from . import _native
from ._expr import call, is_dynamo_tracing


@functools.cache
def named(name: str) -> Callable[..., Any]:
    """The function that adds the operation of this name to the current trace."""

    def operation(*args: object, **kwargs: object) -> Any:
        if is_dynamo_tracing():
            from ._interop import dynamo

            return dynamo.operation(name, args, kwargs)
        return call(name, *args, **kwargs)

    operation.__name__ = operation.__qualname__ = name
    operation.__module__ = "hotfuse"
    return operation


def _define(name: str, summary: str, parameters: list[tuple[str, bool, list[object]]]) -> str:
    operation: Any = named(name)
    operation.__doc__ = summary
    operation.__signature__ = Signature(
        [
            Parameter(
                keyword,
                Parameter.KEYWORD_ONLY if keyword_only else Parameter.POSITIONAL_OR_KEYWORD,
                default=default[0] if default else Parameter.empty,
            )
            for keyword, keyword_only, default in parameters
        ]
    )
    globals()[name] = operation
    return name


__all__ = [_define(*entry) for entry in _native.operations()]
