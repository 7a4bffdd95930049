from dataclasses import asdict

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import output_options


@click.command("ops")
@click.option("--markdown", is_flag=True, help="Print the TFLite table of the documentation.")
@output_options
def command(markdown: bool, as_json: bool) -> None:
    """List the supported operators."""
    if markdown and not as_json:
        from microdeploy.frontend.support import as_markdown, supported_operators

        click.echo(as_markdown(supported_operators()))
        return
    rows = microdeploy.list_operators()
    if as_json:
        console.emit_json([asdict(row) for row in rows])
    else:
        cells = [[row.format, row.name, ", ".join(row.types), row.note] for row in rows]
        console.emit_table(["Format", "Operator", "Types of the first input", "Notes"], cells)
