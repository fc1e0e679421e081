import logging
import os
from collections import Counter

import pytest
import torch
import torch._functorch.config

# JAX would take most of the GPU's memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Comparisons with eager are about our rounding, not that of tensor cores.
torch.backends.cudnn.allow_tf32 = False
# Tests change the back end's constants, which its key does not cover. `test_caching.py` turns it on.
torch._functorch.config.enable_autograd_cache = False


def pytest_addoption(parser):
    parser.addoption("--shard", default="0/1", help="I/N: run every Nth test, from the Ith")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("shard").split("/"))
    items[:] = items[first::step]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.needs_gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Reports(logging.Handler):
    """The back end's log lines, and the operations that they count."""

    def __init__(self):
        super().__init__()
        self.lines, self.fused, self.left, self.regions = [], Counter(), Counter(), 0

    def emit(self, record):
        self.lines.append(record.getMessage())
        if hasattr(record, "fused"):
            self.fused += record.fused
            self.left += record.left
            self.regions += record.regions

    def left_needlessly(self):
        """What stayed with PyTorch, beyond products, convolutions and attention."""
        theirs = ("mm", "convolution", "scaled_dot_product")
        return Counter({name: n for name, n in self.left.items() if not any(word in name for word in theirs)})


@pytest.fixture
def reports(monkeypatch):
    """A fresh back end, which reuses even the tests' small buffers."""
    torch.compiler.reset()
    monkeypatch.setattr("hotfuse._compile.reuse.LEAST_BYTES", 0)
    handler, log = Reports(), logging.getLogger("hotfuse")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    yield handler
    log.removeHandler(handler)
