import os

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.cluster import BIN, ROOT


@pytest.mark.slow
def test_the_notebook_runs_under_a_jupyter_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(ROOT / "docs/session.ipynb", as_version=4)
    check = "print([run.status().solutions for run in (*runs, checked)], checked.failures())"
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [out for cell in notebook.cells for out in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stdout"] == [
        "[8, 8, 8, 4] []\n"
    ]
