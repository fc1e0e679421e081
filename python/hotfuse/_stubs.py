"""Prints `_operations.pyi`, from the operation table."""

from . import _native
from ._expr import WITH_INDICES

_HEADER = """\
# Written by `python -m hotfuse._stubs`.
# fmt: off
# ruff: noqa: E501

import builtins
from collections.abc import Callable
from typing import Any

from ._expr import Expr

def named(name: str) -> Callable[..., Any]: ...
"""

_SEVERAL_RESULTS = {"chunk", "split", "var_mean"}
_RESULTS_BY_ARGUMENTS = {"grad", "max_pool1d", "max_pool2d", "max_pool3d", *WITH_INDICES}
# The methods that are not operations of the same name.
_HABITS = """\
    size: Any
    def dim(self) -> builtins.int: ...
    def numel(self) -> builtins.int: ...
    def view(self, *shape: Any) -> Expr: ...
    def to(self, dtype: Any) -> Expr: ...
    def type(self, dtype: Any) -> Expr: ...
    def astype(self, dtype: Any) -> Expr: ...
    def type_as(self, other: Any) -> Expr: ...
"""
_CONVERSIONS = "contiguous clone float double half bfloat16 short int long bool"
_NO_RECEIVERS = {"size", "tensors", "start", "low", "outputs"}
# As methods, these also take the items of their list one by one.
_SPREAD = {"reshape", "permute", "expand", "repeat", "flip"}

Parameters = list[tuple[str, bool, list[object]]]


def _method(name: str, summary: str, parameters: Parameters) -> str:
    """Empty for an operation whose first argument is no array."""
    if not parameters or parameters[0][0] in _NO_RECEIVERS:
        return ""
    given = (
        [f"*{parameters[1][0]}: Any", "**kwargs: Any"] if name in _SPREAD else _parts(parameters[1:], True)
    )
    if name == "where":
        given = ["condition: Any", "other: Any"]
    return f'    def {name}({", ".join(["self", *given])}) -> {_result(name)}:\n        """{summary}"""\n'


def _parts(parameters: Parameters, by_default: bool = False) -> list[str]:
    parts = []
    for keyword, keyword_only, default in parameters:
        if keyword_only and "*" not in parts:
            parts.append("*")
        is_typed = by_default and default and type(default[0]) in (bool, str)
        kind = f"builtins.{type(default[0]).__name__}" if is_typed else "Any"
        parts.append(f"{keyword}: {kind}" + "".join(f" = {value!r}" for value in default))
    return parts


def _result(name: str) -> str:
    result = "tuple[Expr, ...]" if name in _SEVERAL_RESULTS else "Expr"
    return "Any" if name in _RESULTS_BY_ARGUMENTS else result


def _stub(name: str, summary: str, parameters: Parameters) -> str:
    return f'def {name}({", ".join(_parts(parameters))}) -> {_result(name)}:\n    """{summary}"""\n'


def stubs() -> str:
    """The file's text."""
    operations = _native.operations()
    names = "".join(f'    "{name}",\n' for name in sorted(name for name, _, _ in operations))
    conversions = "".join(f"    def {name}(self) -> Expr: ...\n" for name in _CONVERSIONS.split())
    methods = f"class Methods:\n{_HABITS}{conversions}{''.join(_method(*entry) for entry in operations)}"
    return "\n".join([_HEADER, f"__all__ = [\n{names}]\n", *(_stub(*entry) for entry in operations), methods])


if __name__ == "__main__":
    print(stubs(), end="")
