"""Writes a GIF a frame at a time. Pillow's own writer holds all frames at once."""

import itertools
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import GifImagePlugin, Image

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


def write_gif(frames: Iterable[np.ndarray], path: Path, milliseconds: int) -> None:
    """`frames` are uint8[height, width, 3]. Small ones are enlarged."""
    with replacing(path) as file:
        before = None
        for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
            assert frame is not None
            zoom = math.ceil(_MIN_WIDTH / frame.shape[1])
            top, bottom, left, right = _changed_box(before, frame)
            image = _with_palette(frame[top:bottom, left:right])
            image = image.resize(
                (zoom * image.width, zoom * image.height), Image.Resampling.NEAREST
            )
            if before is None:
                info = {"loop": 0, "comment": _COMMENT}
                file.writelines(GifImagePlugin.getheader(image.copy(), info=info)[0])
            options = {
                "duration": _FINAL_PAUSE_MS if following is None else milliseconds,
                "disposal": 1,  # the next part is drawn over this one
                "include_color_table": True,
            }
            file.writelines(GifImagePlugin.getdata(image, (left * zoom, top * zoom), **options))
            before = frame
        file.write(b";")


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
