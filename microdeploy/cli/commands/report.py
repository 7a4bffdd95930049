import logging
from typing import Any

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import PATH, clock_option, project_options
from microdeploy.errors import CheckError

_log = logging.getLogger(__name__)


@click.command("report")
@project_options
@clock_option
@click.option("--html", type=PATH, metavar="FILE", help="Also write a page that works offline.")
@click.option(
    "--compare",
    type=PATH,
    metavar="OLD.json",
    help="Show what changed since an earlier `report --json` or metadata.json.",
)
@click.option("--markdown", is_flag=True, help="Print Markdown, as for a pull request.")
def command(model: str | None, as_json: bool, markdown: bool, **flags: Any) -> int:
    """Show each function of a model, and where its memory goes.

    Here --max-ram and --max-flash only check, and never change the plan.
    """
    report = microdeploy.Deployment(model).report(**flags)
    if as_json:
        console.emit_json(report.document)
    else:
        click.echo(report.markdown if markdown else report.text)
    for warning in report.warnings:
        _log.warning("%s", warning)
    for failure in report.failures:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {failure}", err=True)
    return 0 if report.passed else CheckError.exit_status
