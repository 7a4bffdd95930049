"""Memory pools as a board file or `microdeploy.toml` gives them."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from microdeploy.files.text_files import Size, Table
from microdeploy.memory.plan import OWN_POOLS
from microdeploy.metadata import ExternalPool
from microdeploy.options import Pool


def _section(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_.][\w.]*", name, re.ASCII):
        raise ValueError(f"'{name}' is not the name of a linker section, such as .dtcm")
    return name


Section = Annotated[str, AfterValidator(_section)]


class PoolTable(Table):
    size: Annotated[Size, Field(ge=8)] | None = None
    section: Section | None = None


def _named_well(pools: dict[str, PoolTable]) -> dict[str, PoolTable]:
    for name in pools:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise ValueError(f"'{name}' is not a pool's name: use small letters, digits and _")
        if name in OWN_POOLS:
            raise ValueError(f"'{name}' names a part of the model's own structure; choose another")
    return pools


# The fastest first.
PoolTables = Annotated[dict[str, PoolTable], AfterValidator(_named_well)]


def parse_pool(text: str) -> tuple[str, dict[str, str]]:
    """`NAME[=SIZE][@SECTION]`, as the table that it stands for."""
    head, at, section = text.partition("@")
    name, equals, size = head.partition("=")
    return name, ({"size": size} if equals else {}) | ({"section": section} if at else {})


def resolve_pools(tables: Mapping[str, PoolTable], regions: Mapping[str, Any]) -> tuple[Pool, ...]:
    """A pool that is named after one of a board's further regions lies there."""
    pools = []
    for name, table in tables.items():
        size, section = table.size, table.section
        if region := further_regions(regions).get(name):
            size, section = min(size or region.size, region.size), section or f".{name}"
        pools.append(Pool(name, size, section))
    return tuple(pools)


def further_regions(regions: Mapping[str, Any]) -> dict[str, Any]:
    return {name: region for name, region in regions.items() if name not in ("flash", "ram")}


def linker_values(
    regions: Mapping[str, Any], external: list[ExternalPool], constants_section: str | None
) -> dict[str, Any]:
    """For a linker script: the regions that the model uses, and its sections with their regions."""
    known = further_regions(regions)
    pools = {p.section: p.name if p.name in known else "ram" for p in external if p.section}
    constants = {
        section: section.lstrip(".") if section.lstrip(".") in known else "flash"
        for section in filter(None, [constants_section])
    }
    used = {*pools.values(), *constants.values()}
    return {
        "regions": {name: region for name, region in known.items() if name in used},
        "pool_sections": pools,
        "constant_sections": constants,
    }
