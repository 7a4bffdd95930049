"""Damages small models, and checks that each is refused with a reason or compiles to sound C.

    python -m benchmarks.mutate_models --count 5000

A case is a function of its number, so `--first N --count 1` repeats one.
"""

import argparse
import io
import json
import multiprocessing
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path

from kit.bounds import out_of_bounds
from kit.mutations import mutate
from kit.seed_models import SEEDS
from microdeploy import cli

CPU_SECONDS = 20
MEMORY_BYTES = 8 * 2**30
TUNED_CPUS = ("cortex-m4", "cortex-m55", "cortex-m0", "rv32imac")
FAULTS = ("traceback", "crash", "hang", "bad C", "validate failed")


def command(*arguments: object) -> tuple[int, str]:
    said = io.StringIO()
    with redirect_stdout(said), redirect_stderr(said):
        return cli.run([*map(str, arguments), "-v"]), said.getvalue()


def examine(model: Path, library: Path, seen: set[int], validate: bool) -> tuple[str, str]:
    """The outcome, and what was said. C that an earlier case gave is not run again."""
    shutil.rmtree(library, ignore_errors=True)
    # AddressSanitizer maps terabytes, so only the compiler is held to a limit.
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, resource.RLIM_INFINITY))
    status, said = command("compile", model, "--cpu", "generic", "--name", "net", "-o", library)
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)
    if status:
        return ("refused" if status == 2 else "traceback"), said
    code = "".join((library / "src" / name).read_text() for name in ("net.c", "net_layers.c"))
    metadata = json.loads((library / "metadata.json").read_text())
    shapes = [(a["shape"], a["dtype"]) for f in metadata["functions"] for a in f["arguments"]]
    key = hash(re.sub(r"(?s)/\*.*?\*/", "", code) + str(shapes))
    if key in seen:
        return "compiled to C seen before", ""
    seen.add(key)
    if complaint := out_of_bounds(library):
        return "bad C", complaint
    cpu = TUNED_CPUS[len(seen) % len(TUNED_CPUS)]
    shutil.rmtree(library)
    status, said = command("compile", model, "--cpu", cpu, "-o", library)
    if status:
        return "traceback", said
    if not validate:
        return "compiled", ""
    status, said = command(
        "validate", model, "--board=host", "--samples=1", "--timeout=5", "-o", library.parent / "v"
    )
    return "validate failed" if "unexpectedly" in said else f"validated, status {status}", said


def serve(connection: Connection, library: Path, seen: set[int]) -> None:
    while True:
        model, validate = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        connection.send((examine(model, library, seen, validate), seen))


class Worker:
    """A fork with TVM loaded, which is replaced when a case kills it."""

    def __init__(self, library: Path, seen: set[int]) -> None:
        self.library, self.seen = library, seen
        self.start()

    def start(self) -> None:
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("fork").Process(
            target=serve, args=(theirs, self.library, self.seen), daemon=True
        )
        self.process.start()
        theirs.close()

    def examine(self, model: Path, validate: bool) -> tuple[str, str]:
        self.connection.send((model, validate))
        try:
            result, self.seen = self.connection.recv()
        except EOFError:
            self.process.join()
            status = self.process.exitcode
            self.start()
            return "hang" if status == -signal.SIGPROF else "crash", f"status {status}"
        return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--validate-every", type=int, default=4, metavar="N")
    parser.add_argument("--out", type=Path, default=Path("build/mutations"), help="faults, log")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch, (arguments.out / "log.jsonl").open("w") as log:
        folder = Path(scratch)
        seeds = {name: save(folder / name).read_bytes() for name, save in SEEDS.items()}
        seen: set[int] = set()
        for name in ("classifier.tflite", "conv.onnx"):
            assert examine(folder / name, folder / "library", seen, False)[0] == "compiled"
        worker = Worker(folder / "library", seen)
        for number in range(arguments.first, arguments.first + arguments.count):
            chance = random.Random(number)
            suffix = ".onnx" if number % 5 in (1, 3) else ".tflite"
            name = chance.choice([name for name in seeds if name.endswith(suffix)])
            data, change = mutate(seeds[name], chance)
            model = folder / f"model{suffix}"
            model.write_bytes(data)
            outcome, said = worker.examine(model, number % arguments.validate_every == 0)
            outcomes[outcome] += 1
            print(json.dumps([number, name, change, outcome, said]), file=log, flush=True)
            if outcome in FAULTS or outcome == "validated, status 1":
                print(f"{number}: {name}, {change}: {outcome}", flush=True)
                (arguments.out / f"{number}{suffix}").write_bytes(data)
    worker.process.kill()
    worker.process.join()
    for outcome, count in outcomes.most_common():
        print(f"{count:6}  {outcome}")
    return int(any(outcomes[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
