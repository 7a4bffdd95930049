from typing import Any

import click

from microdeploy.cli import console
from microdeploy.cli.options import project_options


@click.command("build")
@project_options
def command(model: str | None, as_json: bool, **flags: Any) -> None:
    """Build firmware, and print its memory use against the board's."""
    from microdeploy.stages.firmware import build_firmware
    from microdeploy.stages.settings import resolve_settings

    firmware = build_firmware(resolve_settings(model, needs_board=True, **flags))
    project, footprint = firmware.project, firmware.footprint
    used = {"flash": footprint.flash_bytes, "ram": footprint.ram_bytes} if footprint else {}
    sizes = {name: region.size for name, region in project.board.memory.items()}
    if as_json:
        memory = {name: {"used": used[name], "available": sizes.get(name)} for name in used}
        places = {"project": project.path, "firmware": firmware.image}
        console.emit_json({**places, "board": project.board.name, "memory": memory})
        return
    click.echo(f"Firmware: {firmware.image}")
    for name, size in used.items():
        share = f" of {sizes[name]:,} ({size / sizes[name]:.1%})" if name in sizes else ""
        click.echo(f"  {'RAM' if name == 'ram' else 'Flash':<5} {size:>10,} bytes{share}")
