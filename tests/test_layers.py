import ast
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


def test_reading_and_the_command_line_load_without_torch():
    paths = [*PACKAGE.glob("data/*.py"), *PACKAGE.glob("cli/*.py")]
    modules = [f"nfs_lightning.{path.parent.name}.{path.stem}" for path in paths if path.stem != "publishing"]
    script = f"import sys, {', '.join(modules)}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
