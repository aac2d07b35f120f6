"""Imports point up the list of docs/architecture.md, never down."""

import ast
import re
import sys
from importlib.util import resolve_name

import pytest

from tests.helpers import ROOT

ORDER = [
    *("errors", "ops", "stack", "geometry", "tasks", "datasets", "models", "evaluation"),
    *("visualization", "engine", "runs", "apis", "checks", "cli"),
]


def imported_by(layer):
    """The files of a layer, each with every dotted name that it imports."""
    package = ROOT / "mmdet_points"
    for path in [*(package / layer).rglob("*.py"), *package.glob(f"{layer}.py")]:
        within = ".".join(path.relative_to(ROOT).parts[:-1])
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), within)
                yield from ((path, f"{module}.{alias.name}") for alias in node.names)


def test_the_list_is_whole_and_is_the_documented_one():
    folders = {path.parent.name for path in ROOT.glob("mmdet_points/*/__init__.py")}
    documented = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.M)
    assert documented == ORDER[1:] and set(documented) == folders


@pytest.mark.parametrize("layer", ORDER)
def test_a_layer_imports_only_those_before_it(layer):
    for path, name in imported_by(layer):
        if name.startswith("mmdet_points."):
            assert name.split(".")[1] in ORDER[: ORDER.index(layer) + 1], f"{path} imports {name}"


def test_operators_need_only_torch_and_triton():
    libraries = {name.partition(".")[0] for _, name in imported_by("ops")}
    assert libraries - sys.stdlib_module_names == {"mmdet_points", "torch", "triton"}
