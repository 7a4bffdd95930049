from dataclasses import asdict

import click

from microdeploy.cli import console
from microdeploy.cli.options import output_options
from microdeploy.errors import ToolError


@click.command("doctor")
@click.option("--board", help="Check what this board needs, and fail if any of it is missing.")
@output_options
def command(board: str | None, as_json: bool) -> int:
    """Find missing tools, and say how to install them."""
    from microdeploy.stages.doctor import examine

    findings = examine(board)
    is_ready = not any(finding.problem and finding.required for finding in findings)
    if as_json:
        console.emit_json({"ready": is_ready, "tools": [asdict(finding) for finding in findings]})
    else:
        rows = [
            [f.tool, "missing" if f.problem else "ok", ", ".join(f.needed_for)] for f in findings
        ]
        console.emit_table(["Tool", "Status", "Needed for"], rows)
        for finding in findings:
            if finding.problem:
                click.echo(f"\n{finding.problem}")
    return 0 if is_ready else ToolError.exit_status
