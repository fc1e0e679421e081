"""PyTorch's own samples of each operation, and the inputs that it tests to be refused."""

import importlib.util
import itertools
import random
import sys
import types
import unittest

import torch

from .answers import NAMES, Call, answer
from .random_cases import GENERATORS

SAMPLES_PER_SCALE = 4
MOST_ELEMENTS = 3000


class NotOurs(Exception):
    """The sample needs something that the text language has no word for."""


def spell(value, inputs):
    if isinstance(value, torch.Tensor):
        if value.dtype not in NAMES or value.layout != torch.strided or value.numel() > MOST_ELEMENTS:
            raise NotOurs
        if value.dim() > 8:
            raise NotOurs
        name = f"x{len(inputs) or ''}"
        inputs[name] = value.detach().clone()
        return name
    if isinstance(value, list | tuple):
        return f"[{', '.join(spell(item, inputs) for item in value)}]"
    if isinstance(value, torch.dtype) and value in NAMES:
        return NAMES[value]
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    raise NotOurs


def call_of(operation, sample):
    keywords = {key: value for key, value in sample.kwargs.items() if key not in ("device", "requires_grad")}
    # We refuse these on purpose.
    if keywords.get("inplace") or any(
        keywords.get(key) is not None for key in ("out", "size_average", "max_norm", "offsets")
    ):
        raise NotOurs
    if isinstance(keywords.get("reduce"), bool):
        raise NotOurs
    # A start that is data makes it a gather.
    if operation == "narrow" and isinstance(sample.args[1], torch.Tensor):
        raise NotOurs
    # So does a number of classes, which sets a shape.
    if operation == "one_hot" and keywords.get("num_classes", -1) == -1:
        raise NotOurs
    # So do counts whose sum is not given.
    if isinstance(keywords.get("repeats"), torch.Tensor) and "output_size" not in keywords:
        raise NotOurs
    # We lack these.
    if operation == "interpolate" and (keywords.get("mode") == "area" or keywords.get("antialias")):
        raise NotOurs
    inputs = {}
    arguments = [spell(value, inputs) for value in (sample.input, *sample.args)]
    arguments += [f"{key}={spell(value, inputs)}" for key, value in keywords.items()]
    # PyTorch's samples of an embedding have the weight first.
    if operation in ("where", "embedding", "embedding_bag"):
        arguments[:2] = arguments[1::-1]
    # Running statistics and a loss's weights have no gradient in PyTorch.
    frozen = {"batch_norm": arguments[1:3], "nll_loss": list(inputs)[1:], "cross_entropy": list(inputs)[1:]}
    frozen |= dict.fromkeys(["binary_cross_entropy", "binary_cross_entropy_with_logits"], list(inputs)[2:])
    # A sparse gradient is dense here.
    frozen |= dict.fromkeys(["embedding", "embedding_bag"], list(inputs) * bool(keywords.get("sparse")))
    return Call(operation, f"{operation}({', '.join(arguments)})", inputs, tuple(frozen.get(operation, ())))


def op_infos():
    # PyTorch's test helpers want a base class from a package that its wheel does not bring.
    if not importlib.util.find_spec("expecttest"):
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    return importlib.import_module("torch.testing._internal.common_methods_invocations").op_db


def cases(scale):
    for info in op_infos():
        operation = info.name.removeprefix("nn.functional.").removeprefix("linalg.")
        if operation not in GENERATORS:
            continue
        torch.manual_seed(0)
        dtypes = [torch.float32, torch.bfloat16, torch.int64]
        dtypes = [dtype for dtype in dtypes if info.supports_dtype(dtype, "cpu")]
        groups = [
            itertools.chain.from_iterable(first(info.sample_inputs("cpu", dtype), scale) for dtype in dtypes)
        ]
        if info.error_inputs_func:
            groups.append(error.sample_input for error in info.error_inputs("cpu"))
        for kind, group in zip(("sample", "error"), groups, strict=False):
            numbered = list(enumerate(group))
            random.Random(operation).shuffle(numbered)
            for number, sample in numbered[: SAMPLES_PER_SCALE * scale]:
                try:
                    case = answer(call_of(operation, sample), f"{info.full_name}/{kind} {number}")
                except NotOurs:
                    continue
                if case:
                    yield case


def first(samples, scale):
    """A pool has thousands of samples."""
    return itertools.islice(samples, 50 * scale)
