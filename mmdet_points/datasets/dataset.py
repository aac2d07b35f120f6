from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from ..errors import UserError
from ..geometry.landmarks import CONTOUR_POINTS
from ..geometry.outlines import Outline
from ..stack.memory import collector_paused
from ..tasks import KEYPOINTS, task_named, task_of_landmarks
from .annotations import read_annotations
from .held_out import kept_rows
from .image_cache import ImageCache, ImageKey
from .images import checked_images
from .kitti import KittiAnnotations
from .landmarks import landmarks_of
from .pixels import LoadAnyImage, with_our_loader
from .records import Annotations


@DATASETS.register_module()
class PointCocoDataset(BaseDetDataset):
    """COCO JSON or a KITTI split, with the file's own classes unless `metainfo` names some.

    Classes are matched by name, so their order and ids in the file do not matter. Images without
    objects are kept, as background, unless `filter_cfg=dict(filter_empty_gt=True)`.

    Args:
        tasks: Those whose landmarks to prepare, for `LoadLandmarks`.
        with_outlines: Gives `LoadLandmarks` the outlines of masks even if no task needs masks,
            so that boxes stay tight when the image is turned.
        keypoint_file: Where the keypoints are, if not in `ann_file`.
        held_out: Keeps only the held-out images of that `bound`, if `part` is "val", or the others.
        without_images_of: Another annotation file, whose images are left out.
        bit_depth: How many of their 16 bits such images use. By default each is judged by itself.
        neutral_regions: Gives KITTI's DontCare regions and lookalikes as crowds. They are otherwise
            background, since some heads learn crowds as objects.
        cache_mib: The most memory to keep decoded images in, whatever the number of workers.
    """

    def __init__(
        self,
        tasks: Sequence[str] = (),
        contour_points: int = CONTOUR_POINTS,
        keypoint_file: str | None = None,
        held_out: Mapping[str, Any] | None = None,
        without_images_of: str | None = None,
        neutral_regions: bool = False,
        bit_depth: int | None = None,
        cache_mib: float = 0,
        pipeline: Sequence[Any] = (),
        with_outlines: bool = False,
        **base: Any,
    ) -> None:
        self.tasks, self.contour_points, self.keypoint_file = tasks, contour_points, keypoint_file
        self.held_out, self.neutral_regions = held_out, neutral_regions
        self.without_images_of, self.bit_depth = without_images_of, bit_depth
        self.cache_mib, self.with_outlines = cache_mib, with_outlines
        with collector_paused():
            super().__init__(pipeline=with_our_loader(pipeline), **base)

    def full_init(self) -> None:
        was_initialized = self._fully_initialized
        super().full_init()
        loaders = [step for step in self.pipeline.transforms if isinstance(step, LoadAnyImage)]
        if self.cache_mib and loaders and not was_initialized:
            records = map(self.get_data_info, range(len(self)))
            loaders[0].cache = ImageCache(map(ImageKey.of, records), int(self.cache_mib * 2**20))

    def load_data_list(self) -> list[dict[str, Any]]:
        annotations = read_annotations(self.ann_file, self.tasks, self.with_outlines)
        classes = self._metainfo.setdefault("classes", annotations.default_classes())
        if self.neutral_regions and isinstance(annotations, KittiAnnotations):
            annotations = annotations.with_neutral_regions(classes)
        self._check_classes(annotations, classes)
        labels = np.where(annotations.is_untrained, -1, annotations.labels_for(classes))
        if not annotations.images:
            raise UserError(f"{annotations.path} lists no images.")
        if not self.test_mode and not ((labels >= 0) & ~annotations.crowds).any():
            raise UserError(f"{annotations.path} has no object to train on, other than crowds.")
        annotations.problems.report()

        rows = self._image_rows(annotations)
        files = checked_images(
            [annotations.images[row] for row in rows], Path(self.data_prefix["img"])
        )
        self.image_size = mode([file.size for file in files if file] or [None])
        landmarks, mirror_orders = self._landmarks(annotations)
        columns = (c.tolist() for c in (annotations.boxes(), labels, annotations.crowds))
        instances = [
            dict(bbox=box, bbox_label=label, ignore_flag=crowd)
            for box, label, crowd in zip(*columns, strict=True)
        ]
        by_image, records = annotations.objects_by_image(), []
        for row, file in zip(rows.tolist(), files, strict=True):
            if file is None:
                continue
            objects = [index for index in by_image[row] if instances[index]["bbox_label"] >= 0]
            records.append(
                dict(
                    img_id=annotations.images[row].id,
                    img_path=file.path,
                    width=file.size[0],
                    height=file.size[1],
                    bit_depth=self.bit_depth,
                    instances=[instances[index] for index in objects],
                    landmarks={name: values[objects] for name, values in landmarks.items()},
                    mirror_orders=mirror_orders,
                    outlines=_outlines(annotations, objects),
                    **annotations.spatial_labels(row, objects),
                )
            )
        return records

    def _image_rows(self, annotations: Annotations) -> np.ndarray:
        others = self.without_images_of and read_annotations(self.without_images_of, self.tasks)
        return kept_rows(annotations, self.held_out, others or None)

    def _landmarks(self, annotations: Annotations) -> tuple[dict[str, Any], dict[str, Any]]:
        """The labels to train on, and their mirror orders. Also checks the model's skeleton."""
        skeleton, poses = self._metainfo.get("skeleton"), annotations
        learns_poses = any(task_named(task).has_skeleton for task in self.tasks)
        if skeleton or learns_poses:
            if self.keypoint_file:
                poses = read_annotations(
                    Path(self.data_root or "", self.keypoint_file), [KEYPOINTS.name]
                )
            elif not learns_poses:
                poses = read_annotations(self.ann_file, [KEYPOINTS.name])
            poses.problems.report()
            skeleton = self._metainfo["skeleton"] = skeleton or poses.skeleton
            if poses.keypoints and skeleton and poses.joints() != list(skeleton["joints"]):
                raise UserError(
                    f"The model's joints {skeleton['joints']} are not those of {poses.path}, "
                    f"{poses.joints()}."
                )
        labels = landmarks_of(annotations, self.tasks, self.contour_points, poses)
        return labels, {
            name: task_of_landmarks(name).mirror_order(values.shape[1], skeleton)
            for name, values in labels.items()
        }

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode or not (self.filter_cfg or {}).get("filter_empty_gt"):
            return self.data_list
        return [image for image in self.data_list if image["instances"]]

    def _check_classes(self, annotations: Annotations, classes: Any) -> None:
        if isinstance(classes, str):
            raise UserError(f"classes must be a list of names, such as [{classes!r}].")
        used = [annotations.classes[index] for index in np.unique(annotations.class_indices)]
        unknown = [name for name in used if name not in classes]
        absent = [name for name in classes if name not in annotations.classes]
        # A test set may lack a class. With an unknown one beside it, that is a misspelling.
        if absent and (unknown or not self.test_mode):
            raise UserError(
                f"The model's classes {list(classes)} do not fit those of {annotations.path}, "
                f"{list(annotations.classes)}."
            )
        if unknown:
            annotations.warn(
                f"left out the objects of {unknown}, which are not classes of the model"
            )


def _outlines(annotations: Annotations, objects: Sequence[int]) -> list[Outline] | None:
    if not (outlines := annotations.fitting_outlines):
        return None
    return [[part.astype(np.float32) for part in outlines.get(index, ())] for index in objects]
