"""Keeps Dynamo from taking a fused function that a module holds for one of its methods."""

from __future__ import annotations

import sys
from typing import Any


class _Binder:
    """Dynamo binds whatever has a `__get__`, even as an object's own attribute, where Python does not.

    So when it asks the class about one of those, it is shown a built-in's method, which it leaves alone.
    """

    def __get__(self, cls: type | None, _: type) -> Any:
        if (asker := sys._getframe(1)).f_code.co_name == "var_getattr":
            found = asker.f_locals.get("subobj")
            if asker.f_locals.get("subobj_from_class", found) is not found:
                return object.__init__
        return next(vars(base)["__get__"] for base in cls.__mro__ if "__get__" in vars(base)) if cls else self

    # With this, it comes before the class's own attribute.
    def __set__(self, cls: type, value: object) -> None:
        raise AttributeError("`__get__` of a fused function's class cannot be replaced")

    def __call__(self, cls: type, *_: object) -> type:
        """What the class itself gives as another class's attribute."""
        return cls


class Unbound(type):
    """The metaclass of fused functions. Later releases of Dynamo refuse one with a `__getattribute__`."""

    __get__ = _Binder()
