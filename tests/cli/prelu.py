"""PReLU's gradients from file to file, against PyTorch, on each device that is named as an argument."""

import os
import subprocess
import sys

import torch
from safetensors.torch import load_file, save_file

torch.manual_seed(0)
for dtype, tolerance in [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)]:
    x, g = torch.randn(2, 6, 5, 17, 19).to(dtype)
    a = torch.randn(5).to(dtype)
    unused = {"short": torch.ones(3, dtype=torch.int16), "fp8": torch.ones(3).to(torch.float8_e4m3fn)}
    save_file({"x": x.clone(), "a": a, "g": g.clone(), **unused}, "in.safetensors", metadata={"format": "pt"})
    dx, da = torch.autograd.grad(torch.prelu(x.requires_grad_(), a.requires_grad_()), [x, a], g)

    for device in sys.argv[1:]:
        program = "dx, da = grad(prelu(x, a), [x, a], g)"
        command = [os.environ["CLI"], "run", program, "in.safetensors", "--out", "out.safetensors"]
        subprocess.run([*command, "--device", device], check=True)
        found = load_file("out.safetensors")
        assert found.keys() == {"dx", "da"}
        torch.testing.assert_close(found["dx"], dx, rtol=0, atol=0)
        torch.testing.assert_close(found["da"], da, rtol=tolerance, atol=10 * tolerance)

for dtype in [torch.float8_e4m3fn, torch.float8_e5m2]:
    q = torch.randn(9).to(dtype)
    save_file({"q": q}, "in.safetensors")
    command = [os.environ["CLI"], "run", "r = cast(-q.float(), q.dtype)", "in.safetensors"]
    subprocess.run([*command, "--out", "out.safetensors"], check=True)
    found = load_file("out.safetensors")["r"]
    assert found.dtype == dtype and torch.equal(found.float(), -q.float())
