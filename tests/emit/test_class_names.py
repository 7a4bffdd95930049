"""Names of classes: from their file to the header, the metadata and what `run` prints."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from kit.checks import compiled, microdeploy, require_board, require_programs
from kit.onnx_detectors import kept_indices
from kit.onnx_networks import OnnxGraph
from microdeploy import Deployment, InputError
from microdeploy.config.class_names import read_class_names

PETS = ("cat", "big dog", "Möwe")
HOSTILE = ['a"b\\', "*/ ??/ /*", "%s\x1b[2J{{ 1 }}", "猫1" * 40]
PRINTER = """
#include <stdio.h>
#include "net.h"
int main(void)
{
    for (int32_t index = 0; index < NET_OUTPUT0_CLASS_COUNT; index++) {
        puts(net_output0_class_name(index));
    }
    return net_output0_class_name(-1) || net_output0_class_name(NET_OUTPUT0_CLASS_COUNT);
}
"""


def model(outputs, size=3):
    graph = OnnxGraph()
    return graph.save("net.onnx", *outputs(graph, graph.input(1, size)))


@pytest.mark.parametrize(
    "text",
    [
        "cat\nbig dog\nMöwe",
        " cat \r\n\r\nbig dog\t\r\nMöwe\r\n\r\n",
        '"cat"\n"big dog"\n"Möwe"\n',
        "sep=;\ncat;;\n;;\nbig dog;;\nMöwe;;\n",
        '# Made by train.py\n""\ncat\nbig dog\nMöwe',
        "0 cat\n1 big dog\n2 Möwe",
        "2: Möwe\n0: cat\n1: big dog",
        "1. cat\n2. big dog\n3. Möwe",
        'id,name\n0,cat\n1,"big dog"\n2,Möwe',
        "cat\t0\nbig dog\t1\nMöwe\t2",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_the_file_as_people_save_it(text, encoding):
    Path("names.txt").write_bytes(text.encode(encoding))
    assert read_class_names(Path("names.txt")) == PETS


@pytest.mark.parametrize(
    "names",
    [("0 mg", "1 mg", "2 mg"), ("1 finger", "2 fingers"), ("0", "1"), ("tench, Tinca", "#", "???")],
)
def test_names_that_only_look_like_more(names):
    Path("names.txt").write_text("\n".join(names))
    assert read_class_names(Path("names.txt")) == names


def test_names_in_a_column_of_a_table():
    table = Path("names.csv")
    table.write_text('index,mid,display_name\n1,/m/2,"big dog"\n0,/m/1,cat\n2,/m/3,Möwe', "utf-8")
    assert read_class_names(table) == PETS
    table.write_text("cat;checked\nbig dog;checked")
    with pytest.raises(InputError, match="has 2 columns"):
        read_class_names(table)


def test_numbers_that_a_list_leaves_out():
    Path("names.txt").write_text("0  person\n1  car\n3  bus")
    assert read_class_names(Path("names.txt")) == ("person", "car", "2", "bus")


def test_any_text_stays_text():
    require_programs("gcc", "g++")
    Path("names.txt").write_text("\n".join(HOSTILE), "utf-8")
    metadata = compiled(model(lambda g, x: [g.Relu(x)], 4), "--class-names", "names.txt")
    assert metadata["outputs"][0]["class_names"] == HOSTILE
    assert max(map(len, Path("library/include/net.h").read_text("ascii").splitlines())) <= 100
    Path("main.c").write_text(PRINTER)
    for compiler in ("gcc -std=c99", "g++ -std=c++98"):
        flags = "-Wall -Wextra -Wconversion -pedantic -Werror -Ilibrary/include main.c -o main"
        subprocess.run(f"{compiler} {flags}".split(), check=True)
        assert subprocess.check_output("./main").decode().splitlines() == HOSTILE


def test_run_names_the_class():
    require_board("host")
    path = model(lambda g, x: [g.Softmax(x), g.ArgMax(x, axis=1), g.ReduceMax(x)])
    np.save("names.npy", ["Label", "cat", "big dog", "\x1b[2J"])
    np.save("x.npy", np.float32([[0, 2, 1], [0, 0, 5]]))
    flags = ("run", path, "--input", "x.npy", "--class-names", "names.npy")
    lines = microdeploy(*flags).stdout.splitlines()
    assert [line.partition("-> ")[2] for line in lines] == [
        *["big dog"] * 2,
        "",
        "?[2J",
        "?[2J",
        "",
    ]
    assert microdeploy(*flags, "--json").json["classes"][0] == ["big dog", "big dog", None]
    done = Deployment(path, class_names="names.npy").run([3, 2, 1])
    assert done.classes == [["cat", "cat", None]] and done.outputs[0].class_names[1] == "big dog"


def test_the_outputs_that_take_the_names():
    def named(outputs, names, **options):
        ports = (
            Deployment(model(outputs), class_names=names, **options).compile().metadata["outputs"]
        )
        return [port.get("class_names") == list(names) for port in ports]

    def heads(g, x):
        return g.Neg(x), g.Softmax(x), g.ReduceMax(x)

    assert named(heads, PETS) == [True, True, False]
    assert named(heads, PETS, labels_output="Softmax1_0") == [False, True, False]
    assert named(heads, ["no", "yes"]) == [False, False, True]
    with pytest.raises(InputError, match=r"gives 4 names .* 'Softmax0_0' has 3 classes"):
        named(lambda g, x: [g.Softmax(x)], [*PETS, "fox"])


def test_a_detectors_names_go_to_its_classes_and_not_to_boxes_or_counts():
    require_board("host")
    g, names = OnnxGraph(), [*PETS, "fox"]
    boxes, scores = g.input(1, 2, 4), g.input(1, 4, 2)
    rows = g.NonMaxSuppression(boxes, scores, [1], [0.5], [0.5])
    parts = g.Gather(rows, 1, axis=1), g.Gather(boxes, g.Gather(rows, 2, axis=1), axis=1)
    path = g.save("net.onnx", rows, *parts)
    np.savez("x.npz", np.ones((1, 2, 4), "f"), np.eye(2, 4, 3, "f").T[None, :, ::-1])
    Path("names.txt").write_text("\n".join(names), "utf-8")
    flags = "run", path, "--input", "x.npz", "--class-names", "names.txt"
    lines = microdeploy(*flags).stdout.splitlines()
    assert lines[1::2] == ["  0 3 1  -> fox", "  3  -> fox", "  1 1 1 1"]
    ports = microdeploy(*flags, "--json").json["outputs"]
    assert [port.get("class_names") for port in ports] == [names, names, None, None]

    g = OnnxGraph()
    boxes = g.input(6, 4)
    g.save(path, g.Gather(boxes, kept_indices(g, boxes, g.input(6))))
    with pytest.raises(InputError, match="needs an output of scores, or of class numbers"):
        Deployment(path, class_names=names).compile()
