"""Python's operators give the dtypes and values of the array library's own, for every kind of operand."""

import importlib
import itertools
import operator
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hotfuse as hf

# Each is rounded by a narrower dtype, or wraps in one.
VALUES = {"b": [True, True], "i": [3, 101], "u": [200, 7], "f": [1.001, 3.0], "V": [3.0, 1.0078125]}
NUMBERS = [
    True,
    3,
    1.001,
    np.True_,
    np.int8(3),
    np.int64(2),
    *(t(1.001) for t in (np.float16, np.float32, np.float64)),
]
DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "float32", "float64"]
# Those that promote alike take turns.
TURNS = [["mul", "add", "sub"], ["truediv"], ["lt", "eq", "ge"], ["pow", "floordiv", "mod", "xor", "lshift"]]


def values(dtype, has_axes):
    found = np.array(VALUES[jnp.dtype(dtype).kind], jnp.dtype(dtype))
    return found if has_axes else found[0, ...]


def numpy_s(library=np):
    return [library.asarray(values(dtype, has_axes)) for dtype in DTYPES for has_axes in (False, True)]


def jax_s():
    strong = [jnp.asarray(values(dtype, axes)) for dtype in [*DTYPES, "bfloat16"] for axes in (False, True)]
    return strong + [jnp.full(shape, number) for shape in [(), (2,)] for number in (3, 1.001)]


def cases(x, others, accepts):
    """Operators that the library takes on `x` and each other operand, on either side of it."""
    found = []
    for number, other in enumerate(others):
        for turn, names in enumerate(TURNS):
            function, step = getattr(operator, names[number % len(names)]), (-1) ** (number // 2 + turn)
            # Libraries differ where an integer's power overflows.
            is_inexact = any(jnp.issubdtype(jnp.result_type(each), jnp.floating) for each in (x, other))
            if function is operator.pow and not is_inexact:
                continue
            if accepts(function, *(x, other)[::step]):
                found.append((function, number, step))
    return found


def assert_same(ours, theirs, names):
    for a, b, name in zip(ours, theirs, names, strict=True):
        # A bool promotes alike whether it is weak or not.
        facts = [
            (each.dtype, each.shape, each.dtype != np.bool_ and getattr(each, "weak_type", None))
            for each in (a, b)
        ]
        assert facts[0] == facts[1], name
        a, b = (np.asarray(each.get() if hasattr(each, "get") else each) for each in (a, b))
        if name[0] in (operator.pow, operator.truediv) and a.dtype != np.bool_:
            bound = 4 * jnp.finfo(a.dtype).eps if a.itemsize > 2 else jnp.finfo(a.dtype).eps
            np.testing.assert_allclose(np.float64(a), np.float64(b), rtol=float(bound), err_msg=str(name))
        else:
            np.testing.assert_array_equal(np.float64(a), np.float64(b), err_msg=str(name))


def compare(x, others, accepts, reference):
    chosen = cases(x, others, accepts)

    def body(x, others):
        return [function(*(x, others[number])[::step]) for function, number, step in chosen]

    names = [(function, *(x, others[number])[::step]) for function, number, step in chosen]
    expected = reference(body, x, others)
    assert_same(hf.fuse(body)(x, others), expected, names)
    # Numbers are constants when they are not arguments.
    assert_same(hf.fuse(lambda x: body(x, others))(x), expected, names)


def jax_accepts(function, *operands):
    try:
        jax.eval_shape(lambda: function(*operands))
    except TypeError:
        return False
    return True


def by_jax(body, x, others):
    """Numbers stay what they are, as outside `jit`."""
    arrays = {n: each for n, each in enumerate(others) if isinstance(each, jax.Array)}

    @jax.jit
    def run(x, arrays):
        return body(x, [arrays.get(n, each) for n, each in enumerate(others)])

    return run(x, arrays)


# XLA takes seconds for each row of the table. These are of bf16, of weak floats, of u8 and of weak ints.
ROWS = [(16, False), (17, True), (19, True), (21, False), (3, False), (20, True)]
if int(os.environ.get("HOTFUSE_TEST_SCALE", 1)) > 1:
    ROWS = list(itertools.product(range(22), [False, True]))


@pytest.mark.parametrize(("position", "is_wide"), ROWS)
def test_operators_on_jax_s_arrays_are_jax_s(position, is_wide):
    with jax.enable_x64(is_wide), jax.default_device(jax.devices("cpu")[0]):
        others = [*jax_s(), *NUMBERS, jnp.bfloat16.dtype.type(3), *numpy_s()[-6:]]
        # Turning the list gives each pair other operators than it has the other way round.
        compare(others[position], others[position:] + others[:position], jax_accepts, by_jax)


def accepted(function, *operands):
    try:
        function(*operands)
    except TypeError:
        return False
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("position", range(16))
def test_operators_on_numpy_s_arrays_are_numpy_s(position):
    others = [*numpy_s(), *NUMBERS]
    compare(
        others[position], others[position:] + others[:position], accepted, lambda body, *args: body(*args)
    )


@pytest.mark.needs_gpu
@pytest.mark.parametrize("dtype", ["int32", "float16"])
def test_operators_on_cupy_s_arrays_are_cupy_s(dtype):
    def body(x, y):
        return x * 0.5, x / x, x * np.float32(2), x + y, x > 2.5

    x, y = map(importlib.import_module("cupy").asarray, [values(dtype, True), values("float32", False)])
    assert_same(hf.fuse(body)(x, y), body(x, y), [[operator.truediv]] * 5)


@pytest.mark.parametrize("make", [np.asarray, jnp.asarray])
def test_arithmetic_on_numpy_s_scalars_keeps_their_dtype(make):
    def body(x, s):
        return x * (1 - s), x * (s * 1e-8 + 1 - 1), x * (np.float32(2) * s), 1 - s

    f, x = hf.fuse(body), make(np.float16([3, 4]))
    for s in [0.001, np.float32(0.001), np.float16(0.001), np.float32(0.7)]:
        *ours, number = f(x, s)
        *theirs, expected = body(x, s)
        assert_same(ours, theirs, [[s]] * 3)
        assert (type(number), number) == (type(expected), expected)


def test_a_weak_type_lasts_as_it_does_in_jax():
    def body(x, w, i):
        weak = [-w, w[1:], w[i], w.reshape(2, 1), w.copy(), w * 2 + w, i * 0.5]
        strong = [w.sum(), w.max(), w.cumsum(0), w.astype(w.dtype), w.view(w.dtype) * 1, i / 2]
        return [*weak, *strong], [x * each for each in weak + strong]

    args = jnp.bfloat16(3), jnp.full(2, 1.001), jnp.int32([1, 0])
    for run in [lambda f: f, jax.jit, lambda f: jax.vmap(f, None, axis_size=1)]:
        ours, theirs = (jax.tree.leaves(run(f)(*args)) for f in (hf.fuse(body), body))
        assert_same(ours, theirs, [[operator.truediv, n] for n in range(len(ours))])


def test_integers_are_compared_and_refused_as_by_the_library():
    x = np.uint8([100, 44])
    for make in (np.asarray, jnp.asarray):
        for body in (lambda x: x < 300, lambda x: x == 300, lambda x: x > -1):
            assert hf.fuse(body)(make(x)).tolist() == body(make(x)).tolist()
    with pytest.raises(hf.Error, match="300 out of bounds for uint8"):
        hf.fuse(lambda x: x + 300)(x)
    with pytest.raises(hf.Error, match="JAX refuses.*negative powers"):
        hf.fuse(lambda x: x**-1)(jnp.asarray(x))
    assert hf.fuse(lambda x: x.long() * (1 << 40) >> 39)(jnp.asarray(x)).tolist() == [200, 88]
