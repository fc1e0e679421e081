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
