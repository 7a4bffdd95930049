"""Damages small models, and checks that each is refused with its cause or gives right results.

    python -m benchmarks.mutate_models --count 5000

The same command resumes a run. A case is a function of its number, so `--first N --count 1` with
another `--out` repeats one.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from kit.damaged_models import FAULTS, Examiner
from kit.mutations import mutate
from kit.seed_models import SEEDS, flags_for
from microdeploy.validate.references import RUNTIMES


def _end_after(cpu_seconds: float) -> None:
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)


def serve(connection: Connection, folder: Path, seen: set[str]) -> None:
    os.setpgid(0, 0)
    examiner = Examiner(folder, seen, _end_after)
    with suppress(EOFError):
        while True:
            connection.send(examiner.examine(*connection.recv()))


class Worker:
    """A fork with TVM and the references loaded, which is replaced when a case kills it."""

    def __init__(self, folder: Path, seen: set[str]) -> None:
        self.folder, self.seen = folder, seen
        self.start()

    def start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.pid = os.fork()
        if not self.pid:
            self.connection.close()
            try:
                serve(theirs, self.folder, self.seen)
            except BaseException:
                traceback.print_exc()
            finally:
                os.killpg(os.getpid(), signal.SIGKILL)
        theirs.close()

    def stop(self) -> None:
        """With the process in which it runs the references."""
        with suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)

    def examine(self, *case: Any) -> tuple[str, str, str]:
        self.connection.send(case)
        # The references' process keeps the pipe open, so its end does not show a crash.
        while not self.connection.poll(0.2):
            if os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
        else:
            with suppress(EOFError):
                outcome, said, key = self.connection.recv()
                self.seen.add(key)
                return outcome, said, key
        self.stop()
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.start()
        return "hang" if status == -signal.SIGPROF else "crash", f"status {status}", ""


def run_cases(numbers: list[int], arguments: argparse.Namespace, rows: dict[int, Any]) -> None:
    with tempfile.TemporaryDirectory() as scratch, (arguments.out / "log.jsonl").open("a") as log:
        folder = Path(scratch)
        seeds = {name: save(folder / name).read_bytes() for name, save in SEEDS.items()}
        for runtime in (*RUNTIMES["tflite"], *RUNTIMES["onnx"]):
            importlib.import_module(runtime.module)
        for module in ("compiler", "frontend.onnx.importer", "frontend.tflite.importer"):
            importlib.import_module(f"microdeploy.{module}")
        worker = Worker(folder, {row["code"] for row in rows.values()})
        try:
            for number in numbers:
                chance = random.Random(number)
                suffix = ".onnx" if number % 5 in (1, 3) else ".tflite"
                name = chance.choice([name for name in seeds if name.endswith(suffix)])
                data, change = mutate(seeds[name], chance)
                model, validate = folder / f"model{suffix}", number % arguments.validate_every == 0
                model.write_bytes(data)
                outcome, said, code = worker.examine(model, flags_for(name), validate)
                if outcome in FAULTS:
                    (arguments.out / f"{number}{suffix}").write_bytes(data)
                    print(f"{number}: {name}, {change}: {outcome}", flush=True)
                row = {"case": number, "seed": name, "change": change, "outcome": outcome}
                rows[number] = row | {"code": code, "said": said}
                print(json.dumps(rows[number]), file=log, flush=True)
        finally:
            worker.stop()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--validate-every", type=int, default=97, metavar="N")
    parser.add_argument("--retry", action="store_true", help="run the log's faults again")
    parser.add_argument("--out", type=Path, default=Path("build/mutations"), help="faults, log")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    log = arguments.out / "log.jsonl"
    lines = log.read_text().splitlines() if log.exists() else []
    rows = {row["case"]: row for row in map(json.loads, lines)}
    if arguments.retry:
        rows = {number: row for number, row in rows.items() if row["outcome"] not in FAULTS}
    numbers = range(arguments.first, arguments.first + arguments.count)
    if waiting := [number for number in numbers if number not in rows]:
        run_cases(waiting, arguments, rows)
    outcomes = Counter(rows[number]["outcome"] for number in numbers)
    for outcome in [*sorted(outcomes.keys() - FAULTS), *FAULTS]:
        print(f"{outcomes[outcome]:6}  {outcome}")
    return int(any(outcomes[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
