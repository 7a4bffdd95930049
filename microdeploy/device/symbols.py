"""Finds the function behind an address in a firmware image."""

from pathlib import Path

from microdeploy.device.image import Image
from microdeploy.project.footprint import is_elf


def function_at(image: Path, address: int) -> str | None:
    if not is_elf(image):
        return None
    functions = (symbol for symbol in Image(image).symbols if symbol.is_function)
    return next((item.name for item in functions if 0 <= address - item.address < item.bytes), None)
