"""Finds the files of a split in a data folder."""

import re
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError


class Split(NamedTuple):
    annotations: Path
    images: Path


def find_split(root: str | Path, split: str) -> Split:
    """Finds `annotations/[<kind>_]<split>[<year>].json`, and the folder of its images.

    That folder is the first of `<split><year>`, `images/<split><year>` and `images` to exist.
    Where files of several kinds are there, as in COCO, the kind `instances` is taken.
    """
    root = Path(root).expanduser().absolute()
    if not root.is_dir():
        raise UserError(f"--data {root} is not a folder.")
    pattern = re.compile(rf"(?:\w+_)?({split}\d*)\.json")
    names = sorted(path.name for path in (root / "annotations").glob("*.json"))
    found = [match for match in map(pattern.fullmatch, names) if match]
    found = [match for match in found if match[0].startswith("instances_")] or found
    if not found:
        raise UserError(
            f"{root} has no {split} annotations: expected annotations/instances_{split}.json, "
            f"found {', '.join(names) or 'no JSON file in annotations/'}."
        )
    if len(found) > 1:
        raise UserError(
            f"{root} has several {split} annotation files: {', '.join(m[0] for m in found)}. "
            "Pass --data a folder that holds, or links to, only one."
        )
    name, folder = found[0][0], found[0][1]
    for images in (root / folder, root / "images" / folder, root / "images"):
        if images.is_dir():
            return Split(root / "annotations" / name, images)
    raise UserError(f"{root} has no folder images/ or {folder}/ for the images of {name}.")
