"""Tuning logs: one JSON object a line, each a measurement of one kernel on one workload."""

import logging
from pathlib import Path

import pydantic

from microdeploy.errors import InputError
from microdeploy.files.saving import cannot_write, save_bytes
from microdeploy.files.text_files import read_text
from microdeploy.metadata import Metadata

FORMAT_VERSION = 1
# No emulator models a flash cache, so a kernel must win clearly to displace one measured before it.
_LEAST_GAIN = 0.01

_log = logging.getLogger(__name__)


class Measurement(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    cpu: str
    workload: str
    kernel: str
    board: str
    unit: str
    # For one layer. Absent if the kernel gave a wrong result or did not fit.
    count: int | None = None
    rejected: str | None = None


def read_log(path: Path) -> list[Measurement]:
    measurements = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        text = line.strip()
        # An interrupted run can leave a line without its end.
        if not text or text.startswith("#") or (text.startswith("{") and not text.endswith("}")):
            continue
        try:
            measurements.append(Measurement.model_validate_json(text))
        except pydantic.ValidationError as error:
            hint = "A tuning log is what `microdeploy tune` writes."
            raise InputError(f"{path}, line {number}, is not a measurement.", hint) from error
        if measurements[-1].format_version > FORMAT_VERSION:
            raise InputError(f"{path} was written by a newer microdeploy.", "Upgrade microdeploy.")
    return measurements


def append_to_log(path: Path, measurements: list[Measurement]) -> None:
    earlier = read_text(path).splitlines() if path.exists() else []
    whole = "".join(f"{line}\n" for line in earlier).encode()
    if not path.exists() or path.read_bytes() != whole:
        # An editor saved it in another encoding, or an interruption cut its last line.
        save_bytes(path, whole)
    try:
        with path.open("a", encoding="utf-8", newline="\n") as file:
            file.writelines(f"{item.model_dump_json(exclude_none=True)}\n" for item in measurements)
    except OSError as error:
        raise cannot_write(path, error) from error


def best_kernels(measurements: list[Measurement], cpu: str) -> dict[str, Measurement]:
    """By workload. Counts compare only on one board, so the last board measured decides."""
    own = [item for item in measurements if item.cpu == cpu]
    wrong = {(item.workload, item.kernel) for item in own if item.rejected}
    scales = {item.workload: (item.board, item.unit) for item in own}
    best: dict[str, Measurement] = {}
    for item in own:
        is_comparable = (item.board, item.unit) == scales[item.workload]
        if item.count is None or not is_comparable or (item.workload, item.kernel) in wrong:
            continue
        rival = best.setdefault(item.workload, item).count or 0
        if item.count < rival * (1 - _LEAST_GAIN):
            best[item.workload] = item
    return best


def announce_choices(metadata: Metadata, choices: dict[str, str], path: Path) -> None:
    """`choices` has the kernel that the log at `path` prefers for each workload."""
    tuned = [entry for entry in metadata.functions if entry.workload in choices]
    for entry in tuned:
        wanted = choices[entry.workload]
        if entry.kernel == wanted:
            _log.info("Tuned: %s uses %s", entry.name, wanted)
        else:
            _log.warning(
                f"{entry.name} keeps {entry.kernel}: {wanted}, which {path} chose, no longer "
                "exists or cannot be used here. Run `microdeploy tune` on a new log."
            )
    if not tuned:
        _log.warning("%s has no measurement of this model's layers on %s.", path, metadata.cpu)
