"""A model with its options, and a method for each command."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from microdeploy.api import results
from microdeploy.api.files import (
    DATA_OPTIONS,
    Data,
    PathLike,
    data_file,
    kept_model,
    lending_folder,
    model_file,
)
from microdeploy.api.session import Session
from microdeploy.config.file import Choices
from microdeploy.errors import InputError
from microdeploy.files.saving import save_text
from microdeploy.files.text_files import check_table
from microdeploy.options import Optimize
from microdeploy.project.platform import Project
from microdeploy.report import changes, tables
from microdeploy.report.page import report_page
from microdeploy.report.profile_tables import profile_blocks, profile_csv
from microdeploy.report.sections import report_blocks
from microdeploy.stages import build as firmware
from microdeploy.stages import flash as flashing
from microdeploy.stages import run as running
from microdeploy.stages import tracing
from microdeploy.stages.archiving import write_archive
from microdeploy.stages.compile import held_library
from microdeploy.stages.dependencies import files_behind
from microdeploy.stages.ir_dump import write_ir
from microdeploy.stages.junit import JUnitFile
from microdeploy.stages.profile import profile_model, unfused
from microdeploy.stages.report import report_model
from microdeploy.stages.settings import Settings, resolve_board, resolve_settings
from microdeploy.stages.tune import tune_model
from microdeploy.stages.validate import validate_model
from microdeploy.validate.data_files import read_samples, write_outputs

if TYPE_CHECKING:
    from tvm import IRModule

_log = logging.getLogger(__name__)


class Deployment:
    """A model, and the options that say how and where it runs.

    `model` is a file, the name of a table in `microdeploy.toml`, or a Relax module. `options` are
    that file's keys, which are the commands' flags with underscores. Every method takes them too,
    for that call alone. Each brings the stages before it up to date, and redoes nothing current.
    """

    def __init__(
        self,
        model: "PathLike | IRModule | None" = None,
        *,
        board: PathLike | None = None,
        cpu: str | None = None,
        optimize: Optimize | None = None,
        name: str | None = None,
        out: PathLike | None = None,
        **options: Any,
    ) -> None:
        self._model = kept_model(model)
        named = {"board": board, "cpu": cpu, "optimize": optimize, "name": name, "out": out}
        self._options = _given(named | options)
        # A misspelt option is reported where it was written.
        check_table(Choices, _plain_choices(self._options), Path("options"))

    def compile(
        self,
        *,
        format: Literal["library", "mlf"] = "library",
        dump_ir: PathLike | None = None,
        **options: Any,
    ) -> results.Library:
        """Write the C library, which needs no C compiler. For `mlf`, `out` names a .tar file."""
        with self._settings(options | {"format": format}, needs_board=False) as settings:
            if dump_ir:
                write_ir(settings, Path(dump_ir))
            with held_library(settings, settings.out) as library:
                package = firmware.package_library(library, settings)
                archive = settings.archive and write_archive(library, settings.archive)
            metadata = library.metadata
            made_from = files_behind(settings)
        return results.Library(
            path=library.path,
            name=metadata.name,
            cpu=metadata.cpu,
            ram_bytes=metadata.memory.ram_bytes,
            constants_bytes=metadata.memory.constants_bytes,
            sources=tuple(library.path / source for source in library.sources),
            # What was lent from memory is gone by now.
            made_from=tuple(path for path in made_from if path.is_file()),
            package=package,
            archive=archive,
            metadata=metadata.as_dict(),
        )

    def generate(self, **options: Any) -> results.Project:
        """Write a board project that builds without microdeploy."""
        with self._settings(options) as settings:
            return _project(firmware.generate_project(settings), settings)

    def build(self, **options: Any) -> results.Firmware:
        """Build the board's firmware."""
        with self._settings(options) as settings:
            built = firmware.build_firmware(settings)
        board, footprint = built.project.board, built.footprint
        return results.Firmware(
            image=built.image,
            project=_project(built.project, settings),
            flash_bytes=footprint.flash_bytes if footprint else None,
            ram_bytes=footprint.ram_bytes if footprint else None,
            available_flash_bytes=board.flash.size if board.flash else None,
            available_ram_bytes=board.ram.size if board.ram else None,
        )

    def flash(
        self,
        *,
        image: PathLike | None = None,
        dry_run: bool = False,
        timeout: float | None = None,
        **options: Any,
    ) -> results.Flashed:
        """Put the firmware, or else the ELF file `image`, on the board within `timeout` seconds."""
        if not image:
            with self._device_settings(options) as settings:
                return flashing.flash_model(settings, dry_run, timeout)
        board, choices = resolve_board(**_plain_choices(self._options | _given(options)))
        if board is None:
            raise InputError("--image needs the board to put it on.", "Name it with --board.")
        return flashing.flash_file(Path(image), board, choices, dry_run, timeout)

    @contextmanager
    def open_session(self, **options: Any) -> Iterator[Session]:
        """For a `with` block: start the emulator, or reach the board and flash it if need be."""
        with self._device_settings(options) as settings:
            built = firmware.build_firmware(settings)
            with running.open_session(built, settings) as connection:
                session = Session(connection, built.project.board.name, built.project.metadata)
                try:
                    yield session
                finally:
                    session._connection = None

    def run(
        self,
        *inputs: Data,
        output: PathLike | None = None,
        dump_tensors: PathLike | None = None,
        **options: Any,
    ) -> results.Inferences:
        """Run samples in order, in a session of their own. Each argument is as one `--input`."""
        if not inputs:
            raise InputError("`run` was given no input.", "Give it arrays or data files.")
        with self._device_settings(options) as settings, lending_folder() as folder:
            files = [data_file(data, folder / f"input{at}") for at, data in enumerate(inputs)]
            built = firmware.build_firmware(settings, tracing.TRACING if dump_tensors else None)
            metadata = built.project.metadata
            given = read_samples(files, metadata.inputs)
            if dump_tensors:
                samples, traces = tracing.trace_samples(built, settings, given)
                tracing.save_tensors(Path(dump_tensors), traces, metadata.functions)
            else:
                samples = running.run_samples(built, settings, given)
        if output:
            write_outputs(Path(output), samples, [port.name for port in metadata.outputs])
        return results.Inferences(
            board=built.project.board.name,
            outputs=results.tensor_infos(metadata.outputs),
            samples=samples,
            metadata=metadata.as_dict(),
        )

    def validate(
        self,
        *,
        samples: int | None = None,
        data: Data | None = None,
        labels: Data | None = None,
        seed: int = 0,
        per_layer: bool = False,
        save_golden: PathLike | None = None,
        junit: PathLike | None = None,
        **options: Any,
    ) -> results.Validation:
        """Compare the board with an independent reference. The result is false if they differ."""
        _require_at_least(0, seed=seed)
        options |= {"samples": samples, "data": data, "labels": labels}
        with JUnitFile(_path(junit)) as record, self._device_settings(options) as settings:
            record.begin(settings)
            validation = validate_model(settings, seed, _path(save_golden), per_layer)
            record.finish(validation)
        return validation

    def profile(
        self,
        *,
        data: Data | None = None,
        fuse: bool = True,
        csv: PathLike | None = None,
        **options: Any,
    ) -> results.Profile:
        """Measure each function on the board, on the first sample of `data` or a random one."""
        with self._device_settings(options | {"data": data}) as settings:
            profile = profile_model(settings if fuse else unfused(settings))
        if csv:
            save_text(Path(csv), profile_csv(profile))
        return results.Profile(
            board=profile.board,
            unit=profile.unit,
            method=profile.method,
            total=profile.total,
            estimated_cycles=profile.estimated_cycles,
            stack_bytes=profile.stack_bytes,
            functions=profile.functions,
            document=profile.document(settings.choices.clock),
            text=tables.as_text(profile_blocks(profile, settings.choices.clock)),
        )

    def report(
        self,
        *,
        html: PathLike | None = None,
        compare: PathLike | None = None,
        max_ram: int | str | None = None,
        max_flash: int | str | None = None,
        **options: Any,
    ) -> results.Report:
        """Describe each function and the memory. Budgets given here never change the plan."""
        limits = check_table(Choices, {"max_ram": max_ram, "max_flash": max_flash}, Path("options"))
        with ExitStack() as lent:
            settings = lent.enter_context(self._settings(options, needs_board=False))
            if settings.board:
                settings = lent.enter_context(self._settings(options))
            # First, since it may be the very metadata.json that compiling replaces.
            old = changes.read_figures(Path(compare)) if compare else None
            document = report_model(settings, limits.max_ram, limits.max_flash)
        clock, comparison = settings.choices.clock, []
        as_json = document.as_dict()
        if compare and old:
            changed = changes.compare_figures(old, changes.figures_of(document))
            as_json["changes"] = [asdict(change) for change in changed]
            comparison = changes.change_blocks(changed, document.name, Path(compare))
        if html:
            save_text(Path(html), report_page(document, clock, comparison))
            _log.info("Wrote %s", html)
        blocks = comparison or report_blocks(document, clock)
        return results.Report(
            warnings=tuple(document.warnings),
            failures=tuple(document.failures),
            document=as_json,
            text=tables.as_text(blocks),
            markdown=tables.as_markdown([*blocks, *document.warnings, *document.failures]),
        )

    def tune(
        self, *, top: int | None = None, budget: float | None = None, **options: Any
    ) -> results.Tuning:
        """Measure kernel variants for the `top` hottest workloads, for about `budget` seconds."""
        _require_at_least(1, top=top)
        with self._device_settings(options) as settings:
            return tune_model(settings, top, budget)

    @contextmanager
    def _settings(self, options: dict[str, Any], needs_board: bool = True) -> Iterator[Settings]:
        flags = self._options | _given(options)
        with lending_folder() as folder:
            for key in flags.keys() & DATA_OPTIONS:
                flags[key] = data_file(flags[key], folder / key)
            yield self._resolve(model_file(self._model, folder), flags, needs_board)

    def _device_settings(self, options: dict[str, Any]) -> AbstractContextManager[Settings]:
        """For a call that goes on to use the board."""
        return self._settings(options)

    def _resolve(self, model: str | None, flags: dict[str, Any], needs_board: bool) -> Settings:
        return resolve_settings(model, needs_board=needs_board, **flags)


def _given(options: dict[str, Any]) -> dict[str, Any]:
    """None leaves an option to the constructor, the file or its default."""
    given = {key: value for key, value in options.items() if value is not None}
    if isinstance(given.get("board"), os.PathLike):
        given["board"] = os.fspath(given["board"])
    return given


def _plain_choices(options: dict[str, Any]) -> dict[str, Any]:
    """Those that `Choices` takes as they are. Data may still be an array, and not yet a file."""
    return {key: options[key] for key in options.keys() - {"name", *DATA_OPTIONS}}


def _path(path: PathLike | None) -> Path | None:
    return Path(path) if path else None


def _require_at_least(lowest: int, **numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < lowest:
            raise InputError(f"`{name}` is {number}, and must be at least {lowest}.")


def _project(project: Project, settings: Settings) -> results.Project:
    return results.Project(
        path=project.path,
        board=project.board.name,
        platform=settings.platform,
        metadata=project.metadata.as_dict(),
    )
