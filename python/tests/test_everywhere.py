"""Fused functions under PyTorch's compilers, tracers and transforms."""

import os
import pathlib
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, gradients
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import hotfuse as hf
from hotfuse._interop.report import report


@pytest.fixture(autouse=True)
def nothing_reported_yet():
    report.cache_clear()
    torch.compiler.reset()


def rms_norm(x, weight, eps=1e-6):
    wide = x.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def own_norm(x, weight, eps=1e-6):
    wide = hf.cast(x, hf.f32)
    return hf.cast(wide * hf.rsqrt(hf.mean(hf.square(wide), -1, True) + eps), x.dtype) * weight


both_spellings = pytest.mark.parametrize("norm", [rms_norm, own_norm])


class Block(nn.Module):
    def __init__(self, norm):
        super().__init__()
        torch.manual_seed(1)
        self.norm, self.linear, self.weight = norm, nn.Linear(8, 8), nn.Parameter(torch.randn(8))

    def forward(self, x):
        return self.norm(self.linear(x), self.weight).relu()


def leaf(*shape, device="cpu"):
    return torch.randn(shape, device=device, requires_grad=True)


def assert_same_step(ours, theirs, *args):
    """Two functions or modules agree in their results, and in the gradients of all that requires one."""
    found = []
    for function in (ours, theirs):
        results = torch.utils._pytree.tree_leaves(function(*args))
        leaves = [x for x in args if getattr(x, "requires_grad", False)]
        leaves += function.parameters() if isinstance(function, nn.Module) else []
        found.append((results, gradients(results, leaves)))
    assert_same(found[0][0], found[1][0])
    assert_close(found[0][1], found[1][1])


def operations(graph):
    names = [str(node.target) for node in graph.nodes if node.op in ("call_function", "call_method")]
    return [name for name in names if "getitem" not in name]


class Recording:
    """A back end that is not ours. It keeps the operations of each graph from AOTAutograd."""

    def __init__(self):
        self.graphs = []

    def compile(self, function, **options):
        def keep(module, examples):
            self.graphs.append(operations(module.graph))
            return torch._functorch.aot_autograd.make_boxed_func(module)

        return torch.compile(function, backend=aot_autograd(fw_compiler=keep), fullgraph=True, **options)


CALL = "hotfuse.call.default"


@both_spellings
def test_another_back_end_gets_one_operator_each_way(norm, device, reports):
    other = Recording()
    compiled = other.compile(hf.fuse(norm))
    assert_same_step(compiled, rms_norm, leaf(4, 8, device=device), leaf(8, device=device))
    assert other.graphs == [[CALL], [CALL]] and not reports.lines


def test_inductor_runs_the_kernels_among_its_own(device, reports):
    fused = hf.fuse(lambda x, weight: own_norm(x.T, weight))
    compiled = torch.compile(fused, fullgraph=True)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert_same_step(compiled, fused, leaf(8, 4, device=device), leaf(8, device=device))
    assert "hotfuse::call" in {event.name for event in profile.events()} and not reports.lines


@both_spellings
def test_our_back_end_fuses_through_it(norm, device, reports):
    compiled = torch.compile(Block(hf.fuse(norm)).to(device), backend="hotfuse", fullgraph=True)
    assert_same_step(compiled, Block(rms_norm).to(device), leaf(4, 8, device=device))
    assert reports.lines[0].startswith("forward: fused into 1 regions") and not reports.left_needlessly()


def test_dynamo_notices_what_the_body_reads():
    settings = {"shift": 1}

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2))

        @hf.fuse
        def forward(self, x):
            self.last = x * self.weight
            return self.last * (2 if self.training else 3) + settings["shift"]

    layer, x = Layer(), torch.ones(2)
    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    assert compiled(x)[0] == 3
    layer.eval()
    assert compiled(x)[0] == 4
    settings["shift"] = 2
    assert compiled(x)[0] == 5
    layer.weight = nn.Parameter(torch.full([2], 2.0))
    assert compiled(x)[0] == 8 and layer.last[0] == 2


@both_spellings
def test_new_sizes_and_floats_are_not_compiled_again(norm):
    other = Recording()
    fused = hf.fuse(lambda x, weight, eps: norm(x, weight, eps).view(x.shape[0] * 2, -1))
    compiled = other.compile(lambda x, weight, eps: fused(x, weight, eps / 2), dynamic=True)
    for rows, eps in [(3, 0.5), (5, 0.25), (7, 0.125)]:
        x, weight = torch.randn(rows, 8), torch.randn(8)
        assert_close(compiled(x, weight, eps), fused(x, weight, eps / 2))
    assert len(other.graphs) == 1 and CALL in other.graphs[0]


def test_an_extent_that_is_not_an_argument_s_is_right_at_each_size():
    fused = hf.fuse(lambda x: hf.max_pool1d(x, 2) + 1)
    compiled = torch.compile(lambda x: (y := fused(x)) * y.shape[-1], backend="eager", dynamic=True)
    for x in [torch.randn(3, 8), torch.randn(3, 12)]:
        assert_close(compiled(x), (F.max_pool1d(x, 2) + 1) * (x.shape[-1] // 2))


def test_updates_and_views_are_kept_in_a_compiled_graph(reports):
    def step(p, m, g):
        with torch.no_grad():
            m.mul_(0.5).add_(g)
            p[1:] -= m[1:]
        y = g * 2
        return m, p.detach()[0], y, y.T

    other, found = Recording(), []
    for function in (other.compile(hf.fuse(step)), step):
        torch.manual_seed(0)
        p, m, g = leaf(3, 2), torch.randn(3, 2), torch.randn(3, 2)
        found.append([*function(p, m, g), p, m])
    assert_same(*found)
    assert not reports.lines and not any("mul" in name or "sub" in name for name in other.graphs[0])


def test_out_works_in_a_compiled_graph():
    fused, x, y = hf.fuse(lambda x, y: (y, x + y)), torch.ones(2), torch.full([2], 2.0)
    Recording().compile(lambda x, y: fused(x, y, out=(x, y)))(x, y)
    assert x.tolist() == [2, 2] and y.tolist() == [3, 3]


def test_only_the_results_and_inputs_that_have_a_gradient_get_one():
    def body(x, y, unused):
        return x.max(0), (y.detach() * 2).type_as(unused), x * y.detach()

    assert_same_step(Recording().compile(hf.fuse(body)), body, leaf(3, 2), leaf(2), leaf(2))


@pytest.mark.parametrize("backend", ["eager", "hotfuse"])
def test_hotfuse_s_gradient_sees_the_whole_body(backend):
    fused = hf.fuse(lambda x: hf.grad((x * x * x).sum(), x) + hf.arange(3))
    compiled = torch.compile(fused, backend=backend, fullgraph=True)
    for x in [leaf(3), torch.randn(3)]:
        assert_same_step(compiled, lambda x: 3 * x * x + torch.arange(3), x)


@pytest.mark.parametrize("dropout", [F.dropout, hf.dropout])
def test_a_compiled_gradient_has_the_mask_of_its_forward_pass(dropout, reports):
    other, x = Recording(), leaf(200)
    compiled = other.compile(hf.fuse(lambda x: dropout(x * 3, 0.5) * 2))
    y = compiled(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], (y != 0) * 12.0)
    assert 50 < y.count_nonzero() < 150 and not y.equal(compiled(x))
    assert other.graphs[0].count(CALL) == 1 and not reports.lines


def test_autocast_and_checkpoints_reach_into_a_compiled_call(device):
    def body(x, slope):
        return F.prelu(x, slope).softmax(-1)

    def under_both(function):
        def run(x, slope):
            with torch.autocast(device, torch.bfloat16):
                return checkpoint(function, x, slope, use_reentrant=False)

        return run

    other, fused = Recording(), under_both(hf.fuse(body))
    # Eager rounds the product to bf16 and we do not, so it must be exact.
    args = leaf(4, 8, device=device), torch.full((1,), 0.25, device=device, requires_grad=True)
    assert_same([fused(*args)], [under_both(body)(*args)])
    assert_same_step(other.compile(fused), fused, *args)
    assert other.graphs[0] == [CALL]


def test_what_an_operator_cannot_hold_is_reported(reports):
    norm = nn.BatchNorm1d(2)
    compiled = Recording().compile(hf.fuse(lambda x: norm(x).relu()))
    compiled(x := leaf(4, 2))
    assert_close(norm.running_mean, x.detach().mean(0) * 0.1)
    assert "leaves operations to PyTorch" in reports.lines[0]


@pytest.mark.parametrize(
    "body",
    [
        lambda x: (print(end=""), x.exp())[1],
        lambda x: x.softplus(),
        lambda x: x.to(hf.f64),
        lambda x: x * (2 if x.dtype == hf.f32 else 3),
        lambda x: x * (2 if x.dtype in (hf.f16, hf.f32) else 3),
        lambda x: x * hf.sqrt(2.0),
        lambda x: hf.evaluate("y = x + 1", x=x)["y"],
    ],
)
def test_a_body_that_dynamo_may_not_follow_stays_fused(body):
    seen, fused, x = [], hf.fuse(body), torch.randn(3)

    def backend(module, examples):
        seen.extend(operations(module.graph))
        return module

    assert_close(torch.compile(lambda x: fused(x.sin()), backend=backend)(x), fused(x.sin()))
    assert set(seen) <= {"sin", CALL}


def test_numpy_s_arrays_keep_hotfuse_s_operations_in_a_compiled_function(reports):
    fused, x = hf.fuse(lambda x: x.softmax(0)), torch.zeros(2).numpy()
    assert torch.compile(lambda x: fused(x), backend="eager")(x).tolist() == [0.5, 0.5] and not reports.lines


@both_spellings
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_has_the_operator(norm, strict, reports):
    sizes = [{0: torch.export.Dim("rows")}]
    program = torch.export.export(
        Block(hf.fuse(norm)), (torch.randn(4, 8),), dynamic_shapes=sizes, strict=strict
    )
    assert operations(program.graph) == ["aten.linear.default", CALL, "aten.relu.default"]
    assert_same_step(program.module(), Block(rms_norm), leaf(5, 8))
    assert not reports.lines


def test_another_process_runs_an_exported_program_and_trains_on_dtensors(tmp_path):
    x = torch.randn(4, 8)
    torch.export.save(torch.export.export(Block(hf.fuse(own_norm)), (x,)), tmp_path / "block.pt2")
    torch.save((x, Block(rms_norm)(x)), tmp_path / "expected.pt")
    # One process does both, since starting it takes most of the time. The ranks are on the CPU.
    command = [sys.executable, pathlib.Path(__file__).with_name("ranks.py"), tmp_path]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 0, done.stderr


def test_a_script_that_cannot_be_read_is_refused():
    for text in ["", "[0, null]", '[1, {"torch": "load"}]']:
        with pytest.raises(hf.Error, match="export it again"):
            torch.ops.hotfuse.call(text, [torch.ones(1)], [])


def dual(function):
    def run(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, x.cos()))).tangent

    return run


TRANSFORMS = {
    "grad": lambda f: torch.func.grad(lambda x: f(x).sin().sum()),
    "vmap": torch.vmap,
    "vmap of grad": lambda f: torch.vmap(torch.func.grad(lambda x: f(x).sin().sum())),
    "jvp": lambda f: lambda x: torch.func.jvp(f, (x,), (x.cos(),)),
    "dual": dual,
    "vmap under jvp": lambda f: lambda x: torch.func.jvp(torch.vmap(f), (x,), (x.cos(),)),
    "hessian": lambda f: lambda x: torch.func.hessian(lambda x: f(x).sin().sum())(x[0]),
    "make_fx": lambda f: lambda x: make_fx(f)(x * 2)(x),
    "compiled grad": lambda f: Recording().compile(torch.func.grad(lambda x: f(x).sin().sum())),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_gives_what_it_does_of_the_plain_function_even_after_a_hit(name, device, reports):
    fused, x = hf.fuse(lambda x: hf.softmax(x * x, -1) * 2), torch.randn(2, 3, device=device)
    fused(x)
    assert_close(TRANSFORMS[name](fused)(x), TRANSFORMS[name](lambda x: (x * x).softmax(-1) * 2)(x))
    assert not reports.lines if name in ("grad", "vmap", "vmap of grad") else "PyTorch" in reports.lines[0]


def test_what_a_transform_cannot_do_is_named():
    with pytest.raises(hf.Error, match=r"`hotfuse\.grad` cannot see the rest"):
        dual(hf.fuse(lambda x: hf.grad((x * x).sum(), x)))(torch.ones(2))
    with pytest.raises(hf.Error, match=r"use `hotfuse\.softplus`"):
        dual(hf.fuse(lambda x: x.softplus()))(torch.ones(2))


@both_spellings
def test_tensors_with_no_data_get_their_shapes_and_gradients(norm, reports):
    fused = hf.fuse(norm)
    fused(leaf(4, 8), leaf(8))
    assert_same_step(fused, rms_norm, leaf(4, 8, device="meta"), leaf(8, device="meta"))
    with FakeTensorMode():
        x = leaf(4, 8)
        y = fused(x.bfloat16(), leaf(8).bfloat16())
        assert (y.shape, y.dtype) == (x.shape, torch.bfloat16) and gradients([y], [x])[0].shape == x.shape
    assert not reports.lines
