"""Damages a model file: its bytes, or a field or two of what they mean."""

import copy
import math

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from onnx import numpy_helper

from kit.tflite_writer import packed
from microdeploy.model_files.onnx_checks import messages_in

_INTEGERS = (0, 0, 1, 2, 3, 5, -1, -2, 17, 127, 255, 1000, 2**16, 2**24, 2**31 - 1, -(2**31))
_FLOATS = (0.0, -1.0, 1e-30, 1e-6, 0.3, 1e6, 1e30, math.inf, math.nan)
# Damage to these is a matter of names, or changes nothing.
_IDLE = {"name", "version", "description", "doc_string", "denotation", "value_info"}


def mutate(data, random):
    """`random` is a `random.Random`. Returns the new bytes, and what was done."""
    if random.random() < 0.3:
        return _mutate_bytes(bytearray(data), random)
    change = _mutate_tflite if data[4:8] == b"TFL3" else _mutate_onnx
    while True:
        try:
            mutated, note = change(data, random)
        except (TypeError, ValueError, OverflowError):
            # The field cannot hold that value.
            continue
        if mutated != data:
            return mutated, note


def _mutate_bytes(data, random):
    at = random.randrange(len(data) - 4)
    kind = random.choice(["bit", "bit", "byte", "word", "word", "cut", "drop", "insert", "noise"])
    if kind == "bit":
        data[at] ^= 1 << random.randrange(8)
    elif kind == "byte":
        data[at] = random.randrange(256)
    elif kind == "word":
        at -= at % 4
        data[at : at + 4] = (random.choice(_INTEGERS) % 2**32).to_bytes(4, "little")
    elif kind == "noise":
        data[at : at + 16] = random.randbytes(len(data[at : at + 16]))
    else:
        data[at : None if kind == "cut" else at + 1] = random.randbytes(2 * (kind == "insert"))
    return bytes(data), f"{kind} at {at}"


def _other(value, random):
    if isinstance(value, bool):
        return not value
    if isinstance(value, float):
        return random.choice(_FLOATS)
    return random.choice([value + 1, value - 1, value * 2, random.choice(_INTEGERS)])


def _other_list(items, random):
    items, at = list(items), random.randrange(len(items))
    kind = random.choice(["drop", "repeat", "swap", *["change"] * 7 * np.isscalar(items[at])])
    if kind == "drop":
        del items[at]
    elif kind == "repeat":
        items.insert(at, copy.deepcopy(items[at]))
    elif kind == "swap":
        items[at], items[0] = items[0], items[at]
    else:
        items[at] = _other(items[at], random)
    return items


def _tflite_fields(table):
    for name, value in vars(table).items():
        if name in _IDLE or value is None or isinstance(value, str | bytes):
            continue
        if name.startswith(("debug", "largeCustom", "builtinOptions2", "external", "has", "offs")):
            continue
        yield table, name
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "Pack"):
                yield from _tflite_fields(child)


def _mutate_tflite(data, random):
    model, notes = schema.ModelT.InitFromPackedBuf(data), []
    for _ in range(random.choice([1, 1, 2])):
        table, name = random.choice(list(_tflite_fields(model)))
        value = getattr(table, name)
        if name == "builtinCode":
            new = random.randrange(160)
            table.deprecatedBuiltinCode = min(new, 127)
        elif name == "type":
            new = random.choice([0, 1, 2, 2, 3, 4, 5, 6, 7, 7, 9, 9, 10, 13, 17, 40])
        elif name == "data":
            new = np.array(_other_list(value.view(np.int32).tolist(), random), np.int32).view("u1")
        elif isinstance(value, np.ndarray):
            new = np.array(_other_list(value.tolist(), random), value.dtype)
        elif isinstance(value, list):
            new = _other_list(value, random)
        else:
            new = None if hasattr(value, "Pack") else _other(value, random)
        setattr(table, name, new)
        notes.append(f"{type(table).__name__}.{name}")
    return packed(model), " and ".join(notes)


def _mutate_onnx(data, random):
    model, notes = onnx.ModelProto.FromString(data), []
    del model.graph.value_info[:]
    names = ["", *(n for node in model.graph.node for n in (*node.input, *node.output))]
    for _ in range(random.choice([1, 1, 2])):
        message, field, value = random.choice(
            [
                (message, field, value)
                for message in messages_in(model)
                for field, value in message.ListFields()
                if field.name not in _IDLE and (field.is_repeated or not field.message_type)
            ]
        )
        if field.name in ("raw_data", "dims"):
            _mutate_tensor(message, field.name, random)
        elif field.name == "op_type":
            message.op_type = random.choice(sorted({s.name for s in onnx.defs.get_all_schemas()}))
        elif field.is_repeated and field.type == field.TYPE_STRING:
            value[random.randrange(len(value))] = random.choice(names)
        elif field.is_repeated:
            items = _other_list(value, random)
            del value[:]
            value.extend(items)
        else:
            is_text = isinstance(value, str | bytes)
            setattr(message, field.name, value[:-1] if is_text else _other(value, random))
        notes.append(f"{type(message).__name__}.{field.name}")
    return model.SerializeToString(), " and ".join(notes)


def _mutate_tensor(tensor, field, random):
    """Mostly so that its shape and its data still agree."""
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        raise TypeError(tensor.data_type)
    array = numpy_helper.to_array(tensor)
    if field == "dims":
        tensor.dims[:] = shape = _other_list(array.shape, random)
        if not 0 <= math.prod(shape) < 4096:
            return
        array = np.resize(array, shape)
    else:
        values = np.array(_other_list(array.ravel().tolist(), random), array.dtype)
        array = values.reshape(array.shape) if values.size == array.size else values
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
