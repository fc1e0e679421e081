"""`fuse` and `evaluate`: arguments, results, errors and threads."""

import copy
import functools
import gc
import inspect
import os
import pathlib
import pickle
import subprocess
import sys
import threading
import weakref
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hotfuse as hf
from hotfuse import _native, _stubs

X = np.random.default_rng(0).standard_normal((4, 6)).astype("float32")


def python(script, **variables):
    command = [sys.executable, "-c", inspect.cleandoc(script)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def test_a_new_float_traces_and_compiles_nothing():
    traces = []
    scale = hf.fuse(lambda x, s: traces.append(x.shape) or x * s)
    scale(X, 2.0)
    before = _native.counters("cpu")[:2]
    np.testing.assert_array_equal(scale(X, 3.0), X * 3)
    assert traces == [(4, 6)]
    # Another class may promote otherwise, so it has a trace of its own.
    for number in (0.5, 0.25):
        np.testing.assert_array_equal(scale(X, np.float32(number)), X * number)
    np.testing.assert_array_equal(scale(X, type("Rate", (float,), {})(4)), X * 4)
    assert traces == [(4, 6)] * 3
    assert _native.counters("cpu")[:2] == before


def test_other_arguments_are_constants():
    reduce = hf.fuse(lambda x, dim, how="sum", dtype=None: getattr(x, how)(dim).cast(dtype or x.dtype))
    np.testing.assert_allclose(reduce(X, 0), X.sum(0), rtol=1e-6)
    np.testing.assert_allclose(reduce(X, 1), X.sum(1), rtol=1e-6)
    np.testing.assert_array_equal(reduce(X, (0, 1), how="amax"), X.max())
    assert reduce(X, 0, dtype=np.float64).dtype == np.float64
    assert reduce(x=X, dim=0, dtype=hf.f16).dtype == np.float16


def test_one_and_true_are_different_constants():
    fill = hf.fuse(lambda x, value: hf.full(x.shape, value))
    assert (fill(X, 1).dtype, fill(X, True).dtype) == (np.int64, np.bool_)


def test_containers_go_in_and_come_out():
    Pair = namedtuple("Pair", "low high")
    f = hf.fuse(lambda parts, by: {"all": hf.cat(parts) * by["s"], "ends": [Pair(parts[0] - 1, None)]})
    result = f([X, X + 1], {"s": 2.0})
    np.testing.assert_array_equal(result["all"], np.concatenate([X, X + 1]) * 2)
    np.testing.assert_array_equal(result["ends"][0].low, X - 1)
    assert result["ends"][0].high is None


def test_the_result_s_containers_may_depend_on_shapes():
    rows = hf.fuse(lambda x: list(x) if x.ndim > 1 else x)
    assert [len(rows(X)), len(rows(X[:2])), len(rows(np.asfortranarray(X)))] == [4, 2, 4]
    assert rows(X[0]).shape == (6,)


def test_operators_and_indexing_mean_what_they_do_in_numpy():
    def chain(x, n):
        mask = ((x > 0) & ~(n == 2)) | (x <= 1) ^ (n != 0)
        return 2 / (1 - x) + 3 * -abs(x), (7 + n) // 2 % 3, 2**n, mask, x[1:, None, ::2], x[..., -1], x.T

    n = np.arange(6)
    for ours, theirs in zip(hf.fuse(chain)(X, n), chain(X, n), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_a_fused_function_inlines_those_that_it_calls():
    double = hf.fuse(lambda x: x * 2)
    outer = hf.fuse(lambda x: double(double(x)) + 1)
    before = _native.counters("cpu")[2]
    np.testing.assert_array_equal(outer(X), X * 4 + 1)
    assert _native.counters("cpu")[2] == before + 1


def test_a_method_can_be_fused():
    class Shift:
        @hf.fuse
        def apply(self, x):
            return x + 1

    np.testing.assert_array_equal(Shift().apply(X), X + 1)


@hf.fuse
def decorated(x):
    return abs(x)


def test_a_function_can_be_pickled_and_copied_however_it_was_made():
    for function in [decorated, hf.fuse(abs), hf.fuse(functools.partial(hf.abs))]:
        for twin in [pickle.loads(pickle.dumps(function)), copy.deepcopy(function)]:
            np.testing.assert_array_equal(twin(X), abs(X))


def test_an_extreme_s_parts_have_pytorch_s_names():
    values, extreme = hf.fuse(lambda x: (x.max(1).values, hf.min(x, 0)))(X)
    np.testing.assert_array_equal(values, X.max(1))
    np.testing.assert_array_equal(extreme.indices, X.argmin(0))


def test_evaluate_gives_outputs_by_name_and_ignores_unused_inputs():
    result = hf.evaluate("_t = tril(x); y = _t * s; text = sum(x > 0)", x=X, s=2, unused="?")
    assert list(result) == ["y", "text"]
    np.testing.assert_array_equal(result["y"], np.tril(X) * 2)
    assert result["text"] == (X > 0).sum()
    np.testing.assert_array_equal(hf.evaluate("y = arange(3)")["y"], [0, 1, 2])


def test_evaluate_writes_the_outputs_that_it_is_given():
    w = X.copy()
    result = hf.evaluate("w = w - lr * g; step = lr * g", out={"w": w}, w=w, g=X, lr=0.25)
    assert result["w"] is w
    np.testing.assert_array_equal(w, X - X / 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hf.fuse(lambda x, y: x + y)(X, X.T), r"add: .*f32\[4, 6\].*f32\[6, 4\]"),
        (lambda: hf.fuse(lambda x: x.sofmax(0))(X), "did you mean `softmax`"),
        (lambda: hf.fuse(lambda x: x @ x.T)(X), "matrix products"),
        (lambda: hf.fuse(lambda x: x if x.sum() > 0 else -x)(X), "not known while tracing"),
        (lambda: hf.fuse(lambda x: np.where(x > 0, x, 0))(X), "NumPy's functions"),
        (lambda: hf.fuse(lambda x: "x")(X), "returns expressions"),
        (lambda: hf.fuse(lambda x: hf.add(x, 2**64))(X), "does not fit in i64"),
        (lambda: hf.fuse(lambda x, y: x)(X, {1}), "hashable"),
        (lambda: hf.fuse(lambda x, out: x), "parameter `out`"),
        (lambda: hf.fuse(lambda x: x)(X.astype("complex64")), "complex64 is not supported"),
        (lambda: hf.fuse(lambda x: x)(X.astype(">f4")), "cannot lend"),
        (lambda: hf.fuse(lambda x: x)(np.ma.masked_less(X, 0)), "masked array"),
        (lambda: hf.fuse(lambda x: x)(np.zeros((1,) * 9)), "8"),
        (lambda: hf.fuse(lambda x: x.bfloat16())(X), "no bf16"),
        (lambda: hf.fuse(lambda x: x)(X, out=X.T.copy()), r"output 0 is f32\[4, 6\]"),
        (lambda: hf.fuse(lambda x: x)(X, out=np.broadcast_to(X, X.shape)), "read-only"),
        (lambda: hf.fuse(lambda x: x)(X, out=[1.0]), "`out` takes arrays"),
        (lambda: hf.fuse(lambda x: (x, x))(X, out=X.copy()), "has 2 outputs"),
        (lambda: hf.fuse(lambda x: (x, -x))(X, out=(X.copy(),) * 2), "overlap"),
        (lambda: (f := hf.fuse(lambda x: x * f(X).max()))(X), "calls itself"),
        (lambda: hf.relu(X), "inside a function"),
        (lambda: hf.zeros([2]), "being traced"),
        (lambda: hf.evaluate("y = x +* 2", x=X), r"\^"),
        (lambda: hf.evaluate("y = x + z", x=X), "needs `z`"),
        (lambda: hf.evaluate("y = x", x=[1.0]), "array or a number"),
        (lambda: hf.evaluate("y = x", out={"z": X}, x=X), "outputs are `y`"),
        (lambda: hf.evaluate("y = x", out=X, x=X), "`out` must be a dict"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(call, message):
    with pytest.raises(hf.Error, match=message):
        call()


def test_a_missing_operation_is_a_missing_attribute_with_a_reason():
    with pytest.raises(AttributeError, match="depends on data"):
        _ = hf.nonzero
    assert not hasattr(hf, "__wrapped__")


def test_a_body_s_own_exception_comes_through_and_is_not_remembered():
    failures = [KeyError("mine")]

    @hf.fuse
    def flaky(x):
        if failures:
            raise failures.pop()
        return -x

    with pytest.raises(KeyError, match="mine"):
        flaky(X)
    np.testing.assert_array_equal(flaky(X), -X)


def test_an_expression_cannot_leave_its_trace():
    _, later = hf.fuse(lambda x: (x + 1, lambda: x))(X)
    for use in [lambda: later() + 1, lambda: hf.fuse(lambda x: x + later())(X)]:
        with pytest.raises(hf.Error, match="outside the trace"):
            use()


def test_threads_that_miss_together_trace_once():
    traces, start = [], threading.Barrier(6)
    f = hf.fuse(lambda x: traces.append(threading.Event().wait(0.05)) or x * 2)

    def call(shift):
        start.wait()
        return f(X + shift)

    with ThreadPoolExecutor(6) as pool:
        for shift, result in enumerate(pool.map(call, range(6))):
            np.testing.assert_array_equal(result, (X + shift) * 2)
    assert len(traces) == 1


def test_other_threads_run_during_a_kernel():
    x = np.ones(1 << 22, "float32")
    f, y = hf.fuse(lambda x, s: x.sin().exp().cos() * 0 + s), np.zeros_like(x)
    f(x, 0.0, out=y)
    done, interval, saw_it_half_written = threading.Event(), sys.getswitchinterval(), False

    def write():
        for turn in range(1, 500):
            if not done.is_set():
                f(x, float(turn), out=y)

    writer = threading.Thread(target=write)
    # Only a thread that gives the GIL up can then lose it.
    sys.setswitchinterval(100)
    try:
        writer.start()
        while writer.is_alive() and not saw_it_half_written:
            done.wait(0.001)
            saw_it_half_written = y.item(0) != y.item(-1)
    finally:
        done.set()
        writer.join()
        sys.setswitchinterval(interval)
    assert saw_it_half_written


def test_a_function_and_its_arrays_are_freed():
    x = X.copy()
    f = hf.fuse(lambda x: x + 1)
    references = [weakref.ref(each) for each in (f(x), x, f._body)]
    del f, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_more_layouts_than_are_kept_still_give_right_results():
    f, x = hf.fuse(lambda x: x + 1), np.arange(300.0)
    for count in [*range(300), 0, 1]:
        np.testing.assert_array_equal(f(x[:count]), x[:count] + 1)


def test_a_forked_child_uses_threads_and_nothing_imports_pytorch():
    result = python(
        """
        import os, sys, numpy as np, hotfuse as hf
        x = np.ones(1 << 22, "float32")
        total = hf.fuse(lambda x: x.exp().log().round().sum())
        assert total(x) == x.size
        if os.fork() == 0:
            os._exit(0 if total(x) == x.size and hf.evaluate("y = sum(x + x)", x=x)["y"] == 2 * x.size else 1)
        assert os.wait()[1] == 0 and "torch" not in sys.modules
        """,
        HOTFUSE_THREADS="3",
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("name", "value"), [("HOTFUSE_THREADS", "many"), ("HOTFUSE_LOG", "a=b=c"), ("HOTFUSE_LOG", "verbose")]
)
def test_a_bad_setting_is_an_error_that_names_it(name, value):
    result = python("import hotfuse; hotfuse.evaluate('y = arange(3)')", **{name: value})
    assert "hotfuse.Error" in result.stderr and name in result.stderr


def test_explain_plans_for_a_gpu_that_is_not_here():
    assert "softmax" in hf.fuse(lambda x: x.softmax(-1)).explain(X, arch=90)


def test_operations_have_the_table_s_signatures_and_the_stubs_are_current():
    assert str(inspect.signature(hf.add)) == "(input, other, *, alpha=1)"
    assert (pathlib.Path(hf.__file__).parent / "_operations.pyi").read_text() == _stubs.stubs()


def test_a_function_keeps_no_more_traces_than_the_cache_has_entries():
    result = python(
        """
        import gc, numpy as np, hotfuse as hf
        f, x = hf.fuse(lambda x, k: x * k), np.ones(99, "float32")
        def objects_after(extents):
            for extent in extents:
                for k in range(16):
                    assert f(x[:extent], k)[0] == k
            gc.collect()
            return len(gc.get_objects())
        first = objects_after(range(1, 40))
        assert objects_after(range(40, 70)) < first + 100
        """,
        HOTFUSE_CACHE_ENTRIES="16",
    )
    assert result.returncode == 0, result.stderr
