"""Times `--help`, and `compile` and `validate` of each model in a folder, as a user waits for them.

python -m benchmarks.command_times FOLDER
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

RUNS = 3


def seconds(*arguments: str | Path) -> list[float]:
    """In an empty folder, and then again with everything current."""
    times: list[list[float]] = [[], []]
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as empty:
            for kept in times:
                start = time.perf_counter()
                command = [sys.executable, "-m", "microdeploy", *arguments]
                subprocess.run(command, cwd=empty, check=True, capture_output=True)
                kept.append(time.perf_counter() - start)
    return list(map(median, times))


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    commands: list[tuple[str | Path, ...]] = [("--help",)]
    for model in sorted(Path(sys.argv[1]).resolve().glob("*.tflite")):
        commands += [("compile", model, "--cpu", "cortex-m4")]
        commands += [("validate", model, "--board", "mps2_an386")]
    for command in commands:
        first, again = seconds(*command)
        words = (getattr(word, "name", word) for word in command[:2])
        print(f"{first:6.2f} s, again {again:6.2f} s ", *words)


if __name__ == "__main__":
    main()
