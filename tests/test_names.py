"""Names from models, paths and board files stay text, in every file that we write."""

import csv
import json
import os
import re
import subprocess
import tarfile
import tomllib
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

from kit.checks import ROOT, microdeploy, require_board, require_programs
from kit.integration import cmake_arguments
from kit.networks import Network
from kit.onnx_networks import OnnxGraph
from kit.small_models import dense_model
from microdeploy.names import library_name

TENSOR_NAMES = [
    'a "quoted" name\\',
    "*/ #error ended /*",
    "line\n#error broken\r\n",
    "int",
    "2nd",
    "größe 温度 \U0001f600",
    "a.b",
    "a/b",
    "a_b_2",
    "温度",
    "",
    "??/",
    "<script>alert(1)</script>]]>&amp;",
    "{{ 7 * 7 }} %s $(shell false) md_max_i32(",
    "nul\0 esc\x1b[2J",
    "x" * 3000,
]
# A command that went through a shell would leave the file PWNED.
PATH_NAME = "-9 größe 'a' \"b\" $(touch PWNED) `touch PWNED` #,;&%*\n"


def _awkward_tflite(path):
    net = Network()
    inputs = [net.image((1, 2), name=name) for name in TENSOR_NAMES]
    outputs = [net.add(x, x) for x in inputs]
    for tensor, name in zip(outputs, TENSOR_NAMES, strict=True):
        net.graph.tensors[tensor.index].name = name
    return net.save(path, *outputs)


def _awkward_onnx(path):
    g = OnnxGraph()
    names = [name for name in TENSOR_NAMES if name and "\0" not in name]
    for name in names:
        g.input(1, 2)
        g.inputs[-1].name = name
        g.nodes.append(onnx.helper.make_node("Neg", [name], [f"{name}'"], name=name))
    return g.save(path, *(f"{name}'" for name in names))


class _Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("save", [_awkward_tflite, _awkward_onnx])
def test_tensor_and_path_names_through_every_command(save):
    require_board("host")
    require_programs("c++")
    folder = Path(PATH_NAME).resolve()
    folder.mkdir()
    model, out = save(folder / f"{PATH_NAME}.model"), folder / "out"
    microdeploy("init", model)
    assert [
        t["path"] for t in tomllib.loads(Path("microdeploy.toml").read_text())["models"].values()
    ] == [str(model)]
    microdeploy("validate", "-o", out, "--samples=1", "--junit", folder / "junit.xml")
    assert ElementTree.parse(folder / "junit.xml").find("testsuite").get("failures") == "0"

    metadata = json.loads((out / "model/metadata.json").read_text())
    names = [port["name"] for port in metadata["inputs"]]
    assert len(names) > 10 and set(names) <= set(TENSOR_NAMES)
    header = out / f"model/include/{metadata['name']}.h"
    strict = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["c++", *strict, "-std=c++11", "-xc++", header], check=True)
    sources = list(out.glob("model/src/*.c"))
    subprocess.run(["cc", *strict, "-std=c99", "-I", header.parent, *sources], check=True)

    np.savez("in.npz", *[np.int8([1, 2])] * len(names))
    microdeploy("run", "-o", out, "--input=in.npz", "--output", folder / "out.npz")
    with np.load(folder / "out.npz") as outputs:
        assert [array.shape for array in outputs.values()] == [(1, 2)] * len(names)

    microdeploy("report", "-o", out, "--html", folder / "report.html")
    page = _Page((folder / "report.html").read_text())
    assert page.tags.count("script") == 1 and "<script>alert(1)</script>" in page.text
    microdeploy("build", "-o", out, "--app=standalone")
    microdeploy("compile", "--format=mlf", "-o", folder / "model.tar")
    with tarfile.open(folder / "model.tar") as archive:
        assert all(re.fullmatch(r"[\w./-]+", name) for name in archive.getnames())
        archive.extractall("mlf")
    includes = [f"-I{path}" for path in Path("mlf").rglob("include")]
    subprocess.run(["cc", *strict, *includes, *Path("mlf").rglob("*.c")], check=True)
    assert not list(Path().rglob("PWNED"))


def test_a_board_file_with_awkward_names_in_an_awkward_folder():
    require_board("mps2_an386")
    folder = Path(PATH_NAME).resolve()
    folder.mkdir()
    (folder / "my $chip #1.c").write_text('_Static_assert(sizeof GREETING == 14, "mangled");\n')
    ours = tomllib.loads((ROOT / "boards/mps2_an386.toml").read_text())["baremetal"]["sources"]
    board = folder / f"{PATH_NAME}.toml"
    board.write_text(
        f'extends = "mps2_an386"\n[baremetal]\nsources = {[*ours, "my $chip #1.c"]}\n'
        + r'''defines.GREETING = """"it's $(x) #\\\\#"""" '''
    )
    model = dense_model(Path("net.tflite"))
    microdeploy("profile", model, "--board", board, "-o", folder / "out", "--csv", "profile.csv")
    with Path("profile.csv").open(newline="") as file:
        assert [row["board"] for row in csv.DictReader(file)] == [PATH_NAME]
    assert not list(Path().rglob("PWNED"))


@pytest.mark.parametrize(
    "table",
    [
        'baremetal.defines = { "A B" = 1 }',
        'baremetal.defines.A = "1\\nall:"',
        'memory."a b".size = 8',
    ],
)
def test_a_board_file_cannot_break_a_makefile_or_a_linker_script(table, classifier):
    Path("own.toml").write_text(f'extends = "host"\n{table}\n')
    assert "own.toml" in microdeploy("generate", classifier, "--board=own.toml", status=2).stderr


def test_no_model_name_meets_a_name_in_the_headers_or_in_the_firmware():
    require_programs("cc", "arm-none-eabi-gcc")
    headers = "assert errno fenv inttypes limits math signal stddef stdint stdio stdlib string time"
    text = "".join(f"#include <{name}.h>\n" for name in headers.split())
    helium = ["arm-none-eabi-gcc", "-mcpu=cortex-m55", "-mfloat-abi=hard"]
    for command, source in ((["cc"], text), (helium, f"{text}#include <arm_mve.h>\n")):
        code = subprocess.check_output([*command, "-E", "-P", "-"], input=source, text=True)
        stems = set(re.findall(r"\b([A-Za-z]\w*?)_t\b", code))
        assert len(stems) > 20
        assert not " ".join(sorted(stem for stem in stems if library_name(stem) == stem))
    for stem in ("md_model", "microdeploy_session", "arm_mve", "Arduino", "aux", "while", "2"):
        assert library_name(stem) != stem
    assert len(library_name("x" * 250)) < 200


def test_two_models_may_not_share_a_name_once_it_is_cleaned():
    Path("microdeploy.toml").write_text('models."k-ws".path = "a"\nmodels.K_ws.path = "b"\n')
    assert "one name in C" in microdeploy("compile", "k-ws", status=2).stderr


def test_cmake_follows_an_awkward_name_or_says_that_it_cannot():
    def configure(name):
        Path("CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.19)\nproject(p C)\n"
            "find_package(microdeploy REQUIRED)\n"
            f"microdeploy_add_model(net MODEL [==[{name}]==] CPU generic)\n"
        )
        # CMake finds the library current, and need not wait for TVM.
        microdeploy("compile", "--name=net", "--out=out/microdeploy/net/net", "--", name)
        command = ["cmake", "-B", "out", *cmake_arguments()]
        return subprocess.run(command, capture_output=True, text=True)

    require_programs("cmake", "make", "cc")
    assert "CMake cannot follow" in configure(dense_model(Path("a;b.tflite"))).stderr
    model = dense_model(Path("-9 größe 'a' $x #,[1]&.tflite"))
    assert configure(model).returncode == 0
    model.write_text("no model")
    built = subprocess.run(["cmake", "--build", "out"], capture_output=True, text=True)
    assert "is a text file" in built.stderr


def test_a_path_that_is_not_utf_8():
    model = dense_model(Path(os.fsdecode(b"gr\xf6\xdfe.tflite")))
    assert microdeploy("compile", model, "--json").json["name"] == "gre"
    assert "not UTF-8" in microdeploy("init", model, status=2).stderr


def test_nothing_goes_through_a_shell():
    pattern = re.compile(r"shell\s*=\s*True|os\.(system|popen)\(|subprocess\.get\w*output\(")
    assert [p.name for p in ROOT.glob("microdeploy/**/*.py") if pattern.search(p.read_text())] == []
