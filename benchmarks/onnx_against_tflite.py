"""Counts the instructions of int8 TFLite networks, and of the same networks as quantised ONNX.

    python -m benchmarks.onnx_against_tflite MODEL.tflite ...

The ONNX twin is QDQ and channels-first, with the same weights and scales, and float input and
output. It is validated, and then measured without the conversions at its two ends.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from microdeploy.frontend.tflite.reader import Operator, Tensor, read_file
from microdeploy.stages.profile import profile_model
from microdeploy.stages.settings import resolve_settings
from microdeploy.stages.validate import validate_model

BOARD = "mps2_an386"
LIMIT = 1.15
# A float image takes a while over the emulated serial line.
_SAMPLES = 2
_POOLS = {"AVERAGE_POOL_2D": "AveragePool", "MAX_POOL_2D": "MaxPool"}
_CHANNELS_FIRST = (0, 3, 1, 2)


class Twin:
    def __init__(self, path: Path) -> None:
        graph = read_file(path.read_bytes())[0][0]
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        source = graph.inputs[0]
        self.names = {source.index: self.rounded("input", source)}
        for operator in graph.operators:
            result = self.convert(operator, self.names[operator.inputs[0].index])
            limits = {1: [0], 3: [0, 6]}.get(operator.options.get("fused_activation_function", 0))
            if limits:
                result = self.add("Clip", result, *map(np.float32, limits))
            self.names[operator.outputs[0].index] = self.rounded(result, operator.outputs[0])
        ends = [
            [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, _onnx_shape(tensor))]
            for name, tensor in (("input", source), (self.nodes[-1].output[0], graph.outputs[0]))
        ]
        self.model = helper.make_model(
            helper.make_graph(self.nodes, path.stem, *ends, self.constants),
            opset_imports=[helper.make_opsetid("", 17)],
            ir_version=8,
        )

    def add(self, type: str, *inputs: Any, **attributes: Any) -> str:
        def name(item: Any) -> str:
            if not isinstance(item, str):
                item = numpy_helper.from_array(np.asarray(item), f"c{len(self.constants)}")
                self.constants.append(item)
            return getattr(item, "name", item)

        result = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(type, list(map(name, inputs)), [result], **attributes))
        return result

    def rounded(self, name: str, tensor: Tensor) -> str:
        scaling = np.float32(tensor.scale), np.int8(tensor.zero_point)
        return self.add("DequantizeLinear", self.add("QuantizeLinear", name, *scaling), *scaling)

    def parameters(self, operator: Operator, order: tuple[int, ...]) -> list[str]:
        _, weights, bias = operator.inputs
        arrays = weights.data.transpose(order), bias.data
        return [
            self.add("DequantizeLinear", array, tensor.scales.astype(np.float32).squeeze(), axis=0)
            for array, tensor in zip(arrays, (weights, bias), strict=True)
        ]

    def convert(self, operator: Operator, x: str) -> str:
        kind, options, shape = operator.type, operator.options, operator.inputs[0].shape
        window = {
            "strides": [options.get("stride_h"), options.get("stride_w")],
            "auto_pad": "VALID" if options.get("padding") else "SAME_UPPER",
        }
        if kind == "CONV_2D":
            return self.add("Conv", x, *self.parameters(operator, _CHANNELS_FIRST), **window)
        if kind == "DEPTHWISE_CONV_2D":
            return self.add(
                "Conv", x, *self.parameters(operator, (3, 0, 1, 2)), group=shape[3], **window
            )
        if kind == "FULLY_CONNECTED":
            return self.add("Gemm", x, *self.parameters(operator, (0, 1)), transB=1)
        if kind in _POOLS:
            size = [options["filter_height"], options["filter_width"]]
            return self.add(_POOLS[kind], x, kernel_shape=size, **window)
        if kind == "RESHAPE":
            return self.add("Reshape", x, np.array(_onnx_shape(operator.outputs[0])))
        if kind == "ADD":
            return self.add("Add", x, self.names[operator.inputs[1].index])
        if kind == "SOFTMAX":
            return self.add("Softmax", x)
        raise SystemExit(f"This script has no ONNX form for {kind}.")


def _onnx_shape(tensor: Tensor) -> list[int]:
    order = _CHANNELS_FIRST if len(tensor.shape) == 4 else range(len(tensor.shape))
    return [int(tensor.shape[axis]) for axis in order]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    print("| Model | TFLite | ONNX | Ratio | Conversions |\n| --- | --: | --: | --: | --: |")
    failed = False
    for path in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            twin = Path(folder, "twin.onnx")
            onnx.save(Twin(path).model, twin)
            theirs, ours = (
                resolve_settings(
                    model,
                    needs_board=True,
                    board=BOARD,
                    samples=_SAMPLES,
                    out=Path(folder, model.suffix[1:]),
                )
                for model in (path, twin)
            )
            validation = validate_model(ours)
            baseline, profile = profile_model(theirs).total, profile_model(ours)
        in_float = {entry.name for entry in profile.metadata.functions if entry.uses_float}
        ends = sum(function.count for function in profile.functions if function.name in in_float)
        inner = profile.total - ends
        print(f"| {path.stem} | {baseline:,} | {inner:,} | {inner / baseline:.3f} | {ends:,} |")
        print(f"{validation.tolerance}; largest {validation.largest_error:.3g}", file=sys.stderr)
        failed |= inner > LIMIT * baseline or not validation.passed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
