"""Fused functions under JAX's transforms, against JAX's own operations."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_fuse import python

import hotfuse as hf
from hotfuse import _native


@pytest.fixture
def on(device):
    """Makes the device JAX's default."""
    with jax.default_device(jax.devices(device)[0]):
        yield device


def normal(*shape, dtype="float32"):
    return jnp.asarray(np.random.default_rng(shape).standard_normal(shape).astype(jnp.dtype(dtype)))


def assert_same(ours, theirs, tolerance=2e-5):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_allclose(np.float64(a), np.float64(b), rtol=tolerance, atol=tolerance)


def custom_calls(function, *args):
    text = jax.jit(function).lower(*args).as_text()
    assert "stablehlo.while" not in text
    return text.count("@hotfuse_call")


def run(code, **variables):
    result = python("import jax, jax.numpy as jnp, numpy as np, hotfuse as hf\n" + code, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@hf.fuse
def layer(x, w):
    return hf.softmax(hf.rms_norm(x, w.shape, w, 0.25), -1) * hf.tanh(x)


def plain_layer(x, w):
    return jax.nn.softmax(x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 0.25) * w) * jnp.tanh(x)


def loss(f):
    return lambda x, w: jnp.sin(f(x, w)).sum()


def scanned(f):
    return lambda x, w: jax.lax.scan(lambda x, w: (f(x, w), f(w, w)), x, jnp.stack([w, -w]))[0]


def tangent(f):
    return lambda x, w: jax.jvp(f, (x, w), (jnp.cos(x), w * w))[1]


TRANSFORMS = {
    "jit": lambda f: lambda x, w: f(x + 1, w) * 2,
    "value_and_grad": lambda f: jax.value_and_grad(loss(f), (0, 1)),
    "vjp": lambda f: lambda x, w: jax.vjp(f, x, w)[1](x),
    "second_order": lambda f: jax.grad(loss(jax.grad(loss(f), 1)), (0, 1)),
    "jvp": tangent,
    "hessian": lambda f: jax.hessian(loss(f), 1),
    "checkpoint": lambda f: jax.grad(loss(jax.checkpoint(f)), (0, 1)),
    "scan": lambda f: jax.grad(loss(scanned(f)), (0, 1)),
    "cond": lambda f: jax.grad(loss(lambda x, w: jax.lax.cond(w[0] < 9, f, jnp.add, x, w))),
    "grad_of_vmap": lambda f: jax.grad(loss(jax.vmap(f, (0, None))), (0, 1)),
    "vmap_of_grad": lambda f: jax.vmap(jax.grad(loss(f), (0, 1)), (0, None)),
    "grad_of_vmap_of_jvp": lambda f: jax.grad(loss(jax.vmap(tangent(f), (0, None))), 1),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_gives_what_it_does_of_jax_s_own_operations(on, name):
    args = normal(3, 8), normal(8)
    expected = jax.jit(TRANSFORMS[name](plain_layer))(*args)
    assert_same(jax.jit(TRANSFORMS[name](layer))(*args), expected)
    if name in ("value_and_grad", "vmap_of_grad"):
        assert_same(TRANSFORMS[name](layer)(*args), expected)


def test_a_gradient_is_one_more_call_and_saves_only_the_inputs(on):
    x, w = normal(3, 8), normal(8)
    assert custom_calls(jax.value_and_grad(loss(jax.vmap(layer, (0, None))), (0, 1)), x, w) == 2
    assert custom_calls(jax.grad(lambda x, w: layer(x, w).sum()), x, w) == 1
    assert [each.shape for each in jax.tree.leaves(jax.vjp(layer, x, w)[1])] == [x.shape, w.shape]


@pytest.mark.parametrize(("outer", "inner"), [((2, None), (None, 1)), ((0, 1), (1, 0)), ((None, 0), (0, 1))])
def test_nested_maps_along_any_axes_are_one_call(on, outer, inner):
    def shape(example, position):
        for axes, count in [(inner, 2), (outer, 5)]:
            example = example if axes[position] is None else np.insert(example, axes[position], count)
        return map(int, example)

    args = normal(*shape([3, 8], 0)), normal(*shape([8], 1))
    ours, theirs = (jax.vmap(jax.vmap(f, inner), outer, 1) for f in (layer, plain_layer))
    assert_same(jax.jit(ours)(*args), jax.jit(theirs)(*args))
    assert custom_calls(ours, *args) == 1


def test_lookups_are_mapped_and_differentiated(on):
    ours = hf.fuse(lambda table, i, t: hf.cross_entropy(table[i].cumsum(0), t))

    def theirs(table, i, t):
        return -jax.nn.log_softmax(table[i].cumsum(0))[jnp.arange(len(t)), t].mean()

    indices = np.random.default_rng(0).integers(0, 6, (2, 4, 5), "int32")
    mapped = [jax.vmap(jax.value_and_grad(f), (None, 0, 0)) for f in (ours, theirs)]
    assert_same(*(jax.jit(f)(normal(40, 6), *indices) for f in mapped))


def test_indices_may_be_i32_wherever_pytorch_wants_i64(on):
    @hf.fuse
    def f(x, i):
        taken = hf.take(x, i) + x.take_along_dim(indices=i, dim=0)
        return taken, hf.one_hot(i, 3), x.index_fill(0, i, 7).index_copy(0, i[:1], x[:1])

    expected = np.float32([6, 2]), np.int32([[0, 0, 1], [1, 0, 0]]), np.float32([7, 2, 1])
    assert_same(jax.jit(f)(np.float32([1, 2, 3]), np.int32([2, 0])), expected)


@pytest.mark.parametrize("count", [0, 1])
def test_a_batch_may_be_empty_or_single(on, count):
    both = [jax.value_and_grad(loss(jax.vmap(f, (0, None))), 1) for f in (layer, plain_layer)]
    assert_same(*(jax.jit(f)(normal(count, 8), normal(8)) for f in both))


def test_trees_integers_and_arrays_that_a_body_closes_over(on):
    def model(wrap, params, x):
        def body(inputs):
            y = params["w"] * inputs["x"] + np.float32([1, 2, 3])
            return {"y": (y * params["w"]).sum(), "rest": [y.argmax(-1), y > 0, None]}

        result = wrap(body)({"x": x})
        return result["y"], result["rest"]

    args = {"w": normal(3)}, normal(2, 3)
    both = [
        jax.value_and_grad(lambda *args, wrap=wrap: model(wrap, *args), has_aux=True)
        for wrap in (hf.fuse, jax.jit)
    ]
    assert_same(*(jax.jit(f)(*args) for f in both))


def test_no_tracer_stays_in_a_trace(on):
    f = hf.fuse(lambda x, w: x * jnp.arange(3.0) + w)
    with jax.checking_leaks():
        for scale in (1.0, 2.0):
            assert_same(
                jax.jit(lambda x, scale=scale: f(x * scale, x))(jnp.ones(3)), jnp.arange(3.0) * scale + 1
            )
            assert_same(
                jax.grad(lambda w: hf.fuse(lambda x: x * jnp.exp(w))(jnp.ones(2)).sum())(scale),
                2 * jnp.exp(scale),
            )


def test_outputs_that_are_not_used_are_not_computed(on):
    f = hf.fuse(lambda x: (x + 1, x.sum(0)))
    assert "2x3xf32>, tensor<3xf32>" in jax.jit(f).lower(normal(2, 3)).as_text()
    assert "tensor<3xf32>" not in jax.jit(lambda x: f(x)[0]).lower(normal(2, 3)).as_text()


def test_python_s_floats_keep_their_precision_and_compile_nothing(on):
    f, x = hf.fuse(lambda x, beta: x * (1 - beta)), jnp.ones(4)
    assert_same(f(x, 1 - 1e-9) * 1e9, x)
    assert_same(jax.jit(lambda x: f(x, 1 - 1e-9))(x) * 1e9, x)
    plans = _native.counters("cpu" if on == "cpu" else "cuda:0")[0]
    assert_same(f(x, 0.25), x * 0.75)
    assert _native.counters("cpu" if on == "cpu" else "cuda:0")[0] == plans
    found = hf.evaluate("y = (x.long() << n) >> 39; z = where(flag, x, 3)", x=x, n=40, flag=False)
    assert_same(found, {"y": jnp.full(4, 2), "z": x * 3})


@pytest.mark.parametrize(("dtype", "is_wide"), [("bfloat16", False), ("float16", False), ("float32", True)])
def test_a_traced_number_widens_nothing(on, dtype, is_wide):
    def body(x, s):
        return (x * s).sum() * (s * 2) + s

    with jax.enable_x64(is_wide):
        x = jnp.arange(4, dtype=dtype)
        assert_same(*(jax.jit(jax.value_and_grad(f, (0, 1)))(x, 0.5) for f in (hf.fuse(body), body)))
        assert hf.fuse(body)(x, jnp.asarray(0.5, float)).dtype == jnp.asarray(0.5, float).dtype


def test_results_have_64_bits_only_where_jax_s_do(on):
    f = hf.fuse(lambda x: (x.argmax(), hf.cast(x, hf.f64).sum()))
    for is_wide in (False, True, False):
        with jax.enable_x64(is_wide):
            x = normal(9)
            assert_same([f(x), jax.jit(f)(x)], [(x.argmax(), x.astype(float).sum())] * 2)


def test_a_norm_in_bf16_is_as_close_as_one_rounding_of_each_operation(on):
    args = normal(16, 64, dtype="bfloat16"), normal(64, dtype="bfloat16")
    exact = jax.grad(loss(plain_layer), (0, 1))
    expected = jax.jit(lambda *args: [g.astype("bfloat16") for g in exact(*(x.astype(float) for x in args))])(
        *args
    )
    assert_same(list(jax.jit(jax.grad(loss(layer), (0, 1)))(*args)), expected, 2**-6)


def test_dropout_takes_jax_s_keys_and_its_gradient_has_the_same_mask(on):
    f, x = hf.fuse(lambda x, key, p: hf.dropout(x, p, key=key)), jnp.ones(4000)
    keys = jax.random.split(jax.random.key(0), 3)
    masks = jax.jit(jax.vmap(lambda key: f(x, key, 0.5)))(keys)
    assert_same(masks[1], f(x, keys[1], 0.5))
    assert_same(masks[2], jax.jit(jax.grad(lambda x, key: f(x, key, 0.5).sum()))(x, keys[2]))
    assert all(0.45 < (a == b).mean() < 0.55 for a, b in itertools.combinations(np.asarray(masks), 2))
    assert_same(masks[0], f(x, jax.random.key_data(keys[0]), 0.5))
    assert jax.jit(hf.fuse(lambda x, keys: (x + 1, keys[1])))(x, keys)[1] == keys[1]
    with pytest.raises(hf.Error, match="from 0 to 1, not 1.5"):
        jax.jit(lambda x: f(x, keys[0], 1.5))(x)
    with pytest.raises(hf.Error, match="needs a `key`"):
        jax.jit(hf.fuse(lambda x: hf.dropout(x)))(x)


def test_scratch_memory_is_xla_s_and_an_argument_may_be_donated(on):
    centred, x = jax.jit(hf.fuse(lambda x: x - x.mean()), donate_argnums=0), jnp.arange(1 << 21) % 2 * 2.0
    assert "xui8>" in centred.lower(x).as_text()
    assert np.array_equal(centred(x), np.arange(1 << 21) % 2 * 2.0 - 1) and x.is_deleted()


def test_shapes_are_found_and_kernels_explained_with_nothing_compiled():
    plans = _native.counters("cpu")[0]
    found = jax.eval_shape(
        layer, jax.ShapeDtypeStruct((7, 5), "float16"), jax.ShapeDtypeStruct((5,), "float16")
    )
    assert (found.shape, found.dtype, _native.counters("cpu")[0]) == ((7, 5), "float16", plans)
    assert "1 launch" in layer.explain(normal(7, 5), normal(5), arch=90)
    with jax.disable_jit():
        assert layer(normal(7, 5), normal(5)).shape == (7, 5)


def test_a_fault_is_raised_by_a_call_outside_jit(on):
    f, x = hf.fuse(lambda x, t: hf.nll_loss(x, t)), jnp.ones((2, 3))
    for call in (f, jax.grad(f)):
        with pytest.raises(hf.Error, match="class 3 is out of range"):
            call(x, jnp.array([0, 3]))
    assert f(x, jnp.array([0, 2])) == -1


def test_under_jit_a_fault_fails_the_executable(device):
    printed = python(
        f"""
        import jax, numpy as np, hotfuse as hf
        args = jax.device_put((np.ones((2, 3), "float32"), np.int32([0, 3])), jax.devices("{device}")[0])
        print("the loss is", float(jax.jit(hf.fuse(lambda x, t: hf.nll_loss(x, t)))(*args)))
        """,
        PYTHONUNBUFFERED="1",
    )
    assert "class 3 is out of range" in printed.stdout + printed.stderr
    assert printed.returncode and "the loss is" not in printed.stdout


def test_what_cannot_be_done_is_refused():
    x = jnp.ones(3)

    def update(x, y):
        row = y[1:]
        row += x[1:]

    with pytest.raises(hf.Error, match="NumPy's cannot be updated"):
        hf.fuse(update)(x, np.ones(3, "float32"))
    with pytest.raises(hf.Error, match="complex64 is not supported"):
        jax.jit(layer)(x * 1j, x)
    with pytest.raises(hf.Error, match="shapes that are numbers"):
        jax.eval_shape(layer, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), "float32"), x)


def test_a_cached_executable_never_runs_another_program(device, tmp_path):
    code = f"""
import os, pickle, pathlib
from jax.experimental import serialize_executable
jax.config.update("jax_default_device", jax.devices("{device}")[0])
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
saved, x = pathlib.Path({str(tmp_path / "saved")!r}), np.float32([5])
for factor in map(int, os.environ["FACTORS"]):
    compiled = jax.jit(hf.fuse(lambda x: x * factor)).lower(x).compile()
    print(factor, np.asarray(compiled(x)), sum(hits))
    if saved.exists():
        try:
            parts = pickle.loads(saved.read_bytes())
            loaded = serialize_executable.deserialize_and_load(*parts, backend="{device}")
            print("loaded", np.asarray(loaded(x)))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            print("refused", "not lowered in this process" in str(error))
saved.exists() or saved.write_bytes(pickle.dumps(serialize_executable.serialize(compiled)))
"""
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    assert "2 [10.] 0" in run(code, FACTORS="2", **cache)
    assert "3 [15.] 0\nrefused True\n2 [10.] 1\nloaded [10.]" in run(code, FACTORS="32", **cache)


def test_sharded_arrays_are_gathered_unless_shard_map_runs_each_shard():
    printed = run(
        """
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
def body(x, w):
    return (x * w - x.sum(-1, keepdims=True)) * w
def gradients(f):
    return jax.value_and_grad(lambda x, w: (f(x, w) ** 2).sum(), (0, 1))
f, values = hf.fuse(body), (np.arange(12, dtype="float32").reshape(4, 3), np.float32([1, 2, 3]))
expected = jax.tree.leaves(jax.jit(gradients(body))(*values))
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh([2], ["a"], (kind,))
    x, w = jax.device_put(values, (NamedSharding(mesh, P("a")), NamedSharding(mesh, P())))
    on_shards = jax.shard_map(f, mesh=mesh, in_specs=(P("a"), P()), out_specs=P("a"))
    assert np.array_equal(f(x, w), body(*values))
    assert "all-gather" not in jax.jit(on_shards).lower(x, w).compile().as_text()
    with jax.set_mesh(mesh):
        for each in (on_shards, f, jax.vmap(f, (0, None))):
            assert all(map(np.array_equal, jax.tree.leaves(jax.jit(gradients(each))(x, w)), expected))
""",
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        JAX_PLATFORMS="cpu",
    )
    assert printed.count("use `jax.shard_map`") == 1


@pytest.mark.needs_gpu
def test_calls_are_replayed_in_xla_s_command_buffers():
    step, x = hf.fuse(lambda x: x - x.mean() + x.amax(0)), jnp.zeros((4096, 512))
    options = {"xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL", "xla_gpu_graph_min_graph_size": 1}
    f = jax.jit(lambda x: step(step(x + 1) * 2), compiler_options=options)
    for _ in range(3):
        assert (np.asarray(f(x)) == 2).all()
    launches = _native.counters("cuda:0")[2]
    results = [np.asarray(f(x + n))[-1, -1] for n in range(20)]
    assert results == [2 * n + 2 for n in range(20)]
    # A replay does not reach the handler, which would launch at least four kernels.
    assert _native.counters("cuda:0")[2] - launches < 4 * 20


@pytest.mark.needs_gpu
def test_a_call_is_ordered_on_xla_s_stream_and_does_not_wait():
    slow = jax.jit(lambda a: jax.lax.fori_loop(0, 40, lambda _, a: a @ a / len(a), a, unroll=True))
    double, ones = hf.fuse(lambda x: x * 2), jnp.ones((8192, 8192))
    double(slow(ones)).block_until_ready()
    result = double(pending := slow(ones))
    assert not pending.is_ready()
    assert result.min() == result.max() == 2


def test_the_size_of_a_named_axis_is_read_at_each_call():
    share = hf.fuse(lambda x: x / jax.lax.axis_size("batch"))
    for size in [2, 4]:
        assert jax.vmap(share, axis_name="batch")(jnp.ones(size)).tolist() == [1 / size] * size


def test_a_body_that_reads_a_ref_is_refused():
    factor = jax.new_ref(jnp.ones(1))
    with pytest.raises(hf.Error, match=r"cannot read a `jax\.Ref`"):
        hf.fuse(lambda x: x * factor[...])(jnp.ones(1))
