"""Run the notebooks and store their outputs, with figures as small PNGs that a code host shows."""

import base64
import io
import os
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

SETUP = """
import plotly.io
plotly.io.renderers.default = "png"
plotly.io.renderers["png"].width, plotly.io.renderers["png"].height = 900, None
plotly.io.defaults.mathjax = False
"""


def is_progress(output):
    is_widget = "application/vnd.jupyter.widget-view+json" in output.get("data", {})
    return is_widget or output.get("name") == "stderr"


def shrink(png):
    """A palette of 256 colours takes about a quarter of the space."""
    image, smaller = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(smaller, "png")
    return base64.b64encode(smaller.getvalue()).decode()


if __name__ == "__main__":
    os.environ["TQDM_DISABLE"] = "1"
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
        notebook = nbformat.read(path, as_version=4)
        notebook.cells.insert(0, nbformat.v4.new_code_cell(SETUP))
        NotebookClient(
            notebook, record_timing=False, resources={"metadata": {"path": path.parent}}
        ).execute()
        del notebook.cells[0]
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.execution_count -= 1
                cell.outputs = [out for out in cell.outputs if not is_progress(out)]
                for out in cell.outputs:
                    if "execution_count" in out:
                        out.execution_count = cell.execution_count
                    if "image/png" in out.get("data", {}):
                        out.data["image/png"] = shrink(out.data["image/png"])
        notebook.metadata.pop("widgets", None)
        nbformat.write(notebook, path)
