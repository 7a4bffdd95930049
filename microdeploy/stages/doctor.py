"""Checks the tools that the boards need."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib import util

from microdeploy.device.flashers import choose_flasher
from microdeploy.errors import ToolError
from microdeploy.project.arduino import find_builder
from microdeploy.project.baremetal import toolchain_for
from microdeploy.project.boards import Board, board_names, find_board
from microdeploy.project.tools import require_tool
from microdeploy.project.zephyr import find_workspace
from microdeploy.stages.flash import flasher_for
from microdeploy.stages.settings import Settings, resolve_board


@dataclass
class Finding:
    tool: str
    # What is wrong and how to mend it, or nothing.
    problem: str
    required: bool = False
    needed_for: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Check:
    tool: str
    run: Callable[[], object]
    # A board that is flashed can be built and used without its emulator.
    is_optional: bool = False


def examine(
    board_name: str | None, platform: str | None = None, toolchain: str | None = None
) -> list[Finding]:
    """Only what `board_name`, or else the default board, needs is required."""
    board, choices = resolve_board(board=board_name, platform=platform, toolchain=toolchain)
    boards = [board] if board and board_name else [find_board(name) for name in board_names()]
    platform = choices.platform if board_name else platform
    findings: dict[str, Finding] = {}
    for board in boards:
        if platform and platform not in board.platforms:
            continue
        for check in _checks(board, platform or next(iter(board.platforms)), choices.toolchain):
            if check.tool not in findings:
                findings[check.tool] = Finding(check.tool, _problem(check.run))
            finding = findings[check.tool]
            finding.required |= (bool(board_name) or board.is_native) and not check.is_optional
            if board.name not in finding.needed_for:
                finding.needed_for.append(board.name)
    for package in ("tflite-micro", "ai-edge-litert"):
        is_installed = util.find_spec(package.replace("-", "_")) is not None
        problem = "" if is_installed else f"{package} is not installed.\npip install {package}"
        findings[package] = Finding(package, problem, needed_for=["validate"])
    return list(findings.values())


def missing_build_tools(settings: Settings) -> list[str]:
    assert settings.board is not None
    checks = _build_checks(settings.board, settings.platform, settings.choices.toolchain)
    return list(filter(None, (_problem(check.run) for check in checks)))


def missing_device_tools(settings: Settings) -> list[str]:
    """The emulator or the flasher, whichever these settings use."""
    board, choices = settings.board, settings.choices
    assert board is not None
    checks: list[Callable[[], object]] = []
    if settings.emulator:
        checks.append(partial(require_tool, settings.emulator.command[0], f"emulates {board.name}"))
    if not settings.is_emulated and choices.flash is not False:
        flasher = flasher_for(board, settings.platform, choices)
        checks += [flasher.check_tools] if flasher else []
    return list(filter(None, map(_problem, checks)))


def _program(name: str, purpose: str, is_optional: bool = False) -> _Check:
    return _Check(name, partial(require_tool, name, purpose), is_optional)


def _build_checks(board: Board, platform: str, toolchain_name: str | None) -> Iterator[_Check]:
    if platform == "baremetal":
        toolchain = toolchain_for(board, toolchain_name or "gcc")
        parts = [toolchain.name] if toolchain.name != "gcc" else []
        parts += [toolchain.linker[0]] if toolchain.linker[0].endswith("cc") else []
        yield _Check(" with ".join(parts), toolchain.check)
    elif platform == "zephyr":
        yield _Check("Zephyr workspace", find_workspace)
        yield from (_program(name, "builds Zephyr") for name in ("west", "cmake", "ninja"))
    elif board.arduino:
        core = ":".join(board.arduino.fqbn.split(":")[:2])
        yield _Check(f"Arduino core {core}", partial(find_builder, board))


def _checks(board: Board, platform: str, toolchain_name: str | None) -> Iterator[_Check]:
    yield from _build_checks(board, platform, toolchain_name)
    if board.emulator:
        yield _program(board.emulator.command[0], f"emulates {board.name}", board.is_hardware)
    flasher = choose_flasher(board, platform, None, None, None)
    if flasher and flasher.program not in ("copy", "arduino-cli"):
        yield _Check(flasher.program, flasher.check_tools)
        runner = board.zephyr.runner if board.zephyr and flasher.program == "west" else None
        if runner in ("openocd", "pyocd", "nrfutil"):
            yield _program(runner, "west flashes with")


def _problem(check: Callable[[], object]) -> str:
    try:
        check()
    except ToolError as error:
        return str(error)
    return ""
