"""`microdeploy_add_model`. `test_examples.py` cross-compiles with it."""

import subprocess
from pathlib import Path

import pytest

from kit.checks import require_programs
from kit.integration import cmake_arguments
from kit.small_models import dense_model

SOURCE = Path("my firmware")
MAIN = """
#include <stdio.h>
#include "net.h"
static net_t net;
int main(void) { printf("%d", NET_OUTPUT0_ELEMENTS); return net_init(&net) || net_run(&net); }
"""


def cmake(*arguments, status=0):
    done = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def configure(body, languages="C", status=0):
    require_programs("cmake", "make", "cc", "c++")
    head = f"cmake_minimum_required(VERSION 3.19)\nproject(p {languages})\n"
    (SOURCE / "CMakeLists.txt").write_text(f"{head}find_package(microdeploy REQUIRED)\n{body}")
    return cmake("-S", SOURCE, "-B", "my build", *cmake_arguments(), status=status)


@pytest.fixture(autouse=True)
def _source_folder(_in_empty_folder):
    SOURCE.mkdir()
    (SOURCE / "main.c").write_text(MAIN)


def test_a_build_follows_the_model_and_does_nothing_otherwise():
    def built_outputs():
        cmake("--build", "my build")
        return subprocess.check_output("my build/app", text=True)

    model = dense_model(SOURCE / "my model.tflite", outputs=4)
    configure(
        'microdeploy_add_model(net MODEL "my model.tflite" CPU generic OPTIONS --max-ram 1k)\n'
        "add_executable(app main.c)\ntarget_link_libraries(app net)"
    )
    assert built_outputs() == "4"
    printed = cmake("--build", "my build")
    assert "Building" not in printed and "Configuring" not in printed
    model.write_text("not a model")
    assert "my model.tflite is" in cmake("--build", "my build", status=2)
    dense_model(model, outputs=7)
    assert built_outputs() == "7"


def test_bad_usage_is_explained():
    assert "is not like" in configure("microdeploy_add_model(net a.tflite)", status=1)
    assert "Add C" in configure("microdeploy_add_model(net MODEL a.tflite)", "NONE", status=1)


def test_a_flag_in_options_wins_over_the_name_and_the_keywords():
    dense_model(SOURCE / "a.tflite")
    configure("microdeploy_add_model(net MODEL a.tflite CPU x86 OPTIONS --name own --cpu=generic)")
    assert '"cpu": "generic"' in Path("my build/microdeploy/net/net/metadata.json").read_text()
    assert Path("my build/microdeploy/net/net/include/own.h").is_file()
