"""Compiles ONNX's own node tests to C, runs them on this machine, and counts the outcomes.

    python -m benchmarks.onnx_node_tests [PATTERN ...] [--log FILE]

The exit status is 1 if any case gives a wrong answer, a compiler warning or a traceback.
"""

import argparse
import collections
import fnmatch
import logging
import os
import sys
import tempfile
from pathlib import Path

from kit.onnx_node_cases import eligible_cases, run_case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'test_conv*'")
    parser.add_argument("--log", type=Path, default=os.devnull, help="a line for each case")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    totals: collections.Counter[str] = collections.Counter()
    with tempfile.TemporaryDirectory() as folder, arguments.log.open("w") as log:
        for case in eligible_cases():
            if any(fnmatch.fnmatch(case.name, pattern) for pattern in arguments.patterns):
                outcome, reason = run_case(case, Path(folder))
                totals[outcome] += 1
                print(outcome, case.name, " ".join(reason.split()), file=log, flush=True)
                if outcome == "wrong":
                    print(f"{case.name}: {reason}", flush=True)
    print(", ".join(f"{totals[name]} {name}" for name in ("pass", "refused", "wrong")))
    return 1 if totals["wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
