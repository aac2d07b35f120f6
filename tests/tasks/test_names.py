"""Outside tasks/ and the methods' own parts, no code branches on a task's name."""

import ast

import pytest

from mmdet_points.tasks import TASKS
from tests.helpers import ROOT

MAY_BRANCH = (
    *("tasks/", "models/heads/", "models/networks/", "models/coders/", "models/branches/"),
    "models/losses/cross_iou.py",  # LSNet's loss has a form for each of its head's branches
)


def names_in(node):
    """The names of tasks that an expression is, or lists."""
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return [name for element in node.elts for name in names_in(element)]
    if isinstance(node, ast.Attribute) and node.attr == "name" and isinstance(node.value, ast.Name):
        return [node.value.id] * (
            node.value.id in {type(t).__name__.upper() for t in TASKS.values()}
        )
    return [node.value] if isinstance(node, ast.Constant) and node.value in TASKS else []


def is_branch(node):
    match node:
        case ast.Compare(left, _, others):
            return any(map(names_in, [left, *others]))
        case ast.BinOp(left, ast.Sub() | ast.BitAnd(), right):
            return any(map(names_in, [left, right]))
        case ast.MatchValue(value):
            return bool(names_in(value))
        # A table of several tasks is a branch too. One name alone is a field of some format.
        case ast.Dict(keys):
            return sum(len(names_in(key)) for key in keys) > 1
        case ast.Call(ast.Name("dict"), _, keywords):
            return sum(keyword.arg in TASKS for keyword in keywords) > 1
    return False


def branches_in(source):
    return [ast.unparse(node) for node in ast.walk(ast.parse(source)) if is_branch(node)]


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ("limit = 20 if task == 'keypoints' else 100", 1),
        ("task in ('bbox', 'segm') or 'cuboids' not in found", 2),
        ("task != MASKS.name", 1),
        ("set(asked) - {'bbox'}", 1),
        ("match task:\n case 'segm': pass", 1),
        ("dict(bbox=4, segm=36)[task], {'bbox': 4, 'segm': 36}[task]", 2),
        ("record.get('bbox'), dict(bbox=box), record['keypoints']", 0),
    ],
)
def test_the_search_tells_branches_from_fields(source, count):
    assert len(branches_in(source)) == count


def test_no_other_file_branches_on_a_tasks_name():
    package = ROOT / "mmdet_points"
    files = {path.relative_to(package).as_posix(): path for path in package.rglob("*.py")}
    found = {
        name: branches
        for name, path in files.items()
        if not name.startswith((*MAY_BRANCH, ".mim/"))
        and (branches := branches_in(path.read_text()))
    }
    # `LANDMARKS` only names the fields, and tasks take their own from it.
    assert len(found.pop("geometry/landmarks.py")) == 1
    assert found == {}
