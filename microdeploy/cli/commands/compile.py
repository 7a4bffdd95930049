from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import PATH, library_options


@click.command("compile")
@library_options
@click.option("--platform", help="Also package it: zephyr for a module, arduino for a library.")
@click.option("--app", help="What will call it. mlperf-tiny implies --separate-io.")
@click.option(
    "--format",
    type=click.Choice(["library", "mlf"], case_sensitive=False),
    default="library",
    help="mlf is microTVM's Model Library Format, for which -o names a .tar file.",
)
@click.option(
    "--dump-ir",
    type=PATH,
    metavar="DIR",
    help="Write the graph after each pass, and each function's loops beside its C.",
)
def command(model: str | None, as_json: bool, **flags: Any) -> None:
    """Compile a model to a C library. Needs no C compiler."""
    from microdeploy.metadata import Metadata

    library = microdeploy.Deployment(model).compile(**flags)
    if as_json:
        files: dict[str, Any] = {"sources": library.sources, "made_from": library.made_from}
        files |= {"archive": library.archive} if library.archive else {}
        console.emit_json({"library": library.path, **files, **library.metadata})
        return
    metadata = Metadata(**library.metadata)
    click.echo(
        f"{library.name} for {library.cpu}: {len(metadata.functions)} functions, "
        f"{library.ram_bytes:,} bytes of RAM, {library.constants_bytes:,} bytes of constants"
    )
    click.echo(f"Library: {library.path}")
    if microtvm := metadata.microtvm:
        click.echo(f"Entry point: tvmgen_{microtvm.module.lower()}_run")
    if library.archive:
        click.echo(f"Archive: {library.archive}")
    if library.package:
        click.echo(f"Package: {library.package}")
