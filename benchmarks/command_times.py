"""Times `microdeploy --help`, and `compile` of each model in a folder, as a user waits for them.

python -m benchmarks.command_times FOLDER
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

RUNS = 3


def seconds(*arguments: str | Path) -> float:
    times = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as empty:
            start = time.perf_counter()
            subprocess.run(["microdeploy", *arguments], cwd=empty, check=True, capture_output=True)
            times.append(time.perf_counter() - start)
    return median(times)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print(f"{seconds('--help'):6.2f} s  --help")
    for model in sorted(Path(sys.argv[1]).resolve().glob("*.tflite")):
        print(f"{seconds('compile', model, '--cpu', 'cortex-m4'):6.2f} s  compile {model.name}")


if __name__ == "__main__":
    main()
