"""Keeps traced passes in AOTAutograd's cache on disk, so that another process need not trace them again.

PyTorch's key has the graph, its inputs' shapes and PyTorch's own sources. We add all else that tracing reads,
and leave out each graph that depends on code which neither key covers.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import pathlib
import pickle
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx
from torch._functorch import config
from torch._functorch._aot_autograd.autograd_cache import BypassAOTAutogradCache, check_cacheable
from torch._ops import OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor

from .. import _native
from .._torch import eager
from .settings import Settings

# Another library's operators may have a new fake kernel or gradient tomorrow.
_NAMESPACES = ("aten", "prims")
_PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor, torch.SymInt, int)


def _digest_of_sources() -> str:
    files = sorted(pathlib.Path(__file__).resolve().parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(pathlib.Path.read_bytes, files))).hexdigest()


# It is taken now, since an upgrade may replace the files under a running process.
_VERSION = _native.VERSION, _digest_of_sources()


@contextlib.contextmanager
def keyed(module: fx.GraphModule, inputs: Sequence[Any], chosen: Settings) -> Iterator[None]:
    """Within this, AOTAutograd loads and stores this graph's passes if that is safe."""
    if os.environ.get("HOTFUSE_CACHE_DIR") == "off" or not _is_self_contained(module, inputs):
        with config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
            yield
        return
    facts = torch.compiler.config.cache_key_tag, _VERSION, chosen, _state(), _memories(module, inputs)
    tag = f"hotfuse {hashlib.sha256(repr(facts).encode()).hexdigest()}"
    tagged = torch.compiler.config.patch(cache_key_tag=tag)  # type: ignore[attr-defined]
    with tagged, config.patch(bundled_autograd_cache=True):
        yield


def _is_self_contained(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    graphs = [each for each in module.modules() if isinstance(each, fx.GraphModule)]
    try:
        # PyTorch does not look into a checkpoint or an `autograd.Function`.
        for inner in graphs[1:]:
            check_cacheable(inner)
    except BypassAOTAutogradCache:
        return False
    for node in (node for each in graphs for node in each.graph.nodes):
        # An entry has the guards on sizes, and not those on floats.
        if node.op == "call_module" or isinstance(node.meta.get("example_value"), torch.SymFloat):
            return False
        packet = getattr(node.target, "overloadpacket", node.target)
        if isinstance(packet, OpOverloadPacket) and str(packet).partition(".")[0] not in _NAMESPACES:
            return False
    return all(type(each) in _PLAIN for each in inputs)


def _state() -> list[object]:
    """The settings that choose dtypes, kernels and so layouts."""
    cuda = torch.backends.cuda
    return [
        torch.get_default_dtype(),
        torch.is_inference_mode_enabled(),
        eager.autocasts(),
        torch.is_autocast_cache_enabled(),
        [torch.backends.cudnn.enabled, torch.backends.mkldnn.enabled],
        [torch.backends.opt_einsum.enabled, torch.backends.opt_einsum.strategy],
        [cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()],
        [cuda.math_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()],
        torch._C._get_sdp_priority_order(),
    ]


def _memories(module: fx.GraphModule, inputs: Sequence[Any]) -> list[object]:
    """For each tensor, which memory it is in and where, and what autograd and CUDA graphs make of it."""
    numbers: dict[int, int] = {}
    facts: list[object] = []
    for node, given in zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True):
        x = node.meta.get("example_value", given)
        if isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_nested:
            memory = numbers.setdefault(x.untyped_storage()._cdata, len(numbers))
            static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
            kinds = type(given), static, given.is_leaf, given._is_view(), given.is_inference()
            facts.append((memory, x.storage_offset(), kinds))
    return facts


def _operator(namespace: str, name: str, overload: str) -> Any:
    return getattr(getattr(getattr(torch.ops, namespace), name), overload)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, OpOverload):
            return _operator, (value.namespace, value._opname, value._overloadname)
        if isinstance(value, fx.GraphModule | torch._ops.OperatorBase | FakeTensor):
            raise BypassAOTAutogradCache(f"hotfuse stores no {type(value).__name__}")
        return NotImplemented


def pack(value: object) -> bytes:
    """A value that may hold ATen's operators, with a checksum."""
    _Pickler(stream := io.BytesIO()).dump(value)
    return zlib.compress(stream.getvalue(), 1)


def unpack(packed: bytes) -> Any:
    """What was packed."""
    return pickle.loads(zlib.decompress(packed))
