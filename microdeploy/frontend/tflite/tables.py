"""Reads the fields of flatbuffer tables, through LiteRT's classes for the schema."""

from collections.abc import Callable
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema


def each(table: Any, name: str) -> list[Any]:
    item: Callable[[int], Any] = getattr(table, name)
    count = getattr(table, f"{name}Length")()
    if count:
        # A length that is damaged shows at once in the last item.
        item(count - 1)
    return [item(index) for index in range(count)]


def vector(table: Any, name: str, dtype: type) -> np.ndarray:
    if table is None or getattr(table, f"{name}IsNone")():
        return np.zeros(0, dtype)
    return np.asarray(getattr(table, f"{name}AsNumpy")(), dtype)


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


@cache
def enum_names(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if not name.startswith("_")}


def has_field(table: Any, slot: int) -> bool:
    """Whether the file stores this field. Slots count from 0, in the schema's order."""
    return bool(table._tab.Offset(4 + 2 * slot))


def has_fields_from(table: Any, slot: int) -> bool:
    """A schema only ever adds fields, and adds them at the end."""
    raw, number_types = table._tab, flatbuffers.number_types
    listing = raw.Pos - raw.Get(number_types.SOffsetTFlags, raw.Pos)
    count = raw.Get(number_types.VOffsetTFlags, listing) // 2 - 2
    return any(has_field(table, later) for later in range(slot, count))


@cache
def slot_count(name: str) -> int:
    """How many fields the installed schema has for a table."""
    builder = flatbuffers.Builder(0)
    getattr(schema, f"{name}Start")(builder)
    return len(builder.current_vtable)
