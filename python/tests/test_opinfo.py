"""PyTorch's samples and error inputs, through the decorator and the back end, for each operation they take.

A few samples of each run by default. `HOTFUSE_TEST_SCALE=20` runs twenty times as many, in more dtypes.
"""

import functools
import importlib.util
import itertools
import os
import random
import re
import sys
import types
import unittest
import warnings

import pytest
import torch
from compare import assert_laid_out_alike, gradients
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only

import hotfuse as hf
from hotfuse import _native

SCALE = int(os.environ.get("HOTFUSE_TEST_SCALE", "1"))
DTYPES = [torch.float32, *[torch.int64, torch.bfloat16, torch.float64, torch.bool, torch.uint8] * (SCALE > 1)]
TOLERANCES = {torch.bfloat16: 2e-2, torch.float16: 2e-3, torch.float32: 2e-5, torch.float64: 1e-7}
# On a GPU most of the time goes to compiling, which only processes can share out.
BATCHES = 16 * min(SCALE, 4)
# What the decorator says of an operation, a dtype, a size or a question about data that it lacks.
LACKS = "is not supported|not known while tracing|past the limit|the limit is|one device"
# Their results are random, or are whatever was in memory.
UNDEFINED = (
    "empty|rand|dropout|normal|uniform|bernoulli|multinomial|cauchy|geometric|exponential|rrelu|resize"
)


@functools.cache
def operations():
    # PyTorch's test helpers want a base class from a package that its wheel does not bring.
    if not importlib.util.find_spec("expecttest"):
        sys.modules["expecttest"] = types.SimpleNamespace(TestCase=unittest.TestCase)
    from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if not re.search(UNDEFINED, op.name)]


def function_of(op):
    return lambda args, kwargs: op.op(*args, **kwargs)


def arguments_of(sample):
    return [sample.input, *sample.args], dict(sample.kwargs)


def copied(arguments):
    """The same, in new memory of the same layout."""

    def copy(x):
        if x.layout is not torch.strided:
            return x
        memory = torch.empty(0, dtype=x.dtype, device=x.device).set_(x.untyped_storage().clone())
        return (
            memory.as_strided(x.shape, x.stride(), x.storage_offset())
            .detach()
            .requires_grad_(x.requires_grad)
        )

    return tree_map_only(torch.Tensor, copy, arguments)


def dtypes_of(op, device):
    supported = op.supported_dtypes(device)
    return [dtype for dtype in DTYPES if dtype in supported] or list(supported & {torch.int64})


def samples_of(op, dtype, device):
    tracks = (
        op.supports_autograd and dtype in op.supported_backward_dtypes(device) and dtype.is_floating_point
    )
    samples = list(itertools.islice(op.sample_inputs(device, dtype, requires_grad=tracks), 30 * SCALE))
    chosen = samples[:1] + random.Random(op.name).sample(samples[1:], min(len(samples[1:]), 2 * SCALE))
    is_odd = itertools.cycle([False, "strided" not in op.name])
    return [
        tree_map_only(torch.Tensor, rotated if next(is_odd) else lambda x: x, arguments_of(each))
        for each in chosen
    ]


def rotated(x):
    """With the second axis innermost, as in channels-last, or for a matrix transposed."""
    if x.ndim < 2 or x.layout is not torch.strided:
        return x
    axis = int(x.ndim > 2)
    return x.detach().movedim(axis, -1).contiguous().movedim(-1, axis).requires_grad_(x.requires_grad)


def observe(function, arguments):
    """The tensors that a call gives and is given, its other results, and the gradients."""
    arguments = copied(arguments)
    results, inputs = (tree_leaves(each) for each in (function(*arguments), arguments))
    tensors, inputs = ([x for x in each if torch.is_tensor(x)] for each in (results, inputs))
    others = [each for each in results if not torch.is_tensor(each)]
    return (
        tensors + inputs,
        others,
        functools.partial(gradients, tensors, [x for x in inputs if x.requires_grad]),
    )


def assert_alike(ours, theirs, exact):
    """`exact` gives what eager does on the CPU, in a given float dtype or else in the sample's."""
    tolerance = max(TOLERANCES.get(x.dtype, 0) for x in theirs[0]) if theirs[0] else 0
    assert_laid_out_alike(ours[0], theirs[0])
    assert ours[1] == theirs[1]
    assert_near(ours[0], theirs[0], tolerance, lambda dtype: exact(dtype)[0])
    try:
        expected = theirs[2]()
    except RuntimeError:
        return
    assert_near(ours[2](), expected, tolerance, lambda dtype: exact(dtype)[2]())


def assert_near(ours, theirs, tolerance, exact):
    """Each value is near eager's, or else no further from the exact one than twice eager's worst.

    The second is judged on the CPU, since a GPU's gradient of a padded average pool in channels-last is
    wrong.
    """
    assert [x is None for x in ours] == [x is None for x in theirs]
    for number, (mine, eager) in enumerate(zip(ours, theirs, strict=True)):
        allowed = tolerance if mine is not None and mine.is_floating_point() else 0
        try:
            assert_close(mine, eager, rtol=allowed, atol=allowed, equal_nan=True)
        except AssertionError:
            if not allowed:
                raise
            truth, mine = exact(torch.float64)[number].double(), mine.cpu()
            worst = (exact(None)[number] - truth).nan_to_num(0, 0, 0).abs().max().item()
            assert_close(
                mine, truth, rtol=allowed, atol=allowed + 2 * worst, equal_nan=True, check_dtype=False
            )


def on_cpu(arguments, dtype):
    def moved(x):
        return x.detach().to("cpu", dtype if x.is_floating_point() else None).requires_grad_(x.requires_grad)

    return tree_map_only(torch.Tensor, moved, arguments)


def lacks(error):
    return isinstance(error, hf.Error) and re.search(LACKS, str(error))


def compiled(function, backend="hotfuse"):
    torch.compiler.reset()
    return torch.compile(function, backend=backend)


def failure(function, wrapped, arguments):
    """What goes wrong in a call that eager takes, if anything does."""
    try:
        ours, theirs = (observe(each, arguments) for each in (wrapped, function))
        assert_alike(ours, theirs, lambda dtype: observe(function, on_cpu(arguments, dtype)))
    except Exception as error:
        return error
    return None


def is_taken_by_eager(function, arguments):
    try:
        function(*copied(arguments))
    except Exception:
        return False
    return True


def described(op, error, arguments):
    shapes = tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}{x.stride()}", arguments)
    message = " ".join(str(error).split())[:300]
    return f"{op.name}.{op.variant_test_name} {shapes}: {type(error).__name__}: {message}"


@pytest.fixture
def quiet():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


@pytest.mark.parametrize("batch", range(BATCHES))
def test_samples_give_eager_s_results_and_error_inputs_raise(batch, device, quiet):
    failures, table, taken = [], {name for name, _, _ in _native.operations()}, []
    for op in operations()[batch::BATCHES]:
        function, cases = function_of(op), []
        for arguments in (each for dtype in dtypes_of(op, device) for each in samples_of(op, dtype, device)):
            if not is_taken_by_eager(function, arguments):
                continue
            error = failure(function, hf.fuse(function), arguments)
            if not error:
                cases.append(arguments)
            elif not lacks(error):
                failures.append(f"decorated {described(op, error, arguments)}")
        if cases:
            taken.append((op, cases))
        elif op.name.removeprefix("nn.functional.") in table and not op.variant_test_name and device == "cpu":
            failures.append(f"{op.name} is one of ours, yet no sample of it was taken")
    assert len(taken) > 200 // BATCHES

    calls = [(op, each) for op, cases in taken for each in cases[-SCALE * len(DTYPES) :]]
    for start in range(0, len(calls), 16):
        failures += compiled_failures(calls[start : start + 16])
    for op, _ in taken:
        failures += silent_errors(op, device)
    assert not failures, "\n".join(failures)


def compiled_failures(calls):
    """One graph holds many calls, which compiles faster. Where it fails, each is tried alone."""
    functions, arguments = [function_of(op) for op, _ in calls], [each for _, each in calls]

    def together(*arguments):
        return [function(*each) for function, each in zip(functions, arguments, strict=True)]

    if len(calls) > 1:
        with_errors = failure(together, compiled(together), arguments)
        return [line for call in calls for line in compiled_failures([call])] if with_errors else []
    error = failure(together, compiled(together), arguments)
    # What PyTorch's tracers refuse before any back end sees the graph is not ours to mend.
    is_upstream = error and not isinstance(error, AssertionError)
    if not error or (is_upstream and failure(together, compiled(together, "aot_eager"), arguments)):
        return []
    return [f"compiled {described(calls[0][0], error, arguments[0])}"]


def silent_errors(op, device):
    inputs = list(op.error_inputs(device)) if op.error_inputs_func else []
    function, failures = function_of(op), []
    for number, each in enumerate(inputs):
        arguments = arguments_of(each.sample_input)
        try:
            function(*arguments)
        except Exception:
            ways = {"decorated": hf.fuse} | ({"compiled": compiled} if number < SCALE else {})
            for way, wrap in ways.items():
                try:
                    wrap(function)(*arguments)
                except Exception:
                    continue
                failures.append(f"{way} {described(op, AssertionError('eager refuses this'), arguments)}")
    return failures
