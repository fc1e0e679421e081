"""The floats of one byte and the wide unsigned integers, against PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import hotfuse as hf

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]


def assert_same_bits(ours, theirs):
    assert [y.dtype for y in ours] == [y.dtype for y in theirs]
    for mine, other in zip(ours, theirs, strict=True):
        assert torch.equal(mine.view(torch.uint8), other.view(torch.uint8)), mine.dtype


def test_casts_to_a_byte_are_pytorchs_bit_for_bit(device):
    upper = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32, device=device) << 16
    x = torch.stack([upper - 1, upper, upper + 1]).view(torch.float32)

    def casts(x):
        return [x.to(dtype) for dtype in FP8]

    assert_same_bits(hf.fuse(casts)(x), casts(x))


@pytest.mark.parametrize("dtype", FP8, ids=str)
def test_every_byte_has_pytorchs_value(dtype, device):
    x = torch.arange(256, device=device).to(torch.uint8).view(dtype)

    def casts(x):
        return [x.float(), x.double()]

    # PyTorch's devices differ on the payloads of e5m2's NaNs. Ours are those of its CPU.
    assert_same_bits([y.cpu() for y in hf.fuse(casts)(x)], casts(x.cpu()))


def test_unsigned_integers_convert_as_pytorchs_do(device):
    def casts(bits, x):
        narrow = [bits.to(dtype) for dtype in UNSIGNED]
        wide = [y.to(dtype) for y in narrow for dtype in (torch.float32, torch.float64, torch.int64)]
        return narrow + wide + [x.to(dtype) for dtype in UNSIGNED]

    bits = torch.randint(-(1 << 63), (1 << 63) - 1, [999], device=device)
    x = torch.rand(999, device=device) * 65535
    assert_same_bits(hf.fuse(casts)(bits, x), casts(bits, x))


def test_numpy_has_the_integers_and_not_the_floats():
    x = np.array([0, 40000, 65535], "uint16")
    y = hf.evaluate("y = cast(x.long() << 48, u64)", x=x)["y"]
    assert y.dtype == np.uint64 and y.tolist() == [value << 48 for value in x.tolist()]
    with pytest.raises(hf.Error, match="have no f8e4m3"):
        hf.evaluate("y = cast(x, f8e4m3)", x=x)


def test_a_compiled_graph_fuses_its_quantisation(device, reports):
    def quantised(x):
        y = F.relu(x)
        scale = y.amax(-1, True) / 256
        q = (y / scale).to(torch.float8_e4m3fn)
        return q, q.float() * scale, (x * 9).short() * 3

    x = torch.randn(5, 64, device=device)
    assert_same_bits(torch.compile(quantised, backend="hotfuse", fullgraph=True)(x), quantised(x))
    assert not reports.left, reports.lines
