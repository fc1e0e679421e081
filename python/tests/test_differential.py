"""Random programs three ways: eager, decorated and compiled. `HOTFUSE_TEST_SEEDS=0..20000` runs more."""

import itertools
import os
import warnings

import pytest
import torch
from compare import assert_same, gradients
from mends import mend_batch_norms, with_plain_integers
from programs import RATES, Program
from torch.testing import assert_close

import hotfuse as hf

FIRST, LAST = map(int, os.environ.get("HOTFUSE_TEST_SEEDS", "0..60").split(".."))
REFUSALS = (RuntimeError, IndexError, ValueError, TypeError)


def observe(program, wrap, mend=list):
    """Two calls, between which the float argument and all that the function closes over change."""
    function, settings, change = program.instance()
    function, calls = wrap(function), []
    for rate in RATES:
        arguments, leaves = program.inputs()
        results = mend([*function(*arguments, rate), *arguments])
        try:
            mend_batch_norms(results)
            calls.append((results, gradients(results, [*leaves, settings.weight])))
        except RuntimeError as error:
            calls.append((results, error))
        change()
    return calls


def check(program, wrap):
    try:
        expected = observe(program, lambda function: function, with_plain_integers)
    except REFUSALS:
        with pytest.raises(REFUSALS):
            observe(program, wrap)
        return
    allowance = 8 * program.eps * program.magnitude
    for (ours, our_gradients), (theirs, their_gradients) in zip(
        observe(program, wrap), expected, strict=True
    ):
        assert_same(ours, theirs, rtol=0, atol=allowance if any(x.is_floating_point() for x in theirs) else 0)
        if isinstance(their_gradients, RuntimeError):
            # Eager has lost a value that it saved. We compute ours again, and so may not have.
            continue
        if isinstance(our_gradients, RuntimeError):
            raise our_gradients
        assert [g is None for g in our_gradients] == [g is None for g in their_gradients]
        greatest = max([1, *(g.abs().max().item() for g in their_gradients if g is not None and g.numel())])
        assert_close(our_gradients, their_gradients, rtol=0, atol=allowance * greatest)


def compiled(backend):
    def wrap(function):
        torch.compiler.reset()
        return torch.compile(function, backend=backend)

    return wrap


def failure(program, wrap):
    try:
        # Dynamo's own back end leaves gradients off after an error under `no_grad`, for all later programs.
        with torch.enable_grad():
            check(program, wrap)
    except (Exception, pytest.fail.Exception) as error:
        return error
    return None


def is_pytorch_s(program, error):
    """Whether the graph was wrong before any back end saw it, or AOTAutograd has refused it with an error."""
    is_refusal = isinstance(error, RuntimeError) or "ViewMeta" in str(error)
    if is_refusal and type(failure(program, compiled("aot_eager"))) is type(error):
        return True
    return failure(program, compiled("eager")) is not None


@pytest.mark.parametrize("first", range(FIRST, LAST, 10))
def test_random_programs_do_what_they_do_in_eager(first, device, monkeypatch):
    monkeypatch.setattr("hotfuse._compile.reuse.LEAST_BYTES", 0)
    failures, programs = [], (Program(seed, device) for seed in range(first, min(first + 10, LAST)))
    for program, way in itertools.product(programs, ["decorated", "compiled"]):
        seed = program.seed
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            error = failure(program, hf.fuse if way == "decorated" else compiled("hotfuse"))
            is_excused = error and way == "compiled" and is_pytorch_s(program, error)
        message = f"seed {seed}, {way}: {type(error).__name__}: {' '.join(str(error).split())[:500]}"
        if is_excused:
            warnings.warn(f"with PyTorch's own back end too, {message[:200]}", stacklevel=1)
        elif error:
            failures.append(f"{message}\n{program.source()}")
    assert not failures, "\n".join(failures)
