from typing import Any

import click

import microdeploy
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
def command(model: str | None, as_json: bool, **flags: Any) -> None:
    """Compile a model to a C library. Needs no C compiler."""
    library = microdeploy.Deployment(model).compile(**flags)
    if as_json:
        files = {"sources": library.sources, "made_from": library.made_from}
        console.emit_json({"library": library.path, **files, **library.metadata})
        return
    click.echo(
        f"{library.name} for {library.cpu}: {len(library.metadata['functions'])} functions, "
        f"{library.ram_bytes:,} bytes of RAM, {library.constants_bytes:,} bytes of constants"
    )
    click.echo(f"Library: {library.path}")
    if library.package:
        click.echo(f"Package: {library.package}")
