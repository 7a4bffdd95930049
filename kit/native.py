"""Builds a library named `model` for this machine as quickly as can be, and runs it."""

import ctypes
import json
import os
import subprocess
from pathlib import Path

import numpy as np

_FLAGS = "-std=c99 -O0 -pipe -Wall -Wextra -Wconversion -pedantic -Werror"
_MAIN = """
#include <stdio.h>
#include "model.h"
static model_t model;
int main(void)
{{
    int failed = model_init(&model);
    for (int sample = 0; sample < {count}; ++sample) {{
{reads}
        failed |= model_run(&model);
{writes}
    }}
    return failed;
}}
"""


def run_natively(files, folder, samples, seconds=None):
    """Each sample's outputs. Raises `subprocess`'s errors, for a compiler's warning too."""
    for name, text in files.items():
        (folder / Path(name).name).write_text(text)
    ports = json.loads(files["metadata.json"])["outputs"]
    read = "failed |= fread(model_input(&model, {0}), MODEL_INPUT{0}_BYTES, 1, stdin) != 1;"
    write = "fwrite(model_output(&model, {0}), MODEL_OUTPUT{0}_BYTES, 1, stdout);"
    main = _MAIN.format(
        count=len(samples),
        reads="\n".join(map(read.format, range(len(samples[0])))),
        writes="\n".join(map(write.format, range(len(ports)))),
    )
    sources = [f'#include "{Path(name).name}"\n' for name in files if name.endswith(".c")]
    (folder / "main.c").write_text("".join(sources) + main)
    compiler = [os.environ.get("CC", "cc"), *_FLAGS.split(), "main.c", "-o", "main", "-lm"]
    subprocess.run(compiler, cwd=folder, check=True, capture_output=True)
    data = b"".join(array.tobytes() for sample in samples for array in sample)
    done = subprocess.run(
        [folder / "main"], input=data, check=True, capture_output=True, timeout=seconds
    )
    layout = np.dtype([("", port["dtype"], tuple(port["shape"])) for port in ports])
    return [list(map(np.array, row)) for row in np.ndarray(len(samples), layout, done.stdout)]


def loaded(folder):
    """The library in `folder` as a shared object, and an instance that has had its `init`."""
    sources, shared = sorted(folder.glob("src/*.c")), folder.resolve() / "model.so"
    compiler = [os.environ.get("CC", "cc"), *_FLAGS.split(), "-shared", "-fPIC"]
    subprocess.run([*compiler, f"-I{folder}/include", *sources, "-o", shared, "-lm"], check=True)
    library = ctypes.CDLL(str(shared))
    library.model_input.restype = library.model_output.restype = ctypes.c_void_p
    size = json.loads((folder / "metadata.json").read_text())["memory"]["ram_bytes"]
    instance = (ctypes.c_uint64 * (size // 8 + 1))()
    assert library.model_init(instance) == 0
    return library, instance
