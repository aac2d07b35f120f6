"""Labels in any script that some font on this machine has."""

from functools import cache, lru_cache

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

Color = tuple[int, ...]


@cache
def font_for(text: str) -> str | None:
    """The first font file that has all of its characters. matplotlib comes with the first tried."""
    own = font_manager.findfont("DejaVu Sans")
    # matplotlib's last resort has every character, but only as a box that names its script.
    others = sorted(
        f.fname for f in font_manager.fontManager.ttflist if "Last Resort" not in f.name
    )
    for path in (str(own), *others):
        if all(map(font_manager.get_font(path).get_char_index, map(ord, text))):
            return path
    return None


def legible_name(name: str, label: int) -> str:
    """Without a font, the class's number: its place among `classes` in predictions.json."""
    return name if font_for(name) else f"#{label}"


@lru_cache(maxsize=4096)
def _rendered(text: str, size: int, color: Color) -> np.ndarray:
    font = ImageFont.truetype(str(font_for(text) or font_for("")), size)
    tag = Image.new("RGB", (round(font.getlength(text)) + 2, sum(font.getmetrics())), color)
    ImageDraw.Draw(tag).text((1, 0), text, fill=0, font=font)
    return np.asarray(tag)


def write(picture: np.ndarray, words: list[str], x: int, y: int, size: int, color: Color) -> None:
    """Black on colour, above (x, y), and moved into the picture if need be."""
    tags = [_rendered(word, size, color) for word in words]
    height = max(len(tag) for tag in tags)
    tag = np.hstack([np.pad(t, ((height - len(t), 0), (0, 0), (0, 0)), "edge") for t in tags])
    tag = tag[: picture.shape[0], : picture.shape[1]]
    x = min(max(x, 0), picture.shape[1] - tag.shape[1])
    y = min(max(y - len(tag), 0), picture.shape[0] - len(tag))
    picture[y : y + len(tag), x : x + tag.shape[1]] = tag
