from dataclasses import asdict

import click

import microdeploy
from microdeploy.cli import console
from microdeploy.cli.options import output_options
from microdeploy.errors import ToolError


@click.command("doctor")
@click.option("--board", help="Check what this board needs, and fail if any of it is missing.")
@click.option("--platform", help="baremetal, zephyr or arduino.")
@click.option("--toolchain", help="gcc, clang or zig.")
@output_options
def command(board: str | None, platform: str | None, toolchain: str | None, as_json: bool) -> int:
    """Find missing tools, and say how to install them."""
    findings = microdeploy.list_tools(board=board, platform=platform, toolchain=toolchain)
    is_ready = not any(finding.problem and finding.required for finding in findings)
    if as_json:
        console.emit_json({"ready": is_ready, "tools": [asdict(finding) for finding in findings]})
    else:
        rows = [[f.tool, _status(f.problem, f.required), ", ".join(f.needed_for)] for f in findings]
        console.emit_table(["Tool", "Status", "Needed for"], rows)
        # Several Arduino cores may lack the same tool, which is said once.
        causes: dict[str, list[str]] = {}
        for lines in (finding.problem.splitlines() for finding in findings if finding.problem):
            causes.setdefault(lines[0], []).extend(lines)
        for lines in causes.values():
            click.echo("\n".join(["", *dict.fromkeys(lines)]))
    return 0 if is_ready else ToolError.exit_status


def _status(problem: str, is_required: bool) -> str:
    return "ok" if not problem else "missing" if is_required else "missing (optional)"
