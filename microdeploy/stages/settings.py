"""Merges flags, `microdeploy.toml` and defaults into what a stage needs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from microdeploy.cpus import Cpu, find_cpu
from microdeploy.errors import InputError, suggestion
from microdeploy.names import library_name
from microdeploy.options import CompileOptions
from microdeploy.project.boards import Board, find_board
from microdeploy.project.platform import APPS
from microdeploy.project.platforms import PLATFORMS
from microdeploy.stages.config import FILE_NAME, Choices, Config, find_config, read_config
from microdeploy.text_files import check_table


@dataclass(frozen=True)
class Settings:
    model: Path
    options: CompileOptions
    # None when only a library is wanted, for a CPU.
    board: Board | None
    platform: str
    app: str
    out: Path
    # All that was asked for, in flags or in the file.
    choices: Choices


def resolve_settings(
    model: str | Path | None, *, needs_board: bool, name: str | None = None, **flags: Any
) -> Settings:
    """`flags` are fields of `Choices`, and win over the file."""
    config_path = find_config(Path.cwd())
    config = read_config(config_path) if config_path else Config()
    root = Path(os.path.relpath(config_path.parent)) if config_path else Path()
    table_name, model_path = _select_model(model, config, root)
    from_flags = check_table(Choices, flags, Path("options")).given(Path())
    layers = [config, *([config.models[table_name]] if table_name else [])]
    values: dict[str, Any] = {}
    for layer in [*(table.given(root) for table in layers), from_flags]:
        # A board brings its own CPU, and a CPU alone asks for no board.
        if "board" in layer:
            values.pop("cpu", None)
        if "cpu" in layer and not needs_board:
            values.pop("board", None)
        values |= layer
    choices = Choices(**values)
    board_name = choices.board or ("host" if needs_board else None)
    board = find_board(board_name) if board_name else None
    options = CompileOptions(
        name=library_name(name or table_name or model_path.stem),
        cpu=_cpu(choices.cpu, board),
        optimize=choices.optimize or "speed",
        input_shapes=tuple(sorted((choices.input_shape or {}).items())),
        separate_io=bool(choices.separate_io),
        max_ram=choices.max_ram,
        max_flash=choices.max_flash,
    )
    platform = _one_of("platform", choices.platform or "baremetal", PLATFORMS)
    target = f"{board.name}-{platform}" if board and needs_board else options.cpu.name
    default_out = (root if table_name else Path()) / "build" / options.name / target
    app = _one_of("app", choices.app or "host-driven", APPS)
    return Settings(model_path, options, board, platform, app, choices.out or default_out, choices)


def _select_model(model: str | Path | None, config: Config, root: Path) -> tuple[str | None, Path]:
    """The name of the model's own table, if it has one, and its file."""
    paths = {name: root / table.path for name, table in config.models.items()}
    if model is None:
        if len(paths) == 1:
            return next(iter(paths.items()))
        if paths:
            raise InputError(f"{FILE_NAME} has several models.", f"Name one: {', '.join(paths)}.")
        hint = f"Name a model file, or write a {FILE_NAME} with `microdeploy init MODEL`."
        raise InputError("No model was given.", hint)
    if str(model) in paths and not Path(model).is_file():
        return str(model), paths[str(model)]
    owners = [name for name, path in paths.items() if path.resolve() == Path(model).resolve()]
    return (owners[0] if len(owners) == 1 else None), Path(model)


def _cpu(name: str | None, board: Board | None) -> Cpu:
    if board is None:
        return find_cpu(name or "generic")
    own, cpu = find_cpu(board.cpu), find_cpu(name or board.cpu)
    same_kind = cpu.architecture == own.architecture and cpu.name[:4] == own.name[:4]
    if cpu.name != "generic" and not (same_kind and cpu.features <= own.features):
        raise InputError(
            f"Code for {cpu.name} does not run on {board.name}, whose CPU is {own.name}.",
            "Leave out --cpu, or choose another board with --board.",
        )
    return cpu


def _one_of(what: str, name: str, known: dict[str, Any]) -> str:
    if name not in known:
        hint = f"{suggestion(name, known)}The choices are: {', '.join(known)}."
        raise InputError(f"Unknown {what} '{name}'.", hint)
    return name
