import ast
import re
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import nfs_lightning as nfs

PACKAGE = Path(nfs.__file__).parent
LAYERS = [
    {"errors"},
    {"settings"},
    {"data"},
    {"torch", "torchmetrics", "pytorch_lightning", "lightning_fabric"},
    {"runtime"},
    {"inference"},
    {"reporting"},
    {"screening", "selection"},
    {"api"},
    {"nfs_lightning"},
    {"estimators", "cli"},
    {"__main__"},
]
"""Each may import only itself and earlier lines. PyTorch has its place among them, and so has the bare package."""
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def imported_layers(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            is_from = isinstance(node, ast.ImportFrom)
            prefix = resolve_name("." * node.level + (node.module or ""), package) + "." if is_from else ""
            for alias in node.names:
                top, second, *_ = f"{prefix}{alias.name}.".split(".")
                if top in HEIGHTS:
                    yield second if top == "nfs_lightning" and second in HEIGHTS else top


def wrong_imports(source, path):
    layer, package = path.with_suffix("").parts[0], ".".join(["nfs_lightning", *path.parent.parts])
    return {other for other in imported_layers(source, package) if other != layer and HEIGHTS[other] >= HEIGHTS[layer]}


def test_imports_point_one_way():
    paths = {path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py")} - {Path("__init__.py")}
    wrong = {path: wrong_imports((PACKAGE / path).read_text("utf-8"), path) for path in paths}
    assert not {path: layers for path, layers in wrong.items() if layers}


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("data/a.py", "from nfs_lightning import api"),
        ("data/a.py", "from nfs_lightning import screen"),
        ("data/a.py", "import nfs_lightning.api"),
        ("data/a.py", "import nfs_lightning as nfs"),
        ("data/a.py", "from .. import runtime"),
        ("data/a.py", "def late():\n    from torch import nn"),
        ("screening/a.py", "from nfs_lightning.selection.ridge import robust_spread"),
        ("selection/a.py", "from ..screening import method"),
    ],
)
def test_every_spelling_of_a_wrong_import_is_caught(path, source):
    assert wrong_imports(source, Path(path))


def test_the_screen_can_be_read_in_the_order_that_the_manual_gives():
    manual = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text("utf-8")
    table = manual.partition("| In `screening/` |")[2].partition("\n\n")[0]
    order = [name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)", row.split("|")[1])]
    for path in (PACKAGE / "screening").rglob("[a-z]*.py"):
        step = path.relative_to(PACKAGE / "screening").with_suffix("").parts[0]
        needed = re.findall(r"nfs_lightning\.screening(?:\.| import )(\w+)", path.read_text("utf-8"))
        assert set(needed) <= set(order[: order.index(step) + 1]), path


def test_reading_and_the_command_line_load_without_torch():
    paths = [path.relative_to(PACKAGE.parent) for top in ("data", "cli") for path in (PACKAGE / top).rglob("[a-z]*.py")]
    modules = [".".join(path.with_suffix("").parts) for path in paths if path.stem != "publishing"]
    script = f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
