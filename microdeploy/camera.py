"""A camera's lines, and the part of them that becomes a streamed input."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from microdeploy.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from microdeploy.program import Port

PixelFormat = Literal["rgb565le", "rgb565be", "yuyv", "uyvy", "grey", "rgb888", "bgr888"]
_PIXEL_BYTES = {"grey": 1, "rgb888": 3, "bgr888": 3}
# The sum of a block's bytes fits 16 bits.
_MOST_DOWNSCALE = 16


@dataclass(frozen=True)
class Camera:
    """As the user gave it. What is None follows from the model."""

    format: PixelFormat
    # For an input with so many channels: its value for each level from 0 to 255 in each of them,
    # and a phrase that says how. `pixels` is what decides them.
    levels: "Callable[[Port, int], tuple[np.ndarray, str]]" = field(repr=False, compare=False)
    pixels: tuple[float, float] | str | None = None
    # Width and height.
    size: tuple[int, int] | None = None
    # Left, top, width and height.
    crop: tuple[int, int, int, int] | None = None
    downscale: int | None = None


@dataclass(frozen=True)
class Framing:
    """Each pixel of the input is the mean of a square of the camera's, `downscale` wide."""

    format: PixelFormat
    width: int
    height: int
    left: int
    top: int
    downscale: int
    # The input's.
    rows: int
    columns: int
    channels: int

    @property
    def pixel_bytes(self) -> int:
        return _PIXEL_BYTES.get(self.format, 2)

    @property
    def is_yuv(self) -> bool:
        return self.format in ("yuyv", "uyvy")

    @property
    def components(self) -> int:
        """How many of a camera's pixel the input needs."""
        return 1 if self.format == "grey" or (self.is_yuv and self.channels == 1) else 3

    @property
    def sums_bytes(self) -> int:
        """What carries from line to line of one row."""
        return 2 * self.columns * self.components * (self.downscale > 1)


def framing_of(camera: Camera, port: "Port") -> Framing:
    """By default the crop is centred, and as large as a whole downscale allows."""
    rows, *rest = port.row_shape
    columns, channels, *more = (*rest, 1) if len(rest) == 1 else (*rest, 0, 0)[: max(len(rest), 2)]
    if more or channels not in (1, 3) or port.dtype in ("bool", "float16"):
        raise InputError(
            f"--camera needs a picture, and the input '{port.name}' is {port.dtype} {port.shape}.",
            "A picture has rows, columns, and one or three channels of integers or float32.",
        )
    wanted = f"the input '{port.name}' is {columns}x{rows}"
    left, top, *extent = camera.crop or (0, 0)
    plain = (columns * (camera.downscale or 1), rows * (camera.downscale or 1))
    width, height = camera.size or plain
    room = extent or [width, height]
    factor = camera.downscale or max(min(room[0] // columns, room[1] // rows), 1)
    used = [columns * factor, rows * factor]
    if extent and extent != used:
        raise InputError(
            f"--camera-crop is {extent[0]}x{extent[1]}, and {wanted}: with a downscale of "
            f"{factor}, the crop must be {used[0]}x{used[1]}."
        )
    if left + used[0] > width or top + used[1] > height:
        raise InputError(
            f"The camera's {width}x{height} does not hold {used[0]}x{used[1]} pixels from "
            f"({left}, {top}): {wanted}, and the downscale is {factor}.",
            "Check --camera-size, --camera-crop and --camera-downscale.",
        )
    if factor > _MOST_DOWNSCALE:
        message = f"A downscale of {factor} is more than the {_MOST_DOWNSCALE} that is possible."
        raise InputError(message, "Give a smaller --camera-downscale, or --camera-crop.")
    if not extent:
        left, top = (width - used[0]) // 2, (height - used[1]) // 2
    framing = Framing(camera.format, width, height, left, top, factor, rows, columns, channels)
    if framing.is_yuv and width % 2:
        raise InputError(f"{camera.format} has pixels in pairs, so a line cannot be {width} wide.")
    return framing
