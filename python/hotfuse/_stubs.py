"""Prints `_operations.pyi`, from the operation table."""

from . import _native

_HEADER = """\
# Written by `python -m hotfuse._stubs`.
# fmt: off
# ruff: noqa: E501

from collections.abc import Callable
from typing import Any

from ._expr import Expr

def named(name: str) -> Callable[..., Any]: ...
"""

_SEVERAL_RESULTS = {"chunk", "split", "var_mean"}
_RESULTS_BY_ARGUMENTS = {"grad", "max", "min", "max_pool1d", "max_pool2d", "max_pool3d"}


def _stub(name: str, summary: str, parameters: list[tuple[str, bool, list[object]]]) -> str:
    parts = []
    for keyword, keyword_only, default in parameters:
        if keyword_only and "*" not in parts:
            parts.append("*")
        parts.append(f"{keyword}: Any" + "".join(f" = {value!r}" for value in default))
    result = "tuple[Expr, ...]" if name in _SEVERAL_RESULTS else "Expr"
    result = "Any" if name in _RESULTS_BY_ARGUMENTS else result
    return f'def {name}({", ".join(parts)}) -> {result}:\n    """{summary}"""\n'


def stubs() -> str:
    """The file's text."""
    operations = _native.operations()
    names = "".join(f'    "{name}",\n' for name in sorted(name for name, _, _ in operations))
    return "\n".join([_HEADER, f"__all__ = [\n{names}]\n", *(_stub(*entry) for entry in operations)])


if __name__ == "__main__":
    print(stubs(), end="")
