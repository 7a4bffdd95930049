"""One row of the table gives a flag, a key and a keyword, and all three are checked alike."""

import inspect
import shutil
from pathlib import Path

import pytest

from kit.checks import ROOT, microdeploy
from microdeploy import Deployment, InputError, cli
from microdeploy.config.options import ARGUMENTS, SETTINGS
from microdeploy.stages.settings import resolve_settings


def test_every_row_names_commands_that_exist():
    for option in (*SETTINGS.values(), *ARGUMENTS.values()):
        assert set(option.commands) <= set(cli.group.commands), option.name


def test_each_argument_is_a_parameter_of_its_method():
    for name, option in ARGUMENTS.items():
        if method := name not in ("markdown", "input_files") and getattr(
            Deployment, option.commands[0], None
        ):
            parameter = inspect.signature(method).parameters[name]
            assert option.default is None or parameter.default == option.default


@pytest.mark.parametrize(
    ("flags", "key", "value"),
    [
        ("--optimize RAM", 'optimize = "Ram"', "ram"),
        ("--max-ram 64k", 'max_ram = "64 kB"', 65536),
        ("--separate-io", "separate_io = true", True),
        ("--pool a=1k@.a", 'pools = {a = {size = "1k", section = ".a"}}', None),
    ],
)
def test_a_flag_a_key_and_a_keyword_give_one_library(flags, key, value, classifier):
    name = key.split()[0]
    value = value or {"a": {"size": 1024, "section": ".a"}}
    by_keyword = Deployment(classifier).compile(**{name: value}).metadata
    by_flag = microdeploy("compile", classifier, *flags.split(), "--json")
    Path("microdeploy.toml").write_text(key)
    by_key = microdeploy("compile", classifier, "--json")
    assert by_flag.stderr == by_key.stderr == "", "the same options compile nothing again"
    assert by_keyword.items() <= by_key.json.items()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("compile --max-ram lots", "--max-ram: 'lots' is not a size"),
        ("compile --input-shape 1,2", "--input-shape: '1,2' is not like"),
        ("compile --pool fast=", "--pool.fast.size"),
        ("validate --samples 0", "--samples: Input should be greater than 0"),
        ("validate --seed -1", "--seed: Input should be greater than or equal to 0"),
        ("monitor --timeout 0", "--timeout: Input should be greater than 0"),
        ("run", "Missing option '--input'"),
    ],
)
def test_a_bad_value_names_its_flag(line, expected):
    assert expected in microdeploy(*line.split(), status=2).stderr


def test_an_argument_is_neither_a_key_nor_a_setting(classifier):
    with pytest.raises(InputError, match="unknown key 'seed'"):
        Deployment(classifier, seed=1)
    Path("microdeploy.toml").write_text('name = "other"')
    assert "unknown key 'name'" in microdeploy("compile", classifier, status=2).stderr


def test_resolving_settings_quantises_nothing():
    for name in ("digits.onnx", "calibration.npz"):
        shutil.copy(ROOT / "examples/pytorch" / name, ".")
    settings = resolve_settings("digits.onnx", needs_board=True, quantize="calibration.npz")
    assert settings.model == Path("digits.onnx")
    assert not Path("build").exists()
