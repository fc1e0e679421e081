"""Traces one call."""

from __future__ import annotations

import linecache
import traceback
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from .._expr import Expr
from .._hosts import Host, Unseen, common_host, torch_host
from .._native import Error
from .._program import Functions, Program
from .changes import Change, changes
from .guard import Guard
from .libraries import is_library
from .reads import Reads
from .recorder import Recorder
from .results import Results
from .trace import INPUT, Effect, Trace
from .tree import flatten

# What the errors of other libraries say when they meet an expression in place of an array.
_SIGNS_OF_A_STAND_IN = ("Expr(", "hotfuse._", "access data pointer", "is not allocated yet")


class Traced(NamedTuple):
    """A trace, the guard for it, and what the guard would find for the call that was traced."""

    trace: Trace
    guard: Guard
    # The guard's variables, and their values.
    input_names: list[str]
    inputs: tuple[Any, ...]
    object_names: list[str]
    objects: list[Any]
    # Why the trace serves no other call, if that is so.
    fickle: str

    def fingerprint(self) -> Hashable:
        """Equal for traces that one guard can serve."""
        return self.guard.fingerprint(), tuple(self.input_names), tuple(self.object_names)


def trace_call(
    body: Callable[..., Any],
    run_time: tuple[type, ...],
    functions: Functions,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    out: Sequence[Any] | None,
) -> Traced:
    """Runs the body on expressions.

    The user's objects are left as they were, unless the result is `fickle`.
    """
    reads = Reads()
    given = [reads.arguments(name, value, run_time) for name, value in [("args", args), ("kwargs", kwargs)]]
    leaves = list(reads.leaves)
    reads.arguments("out", out, ())
    # An object that is called, or whose method is, counts as an argument.
    reads.root(body, is_argument=type(body) is not types.FunctionType)
    host = _host(body, reads)
    recorder = (host if out else host.here()).recorder(reads)
    for array in (array for array in out or () if array is not None):
        recorder.target(array)
    results = Results(recorder)
    with recorder.active():
        traced = {slot: recorder.argument(slot) for slot in leaves}
        # This refuses arguments on several devices.
        recorder.host.library.describe(tuple(each.real for each in recorder.inputs))
        args, kwargs = (reads.substitute(slot, traced) for slot in given)
        try:
            with recorder.running(), reads.watching():
                result = body(*args, **kwargs)
        except Unseen as unseen:
            _take_back(changes(reads), reads, unseen.where)
            raise
        except (TypeError, RuntimeError) as error:
            if isinstance(error, Error) and "not supported" in str(error):
                _add_line(error)
            if isinstance(error, Error) or not any(sign in str(error) for sign in _SIGNS_OF_A_STAND_IN):
                raise
            raise Error(f"a function that needs real data is not supported while tracing: {error}") from error
        finally:
            undone = _undo(found := changes(reads), results, reads)
        _check_sharing(reads, undone)
        trace = _trace(recorder, results, functions, result, undone, out)

    inputs = [each for each in recorder.inputs if each.slot]
    names = [each.slot.name for each in inputs if each.slot]
    complete_guard(reads, recorder, names)
    if reason := recorder.needs_plain_run():
        _take_back(
            [change for change in found if not any(change is each for each in undone)],
            reads,
            f"under {reason}",
        )
        if any(array is not None for array in out or ()):
            raise Error(f"`out` is refused under {reason}")
        trace.plain = recorder.plain(body, reason)
    objects = results.objects
    return Traced(
        trace,
        reads.guard,
        names,
        tuple(each.real for each in inputs),
        [slot.name for slot in objects],
        [slot.value for slot in objects],
        reads.fickle,
    )


def _add_line(error: Error) -> None:
    """Names the user's line, which a traceback shows only among many of ours and of the array library's."""
    frames = traceback.walk_tb(error.__traceback__)
    users = [(frame, line) for frame, line in frames if not is_library(frame.f_globals.get("__name__"))]
    if users:
        path, line = users[-1][0].f_code.co_filename, users[-1][1]
        source = linecache.getline(path, line).strip()
        error.args = (f"{error}\n  at {path}:{line}{source and f': {source}'}",)


def _host(body: Callable[..., Any], reads: Reads) -> Host:
    """The library of the arguments. Without one, the first that the body can reach."""
    if not reads.arrays:
        reads.expect(body)
    arrays = [slot.value for slot in reads.arrays if slot in reads.leaves] or [
        s.value for s in reads.arrays[:1]
    ]
    if not arrays and any(_is_pytorch_s(slot.value) for slot in reads.slots):
        return torch_host()
    return common_host(arrays)


def _is_pytorch_s(value: object) -> bool:
    own = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    modules = [own, *(cls.__module__ for cls in type(value).__mro__)]
    return any(str(name).partition(".")[0] == "torch" for name in modules)


def _undo(found: list[Change], results: Results, reads: Reads) -> list[Change]:
    """The changes that each call must make. Any other has been made for good, and so the trace is spent."""
    undone = []
    for change in found:
        leaves: list[Any] = []
        flatten(change.new, results.is_leaf, leaves)
        if change.is_to_a_copy or any(isinstance(leaf, Expr) for leaf in leaves):
            change.undo()
            undone.append(change)
        else:
            reads.fickle = "it changes state that it can read"
    return undone


def _take_back(made: list[Change], reads: Reads, where: str) -> None:
    """Leaves no effect of the traced run, since the body is about to run again."""
    if reads.lasting:
        raise Error(
            f"{where}, a fused function is traced and then run unfused, which cannot be done "
            f"because {reads.lasting}: do that outside the function"
        )
    for undo in [*(change.undo for change in made), *reads.undos]:
        undo()


def _check_sharing(reads: Reads, undone: list[Change]) -> None:
    """The body has a stand-in or a copy for an argument, and the real one wherever else it finds that."""
    is_compared = reads.compares_identity and any(slot.is_shared for slot in reads.leaves)
    if is_compared or any(change.is_to_a_copy and change.holder.is_shared for change in undone):
        raise Error(
            "an argument is also an attribute, a global or a closed-over variable, and the function "
            f"{'compares objects with `is`' if is_compared else 'changes it'}: reach it in one way only"
        )


def _trace(
    recorder: Recorder,
    results: Results,
    functions: Functions,
    result: Any,
    undone: list[Change],
    out: Sequence[Any] | None,
) -> Trace:
    leaves: list[Any] = []
    tree = flatten(result, results.is_leaf, leaves)
    # The arrays that go to `out` are outputs of their own, even where they would be views.
    sent = [] if out is None else [n for n, leaf in enumerate(leaves) if results.is_array(leaf)]
    if out is not None and len(out) != len(sent):
        raise Error(f"`out` has {len(out)} entries, but the function has {len(sent)} outputs")
    effects = []
    for change in undone:
        if isinstance(change.key, Expr):
            raise Error("an array that is an argument cannot become a key of a dict")
        value = flatten(change.new, results.is_leaf, leaves)
        effects.append(Effect(results.object(change.holder), change.setter, change.key, value))

    chosen = {n: results.output(traced := recorder.lift(leaves[n]), recorder.layout(traced)) for n in sent}
    others = iter(results.sources([leaf for n, leaf in enumerate(leaves) if n not in chosen]))
    sources = [chosen.get(n) or next(others) for n in range(len(leaves))]
    recorder.finish(results)

    # The call's own inputs come first, and then the constants.
    inputs = sorted(recorder.inputs, key=lambda each: each.slot is None)
    position = {recorder.inputs.index(each): n for n, each in enumerate(inputs)}
    sources = [
        each._replace(position=position[each.position]) if each.kind == INPUT else each for each in sources
    ]
    written = [each for each in inputs if each.slot and each.place and each.place.version]
    updated = [inputs.index(each) for each in written if not any(each.real is array for array in out or ())]
    for number in updated:
        results.output(inputs[number].traced, number)
    if not (leaves or updated or effects) and isinstance(result, str):
        raise Error(f"a fused function returns expressions, and not only a `{type(result).__name__}`")

    body = recorder.recording.body([each.ref for each in inputs], list(map(recorder.read, results.outputs)))

    def program(in_place: bool) -> Program:
        places = [None if isinstance(place, int) and not in_place else place for place in results.places]
        return Program(recorder.host, functions, body, places)

    runner = recorder.runner(program, inputs, results.outputs, updated)
    return Trace(
        runner=runner,
        constants=tuple(each.constant for each in inputs if each.slot is None),
        updated=updated,
        targets=[chosen[n].position for n in sent],
        arithmetic=recorder.numbers.arithmetic(results.numbers),
        sources=runner.arrange(sources, leaves),
        result=tree,
        effects=effects,
    )


def complete_guard(reads: Reads, recorder: Recorder, inputs: Sequence[str]) -> None:
    """Adds the conditions that are known only once the body has run.

    `inputs` are the guard's expressions for the call's inputs.
    """
    guard, host = reads.guard, recorder.host
    reads.require_distinct()
    for slot, is_same in reads.contents.items():
        if host.sees_every_read and isinstance(slot.value, host.array_class):
            continue
        if is_same is None:
            reads.fickle = f"it reads a `{type(slot.value).__name__}` of another library"
        elif not is_same(slot.value):
            if any(each.slot is slot for each in recorder.inputs):
                raise Error(f"{host.name} itself has changed an array that the function also computes with")
            reads.fickle = reads.lasting = "it changes an array that it can read"
        else:
            guard.require(f"{guard.constant(is_same)}({slot.name})")
    recorder.numbers.require_answers(guard, inputs)
