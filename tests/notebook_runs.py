"""Run a notebook's cells in this process, which is much quicker than starting a kernel."""

from itertools import takewhile

import nbformat

from fusionlib.files import SHIPPED


def code_cells(number, before=None):
    """Those of a notebook, down to the heading that starts with `before`."""
    (path,) = (SHIPPED / "notebooks").glob(f"{number:02}_*.ipynb")
    cells = takewhile(lambda cell: not (before and cell.source.startswith(before)), nbformat.read(path, 4).cells)
    return [cell for cell in cells if cell.cell_type == "code"]


def run_cells(number, before=None, **parameters):
    """The notebook's names, after its `code_cells`."""
    names = {}
    for cell in code_cells(number, before):
        exec(cell.source, names)
        if "parameters" in cell.metadata.get("tags", []):
            assert set(parameters) <= set(names)
            names |= parameters
    return names
