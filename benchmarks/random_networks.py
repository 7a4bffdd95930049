"""Compares random networks with an outside reference, on the host and under QEMU.

python -m benchmarks.random_networks run LOG --seed 1 --graphs 2000
python -m benchmarks.random_networks summary LOG
python -m benchmarks.random_networks shrink LOG LINE
"""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import click

# Graphs that are linked into one program, and graphs that are drawn at once.
BATCH, CHUNK = 25, 250
# Each batch runs on the host, and every third one on the next of these too.
TUNED_CPUS = (
    *("cortex-m4", "cortex-m55", "cortex-m0", "cortex-m4", "cortex-m3", "cortex-m55", "cortex-m4"),
    *("rv32imac", "cortex-m4", "cortex-m55", "cortex-m7", "rv64imac", "cortex-m33"),
)
OUTCOMES = ("equal", "fault", "refused", "skipped")
LOG = click.argument("log", type=click.Path(path_type=Path))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@LOG
@click.option("--seed", default=1)
@click.option("--graphs", default=2000)
@click.option("--cpu", "cpus", multiple=True, help="Only these; `generic` is the host.")
def run(log: Path, seed: int, graphs: int, cpus: tuple[str, ...]) -> None:
    """Append a line to LOG for each graph on each CPU. A run that was cut short goes on."""
    from kit.fuzz.recipes import draw_recipes
    from kit.fuzz.trials import run_trials
    from kit.reference import Reference

    draw = cache(lambda chunk: draw_recipes(1000 * seed + chunk, CHUNK))
    with Reference() as reference, log.open("a") as file:
        for first, build in islice(batches(graphs, cpus), len(read_log(log)) // BATCH, None):
            chunk, start = divmod(first, CHUNK)
            trials = run_trials(draw(chunk)[start : start + BATCH], build, reference)
            for trial in trials:
                print(json.dumps({"build": asdict(build), **asdict(trial)}), file=file)
            file.flush()
            print(first, build, dict(Counter(trial.outcome for trial in trials)), flush=True)
    sys.exit(any(line["outcome"] == "fault" for line in read_log(log)))


@main.command()
@LOG
def summary(log: Path) -> None:
    """Count the outcomes and what was exercised, and list the faults."""
    lines = read_log(log)
    by_cpu: dict[str, Counter[str]] = defaultdict(Counter)
    for number, line in enumerate(lines, 1):
        by_cpu[line["build"]["cpu"]][line["outcome"]] += 1
        if line["outcome"] in ("fault", "refused"):
            print(f"Line {number}, {line['outcome']}: {line['build']}\n{line['detail'][-400:]}\n")
    print(f"{'':12}", *(f"{outcome:>8}" for outcome in OUTCOMES))
    for cpu, counts in sorted(by_cpu.items()):
        print(f"{cpu:12}", *(f"{counts[outcome]:8}" for outcome in OUTCOMES))
    compared = [line for line in lines if line["outcome"] == "equal"]
    print(len({json.dumps(line["recipe"]) for line in compared}), "distinct graphs are equal.")
    features = Counter(feature for line in compared for feature in line["features"])
    print(", ".join(f"{name} {count}" for name, count in sorted(features.items())))


@main.command()
@LOG
@click.argument("line", type=int)
def shrink(log: Path, line: int) -> None:
    """Print the simplest form of the fault on that line of LOG."""
    from kit.fuzz import trials
    from kit.reference import Reference
    from kit.rig import Build

    entry = read_log(log)[line - 1]
    build = Build(**entry["build"])
    with Reference() as reference:
        (trial,) = trials.run_trials([entry["recipe"]], build, reference)
        if trial.outcome == "fault":
            trial = trials.shrink(trial, build, reference)
    print(build, trial.outcome, trial.recipe, trial.detail, sep="\n")


def batches(graphs: int, cpus: tuple[str, ...]) -> Iterator[tuple[int, Any]]:
    """The number of each batch's first graph, and a way to build it."""
    from kit.rig import SANITIZED, TRAPPING, Build

    levels = (*("-O0", "-O0 -funsigned-char") * 5, "-O1")
    host_builds = cycle(("gcc", f"{flags} {SANITIZED}") for flags in levels)
    tuned_builds = cycle(
        [
            ("gcc", "-Os"),
            ("clang", "-O2"),
            ("gcc", f"-O0 {TRAPPING}"),
            ("gcc", "-O2 -fno-omit-frame-pointer"),
            ("gcc", "-O0 -fsigned-char"),
            ("gcc", "-O3 -flto"),
        ]
    )
    tuned = cycle(cpus or TUNED_CPUS)
    for number, first in enumerate(range(0, graphs, BATCH)):
        chosen = [next(tuned)] if cpus or number % 3 == 0 else []
        for cpu in chosen if cpus else ["generic", *chosen]:
            yield first, Build(cpu, *next(host_builds if cpu == "generic" else tuned_builds))


def read_log(log: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in log.read_text().splitlines()]


if __name__ == "__main__":
    main()
