"""What a firmware engineer who reviews the generated C may count on."""

import json
import re
import subprocess
from functools import cache

import numpy as np
import pytest

from kit import memory_cases
from kit.checks import require_programs
from kit.programs import Sketch, plan
from kit.strict_cases import CASES, int8_kernels, other_types, state
from microdeploy.compiler import compile_model
from microdeploy.cpus import find_cpu
from microdeploy.emit.library import emit_library
from microdeploy.emit.wrapping import wrapped
from microdeploy.options import CompileOptions, Pool
from microdeploy.program import Candidate, Constant


def residual(stem):
    return memory_cases.residual(stem.with_suffix(".tflite"))


LIBRARIES = [
    *((model, "cortex-m4", options) for model, options in CASES.items()),
    *((int8_kernels, cpu, {}) for cpu in ("generic", "cortex-m0", "cortex-m55", "rv32imac")),
    (int8_kernels, "cortex-m3", {"optimize": "flash"}),
    (other_types, "generic", {"optimize": "flash"}),
    (state, "rv32imac", {"microtvm_module": "default"}),
    (residual, "cortex-m4", {"max_ram": 0, "pools": (Pool("fast", 1024), Pool("external"))}),
    (residual, "cortex-m55", {"max_ram": 0}),
    (int8_kernels, "cortex-m4", {"stream_input": True, "stepwise": True, "step_cycles": 200}),
]
NAME = "keyword_spotting_model_v2"
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)


@pytest.fixture(
    scope="module",
    params=LIBRARIES,
    ids=lambda case: "-".join([case[0].__name__, case[1], *case[2]]),
)
def library(request, tmp_path_factory):
    model, cpu, options = request.param
    path = model(tmp_path_factory.mktemp("model") / "net")
    return compile_model(path, CompileOptions(NAME, find_cpu(cpu), **options))


def sources(library):
    return {path: text for path, text in library.items() if path.endswith((".c", ".h", ".S"))}


@cache
def code(text):
    return COMMENT.sub("", text)


def heading(text, definition):
    """The comment that ends right above `definition`, on one line."""
    before = text[: text.index(definition)]
    assert before.rstrip().endswith("*/"), f"{definition} has no heading"
    return " ".join(before[before.rindex("/* ") :].replace("\n *", " ").split())


def test_no_line_is_over_100_columns(library):
    lines = (line for text in sources(library).values() for line in text.splitlines())
    assert [line for line in lines if len(line) > 100] == []


def test_no_arithmetic_is_idle(library):
    idle = re.compile(
        r".*(?:[*/] 1u?|[+-] 0u?|(?:<<|>>) 0)(?![\w.]).*|.*(?<![\w.])(?:1 \*|0 \+) .*"
    )
    assert [line for text in sources(library).values() for line in idle.findall(code(text))] == []


def test_it_opens_with_a_memory_map_and_buffers_go_by_name(library):
    text, memory = library[f"src/{NAME}.c"], json.loads(library["metadata.json"])["memory"]
    rows = re.findall(r"^ \* +(\d+) +(\d+)  (MD_\w+)", COMMENT.match(text)[0], re.MULTILINE)
    places = sorted((buffer["offset"], buffer["bytes"]) for buffer in memory["buffers"])
    assert sorted((int(offset), int(size)) for offset, size, _ in rows) == places
    joined = text.replace("\\\n", "")
    for offset, _, macro in rows:
        assert re.search(rf"#define {macro} +\( *&model->[\w.]+\[{offset}\]\)", joined)
    assert len(re.findall(r"model->[\w.]+\[", text)) == len(rows)


def test_each_move_says_why(library):
    text = library[f"src/{NAME}.c"].partition(f"int {NAME}_run(")[2]
    for above in re.findall(r"(.*)\n *(?:md_move_\w+|memmove)\(", text):
        assert re.fullmatch(r" */\* .* (room|gap) .*\*/", above)


def test_each_function_is_named_and_headed_by_its_layers(library):
    functions = json.loads(library["metadata.json"])["functions"]

    def assert_describes(comment, function):
        assert f" {function['name']}: " in comment
        for op in function["source_ops"]:
            assert f"#{op['index']} {op['type']}" in comment
        for tensor in function["arguments"]:
            if tensor["role"] in ("input", "output"):
                assert f"{tensor['dtype']}[{','.join(map(str, tensor['shape']))}]" in comment

    layers, assembly = library[f"src/{NAME}_layers.c"], library.get(f"src/{NAME}_kernels.S", "")
    for function in functions:
        assert_describes(heading(layers, f"void {function['symbol']}("), function)
        assert function["symbol"] in [f"{NAME}_{other['name']}" for other in functions]
    for symbol in re.findall(r"\.global (\w+)", assembly):
        comment = heading(assembly, f"    .section .text.{symbol},")
        owners = [item for item in functions if symbol.startswith(f"{NAME}_{item['name']}_")]
        assert_describes(comment, max(owners, key=lambda item: len(item["name"])))
        assert re.search(r"Registers: .*\b[ratsq]\d", comment)


def test_everything_that_is_defined_is_used(library):
    bodies = {path: code(text) for path, text in sources(library).items() if path.startswith("src")}
    declarations = bodies.pop(f"src/{NAME}_internal.h")
    for symbol in re.findall(rf"\b({NAME}_\w+)\(", declarations):
        definitions = bodies[f"src/{NAME}_layers.c"].count(f"void {symbol}(")
        calls = re.findall(
            rf"\b{symbol}\(|\b(?:bl|b|call|tail) +{symbol}\b", "".join(bodies.values())
        )
        assert len(calls) > definitions, symbol
    for symbol in re.findall(r"^\} (\w+);", declarations, re.MULTILINE):
        assert f"{symbol}.values" in bodies[f"src/{NAME}.c"]
    for text in bodies.values():
        defined = re.findall(r"\bstatic [\w ]+?\b(md_\w+)\(", text)
        assert [name for name in defined if text.count(f"{name}(") <= defined.count(name)] == []


def test_integer_weights_are_hexadecimal_under_their_layout(library):
    text = library.get(f"src/{NAME}_constants.c", "")
    for symbol, first in re.findall(r"const union (\w+_weights)_data[^{]*\{\{\s*([^,]+)", text):
        assert heading(text, f"const union {symbol}_data").startswith("/* Layout: ")
        assert first.startswith("0x") or first.endswith("f")


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "uint32", "int64"])
@pytest.mark.parametrize("layout", ["", "in pairs"])
def test_constants_keep_their_values(dtype, layout, tmp_path):
    require_programs("cc")
    data = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 1] * 9, dtype)

    def render(scope):
        name = scope.constant(Constant("table", data, layout))
        return f"(void)input;\nmemcpy(output, {name}, {data.nbytes});"

    net = Sketch()
    program = net.program(net.call(Candidate("k", render), [net.input(4)], net.tensor(data.nbytes)))
    files = emit_library(plan(program), CompileOptions("net", find_cpu("generic")))
    assert ("0x" in files["src/net_constants.c"]) == bool(layout)
    files["main.c"] = """#include <stdio.h>\n#include "net.h"\nstatic net_t m;
        int main(void) {
            return net_run(&m) + !fwrite(net_output(&m, 0), 1, NET_OUTPUT0_BYTES, stdout);
        }
    """
    for path, text in sources(files).items():
        (tmp_path / path.rpartition("/")[2]).write_text(text)
    flags = ["-std=c99", "-O3", "-flto", "-Wall", "-Wconversion", "-pedantic", "-Werror"]
    subprocess.run(["cc", *flags, *tmp_path.glob("*.c"), "-o", tmp_path / "main"], check=True)
    assert subprocess.check_output(tmp_path / "main") == data.tobytes()


def test_wrapping_changes_no_meaning():
    words = " ".join(["word"] * 30)
    for fixed in (f"x = 1; // {words}", f"#define A {words} \\\n    {words}"):
        assert wrapped(fixed) == fixed
    assert f'"{words}"' in wrapped(f'    print(1, "{words}", 2);')
    assert wrapped(f"#define A {words}").replace("\\\n", "").split() == f"#define A {words}".split()
