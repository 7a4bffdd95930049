"""Checks the tools that the boards need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import util

from microdeploy.cpus import find_cpu
from microdeploy.errors import ToolError
from microdeploy.project.boards import Board, board_names, find_board
from microdeploy.project.toolchains import TOOLCHAINS
from microdeploy.project.tools import require_tool


@dataclass
class Finding:
    tool: str
    # What is wrong and how to mend it, or nothing.
    problem: str
    required: bool = False
    needed_for: list[str] = field(default_factory=list)


def examine(board_name: str | None) -> list[Finding]:
    """Only what `board_name`, or else the default board, needs is required."""
    findings: dict[str, Finding] = {}
    for board in map(find_board, [board_name] if board_name else board_names()):
        for tool, check in _checks(board):
            if tool not in findings:
                findings[tool] = Finding(tool, _problem(check))
            findings[tool].required |= bool(board_name) or board.is_native
            findings[tool].needed_for.append(board.name)
    for package in ("tflite-micro", "ai-edge-litert"):
        is_installed = util.find_spec(package.replace("-", "_")) is not None
        problem = "" if is_installed else f"{package} is not installed.\npip install {package}"
        findings[package] = Finding(package, problem, needed_for=["validate"])
    return list(findings.values())


def _checks(board: Board) -> Iterator[tuple[str, Callable[[], None]]]:
    toolchain = TOOLCHAINS[board.baremetal.startup]
    yield toolchain.compiler, partial(toolchain.check, find_cpu(board.cpu).flags)
    if board.emulator:
        program = board.emulator.command[0]
        yield program, partial(require_tool, program, f"emulates {board.name}")


def _problem(check: Callable[[], None]) -> str:
    try:
        check()
    except ToolError as error:
        return str(error)
    return ""
