"""Firmware to a running device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from microdeploy.device.emulator import emulate, emulator_command
from microdeploy.device.link import FaultError, Link
from microdeploy.device.session import DEFAULT_TIMEOUT, Session
from microdeploy.device.symbols import function_at
from microdeploy.errors import InputError
from microdeploy.progress import working_on
from microdeploy.stages.firmware import Firmware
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
        with emulate(
            [*emulator_command(project.board, firmware.image), *emulator_arguments]
        ) as emulation:
            yield Session(Link(emulation.port, emulation.check_alive), project.metadata, timeout)
    except FaultError as fault:
        function = function_at(firmware.image, fault.address)
        raise FaultError(
            fault.cause, fault.address, f", in {function}" if function else ""
        ) from fault


def run_samples(firmware: Firmware, settings: Settings, samples: list[Sample]) -> list[Sample]:
    """In order, so that a model's state carries from each sample to the next."""
    results = []
    running = f"Running on {firmware.project.board.name}"
    with working_on(running) as update, open_session(firmware, settings) as session:
        for number, sample in enumerate(samples, 1):
            update(f"{running}: sample {number} of {len(samples)}")
            results.append(session.run(sample))
    return results
