"""The operators that become layers, or decide the layout between them, said in ONNX's terms."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from microdeploy.frontend.torch.calls import Call

# Each returns something false, before it adds anything, to leave the call to TVM.
Translate = Callable[[Call], Any]
LAYERS: dict[str, Translate] = {}

_ARITHMETIC = {"add": "Add", "div": "Div", "mul": "Mul", "sub": "Sub"}
_PAD_MODES = {"constant": "constant", "reflection": "reflect", "replication": "edge"}
# Those that ONNX has as they are: its operator, the arguments that are its inputs, and by each of
# its attributes the argument that gives it.
_RENAMED: dict[str, tuple[str, tuple[int | str, ...], dict[str, str]]] = {
    "mm bmm": ("MatMul", (0, 1), {}),
    "relu": ("Relu", (0,), {}),
    "gelu": ("Gelu", (0,), {"approximate": "approximate"}),
    "_prelu_kernel": ("PRelu", (0, 1), {}),
    "_softmax": ("Softmax", (0,), {"axis": "dim"}),
    "_log_softmax": ("LogSoftmax", (0,), {"axis": "dim"}),
    # TVM's own forms of these trust their indices.
    "embedding": ("Gather", (0, 1), {}),
    "select.int index_select": ("Gather", (0, "index"), {"axis": "dim"}),
    "gather": ("GatherElements", (0, "index"), {"axis": "dim"}),
}
# Where ONNX's gates are among PyTorch's.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2), "rnn_tanh": (0,), "rnn_relu": (0,)}


def _translates(names: str) -> Callable[[Translate], Translate]:
    def register(translate: Translate) -> Translate:
        for name in names.split():
            LAYERS[f"aten.{name}" if "." in name else f"aten.{name}.default"] = translate
        return translate

    return register


def _renamed(type: str, inputs: Sequence[int | str], attributes: dict[str, str], call: Call) -> str:
    options = {name: call[argument] for name, argument in attributes.items()}
    return call.add(type, *(call[argument] for argument in inputs), **options)


for _names, _form in _RENAMED.items():
    _translates(_names)(partial(_renamed, *_form))


def _name(call: Call) -> str:
    return str(call.node.target).split(".")[1]


def _per_axis(values: Any, rank: int) -> list[int]:
    return [int(value) for value in np.broadcast_to(values, rank)]


def _window(call: Call, rank: int) -> dict[str, Any]:
    return {
        "strides": _per_axis(call["stride"] or call["kernel_size"], rank),
        "pads": _per_axis(call["padding"], rank) * 2,
        "dilations": _per_axis(call["dilation"] or 1, rank),
    }


@_translates("convolution")
def _convolution(call: Call) -> str:
    rank = len(call.shape(1)) - 2
    options = {**_window(call, rank), "group": call["groups"]}
    if call["transposed"]:
        options["output_padding"] = _per_axis(call["output_padding"], rank)
    kind = "ConvTranspose" if call["transposed"] else "Conv"
    return call.add(kind, call[0], call[1], call[2], **options)


@_translates("linear")
def _linear(call: Call) -> str:
    product = call.add("MatMul", call[0], call.add("Transpose", call[1]))
    return call.add("Add", product, call[2]) if call[2] else product


@_translates("addmm")
def _product_and_sum(call: Call) -> str:
    factors: dict[str, Any] = {name: float(call[name]) for name in ("alpha", "beta")}
    return call.add("Gemm", call[1], call[2], call[0], **factors)


@_translates("_native_batch_norm_legit_no_training")
def _batch_norm(call: Call) -> str:
    ones = np.ones(call.shape("running_mean"), np.float32)
    terms = call["weight"] or ones, call["bias"] or ones * 0, call["running_mean"]
    return call.add("BatchNormalization", call[0], *terms, call["running_var"], epsilon=call["eps"])


@_translates("elu")
def _exponential_unit(call: Call) -> str:
    """SELU and CELU come as this too, with scales that TVM ignores."""
    x, (alpha, scale, inner) = call[0], (_typed(call, call[at]) for at in (1, 2, 3))
    below = call.add("Sub", call.add("Exp", call.add("Mul", x, inner)), _typed(call, 1))
    sides = call.add("Mul", x, scale), call.add("Mul", below, alpha * scale)
    return call.add("Where", call.add("Greater", x, _typed(call, 0)), *sides)


@_translates("hardtanh")
def _clip(call: Call) -> str:
    return call.add("Clip", call[0], *(_typed(call, call[at]) for at in (1, 2)))


@_translates(" ".join(f"{name}.Tensor" for name in _ARITHMETIC))
def _arithmetic(call: Call) -> str | None:
    if call["alpha"] not in (None, 1) or not _keeps_type(call, call[0], call[1]):
        return None
    return call.add(_ARITHMETIC[_name(call)], _typed(call, call[0]), _typed(call, call[1]))


def _keeps_type(call: Call, *arguments: Any) -> bool:
    """Whether the tensors among them have the type of the result, as ONNX demands."""
    tensors = (call.examples[item] for item in arguments if isinstance(item, torch.fx.Node))
    return all(getattr(tensor, "dtype", None) == call.result.dtype for tensor in tensors)


def _typed(call: Call, argument: Any) -> Any:
    is_node = isinstance(argument, torch.fx.Node)
    return argument if is_node else np.array(argument, call.result.numpy().dtype)


@_translates("max_pool1d max_pool2d avg_pool1d avg_pool2d")
def _pool(call: Call) -> str | None:
    rank, is_max = int(_name(call)[-2]), _name(call).startswith("max")
    if call["divisor_override"] or len(call.shape(0)) != rank + 2:
        return None
    options = {**_window(call, rank), "kernel_shape": _per_axis(call["kernel_size"], rank)}
    if not is_max:
        options["count_include_pad"] = int(call["count_include_pad"])
    kind = "MaxPool" if is_max else "AveragePool"
    return call.add(kind, call[0], ceil_mode=int(call["ceil_mode"]), **options)


@_translates("_adaptive_avg_pool2d adaptive_max_pool2d")
def _adaptive_pool(call: Call) -> str | None:
    size, rest = np.divmod(call.shape(0)[-2:], call["output_size"])
    wants_indices = "max" in _name(call) and any(user.args[1] for user in call.node.users)
    if rest.any() or len(call.shape(0)) != 4 or wants_indices:
        return None
    kind = "MaxPool" if "max" in _name(call) else "AveragePool"
    return call.add(kind, call[0], kernel_shape=size.tolist(), strides=size.tolist())


@_translates("mean.dim amax amin sum.dim_IntList prod.dim_int")
def _reduce(call: Call) -> str | None:
    if not _keeps_type(call, call[0]):
        return None
    kind = "Reduce" + _name(call).removeprefix("a").title()
    axes = [call["dim"]] if isinstance(call["dim"], int) else call["dim"] or None
    return call.add(kind, call[0], axes, keepdims=int(call["keepdim"]))


@_translates("max.dim min.dim")
def _extreme(call: Call) -> str:
    kind, axis, keeps = _name(call).title(), call["dim"], int(call["keepdim"])
    call.add(f"Arg{kind}", call[0], axis=axis, keepdims=keeps, outputs=call.outputs[1:])
    return call.add(f"Reduce{kind}", call[0], [axis], keepdims=keeps)


@_translates("topk")
def _top(call: Call) -> str:
    options = {"axis": call["dim"], "largest": int(call["largest"])}
    return call.add("TopK", call[0], [call["k"]], outputs=call.outputs, **options)


@_translates("cumsum")
def _running_sum(call: Call) -> str | None:
    return call.add("CumSum", call[0], call["dim"]) if _keeps_type(call, call[0]) else None


@_translates("pow.Tensor_Scalar")
def _power(call: Call) -> str | None:
    return call.add("Pow", call[0], _typed(call, call[1])) if _keeps_type(call, call[0]) else None


@_translates("split_with_sizes")
def _split(call: Call) -> str:
    return call.add("Split", call[0], call[1], axis=call["dim"], outputs=call.outputs)


@_translates("view _unsafe_view squeeze.dim squeeze.dims unsqueeze clone alias")
def _reshape(call: Call) -> str:
    return call.add("Reshape", call[0], np.array(call.result.shape, np.int64), allowzero=1)


@_translates("expand")
def _expand(call: Call) -> str:
    return call.add("Expand", call[0], np.array(call.result.shape, np.int64))


@_translates("permute")
def _permute(call: Call) -> str:
    return call.add("Transpose", call[0], perm=[axis % len(call[1]) for axis in call[1]])


@_translates("cat")
def _concatenate(call: Call) -> str | None:
    tensors = [node for node in call[0] if call.examples[node].numel()]
    return call.add("Concat", *tensors, axis=call["dim"]) if _keeps_type(call, *tensors) else None


@_translates("slice.Tensor")
def _slice(call: Call) -> str:
    span = range(call.shape(0)[call["dim"]])[call["start"] : call["end"] : call["step"]]
    return call.add("Slice", call[0], [span.start], [span.stop], [call["dim"]], [span.step])


@_translates("index.Tensor")
def _index(call: Call) -> str | None:
    (axis, indices), *others = [pair for pair in enumerate(call[1]) if pair[1] is not None]
    if others or call.examples[indices].dtype not in (torch.int32, torch.int64):
        return None
    return call.add("Gather", call[0], indices, axis=axis)


@_translates("constant_pad_nd")
@_translates("reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d")
def _pad(call: Call) -> str:
    pads, mode = call[1], _PAD_MODES[_name(call).partition("_")[0]]
    axes = [-1 - at for at in range(len(pads) // 2)]
    fill = _typed(call, call["value"] or 0)
    return call.add("Pad", call[0], [*pads[::2], *pads[1::2]], fill, axes, mode=mode)


@_translates(
    "upsample_nearest1d.vec upsample_nearest2d.vec upsample_linear1d.vec upsample_bilinear2d.vec"
)
def _resize(call: Call) -> str:
    mode = "align_corners" if call["align_corners"] else "half_pixel"
    options = {"mode": "linear", "coordinate_transformation_mode": mode}
    if "nearest" in _name(call):
        options = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    if call["scale_factors"]:
        scales = np.array([1, 1, *call["scale_factors"]], np.float32)
        return call.add("Resize", call[0], None, scales, **options)
    return call.add("Resize", call[0], None, None, list(call.result.shape), **options)


@_translates(" ".join(f"{name}.input" for name in _GATES))
def _recurrent(call: Call) -> bool:
    kind, stem = _name(call), call.node.name
    states = call["hx"] if kind == "lstm" else [call["hx"]]
    directions, layers = 1 + call["bidirectional"], call["num_layers"]
    count, size = 2 + 2 * call["has_biases"], call.examples[states[0]].shape[-1]
    parameters = [call.constants.get(node.name) for node in call["params"]]
    has_projection = len(parameters) != layers * directions * count
    if has_projection or any(p is None for p in parameters) or (call["train"] and call["dropout"]):
        return False
    options: dict[str, Any] = {
        "hidden_size": size,
        "direction": ("forward", "bidirectional")[directions - 1],
    }
    if kind == "gru":
        options["linear_before_reset"] = 1
    elif kind != "lstm":
        options["activations"] = [kind.removeprefix("rnn_").title()] * directions
    rows = np.concatenate([np.arange(size) + gate * size for gate in _GATES[kind]])
    time_first = [1, 0, 2] if call["batch_first"] else [0, 1, 2]
    sequence = call.add("Transpose", call[0], perm=time_first)
    finals = [[f"{stem}/state{at}/{layer}" for layer in range(layers)] for at in range(len(states))]
    for layer in range(layers):
        own: Any = parameters[layer * directions * count :][: directions * count]
        weights, recurrence, *biases = (np.stack(own[at::count])[:, rows] for at in range(count))
        span = [layer * directions], [(layer + 1) * directions]
        initial = [call.add("Slice", state, *span) for state in states]
        bias = np.concatenate(biases, axis=1) if biases else None
        outputs = [f"{stem}/sequence/{layer}", *(names[layer] for names in finals)]
        inputs = sequence, weights, recurrence, bias, None, *initial
        call.add(kind.partition("_")[0].upper(), *inputs, outputs=outputs, **options)
        directions_last = call.add("Transpose", outputs[0], perm=[0, 2, 1, 3])
        sequence = call.add("Reshape", directions_last, [0, 0, -1])
    call.add("Transpose", sequence, perm=time_first, outputs=call.outputs[:1])
    for names, output in zip(finals, call.outputs[1:], strict=True):
        call.add("Concat", *names, axis=0, outputs=[output])
    return True
