"""Notebook cells are short, and any one can be rerun after a full run. Both are judged without running them."""

import ast
import dis
import inspect
from pathlib import Path

import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
SHORT = 15  # lines that a reader takes in at a glance
SHORT_SHARE = 0.8  # of a notebook's code cells; the rest leaves room for figures with several panels
LONGEST = 25
DRAWING_NAMES = {"figure", "fig", "ax", "axes", "panels", "left", "middle", "right"}
OWN_SCOPE = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
CHANGING_METHODS = {"append", "extend", "insert", "update", "setdefault", "pop", "sort", "add"}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(path):
    return [cell.source for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]


def top_level(node):
    """The nodes that run in the notebook's own namespace."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, OWN_SCOPE):
            yield from top_level(child)


def bindings(cell):
    """Each name that a cell binds, and whether it is scratch: a figure, its axes, a loop's variable or an error."""
    nodes = list(top_level(ast.parse(cell)))
    loop_variables = {part for node in nodes if isinstance(node, ast.For) for part in ast.walk(node.target)}
    for node in nodes:
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                yield name, node in loop_variables or name in DRAWING_NAMES or name == "_"
            case ast.ExceptHandler(name=str(name)):
                yield name, True
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name, False
            case ast.alias(name=module, asname=alias):
                yield alias or module, False


def globals_read(code):
    """The notebook's names that some code reads, or any function inside it. A comprehension's own do not count."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_NAME", "LOAD_GLOBAL")}
    return names.union(*map(globals_read, filter(inspect.iscode, code.co_consts)))


def changed_in_place(cell):
    """The names whose items or attributes a cell sets, or on which it calls a method such as `append`."""
    for node in top_level(ast.parse(cell)):
        match node:
            case ast.Subscript(value=owner, ctx=ast.Store()) | ast.Attribute(value=owner, ctx=ast.Store()):
                yield root_name(owner)
            case ast.Expr(ast.Call(ast.Attribute(value=owner, attr=method))) if method in CHANGING_METHODS:
                yield root_name(owner)


def root_name(node):
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return getattr(node, "id", None)


def reused_names(cells):
    """The names that could make a rerun of one cell differ from its first run.

    A name belongs to one cell, and no other changes it. Scratch names may recur, if each cell that reads one binds it.
    """
    bound = [set(bindings(cell)) for cell in cells]
    own = [{name for name, _ in pairs} for pairs in bound]
    lasting = {name for pairs in bound for name, scratch in pairs if not scratch}
    everywhere = set().union(*own)
    recurring = {name for name in everywhere if sum(name in names for names in own) > 1}
    faults = recurring & lasting
    for cell, names in zip(cells, own, strict=True):
        borrowed = everywhere - names
        faults |= borrowed & recurring & globals_read(compile(cell, "cell", "exec"))
        faults |= borrowed & set(changed_in_place(cell))
    return faults


def paired_assignments(cell):
    """Statements of the form `a, b = x, y`, which are two on one line."""
    assignments = [node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Assign)]
    return [
        ast.unparse(node)
        for node in assignments
        if isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
    ]


@each_notebook
def test_no_cell_reuses_a_name_of_another(path):
    assert reused_names(code_cells(path)) == set()


@each_notebook
def test_cells_are_short(path):
    cells = [cell.splitlines() for cell in code_cells(path)]
    assert [lines[0] for lines in cells if len(lines) > LONGEST] == []
    long = [lines[0] for lines in cells if len(lines) > SHORT]
    assert (len(cells) - len(long)) / len(cells) >= SHORT_SHARE, long


@each_notebook
def test_cells_are_not_shortened_by_pairing_assignments(path):
    assert [line for cell in code_cells(path) for line in paired_assignments(cell)] == []


@pytest.mark.parametrize(
    ("cells", "faults"),
    [
        (["times = 1", "print(times)", "for power in (1, 2):\n    times = power"], {"times"}),
        (["eps = 1", "for eps in (1, 2):\n    pass"], {"eps"}),
        (["from math import gamma", "gamma = 1"], {"gamma"}),
        (["def rate(): pass", "rate, error = f()"], {"rate"}),
        (["total = 0", "total += 1"], {"total"}),
        (["rows = []", "rows.append(1)"], {"rows"}),
        (["table = f()", "table.loc[0, 'a'] = 1"], {"table"}),
        (["ax = f()", "def draw():\n    ax.plot()", "ax = g()"], {"ax"}),
        (["figure, ax = f()\nax.plot()", "figure, ax = g()\nax.plot()"], set()),
        (["for name in a:\n    print(name)", "for name in b:\n    print(name)"], set()),
        (["x = 1", "y = [x for x in a]", "def f(x):\n    y = x\n    return y"], set()),
        (["rows = []\nrows.append(1)", "print(rows)"], set()),
    ],
)
def test_reuse_is_told_from_scratch_and_local_names(cells, faults):
    assert reused_names(cells) == faults
