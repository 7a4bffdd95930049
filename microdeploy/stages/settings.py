"""Merges flags, `microdeploy.toml` and defaults into what a stage needs."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from microdeploy.config.file import FILE_NAME, Choices, Config, find_config, read_config
from microdeploy.cpus import Cpu, find_cpu
from microdeploy.errors import InputError, suggestion
from microdeploy.files.text_files import check_table
from microdeploy.names import identifier, library_name
from microdeploy.options import CompileOptions
from microdeploy.plugin.loading import load_plugins
from microdeploy.project.boards import Board, Emulator, find_board, locate_board, sdk_board
from microdeploy.project.mlperf_tiny import ENERGY_BAUD, check_energy_mode
from microdeploy.project.platform import APPS, FirmwareOptions
from microdeploy.project.platforms import PLATFORMS
from microdeploy.project.pools import resolve_pools
from microdeploy.shrink.quantizing import quantized_model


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
    # The user's own file, where `model` is one that was made from it.
    source: Path | None = None
    # Where the library goes as a Model Library Format archive, if one is wanted.
    archive: Path | None = None

    @property
    def firmware(self) -> FirmwareOptions:
        choices = self.choices
        return FirmwareOptions(choices.toolchain, choices.benchmark, bool(choices.energy))

    @property
    def is_emulated(self) -> bool:
        """Whether running it starts a process on this computer, and opens no port of the user's."""
        assert self.board is not None
        return bool(self.choices.emulate) or not (self.board.is_hardware or self.choices.port)

    @property
    def emulator(self) -> Emulator | None:
        return self.board.emulator if self.board and self.is_emulated else None


def resolve_settings(
    model: str | Path | None,
    *,
    needs_board: bool,
    name: str | None = None,
    format: str = "library",
    **flags: Any,
) -> Settings:
    """`flags` are fields of `Choices`, and win over the file."""
    config_path = find_config(Path.cwd())
    config = read_config(config_path) if config_path else Config()
    root = Path(os.path.relpath(config_path.parent)) if config_path else Path()
    table_name, model_path = _select_model(model, config, root)
    from_flags = check_table(Choices, flags, Path("options")).given(Path())
    is_mlf = _one_of("format", format.lower(), dict.fromkeys(("library", "mlf"))) == "mlf"
    archive = from_flags.pop("out", None) if is_mlf else None
    if archive and (archive.suffix.lower() != ".tar" or archive.is_dir()):
        raise InputError(f"--format mlf writes one file, and {archive} is not like FILE.tar.")
    layers = [config, *([config.models[table_name]] if table_name else [])]
    choices = _merge([*(table.given(root) for table in layers), from_flags], needs_board)
    board_name = choices.board or ("host" if needs_board else None)
    app = _one_of("app", choices.app or "host-driven", APPS)
    folders = [Path(), root] if "board" in from_flags else [root]
    board, platform = _target(board_name, folders, choices, app, needs_board)
    pools = board.pools if board and choices.pools is None else choices.pools or {}
    module = identifier(name or table_name or "") or "default"
    options = CompileOptions(
        name=library_name(name or table_name or model_path.stem),
        cpu=_cpu(choices.cpu, board),
        optimize=choices.optimize or "speed",
        input_shapes=tuple(sorted((choices.input_shape or {}).items())),
        # MLPerf Tiny's runner loads an input once, for many runs.
        separate_io=bool(choices.separate_io) or app == "mlperf-tiny",
        max_ram=choices.max_ram,
        max_flash=choices.max_flash,
        pools=resolve_pools(pools, board.memory if board else {}),
        constants_section=choices.constants_section or (board.constants_section if board else None),
        microtvm_module=module if is_mlf or choices.microtvm_api else None,
        plugins=load_plugins(choices.plugins or ()),
    )
    target = f"{board.name}-{platform}" if board and needs_board else options.cpu.name
    default_out = (root if table_name else Path()) / "build" / options.name / target
    out = choices.out or default_out
    if is_mlf:
        out = (choices.out or default_out.parent) / "mlf"
        archive = archive or out / f"{options.name}.tar"
    source = model_path
    if choices.quantize:
        model_path = quantized_model(model_path, choices.quantize, options, out)
    return Settings(model_path, options, board, platform, app, out, choices, source, archive)


def resolve_board(**flags: Any) -> tuple[Board | None, Choices]:
    """For commands that take no model."""
    config_path = find_config(Path.cwd())
    root = config_path.parent if config_path else Path()
    shared = read_config(config_path).given(root) if config_path else {}
    from_flags = check_table(Choices, flags, Path("options")).given(Path())
    choices = _merge([shared, from_flags], needs_board=True)
    app = choices.app or "host-driven"
    return _target(choices.board, [Path(), root], choices, app, True)[0], choices


def _merge(layers: list[dict[str, Any]], needs_board: bool) -> Choices:
    values: dict[str, Any] = {}
    for layer in layers:
        # A board brings its own CPU, and a CPU alone asks for no board.
        if "board" in layer:
            values.pop("cpu", None)
        if "cpu" in layer and not needs_board:
            values.pop("board", None)
        # The way to reach one board does not go with another.
        if (
            "board" in layer
            and layer["board"].lower() != values.get("board", layer["board"]).lower()
        ):
            for key in ("port", "baud", "probe", "runner"):
                values.pop(key, None)
        values |= layer
    return Choices(**values)


def _target(
    name: str | None, folders: list[Path], choices: Choices, app: str, needs_board: bool
) -> tuple[Board | None, str]:
    """The board as its platform sees it, and that platform."""
    platform = choices.platform and _one_of("platform", choices.platform, PLATFORMS)
    if name is None:
        return None, platform or "baremetal"
    is_sdk_name = platform in ("zephyr", "arduino") and not name.lower().endswith(".toml")
    if is_sdk_name and platform and choices.cpu and not locate_board(name, folders):
        board = sdk_board(name, platform, choices.cpu)
    else:
        board = find_board(name, folders)
    if not needs_board:
        return board, platform or "baremetal"
    platform = platform or next(iter(board.platforms))
    board = board.on_platform(platform)
    if choices.toolchain not in (None, "gcc") and platform != "baremetal":
        raise InputError(f"--toolchain is for bare metal: {platform} chooses its own compiler.")
    if choices.emulate and not (board.emulator or board.is_native):
        raise InputError(f"{board.name} has no emulator.", "`microdeploy boards` shows which do.")
    if choices.energy:
        check_energy_mode(board, platform, app)
    baud = choices.baud or (ENERGY_BAUD if choices.energy else board.serial.baud)
    return board.at_baud(baud), platform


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
    if not os.path.lexists(model) and not Path(model).suffix and paths:
        hint = f"{suggestion(str(model), paths)}Its models are: {', '.join(paths)}."
        raise InputError(f"'{model}' is neither a file nor a model in {FILE_NAME}.", hint)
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
            "Leave out --cpu, or give a --board with that CPU: `microdeploy boards` lists them.",
        )
    return cpu


def _one_of(what: str, name: str, known: dict[str, Any]) -> str:
    if name not in known:
        hint = f"{suggestion(name, known)}The choices are: {', '.join(known)}."
        raise InputError(f"Unknown {what} '{name}'.", hint)
    return name
