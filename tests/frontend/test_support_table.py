"""`microdeploy ops`, and the table in the documentation."""

from kit.checks import ROOT, microdeploy


def test_ops_lists_both_formats():
    rows = {(row["format"], row["name"]): row for row in microdeploy("ops", "--json").json}
    assert {"int8", "uint8", "hybrid"} <= set(rows["tflite", "CONV_2D"]["types"])
    assert ("onnx", "Conv") in rows
    assert len(microdeploy("ops").stdout.splitlines()) == len(rows) + 1


def test_the_documented_table_is_current():
    table = microdeploy("ops", "--markdown").stdout
    page = (ROOT / "docs/operators.md").read_text()
    assert page.endswith(table), "Refresh the table as docs/operators.md describes."
