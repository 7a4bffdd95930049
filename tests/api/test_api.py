"""The Python API, judged by TFLite Micro called directly."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import microdeploy
from kit import checks
from kit.networks import Network
from kit.small_models import dense_model, running_sum
from microdeploy import Deployment, InputError


@pytest.fixture
def model():
    return dense_model(Path("dense.tflite"))


def samples(count):
    return np.random.default_rng(0).integers(-128, 128, (count, 1, 16)).astype(np.int8)


def tflite_micro(model, sample):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    interpreter = runtime.Interpreter.from_file(str(model))
    interpreter.set_input(sample, 0)
    interpreter.invoke()
    return interpreter.get_output(0)


def alter_a_weight(library):
    constants = library / "src/dense_constants.c"
    text = constants.read_text()
    altered = re.sub(r"0x\w\w", lambda m: hex(int(m[0], 16) ^ 0x40), text, count=1)
    assert altered != text
    constants.write_text(altered)


def test_every_public_name_loads_and_none_needs_tvm():
    script = """if True:
        import sys, microdeploy
        assert not {"numpy", "pydantic", "click"} & set(sys.modules)
        from microdeploy import *
        assert not {"tvm", "onnx", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert set(dir(microdeploy)) == set(microdeploy.__all__)


def test_a_session_runs_arrays_on_an_emulator(model):
    checks.require_board("mps2_an386")
    sample = samples(1)[0]
    expected = tflite_micro(model, sample)
    with Deployment(model, board="mps2_an386").open_session() as session:
        (given,), (output,) = session.inputs, session.outputs
        assert (given.shape, given.dtype, session.board) == ((1, 16), "int8", "mps2_an386")
        for form in (sample, sample[0].tolist(), {given.name: sample}, given.to_float(sample)):
            (actual,) = session.run(form)
            assert actual.dtype == np.int8 and np.array_equal(actual, expected)
        real = (expected.astype(float) - output.zero_point) * output.scale
        assert np.allclose(output.to_float(actual), real)
        for wrong, message in [
            ((samples(2),), "2 samples"),
            ((sample[:, :3],), "shape"),
            ((sample, sample), "given 2"),
            (({"other": sample},), "other"),
            (([[1], [2, 3]],), "no array"),
        ]:
            with pytest.raises(InputError, match=message):
                session.run(*wrong)
    with pytest.raises(InputError, match="closed"):
        session.run(sample)


def test_state_carries_until_it_is_reset():
    with Deployment(running_sum(Path("sum.tflite"), 2)).open_session() as session:
        sums = [session.run([1.0, 2.0])[0].tolist() for _ in range(2)]
        session.reset()
        assert [*sums, session.run([5.0, 0.0])[0].tolist()] == [[[1, 2]], [[2, 4]], [[5, 0]]]


def test_each_stage_returns_what_it_made(model):
    checks.require_board("mps2_an386")
    deployment = Deployment(model, board="mps2_an386", name="net", max_ram="4k")
    library = deployment.compile(cpu="generic", out="lib")
    assert (library.name, library.cpu, library.path) == ("net", "generic", Path("lib"))
    assert set(library.sources) == set(Path("lib/src").glob("*.c"))
    assert model.absolute() in library.made_from
    firmware = deployment.build()
    assert firmware.project == deployment.generate()
    assert firmware.project.metadata["cpu"] == "cortex-m4"
    assert firmware.image.is_file() and 0 < firmware.ram_bytes < firmware.available_ram_bytes
    assert deployment.flash().image == firmware.image
    profile = deployment.profile(data=samples(1))
    assert profile.unit == "instructions" and profile.total == profile.functions[0].count > 64
    assert profile.functions[0].name in str(profile)
    assert deployment.report() and not deployment.report(max_flash="1k")


def test_arrays_stand_for_data_files(model):
    data, deployment = samples(5), Deployment(model)
    expected = [tflite_micro(model, sample) for sample in data]
    assert np.array_equal([outputs[0] for outputs in deployment.run(data).samples], expected)
    labels = [int(scores.argmax()) for scores in expected]
    labels[0] = (labels[0] + 1) % 4
    validation = deployment.validate(data=data, labels=labels)
    assert validation and validation.accuracy.device == 0.8
    with pytest.raises(InputError, match=r"^data\.npy has the shape"):
        deployment.validate(data=data[..., :7])


def test_several_inputs_go_by_name_in_any_order():
    net = Network()
    first, second = (net.image((1, 2), "float32", name=name) for name in ("a", "b"))
    difference = net.operator("SUB", [first, second], net.like(first))
    run = Deployment(net.save(Path("sub.tflite"), difference)).run({"b": [1, 2], "a": [5, 5]})
    assert run.samples[0][0].tolist() == [[4, 3]]


def test_bad_arguments_explain_themselves(model):
    with pytest.raises(microdeploy.MicrodeployError, match="Did you mean 'max_ram'"):
        Deployment(model, maxram=100)
    for call, message in [
        (lambda: Deployment(model.read_bytes()), "not bytes"),
        (lambda: Deployment(model).build(bord="host"), "Did you mean 'board'"),
        (lambda: Deployment(model).validate(samples=0), "samples"),
        (lambda: Deployment(model).validate(seed=-1), "seed"),
        (lambda: Deployment(model).validate(data=object()), "neither a path"),
        (lambda: Deployment(model).run(), "no input"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_junit_has_passes_failures_and_errors(model):
    def outcomes(*arguments, status):
        checks.microdeploy("validate", model, "--junit", "ci/j.xml", *arguments, status=status)
        (suite,) = ElementTree.parse("ci/j.xml").getroot()
        return suite, [int(suite.get(key)) for key in ("tests", "failures", "errors")]

    suite, counts = outcomes(status=0)
    assert (suite.get("name"), counts) == ("microdeploy.dense.host", [1, 0, 0])
    alter_a_weight(Path("build/dense/host-baremetal/model"))
    suite, counts = outcomes("--per-layer", status=1)
    assert counts == [2, 2, 0] and "the board has" in suite.find("testcase/failure").text
    assert not Deployment(model).validate()
    suite, counts = outcomes("--data", "absent\x01.npy", status=2)
    assert counts == [1, 0, 1] and "absent" in suite.find("testcase/error").get("message")
    before = model.read_bytes()
    checks.microdeploy("validate", model, "--junit", model, status=2)
    assert model.read_bytes() == before
