"""Runs a backward pass that hands some operations to PyTorch, between fused programs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._body import Ref, instances, replace
from .._program import Program
from .._tracing.trace import Runner


class Detour(NamedTuple):
    """One of ATen's operations. To the steps that are recorded after it, its result is an input."""

    operation: Callable[..., torch.Tensor]
    # With a `Ref` for each tensor.
    args: Sequence[Any]
    result: Ref


class WithDetours(Runner):
    """Runs a program for the operands of each detour, and then one for the outputs that no detour gave."""

    def __init__(
        self,
        between: Callable[[Sequence[Ref], Sequence[Ref]], Program],
        inputs: list[Ref],
        detours: list[Detour],
        outputs: list[Ref],
    ) -> None:
        self._refs, self._outputs, self._stages = list(inputs), outputs, list[tuple[Program, Detour]]()
        for detour in detours:
            self._stages.append((between(self._refs, instances(detour.args, Ref)), detour))
            self._refs.append(detour.result)
        self._rest = [ref for ref in outputs if ref not in self._refs[len(inputs) :]]
        super().__init__(between(self._refs, self._rest))

    @property
    def only_launches(self) -> bool:
        return False

    def run(self, inputs: Sequence[Any], out: dict[int, Any] | None, objects: Sequence[Any]) -> Sequence[Any]:
        values = list(inputs)
        for program, detour in self._stages:
            operands = dict(zip(instances(detour.args, Ref), program.launch(values), strict=True))
            values.append(detour.operation(*replace(detour.args, Ref, operands.__getitem__)))
        given = dict(zip(self._refs[len(inputs) :], values[len(inputs) :], strict=True))
        rest = iter(self.program.launch(values) if self._rest else ())
        return [given[ref] if ref in given else next(rest) for ref in self._outputs]
