"""The manual's examples run, and its table of combinations is the code's."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib
import pytest

from fmkit.solvers import catalog

ROOT = Path(__file__).parent.parent
EXAMPLES = {
    page.name: code
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (code := "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
}
matplotlib.use("Agg")


@pytest.mark.parametrize("page", EXAMPLES)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], page, "exec"), {})


def test_the_table_of_combinations_is_the_codes():
    rows = [f"| `{name}` | {loss} | {', '.join(solvers)} |" for name, loss, solvers in catalog.COMBINATIONS]
    assert "\n".join(rows) in (ROOT / "docs/solvers.md").read_text()


def test_the_papers_experiments_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["paper.py", "--quick", "--out", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/paper.py"), run_name="__main__")
    assert set(re.findall(r"^\((\d)\)", capsys.readouterr().out, re.MULTILINE)) == set("1234")
    assert (tmp_path / "paper.png").stat().st_size > 10_000
