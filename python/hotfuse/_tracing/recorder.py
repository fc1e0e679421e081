"""What a body's operations go to while it runs. Each array library has a subclass."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._body import Ref, Step, instances, replace
from .._expr import ACTIVE, OUTSIDE, Expr, operate, plain_number
from .._hosts import Host, host_of, is_array_class
from .._native import Error
from .keys import Keys
from .memory import Place
from .reads import Reads
from .recording import Recording
from .scalars import Number, Numbers
from .slots import Slot
from .trace import Key

if TYPE_CHECKING:
    from .._native import Layout
    from .._program import Program
    from .results import Results
    from .trace import Runner


_MOST_DEPTH = 100


@dataclass(eq=False)
class Input:
    """An array or a number that each call brings."""

    ref: Ref
    real: Any
    # What the body has for it.
    traced: Any
    # Where a call has it. A constant has no slot.
    slot: Slot | None
    place: Place | None = None
    # For the key of the body's random draws, what gives each call its own.
    draw: Callable[[], Any] | None = None

    @property
    def constant(self) -> Any:
        """What a trace keeps of one that has no slot."""
        return Key(self.real, self.draw) if self.draw else self.real


class _Operands(type):
    def __instancecheck__(cls, value: object) -> bool:
        return is_array_class(type(value)) or Expr in type(value).__mro__


class Operand(metaclass=_Operands):
    """To `isinstance`, an expression or an array of any library."""


class Recorder:
    """Records one run of a body."""

    def __init__(self, host: Host, reads: Reads) -> None:
        self.host, self.reads = host, reads
        self.recording, self.numbers = Recording(), Numbers()
        self.inputs: list[Input] = []
        self._by_identity: dict[int, Input] = {}
        # By identity, the real arrays that the body can still name after it has written an expression to
        # them.
        self.still_named: set[int] = set()
        # Whether the body itself uses what only expressions have, and so cannot run on real arrays.
        self.has_own_operations = False
        self._depth = 0
        self.keys = Keys(self)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Takes this thread's operations."""
        outer, ACTIVE.recorder = ACTIVE.recorder, self
        try:
            yield
        finally:
            ACTIVE.recorder = outer

    def running(self) -> contextlib.AbstractContextManager[Any]:
        """For as long as the user's code runs."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def inlining(self) -> Iterator[None]:
        """For what the body calls that takes real arrays too: a fused function, or one of a library."""
        if self._depth >= _MOST_DEPTH:
            raise Error(f"a fused function calls itself, or others, more than {_MOST_DEPTH} deep")
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    def note_own_operation(self) -> None:
        """Hears of a use of one of hotfuse's operations or dtypes."""
        self.has_own_operations |= not self._depth

    def needs_plain_run(self) -> str:
        """What a fused call would not honour, if there is such a thing and the body itself can run."""
        return ""

    def plain(self, body: Callable[..., Any], reason: str) -> Callable[..., Any]:
        """What runs the body itself, for the reason that `needs_plain_run` gave."""
        return body

    def argument(self, slot: Slot) -> Any:
        """What the body gets for an array or a number among its arguments."""
        if host_of(slot.value):
            return self.lift(slot.value)
        dtype = {bool: "bool", int: "i64", float: "f64"}[type(slot.value)]
        ref, formula = (
            self.recording.input((dtype, None, None)),
            self.numbers.input(len(self.inputs), slot.value),
        )
        self.inputs.append(Input(ref, slot.value, Number(self.recording, ref, self.numbers, formula), slot))
        return self.inputs[-1].traced

    def target(self, array: Any) -> None:
        """Raises unless an array can be in `out`."""
        if not self.host.has_updates:
            raise Error(f"{self.host.name}'s arrays cannot be changed, so `out` is refused")
        self._vet(array, self.reads.slot_of(array))

    def _vet(self, array: Any, slot: Slot | None) -> None:
        self.host.require_own(array)
        for question, answer in self.host.answers(array).items() if slot else ():
            self.reads.guard.require_answer(f"{slot and slot.name}.{question}", answer)

    def lift(self, value: Any) -> Any:
        """An expression as it is, and the expression for a real array, which becomes an input."""
        if isinstance(value, Expr):
            is_ours = type(value) is not Expr and self.recording_of(value) is self.recording
            if not is_ours:
                raise Error(OUTSIDE)
            return value
        if known := self._by_identity.get(id(value)):
            return known.traced
        self._vet(value, slot := self.reads.slot_of(value))
        return self._unreached(value) if slot is None else self._input(value, slot).traced

    @staticmethod
    def recording_of(traced: Any) -> Recording:
        """The recording that an expression belongs to."""
        recording: Recording = traced.recording if type(traced) is Number else traced._place.recording
        return recording

    def read(self, value: Any) -> Ref:
        """The value that an expression or an array has now."""
        traced = self.lift(value)
        ref: Ref = traced.ref if type(traced) is Number else traced._place.read()
        return ref

    def step(self, target: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Step:
        """An operation on the present values of its arguments."""
        given, named = replace((tuple(args), dict(kwargs)), Operand, self.read)
        return Step(target, given, named, default_float=self.default_float())

    def operate(self, name: str, operands: Sequence[Any]) -> Any:
        """Records one of Python's operators."""
        operands = [each if isinstance(each, Expr) else plain_number(each) for each in operands]
        return self._with_formula(self.call(functools.partial(operate, name), operands, {}), name, operands)

    def _with_formula(self, result: Any, name: str, operands: Sequence[Any]) -> Any:
        """An operator's result, which Python can compute too if its operands are all numbers that it can."""
        formulas = [each.formula if type(each) is Number else each for each in operands]
        if type(result) is Number and not any(each is None for each in formulas):
            if name in ("truediv", "floordiv", "mod") and isinstance(formulas[1], Ref):
                # Python raises where a kernel would not.
                self.numbers.ask(bool, formulas[1])
            result.formula = self.numbers.compute(getattr(operator, f"__{name}__"), *formulas)
        return result

    def number(self, ref: Ref) -> Number | None:
        """The expression for a value, if that is a number."""
        is_number = self.recording.layout(ref)[1] is None
        return Number(self.recording, ref, self.numbers, None) if is_number else None

    def input_at(self, buffer: Place) -> int | None:
        """The position of the input that has this memory."""
        return next((n for n, each in enumerate(self.inputs) if each.place is buffer), None)

    def _input(self, real: Any, slot: Slot | None) -> Input:
        layout = self.host.library.describe((real,))[1][0]
        ref = self.recording.input(layout)
        place = Place(self.recording, ref)
        self.inputs.append(made := Input(ref, real, None, slot, place))
        self._by_identity[id(real)] = made
        made.traced = self._stand_in(made, place)
        return made

    def own_input(self, real: Any) -> Input:
        """An input that is none of the user's arrays."""
        return self._input(real, None)

    def operands(self, *values: Any) -> list[Any]:
        """The expressions for all arrays and run-time numbers in some arguments."""
        return list(map(self.lift, instances(values, Operand)))

    def default_float(self) -> str:
        """The dtype of a float result that no operand decides."""
        return "f32"

    def call(self, target: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Records one of the engine's operations, and gives a new expression for each result."""
        raise NotImplementedError

    def _stand_in(self, source: Input, place: Place) -> Any:
        """The expression for a real array."""
        raise NotImplementedError

    def _unreached(self, real: Any) -> Any:
        """The expression for a real array that no guard can find again."""
        raise NotImplementedError

    def finish(self, results: Results) -> None:
        """Raises if the body has done to its inputs what a call cannot repeat."""

    def may_stay_a_view(self, traced: Any) -> bool:
        """Whether a result can be made as a view of its buffer, after the kernels have run."""
        return True

    def has_own_history(self, traced: Any) -> bool:
        """Whether an update has left a result with a history that a new view of its buffer would lack."""
        return False

    def owner(self, buffer: Place) -> Any:
        """An expression that is all of a buffer, laid out as the buffer is, if there is one."""
        raise NotImplementedError

    def layout(self, traced: Any) -> Layout | None:
        """The layout that a result must have, if it is promised one."""
        return None

    def overlaps_itself(self, traced: Any) -> bool:
        """Whether a result's promised layout gives several elements one address."""
        return False

    def runner(
        self, program: Callable[[bool], Program], inputs: list[Input], outputs: list[Any], updated: list[int]
    ) -> Runner:
        """What runs the program, which is given whether to update in place.

        The updates are its last outputs.
        """
        raise NotImplementedError
