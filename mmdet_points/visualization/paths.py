"""Where the picture of an image, or of a video, goes."""

import os
from collections.abc import Collection
from pathlib import Path

from ..datasets.pixels import WRITTEN_SUFFIXES

IMAGE_SUFFIXES = (*WRITTEN_SUFFIXES, ".avif", ".gif", ".heic", ".jfif", ".jp2", ".pgm", ".ppm")
VIDEO_SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm", ".wmv")


def is_video(source: object) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES


def picture_paths(sources: Collection[Path], out_dir: Path) -> dict[Path, Path]:
    """Each at its path below the folder that holds them all, so that no two are the same."""
    root = os.path.commonpath([source.parent for source in sources]) if sources else ""
    targets: dict[Path, Path] = {}
    for source in sources:
        target = out_dir / source.relative_to(root)
        kept, added = ((".mp4",), ".mp4") if is_video(source) else (WRITTEN_SUFFIXES, ".jpg")
        if source.suffix.lower() not in kept:
            while source.with_name(target.name + added) in sources:
                added = f"_{added}"
            target = target.with_name(target.name + added)
        targets[source] = target
    return targets
