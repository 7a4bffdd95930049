"""Fuzzes the firmware's frame parser on this computer, under AddressSanitizer and UBSan.

python -m benchmarks.fuzz_frames --streams 200000
"""

import argparse
import tempfile
from pathlib import Path

from kit.frame_fuzzer import fuzz_frames

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, count in fuzz_frames(Path(folder), arguments.streams, arguments.seed).items():
            print(f"{count:14,}  {name}")
