"""Decides which nodes hotfuse takes: those whose lowering gives the shapes and dtypes that were recorded."""

import operator

import torch

from .._dtype import DType
from .._torch import eager
from .._torch.lowerings import LOWERINGS, NEED_STRIDES, VIEWS
from .fills import MASKED_FILLS, may_overflow
from .graph import Kind, Node, Tensor
from .region import Region
from .resizes import needs_eager_s_kernel
from .scatters import merges_single_elements


def classify(nodes: list[Node]) -> None:
    """Sets each node's kind, and the reason for each refusal."""
    # A view is made where it is needed, so it must not be of a tensor whose layout may change meanwhile.
    reshaped = {source for node in nodes if mutates(node) and not node.is_store for source in node.inputs}
    for node in nodes:
        if node.op != "call_function" or node.kind is not Kind.OPAQUE or node.target not in LOWERINGS:
            continue
        is_view = node.target in VIEWS
        if node.is_store or node.target is operator.getitem or (is_view and node.args[0] in reshaped):
            continue
        node.refusal = _refusal(node, allocates=not is_view)
        if not node.refusal:
            for member in [node, *node.parts]:
                member.kind = Kind.VIEW if is_view else Kind.FUSED
    for node in nodes:
        if node.is_store and _can_fold(node) and not _refusal(node, allocates=False):
            node.kind = Kind.FUSED
    # Uninitialised memory is zeros to a region, but PyTorch can have it for nothing.
    for node in nodes:
        is_empty = node.kind is Kind.FUSED and "empty" in node.operation
        if is_empty and any(reader.kind is Kind.OPAQUE for reader in node.readers()):
            node.kind = Kind.OPAQUE


def mutates(node: Node) -> bool:
    """Whether the operation changes one of its arguments."""
    return node.op == "call_function" and hasattr(node.target, "_schema") and node.target._schema.is_mutable


def _refusal(node: Node, allocates: bool) -> str:
    results = [node] if node.tensor else node.parts
    tensors = [each.tensor for each in [*node.inputs, *results] if not each.scalar]
    if None in tensors or not results or (not node.tensor and node.users != results):
        return "a dtype, a device or a size that depends on data or keeps changing"
    if len({tensor.device for tensor in tensors if tensor}) > 1 or node.kwargs.get("pin_memory"):
        return "more than one kind of memory"
    if allocates and not all(map(_can_allocate, results)):
        return "its result is not a tensor of its own"
    if eager.draws(node.target) and not node.key:
        return "`fallback_random` is set"
    if node.target in MASKED_FILLS and may_overflow(_dtype(node.args[2]), _dtype(node.args[0])):
        return "its value may overflow"
    if merges_single_elements(node):
        return "PyTorch combines single elements faster"
    if needs_eager_s_kernel(node):
        return "PyTorch's kernels differ on a factor that its lengths do not have"
    if node.target in NEED_STRIDES and not _starts_at_its_source(node):
        return "only a whole tensor is read in another layout"
    return Region(node.inputs, [node, *node.parts], results).fault()


def _dtype(node: Node) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, DType[node.layout()[0]].value)
    return dtype


def _starts_at_its_source(node: Node) -> bool:
    """An explicit offset counts from the memory's start, and nothing guards where an input lies in it."""
    source, count = node.args[0], 3 if node.operation == "as_strided" else 4
    offset = node.args[count] if len(node.args) > count else node.kwargs.get("storage_offset")
    while source.target in VIEWS or source.target is operator.getitem:
        source = source.args[0]
    is_fresh = source.op == "call_function" and source.target in LOWERINGS and not mutates(source)
    return offset is None or (is_fresh and offset == node.args[0].tensor.offset)


def _can_allocate(node: Node) -> bool:
    """Whether a new tensor of the recorded strides will do. Only `as_strided` can tell its offset."""
    if not node.tensor or _overlaps(node.tensor):
        return False
    pending = [] if node.tensor.offset == 0 else list(node.users)
    while pending:
        user = pending.pop()
        if "as_strided" in str(user.target):
            return False
        pending += user.users if user.target in VIEWS or user.target is operator.getitem else []
    return True


def _overlaps(tensor: Tensor) -> bool:
    return eager.overlaps(tensor.shape, tensor.strides)


def _can_fold(store: Node) -> bool:
    """Whether a region may change the input as soon as all that read its old value have run."""
    target = store.args[0]
    if target.op != "placeholder" or not target.tensor or _overlaps(target.tensor):
        return False

    def is_done_with_it(reader: Node) -> bool:
        schema = getattr(reader.target, "_schema", None)
        may_alias = schema is None or any(result.alias_info for result in schema.returns)
        return reader.index < store.index and not may_alias

    return all(each is store or each.op == "output" or is_done_with_it(each) for each in target.readers())
