"""Prints a trace in the text language, in spellings that PyTorch runs too."""

import ast
import sys
from collections.abc import Sequence
from typing import Any

from hotfuse import DType

from .trace import Value, users

_BINARY = {
    **{"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"},
    **{
        "and": "&",
        "or": "|",
        "xor": "^",
        "eq": "==",
        "ne": "!=",
        "lt": "<",
        "le": "<=",
        "gt": ">",
        "ge": ">=",
    },
}
_UNARY = {"neg": "-", "pos": "+", "invert": "~"}
# For each operation that takes a shape or a length, which argument that is.
_SIZES = {"reshape": 1, "expand": 1, "zeros": 0, "ones": 0, "full": 0, "arange": 0, "mod": 1}
# An expression that is longer than this gets a name, though it has only one use.
_LONGEST = 56


def program(outputs: Sequence[Value]) -> tuple[str, dict[str, Value]]:
    """The text, and its inputs by name."""
    readers = users(outputs)
    inputs = [value for value in readers if value.operation == "input"]
    named = {f"x{number}": x for number, x in enumerate(inputs)}
    printer = _Printer(named)
    for value, uses in readers.items():
        results = [f"y{number}" for number, output in enumerate(outputs) if output is value]
        printer.add(value, len(uses), results)
    return "\n".join([*printer.extents.values(), *printer.lines]), named


def _tidy(code: str) -> str:
    """Without the brackets that it does not need."""
    return ast.unparse(ast.parse(code, mode="eval"))


class _Printer:
    def __init__(self, inputs: dict[str, Value]) -> None:
        self.lines: list[str] = []
        # The line that defines each named extent.
        self.extents: dict[int, str] = {}
        self._inputs = inputs
        self._code = {x: name for name, x in inputs.items()}
        self._parts: dict[Value, list[str]] = {}
        self._count = 0

    def add(self, value: Value, uses: int, results: list[str]) -> None:
        """Gives a value its lines, if it is an output or needs a name."""
        if not value.dtype:
            self._parts[value] = [self._temporary() for _ in range(value.shape[0])]
            self.lines.append(f"{', '.join(self._parts[value])} = {_tidy(self._expression(value))}")
            return
        code = self._code.get(value) or _tidy(self._expression(value))
        if not results and not code.isidentifier() and (uses > 1 or len(code) > _LONGEST):
            results = [self._temporary()]
        for name in results:
            self.lines.append(f"{name} = {code}")
            code = name
        self._code[value] = code

    def _temporary(self) -> str:
        self._count += 1
        return f"_t{self._count}"

    def _expression(self, value: Value) -> str:
        operation = value.operation
        if operation == "part":
            return self._parts[value.args[0]][value.args[1]]  # type: ignore[no-any-return]
        args = [
            self._sizes(given, operation) if _SIZES.get(operation) == place else self._argument(given)
            for place, given in enumerate(value.args)
        ]
        if operation in _BINARY and not value.kwargs:
            return f"{args[0]} {_BINARY[operation]} {args[1]}"
        if operation in _UNARY:
            return f"{_UNARY[operation]}{args[0]}"
        if operation == "getitem":
            return f"{args[0]}[{', '.join(args[1:])}]"
        if operation in ("contiguous", "clone"):
            return f"{args[0]}.{operation}()"
        args += [f"{key}={self._argument(given)}" for key, given in value.kwargs.items()]
        return f"{operation}({', '.join(args)})" + "[0]" * (operation == "grad")

    def _argument(self, given: Any) -> str:
        if isinstance(given, Value):
            return f"({self._code[given]})"
        if isinstance(given, list | tuple):
            return f"[{', '.join(map(self._argument, given))}]"
        if isinstance(given, slice):
            stop = "" if given.stop in (None, sys.maxsize) else given.stop
            return f"{given.start or ''}:{stop}" + (f":{given.step}" if given.step not in (None, 1) else "")
        return given.name if isinstance(given, DType) else f"({given!r})"

    def _sizes(self, given: Any, operation: str) -> str:
        """Extents are read from the inputs where they can be, so that the program takes smaller ones too."""
        if not isinstance(given, list | tuple):
            return self._extent(given, 0) if type(given) is int else self._argument(given)
        sizes = [self._extent(extent, axis) for axis, extent in enumerate(given)]
        literal = [axis for axis, extent in enumerate(given) if extent > 1 and sizes[axis].isdigit()]
        if operation == "reshape" and literal:
            sizes[literal[0]] = "-1"
        return f"[{', '.join(sizes)}]"

    def _extent(self, extent: int, axis: int) -> str:
        places = [
            (name, place)
            for name, x in self._inputs.items()
            for place, other in enumerate(x.shape)
            if other == extent > 1
        ]
        if not places:
            return str(extent)
        name, place = min(places, key=lambda found: found[1] != axis)
        self.extents.setdefault(extent, f"_n{extent} = {name}.shape[{place}]")
        return f"_n{extent}"
