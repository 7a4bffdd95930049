"""The pytest plug-in. `test_examples.py` runs it under pytest-xdist."""

import shutil
from pathlib import Path

import pytest

import pytest_microdeploy
from kit.checks import require_board
from kit.integration import pytest_in_child
from kit.small_models import running_sum

USER_TESTS = """
import psutil, pytest

def test_sum(microdeploy_device):
    device = microdeploy_device("sum.tflite")
    device.run([1, 2])
    assert device.run([1, 2])[0].tolist() == [[2, 4]]

@pytest.mark.parametrize("microdeploy_board", ["host"])
def test_own_board_and_fresh_state(microdeploy_device):
    assert microdeploy_device("sum.tflite").run([1, 2])[0].tolist() == [[1, 2]]

def test_no_device_is_left():
    assert not [child for child in psutil.Process().children() if "firmware" in child.name()]
"""


@pytest.fixture
def run(capsys, monkeypatch, request):
    """pytest within this process, which has imported TVM already."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    running_sum(Path("sum.tflite"), 2)
    Path(f"{request.node.name}.py").write_text(USER_TESTS)

    def run(*arguments):
        pytest.main(["-v", "-rs", "--import-mode=importlib", *arguments], [pytest_microdeploy])
        return capsys.readouterr().out

    return run


def test_it_imports_nothing_of_microdeploy_unless_it_is_used():
    Path("test_other.py").write_text(
        "import sys\ndef test(): assert not {'microdeploy', 'numpy'} & set(sys.modules)"
    )
    assert "1 passed" in pytest_in_child("--microdeploy-board", "qemu_x86")


def test_boards_repeat_tests_and_builds_are_kept(run):
    require_board("qemu_x86")
    Path("pytest.ini").write_text("[pytest]\nmicrodeploy_boards = host qemu_x86")
    printed = run()
    assert "4 passed" in printed and "test_sum[qemu_x86] PASSED" in printed
    images = {path: path.stat().st_mtime_ns for path in Path(".pytest_cache").rglob("*.elf")}
    assert len(images) == 2
    assert "3 passed" in run("--microdeploy-board", "qemu_x86")
    assert images == {p: p.stat().st_mtime_ns for p in Path(".pytest_cache").rglob("*.elf")}


def test_the_board_may_come_from_the_projects_file_and_the_cache_may_be_off(run):
    require_board("qemu_x86")
    Path("microdeploy.toml").write_text('board = "qemu_x86"')
    assert "1 passed" in run("-p", "no:cacheprovider", "--basetemp=temporary", "-k", "test_sum")
    (makefile,) = Path("temporary").rglob("Makefile")
    assert "qemu_x86" in makefile.read_text()


def test_a_missing_tool_is_a_skip_or_on_request_a_failure(run, monkeypatch):
    require_board("mps2_an386")
    compiler = shutil.which("arm-none-eabi-gcc")
    monkeypatch.setenv("PATH", str(Path.cwd()))
    arguments = ["--microdeploy-board", "mps2_an386", "-k", "test_sum"]
    printed = run(*arguments)
    assert "1 skipped" in printed and "arm-none-eabi-gcc" in printed
    Path("arm-none-eabi-gcc").symlink_to(compiler)
    printed = run(*arguments, "--microdeploy-require-tools")
    assert "1 failed" in printed and "qemu-system-arm" in printed
    assert "Did you mean 'mps2_an386'" in run("--microdeploy-board=mps2_an368", "-k", "test_sum")
