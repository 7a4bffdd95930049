"""What the release left in an output folder is still known for its own."""

import json
from pathlib import Path

from kit.checks import microdeploy, require_board
from tests.release.interface import BOARD, DIGITS


def test_generated_files_are_replaced_and_an_edit_is_kept(stored):
    module = Path("written/zephyr")
    edited = (module / "Kconfig").read_text() + "# Mine\n"
    (module / "Kconfig").write_text(edited)
    microdeploy("compile", DIGITS, "--name", "other", "--platform", "zephyr", "-o", "written")
    assert "other" in (module / "CMakeLists.txt").read_text()
    assert {path.name: path.read_text() for path in module.glob("*.edited")} == {
        "Kconfig.edited": edited
    }


def test_a_quantised_model_is_made_again_and_not_taken_for_the_users(stored):
    record = Path("written/net_int8.json")
    before = json.loads(record.read_text())
    microdeploy(
        "compile", "written/net.onnx", "--quantize=written/calibration.npy", "-o", "written"
    )
    after = json.loads(record.read_text())
    assert after["fingerprint"] != before["fingerprint"] and after.keys() >= before.keys()


def test_a_report_shows_a_saved_profile(stored):
    require_board(BOARD)
    arguments = (DIGITS, "--board", BOARD, "-o", "written", "--json")
    path = Path("written/profile.json")
    # Only a profile of the very same library counts.
    current = {"model_hash": microdeploy("report", *arguments).json["model_hash"]}
    saved = json.loads(path.read_text()) | current
    path.write_text(json.dumps(saved))
    assert microdeploy("report", *arguments).json["profile"] == saved
