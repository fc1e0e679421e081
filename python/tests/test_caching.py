"""The back end's traced graphs on disk: they are used again, and never where tracing would give another."""

import contextlib
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from hotfuse._compile import caching


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    counters.clear()
    with torch._functorch.config.patch(enable_autograd_cache=True):
        yield


def anew(function, **options):
    """As a new process would compile it."""
    torch.compiler.reset()
    return torch.compile(function, backend="hotfuse", **options)


def hits():
    return counters["aot_autograd"]["autograd_cache_hit"]


def layer(x, w):
    logits = (x * torch.tensor([2.0], device=x.device)).tanh() @ w
    return logits.logsumexp(-1).sum(), logits


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_loaded_passes_train_as_traced_ones_do(mode, dynamic, device):
    w = torch.nn.Parameter(torch.randn(4, 9, device=device))
    for loaded in range(2):
        run = anew(layer, mode=mode, dynamic=dynamic)
        for rows in [6, 6, 6, 7 if dynamic else 6]:
            x = torch.randn(rows, 4, device=device, requires_grad=True)
            expected = torch.autograd.grad(layer(x, w)[0], [x, w])
            loss = run(x, w)[0]
            for retain in [mode == "default", False][: 1 + (mode == "default")]:
                assert_close(torch.autograd.grad(loss, [x, w], retain_graph=retain), expected)
        assert hits() == loaded


def test_a_graph_with_a_resize_is_kept():
    for loaded in range(2):
        assert anew(lambda x: F.interpolate(x, 5) + 1)(torch.ones(1, 1, 2, 2)).sum() == 50
        assert hits() == loaded


def test_another_process_loads_the_graph():
    script = """if True:
        import torch
        function, x = lambda x: torch.nn.functional.gelu(x).sum(), torch.randn(5, requires_grad=True)
        runs = torch.compile(function, backend="hotfuse"), function
        torch.testing.assert_close(*(torch.autograd.grad(run(x), x) for run in runs))
        print(torch._dynamo.utils.counters["aot_autograd"]["autograd_cache_hit"])
    """
    for seed in "01":
        settings = os.environ | {"PYTHONHASHSEED": seed}
        result = subprocess.run([sys.executable, "-c", script], env=settings, capture_output=True, text=True)
        assert result.stdout.split() == [seed], result.stderr


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


STATES = {
    "autocast": [lambda: torch.autocast("cpu", torch.bfloat16), lambda: torch.autocast("cpu", torch.float16)],
    "default_dtype": [lambda: default_dtype(torch.float32), lambda: default_dtype(torch.float64)],
    "library": [contextlib.nullcontext, lambda: torch.backends.mkldnn.flags(enabled=False)],
    "attention": [lambda: sdpa_kernel(SDPBackend.MATH), lambda: sdpa_kernel(SDPBackend.FLASH_ATTENTION)],
}


@pytest.mark.parametrize("name", STATES)
def test_other_settings_have_other_graphs(name):
    def function(x):
        return F.scaled_dot_product_attention(x, x, x), x[0, 0] @ x[0, 0].T, torch.arange(3) / 7

    x = torch.randn(1, 1, 4, 8)
    for turn, state in enumerate([*STATES[name], STATES[name][0]]):
        with state():
            assert_close(anew(function)(x), function(x))
        assert hits() == turn // 2


def test_another_version_or_mode_or_no_cache_folder_loads_nothing(monkeypatch):
    x = torch.ones(3)
    for mode in ["default", "reduce-overhead"]:
        anew(lambda x: x.sin(), mode=mode)(x)
    for change in [lambda: monkeypatch.setattr(caching, "_VERSION", "next"), lambda: None]:
        assert not hits()
        change()
        anew(lambda x: x.sin())(x)
    monkeypatch.setenv("HOTFUSE_CACHE_DIR", "off")
    anew(lambda x: x.sin())(x)
    assert hits() == 1


def test_inputs_that_share_memory_in_another_way_have_another_graph():
    def function(a, b):
        a += 1
        return a * b

    for start in [None, 0, 1, 2]:
        found = []
        for run in (anew(function), function):
            memory = torch.arange(8.0)
            other = torch.ones(4) if start is None else memory[start : start + 4]
            found.append([run(memory[:4], other), memory])
        assert_close(*found)


def test_a_new_size_that_breaks_a_guard_of_the_entry_is_traced_again():
    def function(x):
        return x[:5] * 2

    for size in [8, 3, 9, 4]:
        x = torch.randn(size)
        assert_close(anew(function, dynamic=True)(x), function(x))
    assert hits() == 2


@pytest.mark.parametrize("in_checkpoint", [False, True])
def test_a_graph_with_another_library_s_operator_is_never_kept(in_checkpoint):
    def scaled(x):
        return torch.ops.hotfuse_caching.scaled(x)

    def function(x):
        return (
            torch.utils.checkpoint.checkpoint(scaled, x, use_reentrant=False) if in_checkpoint else scaled(x)
        )

    for factor in [2, 3]:
        with torch.library._scoped_library("hotfuse_caching", "FRAGMENT") as library:
            library.define("scaled(Tensor x) -> Tensor")
            library.impl("scaled", lambda x, factor=factor: x * factor, "CompositeImplicitAutograd")
            assert anew(function)(torch.ones(1, requires_grad=True)).item() == factor


def test_a_graph_that_must_run_in_eager_does_so_each_time():
    for _ in range(2):
        with pytest.raises(RuntimeError, match="not implemented for 'Long'"):
            anew(lambda x: F.gelu(x))(torch.ones(2, dtype=torch.int64))


def test_a_patch_that_no_graph_shows_is_not_undone_by_an_entry(monkeypatch):
    attention, x = torch.nn.MultiheadAttention(8, 2), torch.randn(5, 2, 8)
    usual = F.scaled_dot_product_attention

    def attend(x):
        return attention(x, x, x, need_weights=False)[0]

    anew(attend)(x)
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *a, **k: usual(*a, **k, scale=2.0))
    assert_close(anew(attend)(x), attend(x))


def test_the_dtype_that_autocast_would_take_is_in_the_key():
    def square(x):
        with torch.autocast("cpu"):
            return x @ x

    for dtype in [torch.float16, torch.bfloat16]:
        torch.set_autocast_dtype("cpu", dtype)
        assert anew(square)(torch.ones(4, 4)).dtype == dtype


def test_a_damaged_entry_is_traced_again(tmp_path):
    x = torch.randn(3)
    anew(lambda x: x.cos())(x)
    [entry] = tmp_path.glob("aotautograd/*/*")
    content = bytearray(entry.read_bytes())
    content[content.index(b"_packed") + 60] ^= 1
    entry.write_bytes(content)
    assert_close(anew(lambda x: x.cos())(x), x.cos())
    assert not hits()


def test_other_constants_and_layouts_have_other_graphs():
    x = torch.randn(4, 4)
    for factor, given in [(2, x), (3, x), (3, x.T), (3, x.double()), (3, x.clone().requires_grad_()), (2, x)]:

        def function(x, factor=factor):
            return x * torch.tensor([factor, 1, 1, 1])

        assert not hits()
        assert_close(anew(function)(given), function(given), check_stride=True)
    assert hits() == 1


def test_no_tracer_sees_a_constant_being_stored_or_loaded(monkeypatch):
    # On a GPU that is a copy, which a fake mode would refuse.
    modes, save, load = [], torch.save, torch.load

    def noting(function):
        return lambda *args, **kwargs: (modes.append(detect_fake()), function(*args, **kwargs))[1]

    def detect_fake():
        return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)

    monkeypatch.setattr(torch, "save", noting(save))
    monkeypatch.setattr(torch, "load", noting(load))
    for _ in range(2):
        anew(layer)(torch.randn(3, 4, requires_grad=True), torch.randn(4, 2))
    assert hits() == 1 and modes and not any(modes)
