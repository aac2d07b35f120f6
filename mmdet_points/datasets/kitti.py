"""Reads and writes KITTI's object format: a text file a frame, with a line an object."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..geometry.masks import MAX_COORDINATE
from .problems import Problems
from .records import Annotations, Image

BENCHMARK_CLASSES = ("Pedestrian", "Car", "Cyclist")
DONT_CARE = "DontCare"
_TYPES = (*BENCHMARK_CLASSES, "Van", "Truck", "Person_sitting", "Tram", "Misc", DONT_CARE)
_SPELLINGS = {name.lower(): name for name in _TYPES}  # the benchmark ignores their case
_LOOKALIKES = dict(Van="Car", Truck="Car", Person_sitting="Pedestrian")  # in training
_FIELDS = 14  # after the type, and before a result's score
_UNUSABLE = "frames cannot be used, and are left out"
_Line = tuple[str, list[float]]


class Objects(NamedTuple):
    """Labels or detections, as columns of N entries that are ordered by frame."""

    frames: np.ndarray
    types: np.ndarray
    truncations: np.ndarray
    occlusions: np.ndarray
    alphas: np.ndarray
    boxes: np.ndarray  # (N, 4), as (x1, y1, x2, y2)
    cuboids: np.ndarray  # (N, 7), as in `geometry.cameras`
    scores: np.ndarray

    @classmethod
    def of(cls, frames: Sequence[int], types: Sequence[str], numbers: np.ndarray) -> "Objects":
        """`numbers` is (N, 15): those of a line, with the score."""
        columns = (*numbers[:, :3].T, numbers[:, 3:7], numbers[:, 7:14], numbers[:, 14])
        return cls(np.array(frames, np.int64), np.array(types, object), *columns)

    def select(self, rows: np.ndarray) -> "Objects":
        return Objects(*(column[rows] for column in self))

    def lines(self) -> list[str]:
        numbers = np.column_stack([self.alphas, self.boxes, self.cuboids, self.scores])
        return [
            f"{name} -1 -1 {' '.join(f'{number:.4f}' for number in row)}\n"
            for name, row in zip(self.types, numbers.tolist(), strict=True)
        ]


@dataclass(frozen=True)
class KittiAnnotations(Annotations):
    """Its classes are all types, DontCare too."""

    objects: Objects
    cameras: np.ndarray | None  # (images, 3, 4)

    @property
    def has_cameras(self) -> bool:
        return self.cameras is not None

    def default_classes(self) -> tuple[str, ...]:
        """KITTI's own data is trained on the three classes of its benchmark."""
        present = [name for name in self.classes if (self.objects.types == name).any()]
        is_kitti = set(present) <= set(_TYPES) and set(present) & set(BENCHMARK_CLASSES)
        return BENCHMARK_CLASSES if is_kitti else tuple(n for n in present if n != DONT_CARE)

    def spatial_labels(self, image: int, objects: Sequence[int]) -> dict[str, np.ndarray]:
        if self.cameras is None:
            return {}
        chosen = self.objects.select(np.array(objects, np.int64))
        return dict(camera=self.cameras[image], cuboids=chosen.cuboids, alphas=chosen.alphas)

    def with_neutral_regions(self, classes: Sequence[str]) -> "KittiAnnotations":
        """Makes a van a crowd of cars, unless vans are a class, and DontCare one of each class."""
        rows, names = [], []
        for row, name in enumerate(self.objects.types):
            lookalikes = classes if name == DONT_CARE else [_LOOKALIKES.get(name)]
            kept = [] if name in classes else [other for other in lookalikes if other in classes]
            for label in [other for other in kept if other in self.classes] or [name]:
                rows.append(row)
                names.append(label)
        objects = self.objects.select(np.array(rows, np.int64))
        return replace(
            self,
            objects=objects,
            image_indices=objects.frames,
            class_indices=np.array([self.classes.index(name) for name in names], np.int64),
            xywh=self.xywh[rows],
            is_untrained=self.is_untrained[rows],
            areas=self.areas[rows],
            crowds=objects.types != np.array(names, object),
        )


def is_kitti(path: Path) -> bool:
    """Whether it is ROOT/ImageSets/<split>.txt or, for all frames, the label folder."""
    return path.suffix == ".txt" or path.name == "label_2"


def frames_folder(path: Path) -> Path:
    """The folder that holds image_2, label_2 and calib."""
    if path.name == "label_2":
        return path.parent
    part = path.parent.parent / ("testing" if path.stem == "test" else "training")
    return part if part.is_dir() else part.parent


def files_of(path: Path) -> list[Path]:
    """What reading a split depends on. Of the images, that is only their folder."""
    folder = frames_folder(path)
    return [path, *folder.glob("label_2/*"), *folder.glob("calib/*"), *folder.glob("image_2")]


def read_split(path: Path) -> KittiAnnotations:
    listed = (
        sorted(file.stem for file in path.glob("[!.]*.txt"))
        if path.is_dir()
        else _text(path).split()
    )
    names, folder = list(dict.fromkeys(listed)), frames_folder(path)
    is_labelled = (folder / "label_2").is_dir()
    if not (is_labelled or path.stem == "test"):
        raise UserError(
            f"{path} is neither COCO JSON nor a split of KITTI's, with {folder}/label_2."
        )
    problems, has_cameras, frames = Problems(path), (folder / "calib").is_dir(), {}
    for name in names:
        try:
            lines = _lines(folder / "label_2" / f"{name}.txt") if is_labelled else []
            frames[name] = (
                lines,
                read_camera(folder / "calib" / f"{name}.txt") if has_cameras else None,
            )
        except UserError as error:
            problems.add(_UNUSABLE, [error])
    problems.require_few(len(names), _UNUSABLE)
    names, objects = list(frames), _objects(lines for lines, _ in frames.values())
    cameras = np.array([camera for _, camera in frames.values()]) if has_cameras else None
    files = {file.stem: file.name for file in sorted((folder / "image_2").glob("*.*"))}
    classes = tuple(dict.fromkeys([*_TYPES, *sorted(set(objects.types))]))
    sizes = objects.boxes[:, 2:] - objects.boxes[:, :2]
    empty = np.flatnonzero((sizes <= 0).any(1))
    cases = (f"a {objects.types[row]} of {names[objects.frames[row]]}" for row in empty)
    problems.add("boxes have no width or height, and are not trained on", cases)
    return KittiAnnotations(
        path=path,
        classes=classes,
        category_ids=classes,
        images=tuple(Image(name, files.get(name, f"{name}.png"), None) for name in names),
        image_indices=objects.frames,
        class_indices=np.array([classes.index(name) for name in objects.types], np.int64),
        xywh=np.column_stack([objects.boxes[:, :2], sizes]),
        areas=sizes.prod(1),
        crowds=np.zeros(len(sizes), bool),
        is_untrained=np.zeros(len(sizes), bool),
        problems=problems,
        masks={},
        keypoints={},
        skeleton=None,
        objects=objects,
        cameras=cameras,
    )


def read_objects(files: Iterable[Path]) -> Objects:
    """Labels or results. Frames are numbered in the order of the files."""
    return _objects(map(_lines, files))


def _lines(path: Path) -> list[_Line]:
    lines = []
    for number, line in enumerate(_text(path).splitlines(), 1):
        if fields := line.split():
            values = _numbers(fields[1:], (_FIELDS, _FIELDS + 1), f"{path}, line {number}")
            lines.append(
                (_SPELLINGS.get(fields[0].lower(), fields[0]), [*values, 1.0][: _FIELDS + 1])
            )
    return lines


def _objects(frames: Iterable[list[_Line]]) -> Objects:
    rows = [(frame, *line) for frame, lines in enumerate(frames) for line in lines]
    indices, types, numbers = zip(*rows, strict=True) if rows else ((), (), ())
    return Objects.of(indices, types, np.array(numbers).reshape(-1, _FIELDS + 1))


def read_camera(path: Path) -> np.ndarray:
    """P2, the (3, 4) projection of the left colour camera."""
    for line in _text(path).splitlines():
        name, *values = line.replace(":", " ").split() or [""]
        if name == "P2":
            camera = np.reshape(_numbers(values, (12,), f"{path}, P2"), (3, 4))
            if camera[0, 0] <= 0 or camera[1, 1] <= 0:
                raise UserError(f"{path}, P2: its focal lengths are not positive.")
            return camera
    raise UserError(f"{path} has no line for the camera P2.")


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise UserError(f"{path} cannot be read: {getattr(cause, 'strerror', cause)}.") from error


def _numbers(fields: list[str], counts: Sequence[int], place: str) -> list[float]:
    if len(fields) not in counts:
        raise UserError(f"{place}: expected {counts[0]} numbers after the name, got {len(fields)}.")
    try:
        numbers = list(map(float, fields))
    except ValueError as error:
        raise UserError(f"{place}: {error}.") from error
    if not all(abs(number) <= MAX_COORDINATE for number in numbers):
        raise UserError(f"{place}: one of its numbers is not finite, or over {MAX_COORDINATE}.")
    return numbers
