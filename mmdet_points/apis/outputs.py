"""Writes a stream of predictions as predictions.json, pictures and videos."""

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2

from ..datasets.pixels import write_image
from ..errors import UserError
from ..stack.files import written_whole
from ..visualization.paths import sign
from .inferencer import Prediction


def with_pictures(
    predictions: Iterable[Prediction], targets: dict[Path, Path]
) -> Iterator[Prediction]:
    """Passes them on, once they are drawn."""
    for source, group in groupby(predictions, lambda prediction: prediction.frame.source):
        target, video = targets.get(Path(str(source))), None
        try:
            for prediction in group:
                if target is None or prediction.frame.problem:
                    pass
                elif prediction.frame.number is None:
                    write_image(target, prediction.draw())
                    sign(target)
                else:
                    picture = prediction.draw()
                    video = video or _video(target, prediction.frame.rate, picture.shape[1::-1])
                    video.write(picture)
                yield prediction
        finally:
            if video is not None and target is not None:
                video.release()
                sign(target)


def _video(path: Path, rate: float, size: tuple[int, ...]) -> Any:
    path.parent.mkdir(parents=True, exist_ok=True)
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), round(rate, 2), size)
    if not video.isOpened():
        raise UserError(f"OpenCV cannot write a video to {path}. Pass --no-pictures.")
    return video


def write_json(
    predictions: Iterable[Prediction], meta: dict[str, Any], path: Path
) -> tuple[int, int]:
    """An image a line. Returns how many were predicted, and how many could not be read.

    If it is interrupted, the file holds those so far, and says `"complete": false`.
    """
    counts, interruption = [0, 0], None
    # A file's name need not be UTF-8; JSON's own escapes then stand for its bytes.
    with (
        written_whole(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace") as file,
    ):
        file.write(_text(dict(meta, predictions=[])).removesuffix("]}"))
        try:
            for prediction in predictions:
                file.write(("," if any(counts) else "") + "\n" + _text(_record(prediction)))
                counts[bool(prediction.frame.problem)] += 1
        except (Exception, KeyboardInterrupt) as error:
            if not any(counts):
                raise
            interruption = error
        file.write(f'\n], "complete": {_text(interruption is None)}}}\n')
    if interruption:
        raise interruption
    return counts[0], counts[1]


def _record(prediction: Prediction) -> dict[str, Any]:
    frame = prediction.frame
    if frame.problem:
        return dict(source=str(frame.source), error=frame.problem)
    height, width = prediction.sample.ori_shape
    number = {} if frame.number is None else dict(frame=frame.number)
    return dict(
        source=str(frame.source),
        **number,
        width=width,
        height=height,
        detections=prediction.records(),
    )


def _text(content: Any) -> str:
    return json.dumps(content, ensure_ascii=False)
