"""Settings, board files and data, as editors, Windows and spreadsheets save them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from kit.checks import microdeploy, require_board
from kit.small_models import dense_model
from microdeploy.config.options import Choices
from microdeploy.config.tuning_log import Measurement, append_to_log, read_log
from microdeploy.errors import InputError
from microdeploy.files.text_files import read_text
from microdeploy.program import Port
from microdeploy.project.boards import find_board
from microdeploy.stages.settings import resolve_settings
from microdeploy.validate.data_files import open_data, samples_in

SAVINGS = [
    ("utf-8-sig", "\r\n"),
    ("utf-16", "\r\n"),
    ("utf-16-le", "\n"),
    ("utf-16-be", "\n"),
    ("cp1252", "\r"),
]
FLOATS = Port("x", (1, 3), "float32")
BYTES = Port("x", (1, 3), "int8", scale=0.5, zero_point=1)
VALUES = [[1.5, -2.0, 1234.25], [0.0, 0.125, 6.0]]


def save(name, text, encoding="utf-8", newline="\n"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.replace("\n", newline).encode(encoding))
    return Path(name)


def read(path, port=FLOATS):
    samples = samples_in([open_data(Path(path), Choices())], [port])
    return [sample[0].ravel().tolist() for sample in samples]


def refusal(path, port=FLOATS):
    with pytest.raises(InputError) as caught:
        read(path, port)
    return str(caught.value)


@pytest.mark.parametrize("saving", SAVINGS, ids=str)
def test_any_encoding_line_end_and_letter_case(saving):
    save("boards/My-Board.toml", '# größe\nextends = "MPS2_AN386"\ncpu = "Cortex-M4"\n', *saving)
    text = 'board = "MY_BOARD"\noptimize = "RAM"\n\n[models.net]\npath = \'models\\größe.tflite\'\n'
    save("microdeploy.toml", text, *saving)
    settings = resolve_settings(None, needs_board=True)
    assert (settings.board.name, settings.options.cpu.name) == ("My-Board", "cortex-m4")
    assert (settings.model, settings.options.optimize) == (Path("models/größe.tflite"), "ram")
    assert read(save("x.CSV", "Größe;b;c\n1,5;-2;1234,25\n0;0,125;6\n", *saving)) == VALUES


@pytest.mark.parametrize("encoding", ["utf-8", *(encoding for encoding, _ in SAVINGS)])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "7\n8\n9",
        "°C\n1\n",
        '# €\nboard = "host"\n',
        "MZ;µs\n1;2\n",
        "# coding: latin-1\npath = 'größe'\n",
        pytest.param("1,2\n" * 60_000 + "# é\n", id="late accent"),
    ],
)
def test_texts_that_mislead_a_guess_of_their_encoding(text, encoding):
    path = save("x.txt", text, encoding)
    assert read_text(path) == text
    path.write_bytes(path.read_bytes() + b"\x1a")
    assert read_text(path) == text


def test_the_shortest_texts():
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        assert read_text(save("x.txt", "7\n", encoding)) == "7\n"
    # Without a byte-order mark, UTF-16 shows from three characters on.
    for encoding in ("utf-16-le", "utf-16-be"):
        for text in ("1,2", "1\n2\n"):
            assert read_text(save("x.txt", text, encoding)) == text
    assert "in UTF-8" in refusal(save("x.txt", "7\n", "utf-16-le"))


@pytest.mark.parametrize("saving", SAVINGS, ids=str)
def test_a_tuning_log_that_an_editor_saved_takes_more_measurements(saving):
    old = Measurement(cpu="x86", workload="w", kernel="a", board="größe", unit="cycles", count=2)
    new = old.model_copy(update={"kernel": "b"})
    log = save("tuning.jsonl", f"# Mine\n{old.model_dump_json()}", *saving)
    append_to_log(log, [new])
    assert read_log(log) == [old, new] and read_text(log).startswith("# Mine\n")


def test_paths_with_accents_where_the_locale_is_ascii():
    dense_model(Path("modèle.tflite"))
    save("größe.c", "int unused;")
    save("père.toml", 'extends = "host"\n[baremetal]\nsources = ["größe.c"]')
    save("mine.toml", 'extends = "père.toml"')
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for arguments in (["init", "modèle.tflite", "--board", "mine"], ["build", "-o", "à"]):
        command = [sys.executable, "-m", "microdeploy", *arguments]
        subprocess.run(command, env=os.environ | locale, check=True)
    assert Path("à/build/firmware.elf").is_file()


def test_the_choices_of_a_board_file_in_any_letter_case():
    choices = '[baremetal]\nsupport = "Built"\n[flashing]\nprobe = "st-link"\ndrive_format = "UF2"'
    board = find_board(str(save("mine.toml", f'extends = "mps2_an386"\n{choices}')))
    assert board.baremetal.support == "built"
    assert (board.flashing.probe, board.flashing.drive_format) == ("ST-Link", "uf2")


def test_a_file_that_is_not_text():
    Path("x.csv").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500))
    assert "is not text" in refusal("x.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("board = \u201chost\u201d", "typographic quotes"),
        ('board =\xa0"host"', "no-break space"),
        ('out = "C:\\Users\\me"', "backslash"),
        ('out = "build\\new"', "backslash"),
        ("board = host", "needs quotes"),
        ("board: host", "equals sign"),
        ("energy = True", "small letters"),
        ("timeout = 1,5", "decimal point"),
        ('max-ram = "4k"', "Did you mean 'max_ram'?"),
        ('Board = "host"', "Did you mean 'board'?"),
        ('optimize = "sped"', "Did you mean 'speed'?"),
        ('board = "my_bord"', "Did you mean 'My_Board'?"),
        ('format_version = "2"', "Upgrade"),
    ],
)
def test_a_slip_in_the_settings_is_named(text, expected):
    save("boards/My_Board.toml", 'extends = "host"')
    save("microdeploy.toml", f"{text}\n")
    assert expected in microdeploy("generate", "net.tflite", status=2).stderr


def test_a_misspelt_model_gets_a_suggestion():
    save("microdeploy.toml", 'models.keyword.path = "a.tflite"')
    assert "Did you mean 'keyword'?" in microdeploy("compile", "keywrd", status=2).stderr


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,1234.25\n0,0.125,6",
        "Run 7; left wrist\nRate,50\n\nx,y,z\n\n1.5, -2, 1234.25,\n,,\n0,\t.125,\t6,\n\n",
        'sep=;\n"x";"y";"z"\n"1,5";"\u22122";"1.234,25"\n0;1,25E-01;+6\n',
        '"1,5",-2,"1234,25"\n0,"0,125",6\n',
        '1.5,-2,"1,234.25"\n0,0.125,6\n',
        "1,5\t-2\t1234,25\n0\t0,125\t6\n",
        "# x y z\n1.5e+00 -2.0e+00  1.23425e+03\n0 0.125 6\n# end\n",
        ",0,1,2\n0,1.5,-2.0,1234.25\n1,0.0,0.125,6.0\n",
        ",x,y,z\n7,1.5,-2.0,1234.25\n3,0.0,0.125,6.0\n",
        "0,1,2\n1.5,-2.0,1234.25\n0.0,0.125,6.0\n",
        ";;;\n;x;y;z\n;1.5;-2;1234.25\n;0;0.125;6\n",
        "x;y;z\n-;-;-\n1,5;-2;1\xa0234,25\n0;0,125;6\n",
        "\uff11\uff0e\uff15\n\u22122\n1234.25\n0\n0.125\n6\n",
        "value\n1.5\n-2\n1234.25\n0\n0.125\n6\n",
    ],
)
def test_csv_files(text):
    assert read(save("x.csv", text)) == VALUES


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no row of numbers"),
        ("x,y,z\n", "no row of numbers"),
        ("a.wav,1\nb.wav,0\n", "column of text"),
        ("1,2,x\n4,5,6\n", "line 1, column 3: 'x' is not a number"),
        ("NA,NA,NA\n4,5,6\n", "line 1, column 1: 'NA' is not a number"),
        ("1,2,3\n4,,6\n", "line 2, column 2: the cell is empty"),
        ("1,2,3\n,5,6\n", "line 2, column 1: the cell is empty"),
        ("1,2,3\n4,5\n", "line 2: 2 values, after rows of 3"),
        ("1,2,3\n4,5,1_0\n", "'1_0' is not a number"),
        ("1,5,2,5,3,5\n", "decimal commas"),
        ("1,5\n2,5\n3,5\n", "decimal commas"),
        ('"1,234",5,6\n', "'1,234' is ambiguous"),
        ("1.234;5;6\n", "'1.234' is ambiguous"),
        ("1,5;2.5;3\n", "'2.5' is not a number with the decimal mark ','"),
        ("1,2,3,0\n4,5,6,1\n", "column of labels"),
        ("1,2,1e300\n", "beyond the range of float32"),
    ],
)
def test_csv_files_that_are_wrong_or_ambiguous(text, expected):
    assert expected in refusal(save("x.csv", text))


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.uint8([1, 2, 200]), "whole numbers from -128 to 127"),
        (np.float32([1, 2, np.nan]), "NaN"),
        (np.zeros((3, 2), np.int8), "has the shape (3, 2)"),
        (np.zeros(6, np.int8), "has the shape (6,)"),
        (np.zeros((0, 3), np.int8), "has the shape (0, 3)"),
        (np.zeros(3, np.complex64), "not numbers"),
        (np.array([1, 2, None]), "Cannot read"),
    ],
)
def test_arrays_of_the_wrong_shape_range_or_type(array, expected):
    np.save("x.npy", array)
    assert expected in refusal("x.npy", BYTES)


def test_files_under_the_wrong_suffix_and_damaged_ones():
    np.savez_compressed("x.npz", np.float32(VALUES))
    whole = Path("x.npz").read_bytes()
    assert read(Path("x.npz").rename("x.npy")) == VALUES
    assert "not a file that NumPy saved" in refusal(save("x.npy", "1,2,3"))
    assert "LFS pointer" in refusal(save("x.bin", "version https://git-lfs.github.com/"))
    for at in range(0, len(whole), 3):
        Path("x.npz").write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            assert read("x.npz") == VALUES
        except InputError as error:
            assert "x.npz" in str(error)


def test_sixteen_bit_and_rotated_images():
    port = Port("x", (1, 1, 2, 1), "uint8")
    Image.fromarray(np.uint16([[257 * 10, 257 * 200]])).save("deep.png")
    assert read("deep.png", port) == [[10, 200]]
    upside_down = Image.Exif()
    upside_down[0x0112] = 3
    Image.fromarray(np.uint8([[200, 10]])).save("turned.png", exif=upside_down)
    assert read("turned.png", port) == [[10, 200]]


def test_the_commands_say_when_they_clip_and_take_labels_as_saved():
    require_board("host")
    model = dense_model(Path("net.tflite"), inputs=3)
    save("x.csv", "Run 2\nx;y;z\n0,5;1,0;-1,0\n\n100,0;1,0;0,0\n", "utf-16", "\r\n")
    save("y.csv", '"label"\n"1"\n\n"3"\n', "utf-8-sig", "\r\n")
    result = microdeploy("validate", model, "--data=x.csv", "--labels=y.csv", "--json")
    assert result.json["samples"] == 2 and result.json["accuracy"]
    assert result.stderr.count("1 of 6 are clipped") == 1
