"""Faults in data and in numbers raise where eager does, whichever way the program arrives."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import hotfuse as hf

MESSAGE = "class 3 is out of range for 3 classes"


def compiled(function):
    torch.compiler.reset()
    return torch.compile(function, backend="hotfuse")


WAYS = pytest.mark.parametrize("way", [hf.fuse, compiled], ids=["fuse", "compile"])


def test_text_names_the_operation_the_class_and_the_bound():
    x = np.ones((2, 3), "f4")
    with pytest.raises(hf.Error, match=f"^cross_entropy: {MESSAGE}$"):
        hf.evaluate("y = cross_entropy(x, t)", x=x, t=np.array([0, 3]))
    y = hf.evaluate("y = cross_entropy(x, t)", x=x, t=np.array([0, -100]))["y"]
    assert y == pytest.approx(np.log(3))


def test_a_number_is_refused_as_a_constant_is():
    x = np.array([1, 2], "u1")
    for program, k, message in [
        ("y = x ** k", -1, "negative powers"),
        ("y = clamp(x, max=k)", 300, "without overflow"),
        ("y = x // k", 0, "division by zero"),
    ]:
        with pytest.raises(hf.Error, match=message):
            hf.evaluate(program, x=x, k=k)
        assert hf.evaluate(program, x=x, k=1)["y"][0] == 1


def test_an_output_in_place_is_complete_after_a_fault():
    a, b = np.array([7, 7, 7]), np.array([2, 0, -2])
    with pytest.raises(hf.Error, match="floor_divide: integer division by zero"):
        hf.fuse(lambda a, b: a // b)(a, b, out=a)
    assert a.tolist() == [3, 0, -4]


@WAYS
@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
def test_a_class_out_of_range_raises_and_the_next_call_works(way, loss):
    def step(x, target):
        return loss(x * 2, target)

    ours, x, good = way(step), torch.randn(4, 3, requires_grad=True), torch.tensor([0, 2, -100, 1])
    with pytest.raises(hf.Error, match=MESSAGE):
        ours(x, torch.tensor([0, 3, 1, 1]))
    torch.testing.assert_close(*[torch.autograd.grad(f(x, good), x) for f in (ours, step)])


@WAYS
def test_an_index_that_names_no_row_raises(way):
    ours = way(lambda tokens, weight: F.embedding(tokens, weight) * 2)
    with pytest.raises(hf.Error, match="index -1 is out of range for 4 rows"):
        ours(torch.tensor([0, -1]), torch.randn(4, 3))


BY_INDEX = {
    "index": lambda x, i: x[i],
    "position": lambda x, i: x[i[0]],
    "embedding": lambda x, i: F.embedding(i, x),
    "index_put": lambda x, i: x.index_put([i], x[0]),
    "index_copy": lambda x, i: x.index_copy(0, i, x[:1]),
    "nll_loss": lambda x, i: F.nll_loss(x[:1], i),
}


def as_operator(function):
    fused = hf.fuse(function)
    return torch.compile(lambda *args: fused(*args), backend="aot_eager")


@pytest.mark.parametrize(
    ("way", "name"), [*((hf.fuse, name) for name in BY_INDEX), (compiled, "index"), (as_operator, "index")]
)
def test_a_bad_index_is_an_index_error_at_the_first_call_and_at_later_ones(way, name):
    ours = way(lambda x, i: BY_INDEX[name](x, i) * 2)
    for _ in range(2):
        with pytest.raises(IndexError, match="9 is out of range") as raised:
            ours(torch.ones(4, 3), torch.tensor([9]))
        assert isinstance(raised.value, hf.Error)


def test_a_compiled_one_hot_refuses_a_bad_class_and_is_fused(reports):
    ours, good = compiled(lambda classes: F.one_hot(classes, 3)), torch.tensor([[2, 0]])
    assert torch.equal(ours(good), F.one_hot(good, 3)) and not reports.left
    for bad in (3, -1):
        with pytest.raises(hf.Error, match=f"{bad} is out of range"):
            ours(torch.tensor([[0, bad]]))


@WAYS
@pytest.mark.parametrize(
    "divide",
    [torch.floor_divide, torch.remainder, torch.fmod, lambda a, b: a.div(b, rounding_mode="trunc")],
    ids=["floor_divide", "remainder", "fmod", "div"],
)
def test_integer_division_by_zero_raises_on_a_cpu(way, divide):
    def step(a, b):
        return divide(a + 1, b) * 2

    ours, a, b = way(step), torch.tensor([7, -7]), torch.tensor([3, 0])
    with pytest.raises(hf.Error, match="integer division by zero"):
        ours(a, b)
    torch.testing.assert_close(ours(a, b + 2), step(a, b + 2))


def printed_by(code):
    """A failed assertion ruins the CUDA context, so each such test has a process."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], capture_output=True, text=True, timeout=200
    )
    return done.stdout + done.stderr


@pytest.mark.needs_gpu
@pytest.mark.parametrize("way", ["hf.fuse", "torch.compile(backend='hotfuse')"])
def test_under_pytorch_a_gpu_asserts_on_a_class_but_not_on_a_divisor(way):
    printed = printed_by(f"""
        import hotfuse as hf, torch, torch.nn.functional as F
        x, t = torch.ones(2, 3, device="cuda"), torch.tensor([0, 2], device="cuda")
        assert {way}(lambda a, b: (a + 1) // b)(t, t).tolist() == [0, 1]
        loss = {way}(lambda x, t: F.cross_entropy(x * 2, t))
        print("good", round(loss(x, t).item(), 2), flush=True)
        loss(x, t + 1)
        torch.cuda.synchronize()
    """)
    assert "good 1.1" in printed and MESSAGE in printed and "device-side assert" in printed, printed


@pytest.mark.needs_gpu
def test_under_cupy_a_gpu_asserts():
    printed = printed_by("""
        import cupy, hotfuse as hf
        hf.evaluate("y = nll_loss(x, t)", x=cupy.ones((2, 3), "f4"), t=cupy.array([0, 3]))
        cupy.cuda.Device().synchronize()
    """)
    assert MESSAGE in printed and "device-side assert" in printed, printed


@pytest.mark.needs_gpu
def test_under_jax_each_thread_s_own_call_on_a_gpu_raises():
    printed = printed_by("""
        import concurrent.futures, hotfuse as hf, jax.numpy as jnp
        x = jnp.ones((2, 3), "float32")

        def raises(target):
            try:
                hf.evaluate("y = nll_loss(x, t)", x=x, t=jnp.array([0, target], "uint8"))
            except hf.Error as error:
                return f"class {target} is" in str(error)
            return False

        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            print("agrees", list(pool.map(raises, [1, 3, 2, 4] * 50)) == [False, True] * 100)
    """)
    assert "agrees True" in printed, printed


TAKING_A_NUMBER = {
    "masked_fill": lambda x, v: x.masked_fill(x > 1, v),
    "masked_fill_": lambda x, v: x.clone().masked_fill_(x > 1, v),
    "computed": lambda x, v: x.masked_fill(x > 1, v.expand(2).amax()),
    "clamp": lambda x, v: x.clamp(0, v),
    "clamp_by_a_tensor": lambda x, v: x.clamp(max=v),
    "full": lambda x, v: torch.full([2], v, dtype=x.dtype, device=x.device) + x[0],
    "full_of_one": lambda x, v: torch.full([], v, dtype=x.dtype, device=x.device) + x[0],
    "full_like": lambda x, v: torch.full_like(x, v),
    "fill_": lambda x, v: torch.empty_like(x).fill_(v),
    "hardtanh": lambda x, v: F.hardtanh(x, 0, v),
    "threshold": lambda x, v: F.threshold(x, 1, v),
    "pad": lambda x, v: F.pad(x, (1, 1), value=v),
    "alpha": lambda x, v: torch.add(x, x, alpha=v),
    "addcmul": lambda x, v: torch.addcmul(x, x, x, value=v),
    "hardshrink": lambda x, v: F.hardshrink(x.to(torch.result_type(x, 0.5)), v),
}
NARROWINGS = [
    (torch.uint8, torch.int64, [3, 300, 255, 256, 7]),
    (torch.float16, torch.float32, [3.0, 1e6, float("inf"), 65504.0, 7e4, 7.0]),
    (torch.float32, torch.float64, [3.0, 1e300, 7.0]),
]


def outcome(function, *args):
    try:
        return function(*args).tolist()
    except RuntimeError as error:
        assert "without overflow" in str(error)
        return "overflow"


@WAYS
@pytest.mark.parametrize("name", TAKING_A_NUMBER)
def test_a_0_d_tensor_overflows_where_it_does_in_eager(way, name, device):
    function = TAKING_A_NUMBER[name]
    for dtype, wider, values in NARROWINGS:
        ours, x = way(function), torch.tensor([1, 2, 3], dtype=dtype, device=device)
        for value in torch.tensor(values, dtype=wider, device=device):
            assert outcome(ours, x, value.clone()) == outcome(function, x, value), (dtype, value)


@WAYS
def test_an_overflow_leaves_the_arguments_as_they_were(way, device):
    x = torch.ones(3, dtype=torch.float16, device=device)
    with pytest.raises(RuntimeError, match="without overflow"):
        way(lambda x, v: x.masked_fill_(x > 0, v))(x, torch.tensor(1e6, device=device))
    assert x.tolist() == [1, 1, 1]


@WAYS
def test_a_checked_fill_value_has_its_gradient(way, device):
    def body(x, v):
        return x.masked_fill(x > 0, v * 2).sum()

    x = torch.tensor([1, -1, 1], dtype=torch.float16, device=device, requires_grad=True)
    v = torch.tensor(3.0, device=device, requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(f(x, v), [x, v]) for f in (way(body), body)))


@WAYS
def test_a_constant_tensor_overflows_at_each_call(way):
    ours = way(lambda x: x.masked_fill(x > 0, torch.tensor(-1e9)))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="without overflow"):
            ours(torch.ones(2, dtype=torch.float16))
        assert ours(torch.ones(2, dtype=torch.bfloat16)).tolist() == [-998244352] * 2


@WAYS
def test_a_fill_value_overflows_in_the_user_s_backward(way):
    class Capped(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, cap):
            ctx.save_for_backward(cap)
            return x * 2

        @staticmethod
        def backward(ctx, g):
            return g.masked_fill(g > 0, *ctx.saved_tensors), None

    ours, x = way(lambda x, cap: Capped.apply(x, cap).sum()), torch.ones(2).half().requires_grad_()
    assert torch.autograd.grad(ours(x, torch.tensor(5.0)), x)[0].tolist() == [5, 5]
    with pytest.raises(RuntimeError, match="without overflow"):
        ours(x, torch.tensor(1e6)).backward()


@pytest.mark.parametrize("combine", [torch.addcmul, torch.addcdiv])
def test_a_float_that_scales_a_product_overflows_at_a_later_call(combine):
    ours, x = hf.fuse(lambda x, v: combine(x, x, x, value=v)), torch.ones(2)
    assert [outcome(ours, x, v) for v in (2.0, 1e300)] == [[3, 3], "overflow"]


@WAYS
def test_a_float_bound_of_hardshrink_overflows_at_a_later_call(way):
    ours, x = way(lambda x, v: x.hardshrink(v)), torch.tensor([1, 2, 3], dtype=torch.float16)
    assert [outcome(ours, x, v) for v in (1.0, 2.0, 1e6)] == [[0, 2, 3], [0, 0, 3], "overflow"]


def test_a_compiled_update_checks_its_constant_factor_and_rounds_once(reports):
    x, y = torch.full([2], 6e4, dtype=torch.float16), torch.full([2], 300, dtype=torch.float16)
    with pytest.raises(RuntimeError, match="without overflow"):
        torch.compile(lambda x, y: x.add_(y, alpha=1e6), backend="hotfuse")(x.clone(), y)
    # The product alone would be infinite.
    update = torch.compile(lambda x, y: x.addcmul_(y, y, value=-1), backend="hotfuse")
    assert update(x, y).tolist() == [-30000, -30000]
