"""Each array library: the same kind out, strides, outputs in place, and streams."""

import importlib

import numpy as np
import pytest
import torch
from test_fuse import python

import hotfuse as hf

X = np.random.default_rng(0).standard_normal((6, 8, 10)).astype("float32")
gpu = pytest.mark.needs_gpu


def jax_on(backend):
    jax = importlib.import_module("jax")
    return lambda x: jax.device_put(x, jax.devices(backend)[0])


LIBRARIES = {
    "numpy": lambda: np.array,
    "torch": lambda: torch.tensor,
    "jax": lambda: jax_on("cpu"),
    "torch-cuda": lambda: lambda x: torch.tensor(x, device="cuda"),
    "cupy": lambda: importlib.import_module("cupy").array,
    "jax-cuda": lambda: jax_on("gpu"),
}
MUTABLE = ["numpy", "torch", pytest.param("torch-cuda", marks=gpu), pytest.param("cupy", marks=gpu)]
ALL = [*MUTABLE, "jax", pytest.param("jax-cuda", marks=gpu)]

statistics = hf.fuse(lambda x, s: (x * s + 1, x.sum(), x > 0))


def host(array):
    return np.asarray(
        array.cpu() if torch.is_tensor(array) else array.get() if hasattr(array, "get") else array
    )


@pytest.mark.parametrize("library", ALL)
@pytest.mark.parametrize("values", [X, X[0, 0, :1].reshape(()), X[:0]], ids=["dense", "0-d", "empty"])
def test_results_are_of_the_inputs_library_and_device(library, values):
    x = LIBRARIES[library]()(values)
    first = statistics(x, 2.0)
    statistics(LIBRARIES[library]()(np.array(values + 5)), 3.0)
    for ours, expected in zip(first, [values * 2 + 1, values.sum(), values > 0], strict=True):
        assert (type(ours), ours.device) == (type(x), x.device)
        np.testing.assert_allclose(host(ours), expected, rtol=1e-5, strict=True)


@pytest.mark.parametrize("library", ALL)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "int32", "float16"])
def test_dtypes_pass_through(library, dtype):
    values = np.abs(X * 3).astype(dtype)
    result = hf.evaluate("y = flip(x, [0]); i = argmax(cast(x, f32), 1)", x=LIBRARIES[library]()(values))
    np.testing.assert_array_equal(host(result["y"]), values[::-1], strict=True)
    positions = values.argmax(1).astype("int32" if "jax" in library else "int64")
    np.testing.assert_array_equal(host(result["i"]), positions, strict=True)


@pytest.mark.parametrize("library", MUTABLE)
def test_strided_inputs_are_read_where_they_lie(library):
    x = LIBRARIES[library]()(X)
    for view in [lambda x: x.swapaxes(0, 2), lambda x: x[1:, ::3, 1:8], lambda x: x[2, :, 5]]:
        np.testing.assert_array_equal(host(statistics(view(x), 2.0)[0]), view(X) * 2 + 1)
    assert host(statistics(x.swapaxes(0, 2), 2.0)[0]).shape == (10, 8, 6)


def test_numpy_may_have_negative_and_zero_strides_and_results_keep_the_order_of_axes():
    for x in [X[::-1, :, ::-2], np.broadcast_to(X[0], (3, 8, 10))]:
        np.testing.assert_array_equal(statistics(x, 2.0)[0], x * 2 + 1)
    assert statistics(np.asfortranarray(X), 2.0)[0].flags.f_contiguous


@pytest.mark.parametrize("library", MUTABLE)
def test_an_output_may_be_an_input_or_any_other_array(library):
    f, make = hf.fuse(lambda x: (x.flip(0) - x, x.sum(0))), LIBRARIES[library]()
    x, wide = make(X), make(np.zeros((8, 20), "float32"))
    difference, total = f(x, out=(x, None))
    assert difference is x
    np.testing.assert_array_equal(host(x), X[::-1] - X)
    np.testing.assert_allclose(host(total), X.sum(0), atol=1e-5)
    f(make(X), out=(None, wide[:, 1::2]))
    np.testing.assert_array_equal(host(wide), np.stack([0 * host(total), host(total)], -1).reshape(8, 20))


@pytest.mark.parametrize("library", ALL)
def test_a_long_sum_gets_its_scratch_memory(library):
    assert host(statistics(LIBRARIES[library]()(np.ones(1 << 22, "float32")), 1.0)[1]) == 1 << 22


def test_jax_arrays_are_never_written():
    x = jax_on("cpu")(X)
    with pytest.raises(hf.Error, match="cannot be changed"):
        statistics(x, 2.0, out=(x, None, None))


def test_libraries_do_not_mix():
    with pytest.raises(hf.Error, match="NumPy and PyTorch"):
        hf.fuse(lambda x, y: x + y)(X, torch.tensor(X))


@gpu
def test_devices_do_not_mix():
    with pytest.raises(hf.Error, match="cpu and cuda:0"):
        hf.fuse(lambda x, y: x + y)(torch.tensor(X), torch.tensor(X).cuda())


@gpu
def test_a_call_is_ordered_on_pytorch_s_current_stream():
    x = torch.zeros(1 << 20, device="cuda")
    statistics(x, 2.0)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert statistics(x.fill_(1), 2.0)[1].item() == 1 << 20


@gpu
def test_a_call_is_ordered_on_cupy_s_current_stream():
    cupy = importlib.import_module("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.zeros(1 << 20, "float32")
        x.fill(0)
        statistics(x, 2.0)
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(100_000_000)
        x.fill(1)
        assert statistics(x, 2.0)[1].item() == 1 << 20


@gpu
def test_a_call_can_be_captured_in_a_graph():
    x, graph = torch.zeros(1 << 22, device="cuda"), torch.cuda.CUDAGraph()
    statistics(x, 2.0)
    with torch.cuda.graph(graph):
        total = statistics(x, 2.0)[1]
    x.fill_(1)
    graph.replay()
    assert total.item() == 1 << 22


def test_a_stand_in_answers_as_the_library_s_array_does():
    def questions(x):
        kinds = (
            isinstance(x, np.ndarray),
            torch.is_tensor(x),
            hasattr(x, "is_cuda"),
            hasattr(x, "requires_grad"),
        )
        return kinds, x.dtype in {np.dtype("float32")}, x.dtype == np.float32, x.dtype.itemsize, x.size + 0

    assert hf.fuse(lambda x: (x + 1, questions(x)))(X)[1] == questions(X)


def test_a_method_that_means_something_else_in_numpy_is_refused_unless_it_says_which():
    with pytest.raises(hf.Error, match="ddof=0"):
        hf.fuse(lambda x: x.std(0))(X)
    ours = hf.fuse(lambda x: (x.var(0, ddof=0), hf.var(x, 0)))(X)
    np.testing.assert_allclose(ours, [X.var(0), X.var(0, ddof=1)], rtol=1e-5)
    with pytest.raises(hf.Error, match="operations of its own"):
        hf.fuse(lambda x: x * x)(X[0, :, :8].view(np.matrix))


def test_jax_s_results_are_on_its_input_s_device_whatever_the_layout():
    result = python(
        """
        import jax, numpy as np, pytest, hotfuse as hf
        from jax.experimental.layout import Format, Layout
        from jax.sharding import SingleDeviceSharding
        values, double = np.arange(12, dtype="float32").reshape(4, 3), hf.fuse(lambda x: x * 2)
        for device in jax.devices():
            for order in [(0, 1), (1, 0)]:
                y = double(jax.device_put(values, Format(Layout(order), SingleDeviceSharding(device))))
                assert y.devices() == {device} and (np.asarray(y) == values * 2).all()
        with pytest.raises(hf.Error, match="one device"):
            hf.fuse(lambda x, y: x + y)(*(jax.device_put(values, device) for device in jax.devices()))
        """,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        JAX_PLATFORMS="cpu",
    )
    assert result.returncode == 0, result.stderr


@gpu
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64"])
def test_cupy_may_have_negative_strides_and_managed_memory(dtype):
    cupy, values = importlib.import_module("cupy"), np.abs(X * 9).astype(dtype)
    with cupy.cuda.using_allocator(cupy.cuda.malloc_managed):
        managed = cupy.array(values)
    for x in [cupy.array(values), managed]:
        doubled = hf.fuse(lambda x: x + x)(x[::-1, :, ::-2])
        np.testing.assert_array_equal(doubled.get(), values[::-1, :, ::-2] * 2)


def test_lookups_shifts_and_casts_of_bits_mean_what_they_do_in_numpy():
    def body(x, i):
        bits = x.view(np.int32)
        bits >>= 16
        bits <<= 16
        return x[i], x[:, i, -1], x[i[:, None], :, i], x.view(np.uint8), 1 << abs(i)

    x, i = np.random.default_rng(0).normal(size=(3, 3, 4)).astype("float32"), np.array([2, -1, 0])
    for ours, theirs in zip(hf.fuse(body)(x.copy(), i), body(x.copy(), i), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)

    refused = [(lambda x, i: x[0, :, i], "two steps"), (lambda x, i: x.repeat(2), "each element")]
    for body, cause in refused:
        with pytest.raises(hf.Error, match=cause):
            hf.fuse(body)(x, i)


def test_writes_at_arrays_mean_what_they_do_in_numpy():
    def body(x, i, n):
        x[i] = x * 2
        x[1:, i[:2], ::2] += 1
        x[..., i] = x[0, 0, 1:].astype(np.float64)
        x[0, i[:, None], i] = 7
        x[n, None] = -1
        x[x[..., 0] > 1] = 0.5

    x, i = np.random.default_rng(0).normal(size=(3, 3, 4)).astype("float32"), np.array([2, 1, -3])
    expected = x.copy()
    body(expected, i, 1)
    hf.fuse(body)(x, i, 1)
    np.testing.assert_array_equal(x, expected)
