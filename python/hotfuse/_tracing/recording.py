"""The operations of one trace, in order, as pure steps."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _native
from .._body import Body, Outcome, Ref, Step, instances, outcomes, replace
from .._expr import ACTIVE
from .._native import Error

if TYPE_CHECKING:
    from .._native import Layout


# An operation takes several of the engine's steps, and recording one takes far longer than they do.
_MOST_STEPS = _native.MOST_STEPS // 8


class Proposal(NamedTuple):
    """A step that the engine accepts, and that is not recorded yet."""

    step: Step
    # The step as a body of its own, which takes `operands`.
    body: Body
    operands: list[Ref]
    # Its value, with an `Outcome` for each expression.
    outcome: Any


class Recording:
    """It only grows, so a gradient can be added to the record of the forward pass."""

    def __init__(self) -> None:
        # An input has no step.
        self._steps: list[Step | None] = []
        self._layouts: list[Layout | None] = []
        # The expressions that views have been taken at, which their gradients look up again.
        self.indices: list[Any] = []

    def input(self, layout: Layout) -> Ref:
        """A new value that comes from outside."""
        return self._append(None, layout)

    def layout(self, ref: Ref) -> Layout:
        """A value's dtype and shape. A number has no shape."""
        layout = self._layouts[ref.number]
        assert layout is not None
        return layout

    def shape(self, ref: Ref) -> tuple[int, ...]:
        """A value's shape, taking a number for an array with no axes."""
        return self.layout(ref)[1] or ()

    def propose(self, step: Step, strides: Mapping[Ref, tuple[int, ...]] | None = None) -> Proposal:
        """Raises what the engine has against a step. Its results take their order of axes from `strides`."""
        numbers: dict[Ref, Ref] = {}
        alone = step.renumbered(lambda ref: numbers.setdefault(ref, Ref(len(numbers))))
        body = Body.of(len(numbers), [alone], [len(numbers)])
        layouts = tuple((*self.layout(ref)[:2], strides.get(ref) if strides else None) for ref in numbers)
        try:
            return Proposal(step, body, list(numbers), outcomes(body, layouts))
        except Error as error:
            if step.key or not ACTIVE.recorder or _native.NEEDS_KEY not in str(error):
                raise
        return self.propose(step._replace(key=ACTIVE.recorder.keys.take()), strides)

    def accept(self, proposal: Proposal) -> Any:
        """Records a step, and gives its value with a `Ref` for each expression."""
        if isinstance(proposal.outcome, Outcome):
            return self._append(proposal.step, _layout_of(proposal.outcome))
        if not instances(proposal.outcome, Outcome):
            return proposal.outcome
        whole, positions = self._append(proposal.step, None), iter(range(len(proposal.outcome)))

        def part(outcome: Outcome) -> Ref:
            return self._append(Step(operator.getitem, (whole, next(positions)), {}), _layout_of(outcome))

        return replace(proposal.outcome, Outcome, part)

    def apply(self, target: Callable[..., Any], *args: object) -> Ref:
        """Records a step of one result."""
        result: Ref = self.accept(self.propose(Step(target, args, {})))
        return result

    def redirect(self, ref: Ref, source: Ref) -> None:
        """Makes a step's result that of an input, also for the steps that have used it."""
        self._steps[ref.number] = Step(_same, (source,), {})

    def needed_by(self, outputs: Iterable[Ref]) -> list[Ref]:
        """These values and all that they are computed from, in order."""
        seen, pending = set(), list(outputs)
        while pending:
            if (ref := pending.pop()) not in seen:
                seen.add(ref)
                if step := self._steps[ref.number]:
                    pending += instances((step.args, step.kwargs, step.key), Ref)
        return sorted(seen, key=lambda ref: ref.number)

    def body(self, inputs: Sequence[Ref], outputs: Sequence[Ref]) -> Body:
        """The steps that lead from `inputs` to `outputs`."""
        numbers, steps = {ref: Ref(number) for number, ref in enumerate(inputs)}, list[Step]()
        for ref in self.needed_by(outputs):
            if ref not in numbers and (step := self._steps[ref.number]):
                numbers[ref] = Ref(len(inputs) + len(steps))
                steps.append(step.renumbered(numbers.__getitem__))
        return Body.of(len(inputs), steps, [numbers[ref].number for ref in outputs])

    def _append(self, step: Step | None, layout: Layout | None) -> Ref:
        if len(self._steps) >= _MOST_STEPS:
            raise Error(f"the program is past the limit of {_MOST_STEPS} operations")
        self._steps.append(step)
        self._layouts.append(layout)
        return Ref(len(self._steps) - 1)


def _same(value: Any) -> Any:
    return value


def _layout_of(outcome: Outcome) -> Layout:
    return (outcome.layout[0], None, None) if outcome.is_number else outcome.layout
