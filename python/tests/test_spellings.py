"""The many ways to write an operation that hotfuse has. `test_opinfo.py` has PyTorch's own samples."""

import math
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from compare import assert_same, gradients
from torch.testing import assert_close

import hotfuse as hf


def test_common_spellings_give_eager_s_results_and_gradients(device):
    def body(x, y):
        return [
            x.flatten().view_as(y) + y[0].expand_as(x) + torch.finfo(x.dtype).eps,
            sum(x.unbind()).repeat(2).clamp_min(0),
            x.norm() + torch.norm(y, 1, 0) + F.pairwise_distance(x, y).sum(),
            torch.special.erf(torch.addcmul(x, x, y, value=2)),
            *F.max_pool1d(x, 2, return_indices=True),
            torch.logaddexp(x, y).sigmoid().logit() + x.clone().frac_(),
            F.pixel_shuffle(x.view(4, 2, 3), 2) + torch.linspace(0, 1, 6, device=x.device),
        ]

    leaves = [torch.randn(4, 6, device=device, requires_grad=True) for _ in range(2)]
    ours, theirs = hf.fuse(body)(*leaves), body(*leaves)
    assert_same(ours, theirs)
    assert_close(gradients(ours, leaves), gradients(theirs, leaves))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_operations_that_are_made_of_others_keep_their_special_values(dtype, device):
    def body(x, y):
        pairs = [
            torch.hypot,
            torch.logaddexp,
            torch.logaddexp2,
            torch.fmax,
            torch.fmin,
            torch.special.xlog1py,
        ]
        singles = [torch.frac, torch.logit, torch.special.entr, torch.isposinf, torch.isneginf]
        signs = [torch.copysign(x, y.nan_to_num()), y.nan_to_num().signbit(), torch.heaviside(x, y)]
        return [f(x, y) for f in pairs] + [f(y) for f in singles] + signs

    values = [0.0, -0.0, 0.5, 1, -1, -2.5, 1e30, 1e-30, math.inf, -math.inf, math.nan]
    y = torch.tensor(values, dtype=dtype, device=device)
    assert_same(hf.fuse(body)(y[:, None], y), body(y[:, None], y))


def test_windows_dot_products_and_reparametrisations_give_eager_s_results_and_gradients(device):
    def body(x, y):
        return [
            x.unfold(1, 3, 2) * 2,
            torch.einsum("ij,ij->i", x, y) + x[0] @ y[0],
            torch._weight_norm(x, y[:, :1], 0),
            F.adaptive_max_pool1d(x, 2),
            torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
            *torch.split_copy(x, 4),
            (x * y).T.fill_diagonal_(-9.0),
        ]

    leaves = [torch.randn(4, 6, device=device, requires_grad=True) for _ in range(2)]
    ours, theirs = hf.fuse(body)(*leaves), body(*leaves)
    assert_close(ours, theirs)
    assert_close(gradients(ours, leaves), gradients(theirs, leaves))
    with pytest.raises(hf.Error, match="through `unfold` is not supported"):
        hf.fuse(lambda x: x.unfold(0, 2, 1).zero_())(torch.ones(3))


def test_a_body_may_be_the_first_to_make_pytorch_import_sympy():
    script = """if True:
        import sys, torch, hotfuse as hf
        assert "sympy" not in sys.modules
        print(hf.fuse(lambda x: (torch._check(x.shape[0] == 2), x * 2)[1])(torch.ones(2)).tolist())
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert result.stdout == "[2.0, 2.0]\n", result.stderr


def test_an_operation_that_is_lacking_is_named_with_its_line():
    def helper(x):
        return x.digamma()

    line = helper.__code__.co_firstlineno + 1
    with pytest.raises(hf.Error, match=rf"`digamma` is not .*\n.*test_spellings.py:{line}: return x.digamma"):
        hf.fuse(lambda x: helper(x) + 1)(torch.ones(2))
    with pytest.raises(hf.Error, match="`digamma` is not supported, and the gradient `LgammaBackward0`"):
        hf.fuse(torch.special.gammaln)(torch.ones(2, requires_grad=True)).sum().backward()
