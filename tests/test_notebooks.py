import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
ON_GPT2 = ("induction", "indirect-objects")
# The longest notebooks run every line, on fewer inputs and with shorter loops.
SMALLER = {
    "training": {"keep_every=250).accuracy": "keep_every=1000).accuracy"},
    "induction": {"range(12), 16": "[5, 6], 4"},
    "indirect-objects": {
        "160, 16, 200": "2, 1, 2",
        "in published.items()": "in [*published.items()][:1]",
    },
}
pytestmark = pytest.mark.filterwarnings("ignore")  # Jupyter's own


def execute(notebook, folder=FOLDER):
    NotebookClient(notebook, resources={"metadata": {"path": folder}}, timeout=600).execute()
    return [out for cell in notebook.cells for out in cell.get("outputs", [])]


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_draws_and_stays_small(path):
    notebook = nbformat.read(path, as_version=4)
    if path.stem in ON_GPT2 and not os.environ.get("INTERP_GPT2"):
        pytest.skip("set INTERP_GPT2=1 to download GPT-2")
    for large, small in SMALLER.get(path.stem, {}).items():
        (cell,) = [cell for cell in notebook.cells if large in cell.source]
        cell.source = cell.source.replace(large, small)
    outputs = execute(notebook)
    if path.stem == "training":  # Its first result is the accuracy of examples/modular_addition.py.
        result = next(out for out in outputs if out.output_type == "execute_result")
        assert float(result.data["text/plain"]) > 0.9
    assert any("application/vnd.plotly.v1+json" in out.get("data", {}) for out in outputs)
    assert path.stat().st_size < 500_000


@pytest.mark.slow
def test_the_walkthrough_switches_to_the_released_model_in_one_line(released_source, tmp_path):
    notebook = nbformat.read(FOLDER / "unique-count.ipynb", as_version=4)
    cell = notebook.cells[1]
    cell.source = cell.source.replace('"unique-count-built"', repr(released_source))
    printed = "".join(out.get("text", "") for out in execute(notebook, tmp_path))
    assert "L1H2 forced to the first of symbols other than b, f: accuracy 0.00" in printed
