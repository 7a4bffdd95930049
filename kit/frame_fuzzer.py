"""Builds and runs `frame_fuzzer.c` around the firmware's own parser."""

import subprocess
from pathlib import Path

from microdeploy.resources import TEMPLATES

_SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")


def fuzz_frames(folder, streams, seed=0, sources=TEMPLATES / "apps"):
    """How many frames and bytes went in, and how many replies of each kind came out."""
    program, source = folder / "frame_fuzzer", Path(__file__).with_suffix(".c")
    command = ["gcc", "-O1", "-g", *_SANITIZERS, f"-I{sources}", source, "-o", program]
    subprocess.run(command, check=True)
    environment = {"ASAN_OPTIONS": "detect_leaks=0"}
    printed = subprocess.check_output(
        [program, str(seed), str(streams)], env=environment, text=True
    )
    return {name: int(count) for name, count in map(str.split, printed.splitlines())}
