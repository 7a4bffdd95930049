"""Settings, exit statuses, and what is redone."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from kit.checks import ROOT, microdeploy, require_board
from kit.networks import small_classifier


def test_help_imports_nothing_heavy():
    script = "import sys; from microdeploy import cli; cli.run(['--help']); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "validate" in output
    assert not {"tvm", "numpy", "pydantic"} & set(output.split())


def test_the_first_command_builds_the_repositorys_example(monkeypatch, tmp_path):
    require_board("qemu_x86")
    monkeypatch.chdir(ROOT / "docs")
    result = microdeploy("build", "--board", "qemu_x86", "-o", tmp_path, "--json").json
    assert Path(result["firmware"]).read_bytes()[:4] == b"\x7fELF"
    assert 0 < result["memory"]["ram"]["used"] < result["memory"]["ram"]["available"]


def test_init_writes_a_file_that_works_from_a_folder_below(classifier, monkeypatch, tmp_path):
    microdeploy("init", classifier.name, "--board", "mps2_an386")
    assert "already exists" in microdeploy("init", status=2).stderr
    (tmp_path / "below").mkdir()
    monkeypatch.chdir("below")
    assert microdeploy("compile", "--json").json["cpu"] == "cortex-m4"
    assert (tmp_path / "build/classifier/cortex-m4/include/classifier.h").is_file()
    assert microdeploy("compile", "--cpu", "rv32imac", "--json").json["cpu"] == "rv32imac"


def test_a_model_takes_the_shared_settings_and_its_own_table_only(classifier, tmp_path):
    other = small_classifier(tmp_path / "other.tflite")
    Path("microdeploy.toml").write_text(
        'format_version = 1\ncpu = "cortex-m3"\n'
        '[models.first]\npath = "classifier.tflite"\noptimize = "flash"\n'
        '[models.second]\npath = "missing.tflite"\n'
    )

    def settings(*arguments):
        result = microdeploy("compile", *arguments, "--json").json
        return result["name"], result["cpu"], result["optimize"]

    assert settings("first") == ("first", "cortex-m3", "flash")
    assert settings(other) == ("other", "cortex-m3", "speed")
    assert "first, second" in microdeploy("compile", status=2).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('bord = "host"', "Did you mean 'board'"),
        ("format_version = 99", "Upgrade"),
        ("board = ", "not valid TOML"),
        ('max_ram = "lots"', "max_ram"),
        ('board = "mps2_an368"', "Did you mean 'mps2_an386'"),
        ('cpu = "cortex-m44"', "Did you mean 'cortex-m4'"),
    ],
)
def test_bad_settings_explain_themselves(text, expected, classifier):
    Path("microdeploy.toml").write_text(text)
    message = microdeploy("compile", classifier, status=2).stderr
    assert expected in message and "Traceback" not in message


def test_errors_are_one_json_document_too():
    result = microdeploy("compile", "absent.tflite", "--json", status=2)
    assert "absent.tflite" in result.json["error"]
    assert "Traceback" in microdeploy("compile", "absent.tflite", "-v", status=2).stderr


def test_an_interruption_is_one_json_document(monkeypatch):
    monkeypatch.setattr(Path, "cwd", Mock(side_effect=KeyboardInterrupt))
    result = microdeploy("compile", "--json", status=130)
    monkeypatch.undo()
    assert result.json["status"] == 130


def test_compile_takes_the_application_as_every_command_does(classifier):
    sizes = [
        microdeploy("compile", classifier, *flags, "--json").json["memory"]["ram_bytes"]
        for flags in (["--app", "mlperf-tiny"], ["--separate-io"])
    ]
    assert sizes[0] == sizes[1]


def test_a_budget_that_cannot_be_met_is_status_1(classifier):
    assert "RAM" in microdeploy("compile", classifier, "--max-ram", "100", status=1).stderr
    assert "flash" in microdeploy("compile", classifier, "--max-flash", "100", status=1).stderr


@pytest.mark.parametrize(("stem", "name"), [("int", "int_model"), ("2 a-b", "model_2_a_b")])
def test_the_default_name_is_a_safe_identifier(stem, name, classifier):
    model = classifier.rename(f"{stem}.tflite")
    assert microdeploy("compile", model, "--json").json["name"] == name


def test_nothing_current_is_redone_and_a_changed_model_is(classifier):
    image = Path(microdeploy("build", classifier, "--json").json["firmware"])
    built = image.stat().st_mtime_ns
    assert microdeploy("build", classifier).stderr == ""
    assert image.stat().st_mtime_ns == built
    small_classifier(classifier, seed=1)
    assert "Compiling" in microdeploy("validate", classifier).stderr
    assert image.stat().st_mtime_ns != built


def test_run_takes_several_samples_and_saves_each_output(classifier):
    samples = np.random.default_rng(0).integers(-128, 128, (3, 12, 10, 3)).astype(np.int8)
    np.save("steps.npy", samples)
    np.savez("reals.npz", image=(samples.astype(np.float32) + 5) * np.float32(0.03))
    samples.tofile("raw.bin")
    np.savetxt("rows.csv", samples.reshape(3, -1), "%d", ",")
    results = []
    for file in ("steps.npy", "reals.npz", "raw.bin", "rows.csv"):
        microdeploy("run", classifier, "--input", file, "--output", "out.npz")
        with np.load("out.npz") as saved:
            results.append(np.stack([saved[key] for key in saved.files]))
    assert results[0].shape == (2, 3, 1, 5) and results[0].dtype == np.int8
    assert all(np.array_equal(result, results[0]) for result in results)
    np.save("wrong.npy", samples.transpose(0, 3, 1, 2))
    assert "shape" in microdeploy("run", classifier, "--input", "wrong.npy", status=2).stderr


def test_boards_and_doctor():
    assert "qemu_cortex_m0" in microdeploy("boards").stdout
    assert microdeploy("doctor", "--json").json["ready"]
