"""The options that describe a camera, and those that cannot go with a streamed input."""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, get_args

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from microdeploy.camera import Camera, PixelFormat
from microdeploy.errors import InputError

if TYPE_CHECKING:
    from microdeploy.config.options import Choices

_OTHER_NAMES = {"rgb565": "rgb565le", "yuv422": "yuyv", "yuy2": "yuyv", "gray": "grey"}


def _format(value: Any) -> Any:
    word = re.sub("[-_ ]", "", str(value).lower())
    if (word := _OTHER_NAMES.get(word, word)) not in get_args(PixelFormat):
        raise ValueError(f"'{value}' is not one of {', '.join(get_args(PixelFormat))}")
    return word


def _numbers(example: str, value: Any) -> Any:
    words = re.split("[,xX]", value) if isinstance(value, str) else value
    count = len(re.split("[,x]", example))
    if not isinstance(words, list | tuple) or len(words) != count:
        raise ValueError(f"'{value}' is not like {example}")
    if not all(str(word).strip().isdecimal() for word in words):
        raise ValueError(f"'{value}' is not whole numbers like {example}")
    return tuple(map(int, words))


CameraFormat = Annotated[str, BeforeValidator(_format)]
CameraSize = Annotated[
    tuple[PositiveInt, PositiveInt], BeforeValidator(partial(_numbers, "320x240"))
]
CameraCrop = Annotated[
    tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt],
    BeforeValidator(partial(_numbers, "64,24,192,192")),
]


def camera_of(choices: "Choices", levels: Callable[..., Any]) -> Camera | None:
    """`levels` is `Camera.levels`, with the pixels' scaling as a further argument."""
    pixel_format: Any = choices.camera
    geometry = choices.camera_size, choices.camera_crop, choices.camera_downscale
    if pixel_format:
        pixels = choices.data_pixels
        return Camera(pixel_format, partial(levels, pixels=pixels), pixels, *geometry)
    if any(geometry):
        raise InputError(
            "--camera-size, --camera-crop and --camera-downscale need --camera.",
            f"Give the camera's format: {', '.join(get_args(PixelFormat))}.",
        )
    return None


def is_streamed(choices: "Choices", has_microtvm_api: bool) -> bool:
    """A camera implies it."""
    if not (choices.stream_input or choices.camera):
        return False
    if choices.app == "mlperf-tiny" or has_microtvm_api:
        other = "microTVM's interface" if has_microtvm_api else "--app mlperf-tiny"
        flag = "--stream-input" if choices.stream_input else "--camera"
        raise InputError(f"{other} needs the whole input in RAM, so {flag} cannot go with it.")
    return True
