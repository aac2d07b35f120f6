"""Finds the files of a split in a data folder."""

import re
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .kitti import frames_folder


class Split(NamedTuple):
    annotations: Path
    images: Path
    keypoints: Path | None = None  # a second file, as in COCO


def find_split(root: str | Path, split: str) -> Split:
    """Finds `annotations/[<kind>_]<split>[<year>].json`, and the folder of its images.

    That folder is the first of `<split><year>`, `images/<split><year>` and `images` to exist.
    Where files of several kinds are there, as in COCO, the kind `instances` is taken, and a kind
    that ends in `keypoints` comes with it. In KITTI's layout, it is `ImageSets/<split>.txt`.
    """
    root = Path(root).expanduser().absolute()
    if not root.is_dir():
        raise UserError(f"--data {root} is not a folder.")
    if (root / "ImageSets").is_dir() and not (root / "annotations").is_dir():
        listing = root / "ImageSets" / f"{split}.txt"
        if not listing.is_file():
            raise UserError(f"{root} has no {split} split: expected its frames in {listing}.")
        return Split(listing, frames_folder(listing) / "image_2")
    pattern = re.compile(rf"(?:(\w+)_)?{re.escape(split)}(\d*)\.json")
    names = sorted(path.name for path in (root / "annotations").glob("*.json"))
    matches = [match for match in map(pattern.fullmatch, names) if match]
    found = [match for match in matches if match[1] == "instances"] or matches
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
    (main,) = found
    poses = [
        m[0]
        for m in matches
        if m is not main and (m[1] or "").endswith("keypoints") and m[2] == main[2]
    ]
    folder = split.removesuffix("-dev") + main[2]  # COCO's test-dev2017 lies in test2017
    images = next(
        (p for p in (root / folder, root / "images" / folder) if p.is_dir()), root / "images"
    )
    keypoints = root / "annotations" / poses[0] if len(poses) == 1 else None
    return Split(root / "annotations" / main[0], images, keypoints)
