"""Folders of data, columns of labels, and files of labels, as people keep them."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from microdeploy import InputError
from microdeploy.config.file import check_settings
from microdeploy.config.options import Choices
from microdeploy.program import Port
from microdeploy.validate.label_files import open_labelled
from microdeploy.validate.labels import as_numbers

PAIR = [Port("x", (1, 2), "float32")]
NAMED = [Port("Petal_width", (1, 1), "float32"), Port("age", (1, 1), "int64")]
ROWS = [[1.5, 2], [3, 4.25], [5, 6]]
PETS = ["cat", "dog", "cat"]


def save(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content) if isinstance(content, str) else np.save(path, content)
    return path


def read(data, ports=PAIR, **options):
    """The samples, flattened, and the labels."""
    dataset = open_labelled(Choices(**check_settings(data=data, **options)))(ports)
    rows = [[x for array in sample for x in array.ravel().tolist()] for sample in dataset.samples]
    return rows, dataset.labels and as_numbers(dataset.labels.values).ravel().tolist()


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("microdeploy"), "propagate", True)
    caplog.set_level(logging.INFO, "microdeploy")
    return lambda: "\n".join(record.getMessage() for record in dict.fromkeys(caplog.records))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a,b,label\n1.5,2,cat\n3,4.25,dog\n5,6,cat", PETS),
        ("1.5,2,cat\n3,4.25,dog\n5,6,cat", PETS),
        ("1.5 2 cat\n3 4.25 dog\n5 6 cat", PETS),
        ("Pets 2024\n\nkind;a;b\ncat;1,5;2\ndog;3;4,25\n;;\ncat;5;6\n", PETS),
        ("0,1,label\n1.5,2,cat\n3,4.25,dog\n5,6,cat", PETS),
        ("Id,a,b,Species\n1,1.5,2,cat\n2,3,4.25,dog\n3,5,6,cat", PETS),
        (",a,b,kind\n0,1.5,2,cat\n1,3,4.25,dog\n2,5,6,cat", PETS),
        ("file,a,b,kind\np.wav,1.5,2,cat\nq.wav,3,4.25,dog\nr.wav,5,6,cat", PETS),
        ('1.5,2,"big, red"\n3,4.25,None\n5,6,a;b', ["big, red", "None", "a;b"]),
        ("1.5,2,target\n3,4.25,other\n5,6,target", ["target", "other", "target"]),
        ("a,b,label\n1.5,2,1\n3,4.25,unknown\n5,6,2", ["1", "unknown", "2"]),
        ("a,Class,b\n1.5,1,2\n3,0,4.25\n5,1,6", [1, 0, 1]),
        ("0,1,target\n1.5,2,1.0\n3,4.25,0.0\n5,6,1.0", [1, 0, 1]),
        ("x1,x2,y\n1.5,2,0.5\n3,4.25,7\n5,6,1", [0.5, 7, 1]),
        ("x,y\n1.5,2\n3,4.25\n5,6", None),
        ("time,x,y\n2024-01-01 12:00,1.5,2\n2024-01-01 12:01,3,4.25\n2024-01-02 9:00,5,6", None),
    ],
)
def test_a_column_of_labels_is_found(text, labels):
    assert read(save("x.csv", text)) == (ROWS, labels)


@pytest.mark.parametrize("column", ["Quality", "quality", 2, "2", "-2"])
def test_a_flag_names_the_column(column):
    path = save("x.csv", "a,Quality,b\n1.5,1,2\n3,0,4.25\n5,1,6")
    assert read(path, label_column=column) == (ROWS, [1, 0, 1])


def test_labels_do_not_change_what_the_numbers_beside_them_mean():
    stored = [Port("x", (1, 2), "int8", scale=0.5, zero_point=1)]
    assert read(save("x.csv", "a,b,label\n100,2,1.0"), stored) == ([[100, 2]], [1])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1,2,0\n3,4,1", {}, "--label-column 3"),
        ("a,b,quality\n1,2,0\n3,4,1", {}, "--label-column 'quality'"),
        ("a,b,quality\n1,2,0", {"label_column": "qualty"}, "Did you mean 'quality'"),
        ("1,2,0\n3,4,1", {"label_column": "label"}, "no header"),
        ("1,2,0\n3,4,1", {"label_column": 4}, "has 3 columns"),
        ("a,b,label\n1,2,cat\n3,4,\n5,6,cat", {}, "line 3: column 'label' is empty"),
        ("label,a,b\ncat,1,2\ndog,3,oops", {}, "line 3, column 3: 'oops' is not a number"),
        ("label,a,b\ncat,1,oops\ndog,3,4", {}, "line 2, column 3: 'oops' is not a number"),
        ("1,oops,cat\n3,4,dog\n5,6,cat", {}, "line 1, column 2: 'oops' is not a number"),
    ],
)
def test_a_table_that_is_wrong_or_ambiguous(text, options, expected):
    with pytest.raises(InputError, match=expected):
        read(save("x.csv", text), **options)


def test_an_input_that_is_headed_like_labels(said):
    assert read(save("x.csv", "age,class\n30,1\n41,3")) == ([[30, 1], [41, 3]], None)
    assert said().count("column 'class' is taken as an input") == 1


def test_columns_go_to_the_inputs_of_their_names():
    text = "label,Age,note,petal width,height\n1,30,a,0.5,9\n0,41,b,1.5,9"
    assert read(save("x.csv", text), NAMED) == ([[0.5, 30], [1.5, 41]], [1, 0])
    assert read(save("x.csv", "0.5,30\n1.5,41"), NAMED) == ([[0.5, 30], [1.5, 41]], None)
    ports = [Port("g", (2,), "float32"), *NAMED[1:]]
    assert read(save("x.csv", "g[1],age,g[0]\n1,2,3"), ports) == ([[3, 1, 2]], None)
    with pytest.raises(InputError, match=r"no column 'Petal_width'.\nDid you mean 'petal_widht'"):
        read(save("x.csv", "age,petal_widht\n30,0.5"), NAMED)


def test_subfolders_are_classes_and_hold_any_kind_of_file(said):
    save("set/dog/10.npy", [5, 6])
    save("set/dog/more/9.npy", [7, 8])
    save("set/dog/9.npy", [[1, 2], [3, 4]])
    save("set/cat/a.BIN", "").write_bytes(np.float32([0, 1]).tobytes())
    for litter in (
        "README.txt",
        "dog/.DS_Store",
        "cat/Thumbs.db",
        "__MACOSX/cat/a.npy",
        "cat/b.heic",
    ):
        save(f"set/{litter}", "1,2")
    assert read("set") == ([[0, 1], [1, 2], [3, 4], [5, 6], [7, 8]], ["cat", *["dog"] * 4])
    assert "set: 5 samples; from 4 files in 2 subfolders." in said()
    assert "set: skipped cat/b.heic, as" in said()


def test_a_folder_gives_each_kind_of_warning_once(said):
    Path("set").mkdir()
    for size in (3, 4, 5):
        Image.new("L", (size, size), size).save(f"set/{size}.png")
    save("set/3.txt", "0 0.5 0.5 0.1 0.1")
    assert read("set", [Port("x", (1, 1, 1, 1), "uint8")]) == ([[3], [4], [5]], None)
    assert said().count("is resized") == 1 and "Likewise for 2 more." in said()


def test_a_folder_that_holds_nothing_or_a_bad_file():
    save("set/a.mp3", "")
    with pytest.raises(InputError, match=r"holds no data files.\n.*a\.mp3"):
        read("set")
    save("set/b.npy", [1, 2, 3])
    with pytest.raises(InputError, match=r"set/b\.npy has the shape"):
        read("set")


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("cat\ndog\ncat\n", PETS),
        ("Pets\r\n\r\nLabel\r\ncat\r\ndog\r\ncat\r\n", PETS),
        ("kind\ncat\ndog\ncat\n", PETS),
        ("big cat\nsmall dog\nbig cat\n", ["big cat", "small dog", "big cat"]),
        ("file,label\nb.npy,dog\na.npy,cat\nc.npy,cat\nabsent.npy,dog", PETS),
        ("cat;set\\c.npy\ncat;set\\a.npy\ndog;set\\b.npy", PETS),
        ("c 0\nb 1\na 2", [2, 1, 0]),
        ("b.npy,12,7\na.npy,12,0\nc.npy,12,3", [0, 7, 3]),
        ("noise,target,other\n0,0,1\n1,0,0\n0,1,0", [0, 0, 1, 1, 0, 0, 0, 1, 0]),
        ("label\n-\n2\n0\n1", [2, 0, 1]),
        ("label\n2\nunknown\n1", ["2", "unknown", "1"]),
        ("id,label\n0,2\n1,0\n2,1", [2, 0, 1]),
    ],
)
def test_a_file_of_labels_for_a_flat_folder(text, labels):
    for name, row in zip("abc", ROWS, strict=True):
        save(f"set/{name}.npy", row)
    assert read("set", labels=save("set/answers.csv", text)) == (ROWS, labels)


def test_a_file_that_the_labels_leave_out():
    save("set/a.npy", ROWS[0]), save("set/b.npy", ROWS[1])
    with pytest.raises(InputError, match=r"no label for set/b\.npy"):
        read("set", labels=save("y.csv", "a.npy,1\nc.npy,0"))
