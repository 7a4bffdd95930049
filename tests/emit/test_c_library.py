"""The generated library, as a firmware engineer builds and calls it."""

import subprocess
from pathlib import Path

import pytest

from kit.checks import compiled, require_board
from kit.networks import Network, small_classifier

STRICT = ["-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror"]


def run_program(source, *libraries, flags=()):
    Path("main.c").write_text(f"#include <assert.h>\n#include <string.h>\n{source}")
    files = [file for library in libraries for file in Path(library).glob("src/*.c")]
    includes = [f"-I{library}/include" for library in libraries]
    build = ["cc", "-std=c99", *STRICT, *flags, *includes, "main.c", *files, "-lm", "-o", "main"]
    subprocess.run(build, check=True)
    return subprocess.check_output(["./main"], text=True)


def test_the_header_describes_the_tensors(classifier):
    compiled(classifier, "--name", "net", out="lib")
    run_program(
        """
        #include "net.h"
        static net_t model;
        int main(void) {
            const int shape[] = NET_INPUT0_SHAPE;
            assert(net_init(&model) == 0);
            assert(NET_INPUT_COUNT == 1 && NET_OUTPUT_COUNT == 2 && NET_MODEL_HASH != 0);
            assert(shape[1] == 12 && NET_INPUT0_BYTES == 360 && NET_OUTPUT0_ELEMENTS == 5);
            assert(NET_INPUT0_SCALE == 0.03f && NET_INPUT0_ZERO_POINT == -5);
            assert((void *)net_in_image(&model) == net_input(&model, 0));
            assert(net_input(&model, 1) == 0 && net_output(&model, -1) == 0);
            assert(net_input0_from_float(0.31f) == 5 && net_input0_from_float(-0.31f) == -15);
            assert(net_input0_from_float(1e9f) == 127 && net_input0_from_float(-1e9f) == -128);
            assert(net_output0_to_float(0) == 0.5f);
            return net_run(&model);
        }
        """,
        "lib",
    )


def test_two_models_and_two_instances_share_one_program(classifier, tmp_path):
    first = compiled(classifier, "--name", "a", "--separate-io", out="a")
    compiled(small_classifier(tmp_path / "other.tflite", "float32"), "--name", "b", out="b")
    output = run_program(
        """
        #include <stdio.h>
        #include "a.h"
        #include "b.h"
        static a_t one, two;
        static b_t other;
        int main(void) {
            int8_t before[A_OUTPUT1_BYTES];
            a_init(&one), a_init(&two), b_init(&other);
            memset(a_input(&one, 0), 90, A_INPUT0_BYTES);
            memset(a_input(&two, 0), -90, A_INPUT0_BYTES);
            a_run(&one);
            memcpy(before, a_output(&one, 1), sizeof before);
            a_run(&two), b_run(&other), a_run(&one);
            assert(memcmp(before, a_output(&one, 1), sizeof before) == 0);
            assert(memcmp(before, a_output(&two, 1), sizeof before) != 0);
            printf("%zu", sizeof one);
            return 0;
        }
        """,
        "a",
        "b",
        flags=["-O3", "-flto"],
    )
    assert int(output) == first["memory"]["ram_bytes"]


def test_a_macro_runs_between_layers(classifier):
    metadata = compiled(classifier, "--name", "net", out="lib")
    Path("hook.h").write_text(
        "extern int seen;\n#define NET_BETWEEN_LAYERS(i) (seen |= 1 << (i))\n"
    )
    output = run_program(
        """
        #include <stdio.h>
        #include "net.h"
        int seen;
        static net_t model;
        int main(void) { net_init(&model); net_run(&model); printf("%d", seen); return 0; }
        """,
        "lib",
        flags=["-I.", '-DNET_CONFIG_HEADER="hook.h"'],
    )
    assert int(output) == 2 ** len(metadata["functions"]) - 1


def arm_objects(flags):
    sources = [path.resolve() for path in Path("lib/src").glob("*.[cS]")]
    command = ["arm-none-eabi-gcc", "-mthumb", *flags, "-std=c99", *STRICT, "-Ilib/include", "-c"]
    return subprocess.run([*command, *sources], capture_output=True, text=True)


def test_every_symbol_has_the_prefix_and_none_is_writable(classifier):
    require_board("mps2_an386")
    compiled(classifier, "--name", "net", "--cpu", "cortex-m4", out="lib")
    built = arm_objects(["-mcpu=cortex-m4", "-O0"])
    assert built.returncode == 0, built.stderr
    listing = subprocess.check_output(["arm-none-eabi-nm", "-A", *Path().glob("*.o")], text=True)
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtRrU")
    assert all(name.startswith("net_") for kind, name in symbols if kind in "TR")
    needed = {name for kind, name in symbols if kind == "U" and not name.startswith("net_")}
    assert needed <= {"memcpy", "memmove", "memset"}


def test_flags_that_lack_a_feature_give_a_clear_error(classifier):
    require_board("mps2_an386")
    compiled(classifier, "--cpu", "cortex-m4", out="lib")
    assert "needs the Arm DSP extension" in arm_objects(["-mcpu=cortex-m3"]).stderr


def test_the_library_builds_with_cmake(classifier):
    compiled(classifier, "--name", "net", out="lib")
    subprocess.run(["cmake", "-S", "lib", "-B", "made"], check=True)
    subprocess.run(["cmake", "--build", "made"], check=True)
    assert Path("made/libnet.a").is_file()


def test_the_same_model_gives_the_same_bytes_in_another_process(classifier):
    compiled(classifier, "--cpu", "cortex-m4", out="here")
    subprocess.run(
        ["microdeploy", "compile", classifier, "--cpu", "cortex-m4", "-o", "there"], check=True
    )
    subprocess.run(["diff", "-r", "here", "there"], check=True)


def test_every_source_operator_is_traced_and_reshapes_cost_nothing(classifier):
    metadata = compiled(classifier, out="lib")
    traced = {op["index"]: op["type"] for f in metadata["functions"] for op in f["source_ops"]}
    assert sorted(traced) == [0, 1, 2, 3, 4, 6, 7] and traced[1] == "DEPTHWISE_CONV_2D"
    assert [(op["index"], op["type"]) for op in metadata["eliminated_ops"]] == [(5, "RESHAPE")]


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_elementwise_layers_work_in_place(dtype, tmp_path):
    net = Network()
    x = net.image((1, 16, 16, 4), dtype)
    metadata = compiled(
        net.save(tmp_path / "m.tflite", net.add(x, x, activation="RELU")), out="lib"
    )
    assert len(metadata["functions"]) == 1
    assert metadata["memory"]["ram_bytes"] == metadata["inputs"][0]["bytes"]


@pytest.mark.parametrize("cpu", ["generic", "cortex-m4"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_padding_is_never_a_copy_of_the_tensor(dtype, cpu, tmp_path):
    net = Network()
    model = net.save(tmp_path / "m.tflite", net.conv(net.image((1, 32, 32, 4), dtype), 4))
    metadata = compiled(model, "--cpu", cpu, out="lib")
    (function,) = metadata["functions"]
    assert function["workspace_bytes"] < metadata["inputs"][0]["bytes"] / 4
