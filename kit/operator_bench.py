"""Many operators side by side in one model, each compared with one named reference."""

import json
import subprocess
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from kit.checks import microdeploy, require_board, require_programs
from kit.networks import Network
from kit.rig import STRICT, Build
from kit.tflite_writer import options
from microdeploy.frontend.tflite.importer import import_tflite
from microdeploy.ops.graph import bindings, constant_data
from microdeploy.validate.comparison import Tolerance, compare
from microdeploy.validate.references import RUNTIMES, Job, Referee

MICRO, LITERT = RUNTIMES["tflite"]
SAMPLES = 3


class Bench(Network):
    """With `known`, every source is a constant that holds its first sample."""

    def __init__(self, known=False):
        super().__init__()
        self.known = known
        self.samples, self.results = [], {}

    def source(self, shape, dtype, scale=None, zero_point=0, *, span=None, values=None):
        """An input. It takes `values`, or random ones from `span` or from the type's range."""
        size = (SAMPLES, *shape)
        if values is not None:
            data = np.broadcast_to(values, size)
        elif dtype == "float32":
            data = self.random.uniform(*(span or (-4, 4)), size)
        elif dtype == "bool":
            data = self.random.integers(0, 2, size)
        else:
            whole = np.iinfo(dtype).min, np.iinfo(dtype).max
            low, high = span or (whole if np.dtype(dtype).itemsize < 4 else (-1000, 1000))
            data = self.random.integers(low, high + 1, size)
        data = np.asarray(data, dtype)
        if self.known:
            return self.constant(data[0, ...], scale, zero_point)
        self.samples.append(data)
        return self.input(shape, dtype, scale, zero_point)

    def given(self, data, scale=None, zero_point=0, axis=0):
        """As `constant`, but an input."""
        self.samples.append(np.stack([data] * SAMPLES))
        return self.input(data.shape, str(data.dtype), scale, zero_point, axis=axis)

    def real(self, shape, dtype, reach=4.0, **choices):
        """A source whose values, quantised or not, run to about `reach`."""
        return self.source(shape, dtype, *self.quantization(dtype, reach), **choices)

    def sweep(self, dtype, scale, zero_point=0):
        """A source that holds every value of its type."""
        values = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
        values = values if dtype != "int16" else values[:-1].reshape(-1, SAMPLES).T
        return self.source(values.shape[-1:], dtype, scale, zero_point, values=values)

    def quantization(self, dtype, reach=4.0):
        scale = reach * self.random.uniform(0.7, 1.3)
        zero_point = int(self.random.integers(-30, 30))
        return {"int8": (scale / 128, zero_point), "int16": (scale / 32768, 0)}.get(dtype, ())

    def result(self, shape, dtype, reach=4.0):
        return self.tensor(shape, dtype, *self.quantization(dtype, reach))

    def ints(self, values, dtype="int32"):
        return self.constant(np.array(values, dtype))

    def apply(self, name, inputs, outputs, table=None, *, compared=True, **fields):
        """Add an operator. `fields` are those of its options."""
        if "activation" in fields:
            activation = getattr(schema.ActivationFunctionType, fields.pop("activation"))
            fields["fusedActivationFunction"] = activation
        self.operator(name, inputs, outputs, options(table, **fields) if table else None)
        given = ", ".join(f"{x.dtype}{list(x.shape)}" for x in inputs if x)
        for output in (outputs if isinstance(outputs, list) else [outputs]) * compared:
            self.compare(output, f"{name}({given}) {fields or ''}")
        return outputs

    def compare(self, tensor, label):
        self.results[tensor.index] = (tensor, label)

    def write(self, name):
        return self.save(Path(f"{name}.tflite"), *(tensor for tensor, _ in self.results.values()))

    def run(self, name, board="host"):
        """Each output for each sample, and the library's folder."""
        require_board(board)
        np.savez(f"{name}-in.npz", *self.samples)
        files = ("-o", name, "--input", f"{name}-in.npz", "--output", f"{name}-out.npz")
        microdeploy("run", self.write(name), "--board", board, *files, "-v")
        with np.load(f"{name}-out.npz") as archive:
            return list(zip(*archive.values(), strict=True)), Path(name, "model")

    def folded(self):
        """The outputs as the importer leaves them, which must be constants."""
        model = import_tflite(self.write("folded").read_bytes(), {})
        *_, outputs = bindings(model.module["main"])
        results = [constant_data(value) for value in outputs.value.fields]
        labels = [label for _, label in self.results.values()]
        assert not [label for label, data in zip(labels, results, strict=True) if data is None]
        return results

    def expected(self, reference):
        samples = [[data[index, ...] for data in self.samples] for index in range(SAMPLES)]
        job = Job(self.write("reference").resolve(), samples, len(self.results))
        with Referee() as referee:
            return referee.ask(reference, job).outputs

    def assert_equal(self, actual, expected):
        """Integers are bit-equal, whichever the reference."""
        failures = {}
        for mine, theirs in zip(actual, expected, strict=True):
            for a, e, (tensor, label) in zip(mine, theirs, self.results.values(), strict=True):
                if (a.shape, a.dtype) != (tensor.shape, e.dtype):
                    failures[tensor.index] = f"{label}: {a.dtype}{a.shape}, not {tensor.shape}"
                elif (difference := compare(a, e, Tolerance())).wrong_elements:
                    failures[tensor.index] = f"{label}: {difference}"
        assert not failures, "\n".join(failures.values())


def check_operators(build, reference=MICRO, *, folds=True, board="host"):
    """Compare what `build` adds to a bench with the reference. Returns the library's metadata.

    With `folds`, the same operators on constants must give the same results at compile time.
    """
    bench = Bench()
    build(bench)
    expected = bench.expected(reference)
    actual, library = bench.run("computed", board)
    bench.assert_equal(actual, expected)
    if board == "host":
        sources = list(library.glob("src/*.c"))
        flags = [*STRICT, "-Werror", "-fsyntax-only", f"-I{library}/include"]
        for way in (Build(toolchain="gcc"), Build(toolchain="clang")):
            require_programs(way.compiler[0])
            subprocess.run([*way.compiler, *flags, *sources], check=True)
    if folds:
        known = Bench(known=True)
        build(known)
        known.assert_equal([known.folded()], expected[:1])
    return json.loads((library / "metadata.json").read_text())
