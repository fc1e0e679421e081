"""Checks a 0-d tensor that stands for a number, such as a fill value or a bound.

Eager reads such a tensor on the host, and raises if its value does not fit the operation's dtype. No table
here says where it does so: eager is asked about the extremes of the tensor's dtype.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._body import Ref, instances, replace
from .._program import Program
from .._tracing.trace import Runner, Source
from . import eager
from .eager import Like


class Limit:
    """What eager accepts for one 0-d tensor of a call. `position` counts the call's tensors."""

    def __init__(self, function: Callable[..., Any], arguments: Any, position: int) -> None:
        self._function, self._arguments, self.position = function, arguments, position
        # Eager has taken these two, and so takes all between them.
        self._low, self._high = math.inf, -math.inf

    def _complaint(self, value: Any, device: torch.device | None = None) -> Exception | None:
        values = iter([None] * self.position + [value])

        def filled(like: Like) -> Like:
            return like._replace(device=device or like.device, value=next(values, None))

        return eager.overflow(self._function, *replace(self._arguments, Like, filled))

    def can_be_passed(self) -> bool:
        """Whether the tensor's dtype has a value that eager refuses."""
        dtype = instances(self._arguments, Like)[self.position].dtype
        if dtype is torch.bool or dtype.is_complex:
            return False
        info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
        extremes = [info.max, info.min, *[math.inf] * dtype.is_floating_point]
        # If the tensor is an index, a GPU would fail an assertion.
        return any(self._complaint(value, torch.device("cpu")) for value in extremes)

    def require(self, value: Any) -> None:
        """Raises eager's error for this value, if it has one."""
        if self._low <= value <= self._high:
            return
        if error := self._complaint(value):
            raise eager.refusal(error)
        if math.isfinite(value):
            self._low, self._high = min(self._low, value), max(self._high, value)


def limits(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Limit]:
    """Those that matter in a call, which has a `Like` for each tensor."""
    for position, like in enumerate(instances((args, kwargs), Like)):
        if not like.shape and not (position == 0 and args and args[0] is like):
            limit = Limit(function, (args, kwargs), position)
            if limit.can_be_passed():
                yield limit


class Checked(Runner):
    """Reads some 0-d tensors and checks them, before another runner changes anything."""

    def __init__(
        self,
        inner: Runner,
        between: Callable[[Sequence[Ref], Sequence[Ref]], Program],
        inputs: Sequence[Ref],
        checks: Sequence[tuple[Ref, Limit]],
        is_constant: bool,
    ) -> None:
        super().__init__(inner.program)
        self._inner, self._is_constant, self._is_settled = inner, is_constant, False
        computed = list(dict.fromkeys(ref for ref, _ in checks if ref not in inputs))
        self._values = between(inputs, computed) if computed else None
        self._limits = [([*inputs, *computed].index(ref), limit) for ref, limit in checks]

    @property
    def only_launches(self) -> bool:
        return False

    def run(self, inputs: Sequence[Any], out: dict[int, Any] | None, objects: Sequence[Any]) -> Sequence[Any]:
        if not self._is_settled:
            values = (*inputs, *self._values.launch(inputs)) if self._values else inputs
            for position, limit in self._limits:
                limit.require(values[position].item())
            self._is_settled = self._is_constant
        return self._inner.run(inputs, out, objects)

    def arrange(self, sources: list[Source], leaves: Sequence[Any]) -> list[Source]:
        return self._inner.arrange(sources, leaves)

    def with_history(self, view: Any, output: Any) -> Any:
        return self._inner.with_history(view, output)
