"""Writes a stream of predictions as predictions.json, pictures and videos."""

import json
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ..datasets.pixels import write_image
from ..errors import UserError
from ..stack.outputs import own_output
from .inferencer import Prediction


def with_pictures(
    predictions: Iterable[Prediction], targets: dict[Path, Path]
) -> Generator[Prediction, None, None]:
    """Passes the predictions on, once each is drawn to the target of its source."""
    for source, group in groupby(predictions, lambda prediction: prediction.frame.source):
        target, add_frame, videos = targets.get(Path(str(source))), None, ExitStack()
        try:
            for prediction in group:
                if target is None or prediction.frame.problem:
                    pass
                elif prediction.frame.number is None:
                    write_image(target, prediction.draw())
                else:
                    picture = prediction.draw()
                    add_frame = add_frame or videos.enter_context(
                        _video(target, prediction.frame.rate, picture.shape[1::-1])
                    )
                    add_frame(picture)
                yield prediction
        finally:
            videos.close()  # An interrupted run keeps the frames so far, as its JSON does.


@contextmanager
def _video(
    path: Path, rate: float, size: tuple[int, ...]
) -> Iterator[Callable[[np.ndarray], None]]:
    """Gives a function that adds a frame."""
    count = 0

    def add_frame(picture: np.ndarray) -> None:
        nonlocal count
        video.write(picture)
        count += 1

    with own_output(path) as partial:
        video = cv2.VideoWriter(str(partial), cv2.VideoWriter.fourcc(*"mp4v"), round(rate, 2), size)
        if not video.isOpened():
            raise UserError(f"OpenCV cannot write a video to {path}. Predict with no pictures.")
        try:
            yield add_frame
        finally:
            video.release()
        # OpenCV reports no failure to write, so the file is read back.
        if cv2.VideoCapture(str(partial)).get(cv2.CAP_PROP_FRAME_COUNT) < count:
            raise UserError(f"{path} could not be written whole. Is its disk full?")


def write_json(
    predictions: Iterable[Prediction], meta: dict[str, Any], path: Path
) -> tuple[int, int]:
    """An image a line. Returns how many were predicted, and how many could not be read.

    If it is interrupted, the file holds those so far, and says `"complete": false`.
    """
    counts, interruption = [0, 0], None
    # A file's name need not be UTF-8; JSON's own escapes then stand for its bytes.
    with (
        own_output(path) as partial,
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
