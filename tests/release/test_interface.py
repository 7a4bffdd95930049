"""Every released name, argument, flag, attribute and key is still there. More are welcome."""

import inspect
import json
import tomllib

import pytest

import microdeploy
import microdeploy.plugin
from kit.checks import ROOT, require_board
from kit.checks import microdeploy as command
from microdeploy import cli
from microdeploy.cpus import find_cpu
from tests.release import interface
from tests.release.interface import FROZEN, frozen_lines

FLAGS = tomllib.loads((FROZEN / "flags.toml").read_text())
CPUS = (
    "generic x86 cortex-m0 cortex-m0plus cortex-m3 cortex-m4 cortex-m7 cortex-m33 cortex-m55 "
    "rv32imac rv32imafc rv64imac cortex-m4+nofp cortex-m33+nodsp"
)


def test_names_arguments_and_defaults():
    assert sorted(frozen_lines("python_api.txt") - set(interface.python_api())) == []


def test_no_function_needs_a_new_argument():
    released = frozen_lines("python_api.txt")
    functions = {line.partition("(")[0] for line in released if "(" in line}
    # Results are made by microdeploy, and may gain fields. So may what a plug-in is shown.
    made_by_users = ("Deployment", "Plugin", "Kernel")
    for path in functions:
        function = microdeploy
        for name in path.split(".")[1:]:
            function = getattr(function, name)
        if inspect.isfunction(function) or path.endswith(made_by_users):
            for item in inspect.signature(function).parameters.values():
                if item.default is item.empty and "VAR_" not in item.kind.name:
                    assert f"{path}({item.name}=)" in released


def test_attributes_of_results_and_keys_of_json():
    require_board(interface.BOARD)
    assert sorted(frozen_lines("results.txt") - set(interface.results())) == []


@pytest.mark.parametrize("name", FLAGS["commands"])
def test_flags(name):
    table = FLAGS["commands"][name]
    shared = [flag for group in table["groups"] for flag in FLAGS["groups"][group]]
    with cli.group.make_context("microdeploy", [name]) as parent:
        for flag in shared + table["own"]:
            words = f"{table.get('required', '')} {flag}".split()
            assert cli.group.get_command(parent, name).make_context(name, words, parent).args == []
    assert command(name, "-h").stdout == command(name, "--help").stdout


def test_flags_before_a_command():
    assert microdeploy.__version__ in command("--version").stdout
    assert command("-v", "--cmake-dir").stdout.strip().endswith("cmake")


def test_cpus():
    assert [find_cpu(name).name for name in CPUS.split()] == CPUS.split()


def schema_lines(schema, root, path=""):
    """Each key that a document may have, each that it must have, and each word that it may hold."""
    yield path
    if "$ref" in schema:
        yield from schema_lines(root["$defs"][schema["$ref"].rpartition("/")[2]], root, path)
    for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ()), *schema.get("allOf", ())):
        yield from schema_lines(choice, root, path)
    yield from (f"{path}.{key} is required" for key in schema.get("required", ()))
    yield from (f"{path} may be {word}" for word in schema.get("enum", ()))
    for key, item in schema.get("properties", {}).items():
        yield from schema_lines(item, root, f"{path}.{key}")
    if "items" in schema:
        yield from schema_lines(schema["items"], root, f"{path}[]")


def test_the_schema_of_metadata_keeps_its_promises():
    old, new = (
        json.loads((top / "metadata.schema.json").read_text()) for top in (FROZEN, ROOT / "docs")
    )
    assert sorted(set(schema_lines(old, old)) - set(schema_lines(new, new))) == []
