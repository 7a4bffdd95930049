"""Outside runtimes that say what the right answer is. None of this is our own arithmetic."""

from dataclasses import dataclass
from importlib import metadata, util
from pathlib import Path

from microdeploy.errors import ToolError
from microdeploy.validate.comparison import Tolerance
from microdeploy.validate.samples import Sample


@dataclass(frozen=True)
class Expected:
    """A reference's outputs for a sequence of samples, with state carried along it."""

    reference: str
    tolerance: Tolerance
    outputs: list[Sample]


def expected_outputs(model: Path, samples: list[Sample], output_count: int) -> Expected:
    data = model.read_bytes()
    failures = []
    for package, run in (("tflite_micro", _tflite_micro), ("ai_edge_litert", _litert)):
        if util.find_spec(package) is None:
            failures.append(f"{package} is not installed")
            continue
        try:
            return run(data, samples, output_count)
        except (RuntimeError, ValueError) as error:
            failures.append(f"{package}: {error}")
    raise ToolError(
        f"No reference can run {model}:\n" + "\n".join(f"  {failure}" for failure in failures),
        "Install one with: pip install tflite-micro",
    )


def _tflite_micro(data: bytes, samples: list[Sample], output_count: int) -> Expected:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 26)
    outputs = []
    for sample in samples:
        for index, array in enumerate(sample):
            interpreter.set_input(array, index)
        interpreter.invoke()
        outputs.append([interpreter.get_output(index).copy() for index in range(output_count)])
    return Expected(f"TFLite Micro {metadata.version('tflite-micro')}", Tolerance(), outputs)


def _litert(data: bytes, samples: list[Sample], output_count: int) -> Expected:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    kernels = OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=kernels)
    interpreter.allocate_tensors()
    outputs = []
    for sample in samples:
        for details, array in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        outputs.append(
            [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]
        )
    name = f"LiteRT {metadata.version('ai-edge-litert')} (reference kernels)"
    # Its dense layer rounds once, where TFLite Micro rounds twice.
    return Expected(name, Tolerance(steps=2), outputs)
