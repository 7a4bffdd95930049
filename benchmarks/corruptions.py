"""Corrupts each model's generated library in many ways, and counts those that `validate` catches.

python -m benchmarks.corruptions LOG MODEL... [--count 100] [--seed 0]

Run it again to resume. Without models, it prints the table.
"""

import argparse
import json
import logging
import pickle
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import jinja2
import numpy as np

import microdeploy
from kit.corruptions import Corruption, corrupt_code, corrupt_constant
from microdeploy.device.emulator import emulate, emulator_command
from microdeploy.metadata import Metadata
from microdeploy.project.boards import find_board
from microdeploy.report.tables import Table, as_markdown
from microdeploy.validate.own_samples import own_samples
from microdeploy.validate.references import Job, Referee
from microdeploy.validate.samples import random_samples

BOARD = "mps2_an386"
CONSTANTS_IN_TEN = 3
# An inference takes a small part of a second, so more is a hang.
SECONDS = 5
# For the second opinion on what was missed: as many samples as fit in flash, up to a limit.
SAMPLE_BYTES, MOST_SAMPLES = 3_000_000, 400


class Oracle:
    """Tells whether a change can alter a result, by far more samples than `validate` takes."""

    def __init__(self, model: Path, project: Path) -> None:
        self._project = shutil.copytree(project, project.with_name("oracle"))
        metadata = Metadata.from_json((project / "model/metadata.json").read_bytes())
        count = min(SAMPLE_BYTES // sum(port.bytes for port in metadata.inputs), MOST_SAMPLES)
        samples, job = random_samples(metadata.inputs, count // 4, seed=1), Job(model, [], 1)
        with Referee() as referee:
            for seed in (2, 4, 6):
                folder = self._project / "samples"
                samples += own_samples(referee, job, metadata, count // 4, seed, folder)
        data = b"".join(array.tobytes() for sample in samples for array in sample)
        (self._project / "samples.bin").write_bytes(data)
        text = Path(__file__).with_name("digests.c.j2").read_text()
        main = jinja2.Template(text).render(
            name=metadata.name, metadata=metadata, count=len(samples)
        )
        (self._project / "app/main.c").write_text(main)
        makefile = self._project / "Makefile"
        makefile.write_text(makefile.read_text().replace("app/microdeploy_session.c", ""))
        self._sound = self._digests()

    def effect(self, corruption: Corruption) -> str:
        path = self._project / "model/src" / corruption.path.name
        original = path.read_text()
        path.write_text(corruption.text)
        digests = self._digests()
        path.write_text(original)
        if digests == self._sound:
            return "harmless"
        return "missed inside" if digests[4:] == self._sound[4:] else "missed"

    def _digests(self) -> bytes:
        subprocess.run(["make", "--silent"], cwd=self._project, check=True, capture_output=True)
        command = emulator_command(find_board(BOARD), self._project / "build/firmware.elf")
        with emulate(command) as emulation:
            emulation.port.timeout = 120
            return emulation.port.read(8)


def loaded_bytes(deployment: microdeploy.Deployment) -> bytes:
    image = deployment.build().image
    subprocess.run(["arm-none-eabi-objcopy", "-Obinary", image, f"{image}.bin"], check=True)
    return Path(f"{image}.bin").read_bytes()


def verdict(deployment: microdeploy.Deployment, sound: bytes) -> str | None:
    """None for a change that does not build, or that builds to the same firmware."""
    try:
        if loaded_bytes(deployment) == sound:
            return None
    except microdeploy.ToolError:
        return None
    # What fails on the first of its samples fails on all, and an emulated serial port is slow.
    kept = deployment.build().project.path / "samples/samples.npz"
    outcome = judged(deployment, data=kept, samples=1)
    return judged(deployment) if outcome in ("passed", "layers") else outcome


def judged(deployment: microdeploy.Deployment, **options: object) -> str:
    try:
        result = deployment.validate(timeout=SECONDS, **options)
    except (microdeploy.DeviceError, microdeploy.CheckError):
        return "crash or hang"
    if result.damaged_constants:
        return "checksum"
    return "passed" if result else "outputs" if result.mismatches else "layers"


def corrupt(model: Path, numbers: list[int], seed: int, folder: Path, log: Path) -> None:
    deployment = microdeploy.Deployment(model, board=BOARD, out=folder / "project")
    assert deployment.validate()
    sound, oracle = loaded_bytes(deployment), Oracle(model, folder / "project")
    for number in numbers:
        random, outcome = np.random.default_rng([seed, number]), None
        kind = "constant" if number % 10 < CONSTANTS_IN_TEN else "code"
        while outcome is None:
            draw = corrupt_constant if kind == "constant" else corrupt_code
            change = draw(folder / "project/model/src", random)
            original = change.path.read_text()
            change.path.write_text(change.text)
            outcome = verdict(deployment, sound)
            change.path.write_text(original)
        outcome = oracle.effect(change) if outcome == "passed" else outcome
        entry = {"model": model.stem, "number": number, "kind": kind, "outcome": outcome}
        entry |= {"place": f"{change.path.name}:{change.line}", "from": change.before}
        with log.open("a") as file:
            print(json.dumps(entry | {"to": change.after}), file=file)


def table(entries: list[dict]) -> Table:
    groups = {
        name: [x for x in entries if x["model"] == name]
        for name in sorted({x["model"] for x in entries})
    }
    rows = []
    for name, group in {**groups, "All": entries}.items():
        constants = [x["outcome"] for x in group if x["kind"] == "constant"]
        code = Counter(x["outcome"] for x in group if x["kind"] == "code")
        missed = code["missed"] + code["missed inside"]
        harmful = code.total() - code["harmless"]
        by_checksum = constants.count("checksum") + constants.count("crash or hang")
        rows.append(
            [
                *(name, f"{by_checksum} of {len(constants)}", str(code["harmless"])),
                *(f"{harmful - missed} of {harmful}", str(code["layers"]), str(code["missed"])),
            ]
        )
    header = ("Model", "Constants caught", "Harmless code", "Other code caught")
    return Table((*header, "Only by a layer", "Missed, and can alter an output"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    log, answers, ask = arguments.log, {}, Referee.ask

    def remembered(referee, runtime, job):
        """The references' answers do not depend on the firmware."""
        if (key := pickle.dumps((runtime, job))) not in answers:
            answers[key] = ask(referee, runtime, job)
        return answers[key]

    def entries() -> list[dict]:
        return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []

    logging.disable(logging.WARNING)
    for model in arguments.models:
        done = {entry["number"] for entry in entries() if entry["model"] == model.stem}
        if numbers := sorted(set(range(arguments.count)) - done):
            with (
                tempfile.TemporaryDirectory() as folder,
                mock.patch.object(Referee, "ask", remembered),
            ):
                corrupt(model.resolve(), numbers, arguments.seed, Path(folder), log)
    print(as_markdown([table(entries())]))


if __name__ == "__main__":
    main()
