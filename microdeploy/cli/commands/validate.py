from dataclasses import asdict
from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import PATH, device_options
from microdeploy.errors import CheckError


@click.command("validate")
@device_options
@click.option("--samples", type=click.IntRange(min=1), metavar="N", help="How many to compare.")
@click.option("--data", type=PATH, metavar="FILE", help="Inputs to use in place of random ones.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For the random inputs.")
@click.option("--save-golden", type=PATH, metavar="FILE", help="Keep the reference's results.")
@click.option("--golden", type=PATH, metavar="FILE", help="Judge by results that were kept.")
@click.option("--labels", type=PATH, metavar="FILE", help="The class of each sample of --data.")
@click.option("--per-layer", is_flag=True, help="Compare each function's results too.")
@click.option("--junit", type=PATH, metavar="FILE", help="Also write the verdict as JUnit XML.")
def command(model: str | None, as_json: bool, **flags: Any) -> int:
    """Compare a board's results with an independent reference."""
    result = microdeploy.Deployment(model).validate(**flags)
    if as_json:
        console.emit_json({"passed": result.passed, **asdict(result)})
    else:
        details, _, last_line = str(result).rpartition("\n")
        verdict, colon, rest = last_line.partition(":")
        colour = "green" if result.passed else "red"
        click.echo(f"{details}\n{click.style(verdict, fg=colour)}{colon}{rest}")
    return 0 if result.passed else CheckError.exit_status
