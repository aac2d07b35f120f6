"""What a run needs to know of its data, found out once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import mode

import numpy as np

from ..errors import UserError
from .held_out import Record, choose, kept_rows, was_chosen_for
from .images import Folder, checked_images
from .pixels import bit_depth_of
from .records import Annotations, Image

_DEEP_SUFFIXES, _SAMPLED_IMAGES = (".jp2", ".pgm", ".png", ".ppm", ".tif", ".tiff"), 16


@dataclass(frozen=True)
class Part:
    """The images of one split. The last two fields are `PointCocoDataset`'s of the same names."""

    annotations: Annotations
    poses: Annotations  # the same, unless keypoints have a file of their own
    folder: Path
    held_out: Mapping[str, int | str] | None = None
    without_images_of: Annotations | None = None

    @cached_property
    def images(self) -> list[Image]:
        rows = kept_rows(self.annotations, self.held_out, self.without_images_of)
        return [self.annotations.images[row] for row in rows]

    def side(self, name: str, record: Record) -> "Part":
        """Its held-out images if `name` is "val", or else the others."""
        return replace(self, held_out=dict(bound=record["bound"], part=name))

    def bit_depth(self) -> int | None:
        """The bits that a sample of its 16-bit images uses, if it has any."""
        names = [image.file_name for image in self.annotations.images]
        deep = [name for name in names if name.lower().endswith(_DEEP_SUFFIXES)]
        found = map(Folder(self.folder).find, deep[:: max(len(deep) // _SAMPLED_IMAGES, 1)])
        return bit_depth_of(path for path, _ in filter(None, found))

    def usual_size(self) -> tuple[int, int] | None:
        """The width and height of most images."""
        sizes = [image.size for image in self.images if image.size]
        files = () if sizes else checked_images(self.images[:_SAMPLED_IMAGES], self.folder)
        return mode(sizes or [file.size for file in files if file] or [None])


@dataclass(frozen=True)
class DataSpec:
    parts: Mapping[str, Part]  # by loop; the first is the one that the model learns or is tested on
    held_out: Record | None = None  # if we have made the split

    @classmethod
    def for_training(cls, train: Part, val: Part | None, record: Record | None) -> "DataSpec":
        """Keeps the two apart. `record` is that of an earlier run, whose split then holds,
        whatever has been added to the data since."""
        if val is None:
            return cls(dict(train=train))
        if not val.annotations.path.samefile(train.annotations.path):
            return cls(dict(train=_without(train, val), val=val))
        if not (record and was_chosen_for(train.annotations, record)):
            record = choose(train.annotations)
        return cls(dict(train=train.side("train", record), val=val.side("val", record)), record)

    @property
    def main(self) -> Part:
        return next(iter(self.parts.values()))

    @property
    def labelled(self) -> set[str]:
        """The tasks that the main part has labels for."""
        return self.main.annotations.labelled | self.main.poses.labelled

    def objects_an_image(self, task: str) -> np.ndarray:
        return np.concatenate([p.annotations.objects_an_image(task) for p in self.parts.values()])

    def detection_limit(self, task: str) -> int:
        return max(part.annotations.detection_limit(task) for part in self.parts.values())


def _without(train: Part, val: Part) -> Part:
    """As where a file of all images lies beside one of those for validation."""
    own, others = ({image.file_name for image in part.images} for part in (train, val))
    if train.folder.resolve() != val.folder.resolve() or own.isdisjoint(others):
        return train
    if own <= others:
        raise UserError(
            f"{len(own)} images of {train.annotations.path} are also in {val.annotations.path}, so "
            "its scores would mean nothing. If they are other images of the same names, pass "
            "their folder as `val_images`."
        )
    return replace(train, without_images_of=val.annotations)
