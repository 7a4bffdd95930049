import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from kit.checks import ROOT, compiled, microdeploy, public_model
from kit.networks import small_classifier
from kit.report_networks import partly_float_network, pruned_network, tall_network
from microdeploy.metadata import Metadata

SCHEMA = json.loads((ROOT / "docs/metadata.schema.json").read_text())


def closed(schema):
    """Readers must allow new keys, but every key that is written must be described."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False, **inner} if "properties" in schema else inner


def traced_operators(metadata):
    in_functions = [op for function in metadata["functions"] for op in function["source_ops"]]
    return {op["index"] for op in (*in_functions, *metadata["eliminated_ops"])}


@pytest.mark.parametrize(
    ("network", "operators"),
    [(small_classifier, 8), (tall_network, 4), (pruned_network, 3), (partly_float_network, 4)],
)
def test_metadata_follows_its_schema_and_loses_no_operator(tmp_path, network, operators):
    metadata = compiled(network(tmp_path / "net.tflite"), "--cpu", "cortex-m4", "--optimize", "ram")
    jsonschema.validate(metadata, closed(SCHEMA))
    assert traced_operators(metadata) == set(range(operators))


@pytest.mark.parametrize("name", ["public/okay_nabu.tflite", "converted/lstm_float.tflite"])
def test_state_and_loops_follow_the_schema(name):
    jsonschema.validate(compiled(public_model(name)), closed(SCHEMA))


def test_the_generated_docs_are_current():
    check = [sys.executable, ROOT / "scripts/update-docs", "--check"]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_typed_model_keeps_every_key_and_adds_none(classifier):
    written = compiled(classifier, "--pool", "fast=64@.dtcm", "--pool", "slow", "--microtvm-api")
    jsonschema.validate(written, closed(SCHEMA))
    slow = next(pool for pool in written["memory"]["pools"] if pool["name"] == "slow")
    assert (slow["external"], slow["capacity_bytes"], slow["section"]) == (True, None, None)
    written["functions"][0]["from_a_later_release"] = [1]
    assert Metadata.from_json(json.dumps(written)).as_dict() == written


def test_each_argument_lies_in_a_buffer_that_is_alive(classifier):
    metadata = compiled(classifier)
    buffers = {buffer["name"]: buffer for buffer in metadata["memory"]["buffers"]}
    for index, function in enumerate(metadata["functions"]):
        for place in (a["place"] for a in function["arguments"] if "pool" in a["place"]):
            buffer = buffers[place["buffer"]]
            assert buffer["first"] <= index <= buffer["last"]
            assert 0 <= place["offset"] - buffer["offset"] <= buffer["bytes"] - place["bytes"]


def test_dump_ir_has_each_pass_and_each_function(tmp_path):
    model = partly_float_network(tmp_path / "net.tflite")
    metadata = compiled(model, "--cpu", "cortex-m4", "--dump-ir", "ir")
    graphs = sorted(Path("ir").glob("*.txt"))
    assert [int(path.name[:2]) for path in graphs] == list(range(len(graphs)))
    assert "#2 TANH" in graphs[0].read_text()
    assert "fuse" in graphs[-1].name
    layers = Path("library/src/net_layers.c").read_text()
    for function in metadata["functions"]:
        stem = Path("ir/functions", function["name"])
        assert stem.with_suffix(".c").read_text() in layers
        assert "for " in stem.with_suffix(".txt").read_text()


def test_dump_ir_works_on_a_current_library_and_spares_it(classifier):
    compiled(classifier)
    compiled(classifier, "--dump-ir", "ir")
    assert Path("ir/00_import.txt").is_file()
    result = microdeploy("compile", classifier, "-o", "library", "--dump-ir", "library", status=2)
    assert "library's own folder" in result.stderr


def test_dump_ir_has_the_kernels_that_a_tuning_log_chose(classifier):
    first = compiled(classifier, "--cpu", "cortex-m4")["functions"][0]
    choice = {"workload": first["workload"], "kernel": f"{first['kernel']}_rolled", "count": 1}
    place = {"cpu": "cortex-m4", "board": "mps2_an386", "unit": "instructions"}
    Path("log.jsonl").write_text(json.dumps(choice | place))
    options = ["--cpu", "cortex-m4", "--tuning-log", "log.jsonl", "--dump-ir", "ir"]
    microdeploy("compile", classifier, *options, "-o", "tuned")
    (layers,) = Path("tuned/src").glob("*_layers.c")
    dumped = Path(f"ir/functions/{first['name']}.c").read_text()
    assert choice["kernel"] in dumped
    assert dumped in layers.read_text()
