"""Turns an image file into one sample."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from microdeploy.config.values import Pixels
from microdeploy.errors import InputError
from microdeploy.validate.samples import Port, as_input_type, is_quantized, real_range, value_kind

_log = logging.getLogger(__name__)

# A quantised input with one of these ranges was made for pictures that fill it.
_USUAL_RANGES = ((0, 1), (-1, 1), (0, 255), (-128, 127), (-0.5, 0.5))
# Of red, green and blue, from 0 to 1.
_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def image_sample(
    image: Image.Image, path: Path, port: Port, pixels: Pixels | None
) -> tuple[np.ndarray, str]:
    """Stored values as integers or real ones as floats, and a phrase on how they were made."""
    shape = list(port.shape)
    shape = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape
    shape = [*shape, 1] if len(shape) == 2 else shape
    channels_first = len(shape) == 3 and shape[2] not in (1, 3)
    if len(shape) != 3 or shape[0 if channels_first else 2] not in (1, 3):
        raise InputError(f"{path} is an image, and the input '{port.name}' {port.shape} is not.")
    height, width, channels = [*shape[1:], shape[0]] if channels_first else shape
    if pixels == "stored" and port.dtype == "int8":
        # In the order of their signed values, so that resizing blends the right neighbours.
        image = image.convert("RGB").point(lambda byte: byte ^ 128)
    image = image.convert("RGB" if channels == 3 else "L")
    if pixels is None and port.dtype == "int8" and _looks_signed(np.asarray(image)):
        _log.warning(
            "%s looks as if it holds signed bytes. If so, give --data-pixels stored.", path
        )
    if image.size != (width, height):
        _log.warning("%s is resized from %dx%d to %dx%d.", path, *image.size, width, height)
    levels = np.asarray(image.resize((width, height))).reshape(height, width, channels)
    values, how = _scaled(levels, port, pixels or _guess(path, port))
    return values.transpose(2, 0, 1) if channels_first else values, how


def camera_levels(port: Port, channels: int, pixels: Pixels | None) -> tuple[np.ndarray, str]:
    """The input's value for each level of each channel, as for a picture in a file."""
    ramp = np.repeat(np.arange(256).reshape(1, 256, 1), channels, axis=2)
    values, how = _scaled(ramp, port, pixels or _guess("--camera", port))
    return as_input_type(values[0], port, "The camera's range", value_kind(values)), how


def _looks_signed(levels: np.ndarray) -> bool:
    """Such a picture leaps between black and white wherever its values cross zero."""
    signed = levels.view(np.int8).astype(int)
    leaps, signed_leaps = (
        int(np.count_nonzero(abs(np.diff(values, axis=1)) > 200))
        for values in (levels.astype(int), signed)
    )
    # A drawing leaps too, but has little else than black and white.
    return bool(leaps > max(8 * signed_leaps, levels.size / 200) and np.median(abs(signed)) > 16)


def _is_integer(port: Port) -> bool:
    return np.dtype(port.dtype).kind in "iu"


def _guess(path: Path | str, port: Port) -> Pixels:
    """An integer input's whole range, and 0 to 1 for any other."""
    low, high = real_range(port) if _is_integer(port) else (0, 1)
    # Calibration may have seen no pure black or white.
    is_usual = any(max(abs(low - a), abs(high - b)) < (b - a) / 50 for a, b in _USUAL_RANGES)
    if not (is_usual and port.dtype in ("int8", "uint8")):
        _log.warning(
            f"{path}: the input '{port.name}' does not tell how pictures are scaled, so "
            f"{low:.4g} to {high:.4g} is a guess. Say how the model was trained, with "
            "--data-pixels 0..1, -1..1, 0..255 or imagenet."
        )
    return "full" if _is_integer(port) else (0, 1)


def _scaled(levels: np.ndarray, port: Port, pixels: Pixels) -> tuple[np.ndarray, str]:
    if pixels == "stored":
        offset = 128 if port.dtype == "int8" else 0
        return levels.astype(np.int64) - offset, f"its bytes as stored {port.dtype} values"
    if pixels == "full":
        if not _is_integer(port):
            message = (
                f"--data-pixels full is for integer inputs, and '{port.name}' is {port.dtype}."
            )
            raise InputError(message, "Give a range, such as 0..1.")
        limits, (low, high) = np.iinfo(port.dtype), real_range(port)
        how = f"pixels 0 to 255 as stored values {limits.min} to {limits.max}"
        how += f", which stand for {low:.3g} to {high:.3g}" * is_quantized(port)
        return levels.astype(np.int64) * ((limits.max - limits.min) // 255) + limits.min, how
    if isinstance(pixels, tuple):
        black, white = pixels
        real, how = levels * (white - black) / 255 + black, f"0 to 255 as {black:g} to {white:g}"
    elif levels.shape[2] == 3:
        real = (levels / 255 - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
        how = "normalised with ImageNet's mean and deviation"
    else:
        raise InputError(
            f"--data-pixels imagenet is for colour, and '{port.name}' has one channel."
        )
    if _is_integer(port) and not is_quantized(port):
        real = np.rint(real)
    return real.astype(np.float32), f"pixels {how}" + ", quantised" * is_quantized(port)


def open_image(path: Path) -> Image.Image:
    """As a viewer shows it, with 8 bits a channel."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (Image.DecompressionBombError, SyntaxError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if image.mode == "F" or image.mode.startswith("I"):
        # Pillow's own conversion would clip these to 255.
        pixels = np.asarray(image)
        if image.mode == "F" or pixels.min() < 0 or pixels.max() > 65535:
            raise InputError(f"{path} has pixels of 32 bits, of no known range.", "Save as .npy.")
        return Image.fromarray(np.rint(pixels / 257).astype(np.uint8))
    return image
