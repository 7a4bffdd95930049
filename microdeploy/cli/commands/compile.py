from pathlib import Path
from typing import Any

import click

from microdeploy.cli import console
from microdeploy.cli.options import PATH, library_options


@click.command("compile")
@library_options
@click.option("--platform", help="Also package it: zephyr for a module, arduino for a library.")
@click.option(
    "--dump-ir",
    type=PATH,
    metavar="DIR",
    help="Write the graph after each pass, and each function's loops beside its C.",
)
def command(model: str | None, as_json: bool, dump_ir: Path | None, **flags: Any) -> None:
    """Compile a model to a C library. Needs no C compiler."""
    from microdeploy.stages.firmware import package_library
    from microdeploy.stages.ir_dump import write_ir
    from microdeploy.stages.library import compile_library
    from microdeploy.stages.settings import resolve_settings

    settings = resolve_settings(model, needs_board=False, **flags)
    if dump_ir:
        write_ir(settings, dump_ir)
    library = compile_library(settings, settings.out)
    package = package_library(library, settings)
    metadata, memory = library.metadata, library.metadata["memory"]
    if as_json:
        console.emit_json({"library": library.path, **metadata})
        return
    click.echo(
        f"{metadata['name']} for {metadata['cpu']}: {len(metadata['functions'])} functions, "
        f"{memory['ram_bytes']:,} bytes of RAM, {memory['constants_bytes']:,} bytes of constants"
    )
    click.echo(f"Library: {library.path}")
    if package:
        click.echo(f"For {settings.platform}: {package}")
