"""Turns an image file into one sample."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from microdeploy.errors import InputError
from microdeploy.validate.samples import Port

_log = logging.getLogger(__name__)


def read_image(path: Path, port: Port) -> np.ndarray:
    """Pixels span an integer input's whole range, and 0 to 1 for a float input."""
    shape = list(port.shape)
    shape = shape[1:] if len(shape) > 2 and shape[0] == 1 else shape
    shape = [*shape, 1] if len(shape) == 2 else shape
    channels_first = len(shape) == 3 and shape[2] not in (1, 3)
    if len(shape) != 3 or shape[0 if channels_first else 2] not in (1, 3):
        raise InputError(f"{path} is an image, and the input '{port.name}' {port.shape} is not.")
    height, width, channels = [*shape[1:], shape[0]] if channels_first else shape
    image = _upright(path).convert("RGB" if channels == 3 else "L")
    if image.size != (width, height):
        _log.warning("%s is resized from %dx%d to %dx%d.", path, *image.size, width, height)
    pixels = np.asarray(image.resize((width, height))).reshape(height, width, channels)
    pixels = pixels.transpose(2, 0, 1) if channels_first else pixels
    if np.dtype(port.dtype).kind not in "iu":
        return pixels / np.float32(255)
    limits = np.iinfo(port.dtype)
    return pixels.astype(np.int64) * ((limits.max - limits.min) // 255) + limits.min


def _upright(path: Path) -> Image.Image:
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
