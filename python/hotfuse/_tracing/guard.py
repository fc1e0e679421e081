"""Writes the function that tells whether a call is like a traced one, and finds its inputs."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

# Takes a call's `args`, `kwargs` and `out`. Gives None if the call is not alike.
Reader = Callable[[tuple[Any, ...], dict[str, Any], Any], tuple[Any, ...] | None]


class Guard:
    """Straight-line Python. All that comes from the user, names too, is in constants beside the text."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._constants: dict[str, Any] = {}

    def constant(self, value: object) -> str:
        """The name for a value, which the guard keeps alive."""
        name = f"c{len(self._constants)}"
        self._constants[name] = value
        return name

    def bind(self, expression: str) -> str:
        """The name of a variable that holds an expression's value."""
        if expression.isidentifier():
            return expression
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        """Adds a condition."""
        self._lines.append(f"if not ({condition}): return None")

    def require_answer(self, expression: str, answer: object) -> None:
        """Adds the condition that an expression equals `answer`."""
        if isinstance(answer, bool):
            self.require(expression if answer else f"not {expression}")
        else:
            self.require(f"{expression} == {self.constant(answer)}")

    def require_distinct(self, names: Sequence[str]) -> None:
        """Adds the condition that no two variables hold one object."""
        if len(names) > 5:
            self.require(f"len({{{', '.join(f'id({name})' for name in names)}}}) == {len(names)}")
        elif pairs := [f"{a} is not {b}" for n, a in enumerate(names) for b in names[:n]]:
            self.require(" and ".join(pairs))

    def reader(self, results: Sequence[str]) -> Reader:
        """The function, which gives these variables in a tuple."""
        lines = "".join(f"        {line}\n" for line in [*self._lines, f"return {tuple_of(results)}"])
        failures = "(LookupError, AttributeError, ValueError, ArithmeticError, TypeError)"
        source = (
            f"def read(args, kwargs, out):\n    try:\n{lines}    except {failures}:\n        return None\n"
        )
        # Python specialises code for the globals that it has met, so each function needs its own.
        return types.FunctionType(_compiled(source).replace(), dict(self._constants))

    def referents(self) -> list[object]:
        """The objects that it knows without keeping them alive. Once one is gone, no call passes."""
        return [each() for each in self._constants.values() if type(each) is weakref.ref]

    def fingerprint(self) -> Hashable:
        """Equal for guards that are the same, for as long as one of them lives."""
        return tuple(self._lines), tuple(map(_token, self._constants.values()))


def tuple_of(names: Sequence[str]) -> str:
    """The expression for a tuple of variables."""
    return f"({''.join(f'{name}, ' for name in names)})"


def _token(value: object) -> Hashable:
    if type(value) in (tuple, frozenset):
        return type(value), type(value)(map(_token, value))  # type: ignore[call-arg, call-overload]
    if type(value) in (int, str, bytes, bool, float):
        return repr(value)
    return id(value)


@functools.lru_cache(256)
def _compiled(source: str) -> types.CodeType:
    module = compile(source, "<hotfuse guard>", "exec")
    return next(each for each in module.co_consts if isinstance(each, types.CodeType))
