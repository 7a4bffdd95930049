import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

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
def command(
    model: str | None,
    as_json: bool,
    html: Path | None,
    compare: Path | None,
    markdown: bool,
    max_ram: int | None,
    max_flash: int | None,
    **flags: Any,
) -> int:
    """Show each function of a model, and where its memory goes.

    Here --max-ram and --max-flash only check, and never change the plan.
    """
    from microdeploy.report.changes import change_blocks, compare_figures, figures_of, read_figures
    from microdeploy.report.page import report_page
    from microdeploy.report.sections import report_blocks
    from microdeploy.report.tables import as_markdown, as_text
    from microdeploy.stages.reporting import report_model
    from microdeploy.stages.saving import save_text
    from microdeploy.stages.settings import resolve_settings

    settings = resolve_settings(model, needs_board=False, **flags)
    if settings.board:
        settings = resolve_settings(model, needs_board=True, **flags)
    # First, since it may be the very metadata.json that compiling replaces.
    old = read_figures(compare) if compare else None
    document, clock = report_model(settings, max_ram, max_flash), settings.choices.clock
    comparison = []
    if compare and old:
        changes = compare_figures(old, figures_of(document))
        document["changes"] = [asdict(change) for change in changes]
        comparison = change_blocks(changes, document["name"], compare)
    if html:
        save_text(html, report_page(document, clock, comparison))
        _log.info("Wrote %s", html)
    blocks = comparison or report_blocks(document, clock)
    if as_json:
        console.emit_json(document)
    elif markdown:
        click.echo(as_markdown([*blocks, *document["warnings"], *document["failures"]]))
    else:
        click.echo(as_text(blocks))
    for warning in document["warnings"]:
        _log.warning("%s", warning)
    for failure in document["failures"]:
        click.echo(f"{click.style('error:', fg='red', bold=True)} {failure}", err=True)
    return CheckError.exit_status if document["failures"] else 0
