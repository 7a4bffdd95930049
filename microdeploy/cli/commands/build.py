from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import project_options


@click.command("build")
@project_options
def command(model: str | None, as_json: bool, **flags: Any) -> None:
    """Build firmware, and print its memory use against the board's."""
    firmware = microdeploy.Deployment(model).build(**flags)
    regions = {
        "flash": {"used": firmware.flash_bytes, "available": firmware.available_flash_bytes},
        "ram": {"used": firmware.ram_bytes, "available": firmware.available_ram_bytes},
    }
    memory = {name: sizes for name, sizes in regions.items() if sizes["used"] is not None}
    if as_json:
        places = {"project": firmware.project.path, "firmware": firmware.image}
        console.emit_json({**places, "board": firmware.project.board, "memory": memory})
        return
    click.echo(f"Firmware: {firmware.image}")
    for name, sizes in memory.items():
        used, available = sizes["used"] or 0, sizes["available"]
        share = f" of {available:,} ({used / available:.1%})" if available else ""
        click.echo(f"  {'RAM' if name == 'ram' else 'Flash':<5} {used:>10,} bytes{share}")
