"""Writes a GIF a frame at a time. Pillow's own writer holds all frames at once."""

import itertools
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image, ImageDraw, ImageFont

from jaxrl.runs.store.files import Output, replacing

_COMMENT = b"jaxrl render"
# The comment follows the header, the colour table and the count of loops.
GIF = Output(
    command="render",
    suffix=".gif",
    mark=rb"(?s)GIF89a.{,800}\x21\xfe." + _COMMENT + rb"\x00",
    default_name=r"(game|best)\.gif",
    format=rb"GIF89a",
)

_MIN_WIDTH = 320
_FINAL_PAUSE_MS = 1000
CAPTION_HEIGHT = 22


def write_gif(frames: Iterable[tuple[np.ndarray, str]], path: Path, milliseconds: int) -> None:
    """Each frame is uint8[height, width, 3], and the text under it. Small ones are enlarged."""
    font = ImageFont.load_default(CAPTION_HEIGHT - 7)
    with replacing(path) as file:
        before, shown = None, None
        for current, following in itertools.pairwise(itertools.chain(frames, [None])):
            assert current is not None
            frame, caption = current
            zoom = math.ceil(_MIN_WIDTH / frame.shape[1])
            top, bottom, left, right = _changed_box(before, frame)
            if caption == shown:
                image = _with_palette(frame[top:bottom, left:right])
                size = zoom * image.width, zoom * image.height
                image = image.resize(size, Image.Resampling.NEAREST)
            else:  # a frame is one rectangle, so this one reaches down to the caption
                left, part = 0, frame[top:].repeat(zoom, axis=0).repeat(zoom, axis=1)
                image = _with_palette(np.vstack([part, _lettered(caption, part.shape[1], font)]))
            if before is None:
                info = {"loop": 0, "comment": _COMMENT}
                file.writelines(GifImagePlugin.getheader(image.copy(), info=info)[0])
            options = {
                "duration": _FINAL_PAUSE_MS if following is None else milliseconds,
                "disposal": 1,  # the next part is drawn over this one
                "include_color_table": True,
            }
            file.writelines(GifImagePlugin.getdata(image, (left * zoom, top * zoom), **options))
            before, shown = frame, caption
        file.write(b";")


def _lettered(text: str, width: int, font: Any) -> np.ndarray:
    """In four greys, which leave nearly all of a frame's 256 colours to its picture."""
    strip = Image.new("L", (width, CAPTION_HEIGHT))
    ImageDraw.Draw(strip).text((6, 2), text, 255, font)
    return np.asarray(strip.point(lambda ink: 32 + ink // 64 * 68).convert("RGB"))


def _with_palette(picture: np.ndarray) -> Image.Image:
    """Exact for a picture of few colours, so that a part matches what lies around it."""
    image = Image.fromarray(picture)
    if (counted := image.getcolors(256)) is None:
        return image.quantize(method=Image.Quantize.MAXCOVERAGE)
    # Pillow's exact methods take five times as long as looking the colours up.
    palette = np.array(sorted(colour for _, colour in counted), np.uint8)
    indexed = Image.fromarray(np.searchsorted(_code(palette), _code(picture)).astype(np.uint8))
    indexed.putpalette(palette.tobytes())
    return indexed


def _code(colours: np.ndarray) -> np.ndarray:
    red, green, blue = np.moveaxis(colours, -1, 0).astype(np.int32)
    code: np.ndarray = red << 16 | green << 8 | blue
    return code


def _changed_box(before: np.ndarray | None, frame: np.ndarray) -> tuple[int, int, int, int]:
    """The top, bottom, left and right of what is new: at least one pixel."""
    if before is None:
        return 0, frame.shape[0], 0, frame.shape[1]
    changed = (before != frame).reshape(len(frame), -1)
    rows, columns = np.flatnonzero(changed.any(1)), np.flatnonzero(changed.any(0)) // 3
    if not len(rows):
        return 0, 1, 0, 1
    return int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1
