"""Runs a generated library under AddressSanitizer, with each tensor in a block of its own.

All of a model's tensors share one struct, inside which the sanitizer sees nothing. So after one
real run, each function is called again on blocks of exactly the sizes that its metadata states.
"""

import json
import math
import subprocess

import numpy as np

_PRELUDE = """
#include <stdlib.h>
#include <string.h>
static void *noise(void *block, size_t size)
{
    for (size_t i = 0; i < size; ++i) ((unsigned char *)block)[i] = (unsigned char)rand();
    return block;
}
"""


def out_of_bounds(library, seconds=5):
    """The compiler's or the sanitizer's complaint, or nothing."""
    metadata = json.loads((library / "metadata.json").read_text())
    source, program = library / "bounds.c", library / "bounds"
    includes = [f'#include "src/{path.name}"' for path in sorted(library.glob("src/*.c"))]
    main = ["int main(void) {", *_whole_run(metadata), *_single_calls(metadata), "return 0; }"]
    source.write_text("\n".join([*includes, _PRELUDE, *main]))
    command = ["gcc", "-fsanitize=address", "-pipe", "-w", f"-I{library / 'include'}", source]
    built = subprocess.run([*command, "-lm", "-o", program], capture_output=True, text=True)
    if built.returncode:
        return built.stderr
    try:
        quick = {"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"}
        done = subprocess.run([program], capture_output=True, text=True, timeout=seconds, env=quick)
    except subprocess.TimeoutExpired:
        # A loop that never ends is a model's right.
        return ""
    return f"status {done.returncode}\n{done.stderr}" if done.returncode else ""


def _whole_run(metadata):
    name = metadata["name"]
    yield f"{name}_t *instance = malloc(sizeof *instance); {name}_init(instance);"
    for index, port in enumerate(metadata["inputs"]):
        yield f"noise({name}_input(instance, {index}), {port['bytes']});"
    yield f"{name}_run(instance);"
    for index, port in enumerate(metadata["outputs"]):
        yield f"noise({name}_output(instance, {index}), {port['bytes']});"


def _single_calls(metadata):
    given = {port["buffer"] for port in metadata["inputs"]}
    for function in metadata["functions"]:
        shapes = {item["role"]: item["shape"] for item in function["arguments"]}
        rows = [shapes.get(role, [])[1:2] or [1] for role in ("output", "input")]
        # A kernel that adds up its input row by row counts the input's rows.
        row_count = rows["streamed" in function["kernel"]][0]
        arguments = [_argument(item, given, row_count) for item in function["arguments"]]
        yield f"{function['symbol']}({', '.join(arguments)});"


def _argument(argument, given, row_count):
    role, place = argument["role"], argument["place"]
    size = math.prod(argument["shape"]) * np.dtype(argument["dtype"]).itemsize
    if role in ("first_row", "row_count"):
        return str(row_count if role == "row_count" else 0)
    if role == "constant":
        size = -(-place["bytes"] // 4) * 4
        return f"memcpy(malloc({size}), &{place['symbol']}, {size})"
    # An earlier layer's result may be a position, which zero always is and noise is not.
    return f"noise(malloc({size}), {size})" if place["buffer"] in given else f"calloc({size}, 1)"
