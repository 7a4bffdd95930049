from pathlib import Path
from typing import Any

import click

from microdeploy.cli import console
from microdeploy.cli.options import PATH, clock_option, device_options


@click.command("profile")
@device_options
@clock_option
@click.option(
    "--input", "--data", "data", type=PATH, metavar="FILE", help="Use its first sample as input."
)
@click.option("--no-fuse", is_flag=True, help="Give each operator a function of its own.")
@click.option("--csv", type=PATH, metavar="FILE", help="Write one row for each layer.")
def command(
    model: str | None, as_json: bool, no_fuse: bool, csv: Path | None, **flags: Any
) -> None:
    """Measure each function on a board."""
    from microdeploy.report.profile_tables import profile_blocks, profile_csv
    from microdeploy.report.tables import as_text
    from microdeploy.stages.profiling import profile_model, unfused
    from microdeploy.stages.saving import save_text
    from microdeploy.stages.settings import resolve_settings

    settings = resolve_settings(model, needs_board=True, **flags)
    profile = profile_model(unfused(settings) if no_fuse else settings)
    if csv:
        save_text(csv, profile_csv(profile))
    if as_json:
        console.emit_json(profile.document(settings.choices.clock))
    else:
        click.echo(as_text(profile_blocks(profile, settings.choices.clock)))
