"""The Python examples in the manual run, each page's in one namespace."""

import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parents[2]


@pytest.mark.parametrize(
    "page", ["README.md", "docs/embedding.md", "docs/guide.md", "docs/python.md", "docs/jax.md"]
)
def test_a_page_s_examples_run(page):
    examples = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    exec(compile("\n".join(examples), page, "exec"), {"__name__": "example"})
