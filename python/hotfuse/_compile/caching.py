"""Keeps traced passes in AOTAutograd's cache on disk, so that another process need not trace them again.

PyTorch's own key lacks much that tracing reads, such as autocast's dtype, and takes a second to hash Triton
and to import Inductor. So ours takes its place. A graph that depends on code which no key covers is not kept.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import os
import pathlib
import pickle
import sys
import types
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch import config
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor.codecache import FxGraphCache
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

from .. import _native
from .._interop.stretch import memory_of
from .._torch import eager
from .classes import checked_one_hot
from .decompositions import precision_of_products
from .resizes import resized
from .settings import Settings
from .updates import graphs_of, places_of, updated_memory

# Another library's operators may have a new fake kernel or gradient tomorrow.
_NAMESPACES = ("aten", "prims")
# What we put into Dynamo's graph. The key covers it with all our sources.
_MENDS = (resized, checked_one_hot)
_OUR_FUNCTIONS = {f"{each.__module__}.{each.__name__}": "" for each in _MENDS}
_PLAIN = (torch.Tensor, torch.nn.Parameter, FakeTensor, torch.SymInt, int)


def _digest_of_sources() -> str:
    files = sorted(pathlib.Path(__file__).resolve().parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(map(pathlib.Path.read_bytes, files))).hexdigest()


# It is taken now, since an upgrade may replace the files under a running process.
_VERSION = _native.VERSION, _digest_of_sources()


@contextlib.contextmanager
def keyed(module: fx.GraphModule, inputs: Sequence[Any], chosen: Settings) -> Iterator[None]:
    """Within this, AOTAutograd loads and stores this graph's passes if that is safe."""
    is_on = os.environ.get("HOTFUSE_CACHE_DIR") != "off" and hasattr(autograd_cache, "autograd_cache_key")
    if not is_on or _is_patched() or not _is_self_contained(module, inputs):
        with config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
            yield
        return
    ours = _VERSION, chosen, _machine(), _state(), _histories(module, inputs)

    def key(graph: Any, fakes: Any, options: Any, *_: object, **more: object) -> tuple[str, list[str]]:
        with mock.patch.dict(torch._inductor.config.unsafe_marked_cacheable_functions, _OUR_FUNCTIONS):
            for each in graphs_of(graph):
                autograd_cache.check_cacheable(each)
        FxGraphCache._check_can_cache(graph)
        with autograd_cache.sanitize_gm_for_cache(graph):
            facts = graph, list(fakes), options, config.save_config(), repr(ours)
            return f"hotfuse{autograd_cache.AOTAutogradCachePickler(graph).get_hash(facts)}", []

    # A GPU's constants are copied to the host, which no tracer must see.
    save = _disable_current_modes()(autograd_cache.AOTAutogradCache.save)
    # Dynamo compiles one graph at a time.
    with (
        mock.patch.object(autograd_cache, "autograd_cache_key", key),
        mock.patch.object(autograd_cache.AOTAutogradCache, "save", staticmethod(save)),
        config.patch(bundled_autograd_cache=True),
    ):
        yield


def _is_self_contained(module: fx.GraphModule, inputs: Sequence[Any]) -> bool:
    if any(type(each) not in _PLAIN for each in inputs) or hasattr(module, "saved_tensors_hooks_pack_0"):
        return False
    tensors = [example for _, _, example in _tensors(module, inputs)]
    if any(x.layout is not torch.strided or x.is_nested for x in tensors):
        return False
    # An entry has the guards on sizes, and not those on how an updated input overlaps others.
    owners, updated = Counter(map(memory_of, tensors)), updated_memory(module)
    if any(owners[memory_of(x)] > 1 and (x.is_inference() or memory_of(x) in updated) for x in tensors):
        return False
    graphs = graphs_of(module)
    has_policy = any(each.meta.get("_checkpoint_context_fn") for each in graphs)
    return not has_policy and all(_is_known(node) for each in graphs for node in each.graph.nodes)


def _is_foreign(function: object) -> bool:
    """Whether no key covers its code. `functools.wraps` copies a function's module, and not its globals."""
    package = getattr(function, "__globals__", {"__name__": "torch"}).get("__name__", "").partition(".")[0]
    return package not in ("torch", "typing_extensions") and package not in sys.stdlib_module_names


def _is_patched() -> bool:
    """PyTorch's functions call each other by name, where no graph shows it."""
    functions = [x for name, x in vars(torch.nn.functional).items() if not name.startswith("_")]
    return any(type(x) is types.FunctionType and _is_foreign(x) for x in functions)


def _is_known(node: fx.Node) -> bool:
    target = getattr(node.target, "overloadpacket", node.target)
    if isinstance(target, HigherOrderOperator):
        return bool(target.name() == "tag_activation_checkpoint")
    if isinstance(target, OpOverloadPacket) and str(target).partition(".")[0] not in _NAMESPACES:
        return False
    value = node.meta.get("example_value")
    # The key has the settings of two kinds of device, and an entry has no guards on floats.
    if isinstance(value, torch.SymFloat) or (torch.is_tensor(value) and not (value.is_cpu or value.is_cuda)):
        return False
    is_covered = node.target in _MENDS or not _is_foreign(node.target)
    return node.op != "call_module" and not node.meta.get("custom") and is_covered


def _machine() -> list[object]:
    """Eager's kernels, which decide layouts, differ with these."""
    facts: list[object] = [
        torch.__version__,
        torch.version.git_version,
        torch.backends.cpu.get_cpu_capability(),
    ]
    if torch.cuda.is_initialized():
        names = list(map(torch.cuda.get_device_name, range(torch.cuda.device_count())))
        facts += [names, torch.cuda.current_device(), torch.backends.cudnn.version()]
    return facts


def _state() -> list[object]:
    """The settings that choose dtypes, kernels and decompositions."""
    cuda = torch.backends.cuda
    return [
        [torch.compiler.config.cache_key_tag, torch._inductor.config.save_config_portable()],
        [torch.get_default_dtype(), torch.is_grad_enabled(), torch.is_inference_mode_enabled()],
        [eager.autocasts(), torch.is_autocast_cache_enabled()],
        [torch.get_autocast_dtype("cpu"), torch.get_autocast_dtype("cuda"), torch.get_num_threads() > 1],
        [torch.get_deterministic_debug_mode(), torch._C._get_deterministic_fill_uninitialized_memory()],
        [torch.backends.cudnn.enabled, torch.backends.cudnn.deterministic, torch.backends.mkldnn.enabled],
        [torch.backends.opt_einsum.enabled, torch.backends.opt_einsum.strategy],
        [cuda.flash_sdp_enabled(), cuda.mem_efficient_sdp_enabled(), cuda.cudnn_sdp_enabled()],
        [cuda.math_sdp_enabled(), cuda.fp16_bf16_reduction_math_sdp_allowed()],
        [torch._C._get_sdp_priority_order(), precision_of_products()],
    ]


def _tensors(module: fx.GraphModule, inputs: Sequence[Any]) -> list[tuple[fx.Node, Any, Any]]:
    """Each tensor among the inputs, between its node and the fake one that Dynamo has traced with."""
    pairs = zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True)
    return [(node, x, node.meta.get("example_value", x)) for node, x in pairs if torch.is_tensor(x)]


def _histories(module: fx.GraphModule, inputs: Sequence[Any]) -> list[object]:
    """For each tensor, which memory it is in and where, and what autograd and CUDA graphs make of it."""
    tensors = _tensors(module, inputs)
    places = places_of(example for _, _, example in tensors)
    facts: list[object] = []
    for (node, given, _), place in zip(tensors, places, strict=True):
        static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
        facts.append((place, static, type(given), given.is_leaf, given._is_view(), given.is_inference()))
    return facts


def _operator(namespace: str, name: str, overload: str) -> Any:
    return getattr(getattr(getattr(torch.ops, namespace), name), overload)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, OpOverload):
            return _operator, (value.namespace, value._opname, value._overloadname)
        if isinstance(value, fx.GraphModule | torch._ops.OperatorBase | FakeTensor):
            raise autograd_cache.BypassAOTAutogradCache(f"hotfuse stores no {type(value).__name__}")
        return NotImplemented


def pack(value: object) -> bytes:
    """A value that may hold ATen's operators, with a checksum."""
    _Pickler(stream := io.BytesIO()).dump(value)
    return zlib.compress(stream.getvalue(), 1)


def unpack(packed: bytes) -> Any:
    """What was packed."""
    return pickle.loads(zlib.decompress(packed))
