"""The example notebook runs in a real kernel, and shows what it says it will."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[2] / "examples" / "audit.ipynb"


def test_the_notebook_runs_and_shows_its_results(tmp_path, monkeypatch):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):  # Not the developer's own kernels.
        monkeypatch.setenv(name, str(tmp_path / ".jupyter"))
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4), timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output["data"] for output in outputs if "data" in output]
    score, study = (one for one in shown if 'class="retail-audit' in one.get("text/html", ""))
    assert score["text/plain"].startswith("<Score Chaser: adverse, ex-ante -")
    assert "Timing audit of Chaser" in score["text/html"]
    assert "these are adverse: Chaser (horizon=10)" in study["text/html"]
    assert sum("image/png" in one for one in shown) == 2
    assert "\\toprule" in outputs[-1]["text"] and "Chaser & $-$" in outputs[-1]["text"]
