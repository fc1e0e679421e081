"""Runs a trace on real tensors, as one node of PyTorch's autograd if a gradient is tracked."""

from __future__ import annotations

import functools
import itertools
import operator
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.autograd.graph import GradientEdge, _engine_run_backward, increment_version

from .._body import Ref
from .._hosts import Unseen
from .._native import Error
from .._program import Program
from .._tracing.changes import changes
from .._tracing.guard import Reader
from .._tracing.memory import Place
from .._tracing.reads import Reads
from .._tracing.recorder import Input
from .._tracing.recording import Recording
from .._tracing.results import Results
from .._tracing.scalars import Numbers
from .._tracing.trace import Runner, Source, with_keys
from .._tracing.tracer import complete_guard
from .contexts import Context, restored
from .host import in_memory
from .levels import Levels, levels_of
from .overflow import Checked
from .stages import Request, overriding, saved_inputs, staged
from .tensor import Traced

if TYPE_CHECKING:
    from .batches import Launches
    from .recorder import TorchRecorder

_USUAL = Request()


class Update(NamedTuple):
    """How autograd sees the change to an input."""

    position: int
    is_tracked: bool
    # A change through `.data` leaves the version alone.
    is_seen: bool

    def make(self, inputs: Sequence[Any], new: torch.Tensor) -> None:
        """Gives the input its new value."""
        with torch.set_grad_enabled(self.is_tracked):
            (inputs[self.position] if self.is_seen else inputs[self.position].data).copy_(new)


def runner(
    recorder: TorchRecorder,
    program: Callable[[bool], Program],
    inputs: list[Input],
    outputs: list[Any],
    updated: list[int],
) -> Runner:
    """What runs a forward trace. The last outputs are the new values of the `updated` inputs."""
    inner = _unchecked(recorder, program, inputs, outputs, updated)
    return _checked(inner, recorder, [each.ref for each in inputs])


def _checked(inner: Runner, recorder: TorchRecorder, inputs: list[Ref]) -> Runner:
    if not recorder.checks:
        return inner
    recording = recorder.recording
    is_constant = set(inputs).isdisjoint(recording.needed_by(ref for ref, _ in recorder.checks))
    between = functools.partial(_between, inner.program, recording)
    return Checked(inner, between, inputs, recorder.checks, is_constant)


def _between(like: Program, recording: Recording, starts: Sequence[Ref], ends: Sequence[Ref]) -> Program:
    return Program(like.host, like.functions, recording.body(starts, ends), [None] * len(ends))


def _unchecked(
    recorder: TorchRecorder,
    program: Callable[[bool], Program],
    inputs: list[Input],
    outputs: list[Any],
    updated: list[int],
) -> Runner:
    starts = [(n, inputs[n].traced, recorder.starts[inputs[n]]) for n in updated]
    updates = [Update(n, x.grad_fn is not start.node, x._version != start.version) for n, x, start in starts]
    counted = [True] * (len(outputs) - len(updates)) + [update.is_tracked for update in updates]
    tracked = [y if counts and _is_tracked(y) else None for y, counts in zip(outputs, counted, strict=True)]
    is_tracked = any(y is not None for y in tracked)
    if recorder.has_tracked_target or (is_tracked and recorder.has_target):
        raise Error("`out` cannot take part in autograd: use `torch.no_grad()`, or leave `out` out")
    if not is_tracked:
        return _Untracked(program(True), updates, len(outputs))
    if not any(recorder.history(each.real)[0] for each in recorder.starts):
        raise Error("a result requires a gradient though no input does: call `requires_grad_()` outside")
    sources = [_sources(recorder, each) for each in inputs]
    graph = _Graph(
        recorder.recording, recorder.numbers, recorder.device, recorder.contexts, recorder.began_with_grad
    )
    graph.buffers += [each.place for each in inputs if each.place]
    return Tracked(program(False), updates, graph, [each.ref for each in inputs], sources, tracked)


def _is_tracked(value: Any) -> bool:
    return type(value) is Traced and value.requires_grad


def _sources(recorder: TorchRecorder, each: Input) -> list[Any]:
    """Where an input's gradient arrives. A `Function` that was given the real tensor leads to that."""
    if each not in recorder.starts or not recorder.history(each.real)[0]:
        return []
    return [recorder.starts[each].leaf, *recorder.real_edges.get(each, ())]


def _require_writable(tensors: Sequence[torch.Tensor]) -> None:
    if not torch.is_inference_mode_enabled() and any(tensor.is_inference() for tensor in tensors):
        raise Error("an inference tensor can be updated in place, or be an output, only in inference mode")


class _Untracked(Runner):
    """The kernels write to the inputs themselves."""

    def __init__(self, program: Program, updates: list[Update], count: int) -> None:
        super().__init__(program)
        self._seen = [update.position for update in updates if update.is_seen]
        self._count = count
        # The views of inputs that other results are views of.
        self._views: list[Source] = []

    def arrange(self, sources: list[Source], leaves: Sequence[Any]) -> list[Source]:
        if not (found := levels_of([None] * self._count, sources, leaves)):
            return sources
        self._views = [source for source, _ in found.levels[0].views]
        return found.sources

    def run(self, inputs: Sequence[Any], out: dict[int, Any] | None, objects: Sequence[Any]) -> Sequence[Any]:
        written = [inputs[position] for position in self._seen] + list(out.values() if out else ())
        _require_writable(written)
        increment_version(written)
        results = self.program.launch(inputs, out)
        for source in self._views:
            results += (source.make((results, inputs), self),)
        return results


@dataclass
class _Graph:
    """What a forward trace and all its derivatives share."""

    recording: Recording
    numbers: Numbers
    device: torch.device
    contexts: list[Context]
    began_with_grad: bool
    buffers: list[Place] = field(default_factory=list)
    # By process, since a forked child lacks the thread that may have held its parent's lock.
    locks: dict[int, threading.RLock] = field(default_factory=dict)


class _Derivative(NamedTuple):
    # Takes the inputs and the objects of the forward call, and gives any more that the user's `backward`
    # reads.
    read: Reader
    constants: tuple[Any, ...]
    runner: Runner
    # For each input, whether it gets a gradient.
    reached: list[bool]
    # What takes the inputs and gives all that is asked for, where one launch does that.
    direct: Callable[..., Sequence[Any]] | None


class Tracked(Runner):
    """Saves only the inputs. The backward pass is one more fused call, which computes what it needs again.

    It comes from the autograd graph of this very trace, so the body does not run again.
    """

    def __init__(
        self,
        program: Program,
        updates: list[Update],
        graph: _Graph,
        refs: list[Ref],
        sources: list[list[Any]],
        outputs: list[Any],
    ) -> None:
        super().__init__(program)
        self._updates, self._graph, self._refs, self._sources, self.outputs = (
            updates,
            graph,
            refs,
            sources,
            outputs,
        )
        self._derivatives: dict[Hashable, list[_Derivative]] = {}
        self._levels: Levels | None = None
        self._launches: Launches | None = None
        # What every call would otherwise work out again.
        self.has_numbers = any(graph.recording.layout(ref)[1] is None for ref in refs)
        self.untracked = [number for number, y in enumerate(outputs) if y is None]
        self.launch = program.dispatcher()
        # The derivative of a single output that is one launch, on the inputs and a seed with no gradient.
        self.usual: Any = None

    def direct(self) -> Callable[..., Sequence[Any]] | None:
        is_usual = self._graph.began_with_grad and not (self._updates or self._levels)
        return functools.partial(_apply, (self, ())) if is_usual else None

    def arrange(self, sources: list[Source], leaves: Sequence[Any]) -> list[Source]:
        self._levels = levels_of(self.outputs, sources, leaves)
        return self._levels.sources if self._levels else sources

    @property
    def only_launches(self) -> bool:
        return False

    def run(self, inputs: Sequence[Any], out: dict[int, Any] | None, objects: Sequence[Any]) -> Sequence[Any]:
        if not torch.is_grad_enabled():
            # The body has turned gradients on for itself.
            with torch.enable_grad():
                return self.run(inputs, out, objects)
        kept = list(inputs)
        for position, _, _ in self._updates:
            _require_writable([inputs[position]])
            kept[position] = inputs[position].clone()
        outputs: Sequence[Any] = _apply((self, objects), *kept)
        if self._levels:
            return self._by_levels(self._levels, inputs, outputs)
        for update, new in zip(self._updates[::-1], outputs[::-1], strict=False):
            update.make(inputs, new)
        return outputs

    def _by_levels(self, levels: Levels, inputs: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
        """The outputs with their stages, and then the views that other results use."""
        updates = dict(enumerate(self._updates, len(outputs) - len(self._updates)))
        for number, update in updates.items():
            if self.outputs[number] is None:
                update.make(inputs, outputs[number])
        call = next(y.grad_fn for y in outputs if y.requires_grad)
        call.progress = {}
        results: list[Any] = [*outputs, *[None] * (levels.count - len(outputs))]
        below = None
        for level in levels.levels:
            if below:
                used = [inputs[updates[n].position] if n in updates else results[n] for n in below.used]
                for number, y in zip(level.outputs, staged(call, level, below, results, used), strict=True):
                    results[number] = y
            for number in updates.keys() & level.outputs:
                updates[number].make(inputs, results[number])
            for source, number in level.views:
                results[number] = source.make((results, inputs), self)
            below = level
        return results

    def with_history(self, view: Any, output: Any) -> Any:
        with torch.enable_grad():
            return _Graft.apply(output, (view,))  # type: ignore[no-untyped-call]

    def gradients(
        self, inputs: tuple[Any, ...], objects: Sequence[Any], seeds: Sequence[Any], request: Request
    ) -> Sequence[Any]:
        """The gradient by each input, or else by each result that is wanted. Some may be None."""
        if torch.compiler.is_dynamo_compiling():
            found: list[Any] = torch.compiler.disable(self.gradients)(inputs, objects, seeds, request)
            return found
        if _are_transformed(seeds):
            return self._transformed(inputs, seeds, request)
        key: tuple[bool | None, ...]
        if len(seeds) == 1 and (seed := seeds[0]) is not None:
            key, given = (seed.requires_grad,), [in_memory(seed)]
        else:
            key = tuple([None if seed is None else seed.requires_grad for seed in seeds])
            given = [in_memory(seed) for seed in seeds if seed is not None]
        derivative, more = self.derivative(inputs, tuple(objects), key, request)
        if derivative.direct:
            return derivative.direct(*inputs, *given, *more)
        constants = derivative.constants and with_keys(derivative.constants)
        results = iter(derivative.runner.run((*inputs, *given, *more, *constants), None, objects))
        return [next(results) if is_reached else None for is_reached in derivative.reached]

    def _transformed(self, inputs: tuple[Any, ...], seeds: Sequence[Any], request: Request) -> Sequence[Any]:
        from .batches import Launches, Whole

        if self._graph.contexts or request != _USUAL:
            cause = "an `autograd.Function` or `checkpoint`"
            cause = cause if self._graph.contexts else "an observed result that another is computed from"
            raise Error(f"a fused call with {cause} takes no batched gradients, and none with tangents")
        self._launches = self._launches or Launches(self.program.functions)
        return self._launches.gradients(Whole(self), inputs, seeds, [True] * len(inputs))

    def derivative(
        self,
        inputs: tuple[Any, ...],
        objects: tuple[Any, ...],
        key: tuple[bool | None, ...],
        request: Request = _USUAL,
    ) -> tuple[_Derivative, tuple[Any, ...]]:
        """A backward pass and its further inputs. `key` tells which seeds are given, and which tracked."""
        for derivative in self._derivatives.get((key, request), ()):
            if (more := derivative.read(inputs, {}, objects)) is not None:
                return derivative, more
        with self._graph.locks.setdefault(os.getpid(), threading.RLock()):
            return self._differentiate(inputs, objects, key, request)

    def _differentiate(
        self,
        inputs: tuple[Any, ...],
        objects: tuple[Any, ...],
        key: tuple[bool | None, ...],
        request: Request,
    ) -> tuple[_Derivative, tuple[Any, ...]]:
        from .recorder import TorchRecorder

        graph, reads, host = self._graph, Reads(), self.program.host
        recorder = TorchRecorder(host, reads, graph.device, not (graph.contexts or torch.is_grad_enabled()))
        recorder.recording, recorder.numbers = graph.recording, graph.numbers
        if graph.contexts:
            reads.parameter("out", objects)
        versions = [buffer.version for buffer in graph.buffers]
        with recorder.active():
            seeded = [(y, tracks) for y, tracks in zip(self.outputs, key, strict=True) if tracks is not None]
            refs = [graph.recording.input(y._place.layout) for y, _ in seeded]
            seeds = [
                Traced.like(Place(graph.recording, ref), y).requires_grad_(tracks and torch.is_grad_enabled())
                for ref, (y, tracks) in zip(refs, seeded, strict=True)
            ]
            with restored(graph.contexts, recorder, objects), recorder.running(), reads.watching():
                numbers = [number for number, tracks in enumerate(key) if tracks is not None]
                gradients = self._backward(dict(zip(numbers, seeds, strict=True)), request)
            recorder.finish(Results(recorder))
            graph.contexts += recorder.contexts
            has_updated = any(each.place and each.place.version for each in recorder.inputs)
            if changes(reads) or has_updated or versions != [buffer.version for buffer in graph.buffers]:
                raise Error(
                    "inside a fused function, the `backward` of a `Function` cannot change what is outside it"
                )
            more = sorted(recorder.inputs, key=lambda each: each.slot is None)
            outputs = [gradient for gradient in gradients if gradient is not None]
            refs = [*self._refs, *refs, *(each.ref for each in more)]
            results = list(map(recorder.read, outputs))

        run = Runner(_between(self.program, graph.recording, refs, results))
        if any(map(_is_tracked, outputs)):
            sources = [*self._sources, *([seed] * seed.requires_grad for seed in seeds)]
            sources += [_sources(recorder, each) for each in more]
            run = Tracked(
                run.program, [], graph, refs, sources, [y if y.requires_grad else None for y in outputs]
            )
        run = _checked(run, recorder, refs)

        complete_guard(reads, recorder, [f"args[{position}]" for position in range(len(inputs))])
        read = reads.guard.reader([each.slot.name for each in more if each.slot])
        constants = tuple(each.constant for each in more if not each.slot)
        reached = [gradient is not None for gradient in gradients]
        is_direct = run.only_launches and not constants
        direct = run.program.dispatcher(None if all(reached) else _spreader(reached)) if is_direct else None
        derivative = _Derivative(read, constants, run, reached, direct)
        if not reads.fickle:
            known = self._derivatives.get((key, request), ())
            self._derivatives[key, request] = [derivative, *known][:_MOST_DERIVATIVES]
            is_usual = (key, request) == ((False,), _USUAL) and forward_ad._current_level < 0
            if direct and is_usual and not (more or objects):
                self.usual = derivative
        return derivative, tuple(each.real for each in more if each.slot)

    def _backward(self, seeds: dict[int, Any], request: Request) -> list[Any]:
        edges: list[Any] = [edge for each in self._sources for edge in each if isinstance(edge, GradientEdge)]
        if any(edge.node.variable._backward_hooks for edge in edges):
            raise Error(
                "a tensor with hooks must be an argument of the fused function, to go to a `Function`"
            )
        used = self._levels.edges if self._levels else {}
        groups = [[used[number]] for number in request.wanted] or self._sources
        # What a wanted view gets goes on to its base outside, so it must not do so here too.
        overrides = {used[number]: seeds.get(number) for number in (*request.settled, *request.wanted)}
        with overriding(overrides):
            # `torch.autograd.grad` would turn our mode off, and import SymPy to compare shapes.
            found = iter(
                _engine_run_backward(
                    tuple(self.outputs[number] for number in seeds),
                    tuple(seeds.values()),
                    True,
                    torch.is_grad_enabled(),
                    tuple(source for each in groups for source in each),
                    True,
                    accumulate_grad=False,
                )
            )
        parts = [[part for _ in each if (part := next(found)) is not None] for each in groups]
        return [sum(each[1:], each[0]) if each else None for each in parts]


def _are_transformed(seeds: Sequence[Any]) -> bool:
    """Whether a launch could not read them, or would drop their tangents."""
    if torch._C._are_functorch_transforms_active():
        return True
    given = [seed for seed in seeds if seed is not None]
    if any(map(torch._C._functorch.is_legacy_batchedtensor, given)):
        return True
    return forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x)[1] is not None for x in given)


def _spreader(reached: list[bool]) -> Callable[[tuple[Any, ...]], Sequence[Any]]:
    """What puts None among some gradients, for the inputs that get none."""
    numbers = itertools.count()
    positions = [next(numbers) if is_reached else -1 for is_reached in reached]
    # With one position, the getter would give no tuple.
    pick = operator.itemgetter(*positions, -1)
    return lambda gradients: pick((*gradients, None))[:-1]


_MOST_DERIVATIVES = 16
_NO_KEYWORDS: dict[str, Any] = {}
_is_compiling = torch.compiler.is_dynamo_compiling


class _Graft(torch.autograd.Function):
    """Joins one tensor's history to another's memory. The latter is in a tuple, where autograd is blind."""

    @staticmethod
    def forward(ctx: Any, history: torch.Tensor, memory: tuple[torch.Tensor]) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return memory[0].detach()

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[Any, ...]:
        return *seeds, None


class _Call(torch.autograd.Function):
    """Each line here costs every training step, so the usual case comes first."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Tracked, Any], *inputs: Any) -> tuple[torch.Tensor, ...]:
        ctx.call, runner = call, call[0]
        outputs: tuple[torch.Tensor, ...] = runner.launch(*inputs)
        if runner.has_numbers:
            ctx.numbers = [value if type(value) in _NUMBERS else None for value in inputs]
            inputs = tuple([value for value in inputs if type(value) not in _NUMBERS])
        # These are `save_for_backward` and `set_materialize_grads`.
        ctx.to_save, ctx.materialize_grads = inputs, False
        if runner.untracked:
            ctx.mark_non_differentiable(*[outputs[number] for number in runner.untracked])
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> tuple[Any, ...]:
        runner, objects = ctx.call
        if (usual := runner.usual) and (seed := seeds[0]) is not None and ctx.progress is None:
            inputs = ctx.saved_tensors if ctx.numbers is None else saved_inputs(ctx, None)
            is_plain = not (_is_compiling() or seed.requires_grad or seed.is_neg() or seed._is_zerotensor())
            if is_plain and usual.read(inputs, _NO_KEYWORDS, ()) is not None:
                try:
                    return None, *usual.direct(*inputs, seed)
                except Unseen:
                    pass
            return None, *runner.gradients(inputs, objects, seeds, _USUAL)
        progress = ctx.progress.pop(torch._C._current_graph_task_id(), None) if ctx.progress else None
        if seeds[0] is None and all(seed is None for seed in seeds):
            return (None,) * len(ctx.needs_input_grad)
        request = Request(progress.settled) if progress else _USUAL
        return None, *runner.gradients(saved_inputs(ctx, progress), objects, seeds, request)


_NUMBERS = (float, int, bool)
# PyTorch's wrappers in Python, both ways, serve only `torch.func`, under which no call comes here.
_apply: Any = super(torch.autograd.Function, _Call).apply
_node_class: Any = _Call._backward_cls
_node_class.apply = _Call.backward
# Few calls have stages or numbers.
_node_class.progress = _node_class.numbers = None
