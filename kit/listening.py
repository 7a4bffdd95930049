"""Builds a library with a front end for this machine, and pushes sound to it from C."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kit.checks import ROOT
from kit.tflite_writer import Graph
from microdeploy import Deployment

_FLAGS = "-std=c99 -O0 -pipe -Wall -Wextra -Wconversion -pedantic -Werror"
_CHECKS = "-fsanitize=address,undefined -fno-sanitize-recover=all"


def mirror(path, shape, dtype="float32", scale=None, zero_point=0):
    """A model whose output is its input, so that it shows the features."""
    graph, count = Graph(), int(np.prod(shape))
    x, y = (
        graph.input(shape, dtype, scale, zero_point),
        graph.tensor((1, count), dtype, scale, zero_point),
    )
    graph.operator("RESHAPE", [x, graph.constant(np.array(y.shape, np.int32))], y)
    return graph.save(Path(path), y)


def sweep(length=16000):
    """A rising tone over noise, by a formula that no library's version can change."""
    n = np.arange(length)
    noise = (n * n * 7919 + n * 104729) % 65521 % 201 - 100
    return (np.rint(9000 * np.sin(n * n / 20000) * np.sin(n / 5000)) + noise).astype(np.int16)


@dataclass(frozen=True)
class Listener:
    program: Path
    metadata: dict

    def hear(self, sound, pieces=(160,), resets=False):
        """Pushes pieces of these lengths in turn. Returns output 0 and the decision, each time."""
        command = [self.program, str(int(resets)), *map(str, pieces)]
        done = subprocess.run(command, input=sound.tobytes(), capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr.decode()
        port = self.metadata["outputs"][0]
        layout = [("output", port["dtype"], tuple(port["shape"][1:])), ("detected", "i4")]
        records = np.frombuffer(done.stdout, layout)
        return records["output"], records["detected"]


def listener(model, folder="library", **options):
    library = Deployment(model, name="model", out=folder, **options).compile()
    metadata, program = json.loads(Path(folder, "metadata.json").read_text()), Path(folder, "hear")
    macros = [f"-DRAM_BYTES={library.ram_bytes}", f"-DDECIDES={int('audio_threshold' in options)}"]
    flags = [*_FLAGS.split(), *_CHECKS.split(), *macros, f"-I{folder}/include"]
    sources = [ROOT / "kit/listening.c", *library.sources]
    subprocess.run([os.environ.get("CC", "cc"), *flags, *sources, "-o", program, "-lm"], check=True)
    return Listener(program.absolute(), metadata)
