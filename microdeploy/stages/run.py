"""Firmware to a running device."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from microdeploy.device.connecting import connect
from microdeploy.device.emulator import emulate, emulator_command
from microdeploy.device.image import function_at
from microdeploy.device.line_errors import BaudError, NoPortError, SilenceError, StaleFirmwareError
from microdeploy.device.link import FaultError, Link
from microdeploy.device.ports import find_port
from microdeploy.device.session import DEFAULT_TIMEOUT, Session
from microdeploy.errors import DeviceError, InputError, ToolError
from microdeploy.metadata import Metadata
from microdeploy.progress import working_on
from microdeploy.project.platform import Project
from microdeploy.stages.build import Firmware, held_firmware
from microdeploy.stages.flash import changed_since_flashing, flasher_for, put_on_board
from microdeploy.stages.settings import Settings
from microdeploy.validate.samples import Sample


@contextmanager
def open_session(
    firmware: Firmware, settings: Settings, emulator_arguments: Sequence[str] = ()
) -> Iterator[Session]:
    project = firmware.project
    if project.app != "host-driven":
        raise InputError(
            f"The {project.app} application takes no inputs over serial.", "Use --app host-driven."
        )
    timeout = settings.choices.timeout or DEFAULT_TIMEOUT
    try:
        with ExitStack() as cleanup:
            with held_firmware(firmware, settings):
                if settings.is_emulated:
                    command = emulator_command(project.board, firmware.image)
                    emulation = cleanup.enter_context(emulate([*command, *emulator_arguments]))
                    link = Link(emulation.port, emulation.check_alive)
                    session = Session(link, _served(project), timeout)
                else:
                    session = _reach_board(firmware, settings, timeout, cleanup)
            yield session
    except FaultError as fault:
        function = function_at(firmware.image, fault.address)
        raise FaultError(
            fault.cause, fault.address, f", in {function}" if function else ""
        ) from fault


def _served(project: Project) -> Metadata:
    """As the device must announce it."""
    return project.metadata.model_copy(update={"model_hash": project.firmware_hash})


def _reach_board(
    firmware: Firmware, settings: Settings, timeout: float, cleanup: ExitStack
) -> Session:
    """Flashes the board only if it does not already answer with this firmware."""
    board, choices = firmware.project.board, settings.choices

    def locate() -> str:
        return choices.port or find_port(board, choices.probe)

    reach = partial(connect, locate, board.serial.baud, _served(firmware.project), timeout, cleanup)
    flasher = None if choices.flash is False else flasher_for(board, settings.platform, choices)
    if flasher is None:
        return reach()
    try:
        if not changed_since_flashing(firmware.image):
            return reach()
        reason = DeviceError("The firmware has changed since it was flashed.", "Or use --no-flash.")
    except (NoPortError, SilenceError, BaudError, StaleFirmwareError, FaultError) as error:
        reason = error
    try:
        flasher.check_tools()
        flasher.locate()
        put_on_board(flasher, firmware.image)
    except (DeviceError, ToolError) as error:
        hints = "\n".join(dict.fromkeys(filter(None, (error.hint, reason.hint))))
        raise DeviceError(f"{reason.message}\nFlashing failed: {error.message}", hints) from error
    return reach(was_flashed=True)


def run_samples(firmware: Firmware, settings: Settings, samples: list[Sample]) -> list[Sample]:
    """In order, so that a model's state carries from each sample to the next."""
    results = []
    running = f"Running on {firmware.project.board.name}"
    with working_on(running) as update, open_session(firmware, settings) as session:
        for number, sample in enumerate(samples, 1):
            update(f"{running}: sample {number} of {len(samples)}")
            results.append(session.run(sample))
    return results
