"""Finds a split's annotations and images, in the layouts of COCO, KITTI and labelling tools."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import UserError
from .annotations import read_annotations
from .images import Folder
from .kitti import frames_folder, is_kitti
from .records import Annotations

_SPELLINGS = dict(train="train|training", val="val|valid|validation", test="test|testing")
_IMAGE_FOLDERS = ("image", "images", "img", "imgs", "jpegimages")
_DEPTH, _SAMPLED_NAMES = 2, 20
_COCO_KEY = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')


class Source(NamedTuple):
    annotations: Path
    keypoints: Path | None = None  # a second file, as in COCO


class Split(NamedTuple):
    annotations: Path
    images: Path
    keypoints: Path | None


def find_split(data: str | Path, split: str) -> Split:
    annotations, keypoints = find_annotations(data, split)
    return Split(annotations, find_images(read_annotations(annotations), data), keypoints)


def find_annotations(data: str | Path, split: str) -> Source:
    """`data` is a folder or an annotation file. A word in a file's path tells its split.

    Where there is no "val" split, this gives the training file, to hold images out of.
    """
    data = Path(data).expanduser().absolute()
    if data.is_file():
        return _beside(data, split)
    if not data.is_dir():
        raise UserError(f"`data` {data} is not a folder or a file.")
    files = _annotation_files(data)
    unsplit = [file for file in files if not split_of(file.relative_to(data))]
    for wanted in (split, "train") if split == "val" else (split,):
        named = [file for file in files if _mentions(file.relative_to(data), wanted)]
        if found := named or (unsplit if wanted == "train" else []):
            return _chosen(found, data, wanted)
    names = ", ".join(str(file.relative_to(data)) for file in files[:10])
    raise UserError(
        f"{data} has no {split} annotations. It has {names or 'no COCO JSON or KITTI labels'}. "
        "Pass the file itself as `data`."
    )


def _word(split: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({_SPELLINGS.get(split) or re.escape(split)})(?![a-z])", re.I)


def _mentions(path: Path, split: str) -> bool:
    return split_of(path) == split if split in _SPELLINGS else bool(_word(split).search(str(path)))


def split_of(path: Path) -> str | None:
    """By the last of a relative path's parts that names one. KITTI's "training" holds them all."""
    for part in () if path.name == "label_2" else reversed(path.parts):
        if found := [split for split in _SPELLINGS if _word(split).search(part)]:
            return found[0] if len(found) == 1 else None
    return None


def _folders(root: Path, depth: int) -> Iterator[Path]:
    yield root
    with os.scandir(root) as entries:
        inner = sorted(entry.name for entry in entries if depth and entry.is_dir())
    for name in inner:
        if (
            not name.startswith((".", "__"))
            and name != "work_dirs"
            and os.access(root / name, os.R_OK)
        ):
            yield from _folders(root / name, depth - 1)


def _annotation_files(root: Path) -> list[Path]:
    listed = [
        file for folder in _folders(root, _DEPTH) for file in sorted(folder.glob("[!.]*.json"))
    ]
    if files := list(filter(_looks_like_coco, listed)):
        return files
    labels = [f for f in (root / "training/label_2", root / "label_2") if f.is_dir()][:1]
    splits = sorted(root.glob("ImageSets/*.txt"))
    has_train = any(split.stem == "train" for split in splits)
    if kitti := splits + ([] if has_train else labels):
        return kitti
    return listed if len(listed) < 4 else []  # so that the reader says what is wrong with them


def _looks_like_coco(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_COCO_KEY.search(file.read(1 << 20).replace(b"\0", b"")))


def _chosen(files: list[Path], root: Path, split: str) -> Source:
    """Of several kinds, as in COCO, `instances` is taken, and keypoints come with it."""
    preferred = [file for file in files if file.name.startswith("instances") or file.stem == split]
    preferred = preferred or [file for file in files if is_kitti(file) and file.is_dir()] or files
    if len(preferred) > 1:
        keyword = "val_data" if split == "val" else "data"
        names = ", ".join(str(file.relative_to(root)) for file in preferred[:10])
        raise UserError(
            f"{root} has several {split} annotation files: {names}. Pass one as `{keyword}`."
        )
    return _with_keypoints(preferred[0])


def _with_keypoints(file: Path) -> Source:
    kind, _, rest = file.name.partition("_")
    poses = [p for p in file.parent.glob("*keypoints_*") if p.name.endswith(f"keypoints_{rest}")]
    return Source(file, poses[0] if kind == "instances" and len(poses) == 1 else None)


def _root_of(data: Path) -> Path:
    """The folder that holds both the annotations and their images."""
    folder = data if data.is_dir() else data.parent
    is_inner = data.is_file() and folder.name.lower() in ("annotations", "imagesets")
    return folder.parent if is_inner else folder


def _beside(file: Path, split: str) -> Source:
    """A training file leads to the one that has another split in its name, or its folder's."""
    for named in (file, file.parent) if split != "train" else ():
        if split_of(Path(named.name)) == "train" and (
            named == file or _word("train").fullmatch(named.name)
        ):
            pattern = _word("train").sub("", named.name).lower()
            for other in sorted(named.parent.iterdir()):
                sibling = other / file.relative_to(named)
                is_alike = (
                    _word(split).search(other.name)
                    and _word(split).sub("", other.name).lower() == pattern
                )
                if is_alike and sibling.is_file():
                    return _with_keypoints(sibling)
    if split not in ("train", "val") and not _mentions(Path(file.parent.name, file.name), split):
        raise UserError(
            f"{file} is not the {split} split, nor beside it. Leave `split` out to read it."
        )
    return _with_keypoints(file)


def find_images(annotations: Annotations, data: str | Path) -> Path:
    """The folder in which most of the file's names are found, preferring that of its split."""
    if is_kitti(annotations.path):
        return frames_folder(annotations.path) / "image_2"
    root = _root_of(Path(data).expanduser().absolute())
    root = root if annotations.path.is_relative_to(root) else _root_of(annotations.path)
    split = split_of(annotations.path.relative_to(root))
    step = max(len(annotations.images) // _SAMPLED_NAMES, 1)
    names = [image.file_name for image in annotations.images[::step]]
    if not names:
        raise UserError(f"{annotations.path} lists no images.")

    ranked: dict[tuple[int, ...], dict[tuple[str, ...], Path]] = {}
    for path in _folders(root, _DEPTH + 1):
        if found := list(filter(None, map(Folder(path).find, names))):
            files = tuple(os.path.realpath(file) for file, _ in found)
            ranked.setdefault(_rank(path.relative_to(root), split, found), {}).setdefault(
                files, path
            )
    if not ranked:
        raise UserError(
            f"None of the images of {annotations.path}, such as {names[0]}, is under {root}. "
            "Pass their folder as `images`."
        )
    best, *rivals = ranked[max(ranked)].values()
    if rivals:
        raise UserError(
            f"The images of {annotations.path} could be those in {best} or in {rivals[0]}. "
            "Pass one as `images`."
        )
    return best


def _rank(folder: Path, split: str | None, found: list[tuple[str, int]]) -> tuple[int, ...]:
    """Higher is likelier. Each entry matters only if those before it are equal."""
    folder_split = split and split_of(folder)
    return (
        folder_split in (None, split),
        len(found),
        folder_split is not None,
        -sum(dropped for _, dropped in found),
        any(part.lower() in _IMAGE_FOLDERS for part in folder.parts),
    )
