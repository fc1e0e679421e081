"""Records a body that works on PyTorch's tensors.

The body gets real tensors with no memory, so PyTorch itself answers its questions, checks its arguments and
keeps its autograd graph. `functions` records a function that the engine has as one step, with the engine's
gradient. Any other goes on to ATen, and `operations` lowers what arrives there as the `torch.compile` back
end does.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import GradientEdge

from .. import _operations as hf
from .._body import Outcome, Ref, instances, replace
from .._dtype import DType
from .._expr import ACTIVE, operate
from .._hosts import Host, Unseen
from .._native import Error
from .._tracing.memory import Place
from .._tracing.reads import Reads
from .._tracing.recorder import Input, Recorder
from .._tracing.recording import Proposal
from .._tracing.results import Results
from .._tracing.scalars import Number
from .._tracing.trace import Runner
from .autograd import runner
from .contexts import Context
from .eager import Like, overlaps
from .functions import Functions
from .generators import TorchKeys
from .host import DTYPES
from .nodes import Node, attach
from .operations import Operations
from .overflow import Limit, limits
from .saving import may_be_lossy
from .state import require_state
from .tensor import Traced, likes_of

if TYPE_CHECKING:
    from .._native import Layout
    from .._program import Program

NO_GRADIENT = {"detach", "zeros_like", "ones_like", "full_like"}
_REENTRANT = "a `Function` that calls `torch.autograd.backward`, such as a reentrant `checkpoint`"


class Start(NamedTuple):
    """An input as it was before the body ran."""

    # What takes its gradient.
    leaf: Traced
    # A copy that no update changes.
    value: Traced
    node: Any
    version: int


class TorchRecorder(Recorder):
    """Records one run of a body, or of autograd over what a body has recorded."""

    keys: TorchKeys
    # What tells whether the transforms that are on are those which it records for, if it does for any.
    transforms: Callable[[], bool] | None = None

    @staticmethod
    def history(real: Tensor) -> tuple[bool, bool]:
        """Whether a tensor requires a gradient, and whether it is a leaf."""
        return real.requires_grad, real.is_leaf

    def __init__(
        self, host: Host, reads: Reads, device: torch.device | None = None, is_inert: bool = False
    ) -> None:
        super().__init__(host, reads)
        require_state(reads.guard, self.transforms, is_inert)
        self._device = device
        self.keys = TorchKeys(self)
        self.functions, self._operations = Functions(self), Operations(self)
        self.starts: dict[Input, Start] = {}
        # The nodes of the user's own `autograd.Function`s, one for each call.
        self.users_nodes: list[Any] = []
        self.contexts: list[Context] = []
        # The tensors that the body has made over the memory of other libraries' arrays.
        self.borrowed: list[Place] = []
        # The 0-d tensors that each call must check.
        self.checks: list[tuple[Ref, Limit]] = []
        self._users_edges: list[Any] = []
        self._is_reentrant = False
        # Where those nodes send the gradient of a real tensor that they were given.
        self.real_edges: dict[Input, list[GradientEdge]] = {}
        self.has_target = self.has_tracked_target = self.has_new_leaves = False
        # Whether autograd has saved a tensor, and whether hooks of the user's have been on.
        self.has_saved, self._has_hooks, self._has_inner_hooks = False, may_be_lossy(), False
        self._owners: dict[Place, Traced] = {}
        self.began_with_grad, self._no_grads = torch.is_grad_enabled(), 0
        self._began_in_inference = torch.is_inference_mode_enabled()
        self._first_node = torch._C._autograd._get_sequence_nr()
        reads.observed.update(forward=self._observe, setup_context=self._observe)
        for name, count in [("__enter__", 1), ("__exit__", -1)]:
            reads.hooks[id(getattr(torch.no_grad, name).__code__)] = functools.partial(
                self._count_no_grad, count
            )

    @property
    def device(self) -> torch.device:
        """Where the call runs."""
        devices = (each.traced.device for each in self.starts if each.slot)
        return self._device or next(devices, torch.device("cpu"))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with (
            super().active(),
            torch.inference_mode(False),
            torch.set_grad_enabled(self.began_with_grad),
            torch.autograd.set_multithreading_enabled(False),
            torch.autograd.graph.saved_tensors_hooks(_pack, _unpack),
            self._operations.on_top(),
        ):
            try:
                yield
            finally:
                for each in self.starts:
                    each.traced._slot = None

    def running(self) -> contextlib.AbstractContextManager[Any]:
        return self.functions

    def without_users_hooks(self) -> contextlib.AbstractContextManager[Any]:
        """Keeps stand-ins from the `saved_tensors_hooks` that the body itself has turned on."""
        if not may_be_lossy():
            return contextlib.nullcontext()
        self._has_hooks = self._has_inner_hooks = True
        return torch.autograd.graph.saved_tensors_hooks(_pack, _unpack)

    def needs_plain_run(self) -> str:
        if self._is_reentrant:
            if self.has_own_operations:
                raise Error(
                    f"{_REENTRANT}, cannot be combined with hotfuse's own operations inside a fused "
                    "function: pass `use_reentrant=False`"
                )
            return _REENTRANT
        if not (self._has_hooks and (self.has_saved or self.users_nodes)):
            return ""
        if self.has_own_operations and self._has_inner_hooks:
            raise Error(
                "`saved_tensors_hooks` inside a fused function cannot be combined with hotfuse's own "
                "operations: use PyTorch's, or turn the hooks on around the call"
            )
        return "" if self.has_own_operations else "`saved_tensors_hooks`"

    def plain(self, body: Callable[..., Any], reason: str) -> Callable[..., Any]:
        if reason == _REENTRANT:
            from .._interop.report import report

            name = getattr(body, "__qualname__", "a fused function")
            report(f"`{name}` runs as PyTorch's own operations, unfused, under {reason}")
        return body

    def default_float(self) -> str:
        return DTYPES[torch.get_default_dtype()].name

    def target(self, array: Any) -> None:
        super().target(array)
        self.has_target = True
        self.has_tracked_target |= array.requires_grad and torch.is_grad_enabled()

    def operate(self, name: str, operands: Sequence[Any]) -> Any:
        # Python then asks the tensor.
        return NotImplemented if instances(operands, Tensor) else super().operate(name, operands)

    def call(self, target: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if getattr(target, "func", None) is not operate:
            self.note_own_operation()
        with torch._C.DisableTorchFunction(), self.without_users_hooks():
            operands = self.operands(args, kwargs)
            tensors = instances(operands, Traced)
            step = self.step(target, args, kwargs)
            proposal = self.recording.propose(step, {self.read(each): each.stride() for each in tensors})
            device = tensors[0].device if tensors else self.device

            def like(outcome: Outcome) -> Like | None:
                dtype, shape, strides = outcome.layout
                dtype_there = getattr(torch, DType[dtype].value)
                return None if outcome.is_number else Like(dtype_there, shape or (), strides or (), device)

            likes = list(map(like, instances(proposal.outcome, Outcome)))
            names = getattr(target, "args", ())
            if "grad" in names:
                return self._gradients(proposal, likes)
            return self.whole(proposal, likes, () if NO_GRADIENT.intersection(names) else operands)

    def whole(self, proposal: Proposal, likes: Sequence[Like | None], operands: Sequence[Any]) -> Any:
        """Records an operation of the engine, as one node of autograd if it is given its `operands`."""
        results = self._accept(proposal, likes)
        if _tracks(operands):
            self.has_saved = True
            keys = [self._key_at(proposal.step.key)] if proposal.step.key else []
            by_value = {self.read(each): each for each in [*operands, *keys]}
            copies = [self.copy(by_value[ref]) for ref in proposal.operands]
            attach(proposal.body, instances(results, (Traced, Number)), *copies)
        return results

    def _key_at(self, ref: Ref) -> Traced:
        return Traced.at(Place(self.recording, ref), torch.int64, (), (), self.device)

    def limit(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Has each call check the 0-d tensors whose values can make eager refuse this operation."""
        tensors = instances((args, kwargs), Traced)
        if any(not tensor.ndim for tensor in tensors):
            found = limits(function, *likes_of((args, kwargs)))
            self.checks += [(self.read(tensors[limit.position]), limit) for limit in found]

    def _accept(self, proposal: Proposal, likes: Sequence[Like | None]) -> Any:
        layouts = iter(likes)

        def made(ref: Ref) -> Any:
            like = next(layouts)
            return self.number(ref) if like is None else self.tensor(ref, like)

        return replace(self.recording.accept(proposal), Ref, made)

    def _gradients(self, proposal: Proposal, likes: Sequence[Like | None]) -> Any:
        """To autograd, `hotfuse.grad` is a function of the inputs, since it reads all before it."""
        if self.users_nodes:
            raise Error(
                "`hotfuse.grad` does not see the `backward` of a `Function`: use `torch.autograd.grad`"
            )
        results = self._accept(proposal, likes)
        outputs = instances(results, (Traced, Number))
        if _tracks([start.value for start in self.starts.values()]):
            needed = set(self.recording.needed_by(refs := list(map(self.read, outputs))))
            inputs = [each for each in self.inputs if each.ref in needed]
            firsts = [self.starts[each].value if each in self.starts else each.traced for each in inputs]
            # A key may yet be redirected, so the body must not say what it is made from.
            keys = [key for key in self.keys.taken if key in needed]
            body = self.recording.body([*(each.ref for each in inputs), *keys], refs)
            attach(body, outputs, *firsts, *map(self._key_at, keys))
        return results

    def tensor(self, ref: Ref, like: Like) -> Traced:
        """A value in memory of its own, whose axes are ordered like those of `like`."""
        shape = self.recording.shape(ref)
        if self.recording.layout(ref)[1] is None:
            ref = self.recording.apply(_as_tensor, ref)
        # `hotfuse.grad` must not look behind what the body computes with gradients turned off.
        is_muted = not torch.is_grad_enabled() and (self.began_with_grad or self._no_grads)
        if is_muted and like.dtype.is_floating_point:
            ref = self.recording.apply(hf.detach, ref)
        place = Place(self.recording, ref)
        tensor = self._owners[place] = Traced.at(
            place, like.dtype, shape, like.strides_at(shape), like.device
        )
        return tensor

    def constant(self, real: Tensor) -> Ref:
        """The value of a tensor that the body has made from Python's values."""
        with torch._C._DisableTorchDispatch():
            if real.ndim == 0 and real.dtype in DTYPES:
                return self.recording.apply(_scalar, real.item(), DTYPES[real.dtype])
            kept = real.to(self.device, copy=True)
        return self.own_input(kept).ref

    def _count_no_grad(self, count: int, frame: types.FrameType) -> None:
        self._no_grads += count

    def _observe(self, frame: types.FrameType) -> None:
        """Notices a `Function` of the user's by the node that its methods are given."""
        code = frame.f_code
        if code.co_argcount:
            node = frame.f_locals.get(code.co_varnames[0])
            if isinstance(node, BackwardCFunction) and node._forward_cls is not Node:  # type: ignore[attr-defined]
                self.users_nodes.append(node)
                edges = [edge for edge, _ in node.next_functions if edge is not None]
                self._users_edges += edges
                self.reads.root(cls := node._forward_cls)  # type: ignore[attr-defined]
                self.reads.expect(cls.backward)
                self._is_reentrant |= bool(edges) and _runs_backward(cls.backward)

    def _unreached(self, real: Any) -> Any:
        self.reads.fickle = "it uses a tensor that it does not reach through attributes, items or variables"
        return self._input(real, self.reads.root(real)).traced

    def _stand_in(self, source: Input, place: Place) -> Any:
        real = source.real
        if forward_ad._current_level >= 0:
            if _has_tangent(real):
                raise Unseen("under forward-mode differentiation")
            if source.slot:
                self.reads.guard.require(f"not {self.reads.guard.constant(_has_tangent)}({source.slot.name})")
        with torch.inference_mode(False), torch.enable_grad(), self._operations.on_top():
            traced = leaf = Traced.like(place, real)
            leaf.requires_grad, is_leaf = self.history(real)
            if not is_leaf:
                traced = self._operations.copy(leaf)
                traced._place, leaf._place = place, traced._place
            self.starts[source] = Start(leaf, self._operations.copy(traced), traced.grad_fn, traced._version)
        if isinstance(real, torch.nn.Parameter):
            traced._is_param = True
        traced._slot = source.slot
        return traced

    def copy(self, operand: Any) -> Any:
        """An expression with the present value and the gradient of another, which no later update changes."""
        return self._operations.copy(operand)

    def finish(self, results: Results) -> None:
        if "is_inference_mode_enabled" in self.reads.names():
            self.reads.guard.require(f"not {self.reads.guard.constant(torch.is_inference_mode_enabled)}()")
            if self._began_in_inference:
                raise Error("`torch.is_inference_mode_enabled` is not known while tracing: ask outside")
        self.contexts = [Context.take(node, self, results) for node in self.users_nodes]
        if any(place.version for place in self.borrowed):
            raise Error("a tensor that is made from another library's array cannot be updated here: pass it")
        for traced in instances(results.outputs, Traced) if self.has_new_leaves else ():
            if traced.requires_grad and not traced._is_view() and traced.is_leaf:
                raise Error("a fused function cannot give a new parameter or leaf: make it outside")
        self._adopt_real_edges()
        for source in self.starts:
            traced = source.traced
            has_new_flag = traced.requires_grad != self.history(source.real)[0] and not traced._place.version
            has_new_attribute = vars(traced).keys() - {"_place", "_slot", "_is_param"}
            if traced._place is not source.place or has_new_flag or has_new_attribute:
                raise Error(
                    "a fused function can change the elements of a tensor that it is given, but not its "
                    "shape, its strides, `requires_grad` or its attributes"
                )

    def _adopt_real_edges(self) -> None:
        """`apply` is not one of the functions that a mode sees, so it may be given a real tensor."""
        for edge in self._users_edges:
            real = getattr(edge, "variable", None)
            if real is not None and type(real) is not Traced:
                self.lift(real)
                self.real_edges[self._by_identity[id(real)]] = [GradientEdge(edge, 0)]
            elif real is None and edge._sequence_nr() < self._first_node:
                raise Error("only an argument or a leaf can go to a `Function` inside a fused function")

    def may_stay_a_view(self, traced: Any) -> bool:
        if not (self.users_nodes or self.has_new_leaves) or not traced.requires_grad:
            return True
        # Its gradient must go straight to the buffer: not through a `Function`, nor to a leaf on the way.
        position = self.input_at(buffer := traced._place.buffer)
        owner = self.owner(buffer) if position is None else self.inputs[position].traced
        if owner is None or owner is traced or (node := traced.grad_fn) is None:
            return owner is traced or (traced._is_view() and traced._base.requires_grad)
        while node is not None and node is not owner.grad_fn:
            if isinstance(node, BackwardCFunction) or not node.next_functions:
                return getattr(node, "variable", None) is owner
            node = node.next_functions[0][0]
        return True

    def has_own_history(self, traced: Any) -> bool:
        if not (traced.requires_grad and traced._place.buffer.version):
            return False
        # The backward pass then meets the view itself, and so refuses it as eager does.
        if _is_stale(traced):
            return True
        return traced._place.is_detached and not (traced._base if traced._is_view() else traced).is_leaf

    def owner(self, buffer: Place) -> Any:
        owner = self._owners.get(buffer)
        return owner if owner is not None and owner._place is buffer else None

    def layout(self, traced: Any) -> Layout | None:
        if type(traced) is Number:
            return None
        if traced.device != self.device:
            raise Error(f"a result on {traced.device} is not supported in a call that runs on {self.device}")
        strides = None if self.overlaps_itself(traced) else traced.stride()
        return DTYPES[traced.dtype].name, tuple(traced.shape), strides

    def overlaps_itself(self, traced: Any) -> bool:
        return overlaps(traced.shape, traced.stride())

    def runner(
        self, program: Callable[[bool], Program], inputs: list[Input], outputs: list[Any], updated: list[int]
    ) -> Runner:
        return runner(self, program, inputs, outputs, updated)


def _tracks(operands: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(type(each) is Traced and each.requires_grad for each in operands)


def _runs_backward(function: Callable[..., Any]) -> bool:
    """Whether it names `torch.autograd.backward`, which adds to the `grad` of any leaf that it meets."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code is not None and {"autograd", "backward"} <= set(code.co_names)


def _has_tangent(tensor: Tensor) -> bool:
    with torch._C._DisableTorchDispatch():
        return forward_ad.unpack_dual(tensor).tangent is not None


def _is_stale(tensor: Tensor) -> bool:
    """Whether it is a view that autograd cannot follow since an update, as one from `unbind` or `no_grad`."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return True
    return False


def _as_tensor(number: Any) -> Any:
    return number.clone()


def _scalar(value: Any, dtype: DType) -> Any:
    return hf.full([], value, dtype=dtype)


def _pack(tensor: Tensor) -> tuple[Tensor, int]:
    """Autograd saves no real tensor, so its graph keeps none of the user's alive."""
    assert isinstance(ACTIVE.recorder, TorchRecorder)
    ACTIVE.recorder.has_saved = True
    with torch._C.DisableTorchFunction():
        alias = tensor if ACTIVE.recorder.keys.may_be_state(tensor) else ACTIVE.recorder.lift(tensor).detach()
        return alias, alias._version


def _unpack(packed: tuple[Tensor, int]) -> Tensor:
    alias, version = packed
    with torch._C.DisableTorchFunction():
        if alias._version != version:
            raise Error("a value needed for gradient computation has been modified by an inplace operation")
    return alias
