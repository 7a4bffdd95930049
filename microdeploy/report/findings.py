"""What a report says beyond its figures."""

from itertools import dropwhile

from microdeploy.cpus import find_cpu
from microdeploy.project.footprint import describe_peak
from microdeploy.report import wording
from microdeploy.report.document import flash_bytes
from microdeploy.report.wording import Entry

_NAMES_SHOWN = 8
_CONVERSIONS = ("CAST", "DEQUANTIZE", "QUANTIZE")
# TFLite's and ONNX's names, in small letters and without underscores.
_ONLY_MOVE_DATA = """
    batchtospacend broadcastto concat concatenation depthtospace dropout expand expanddims flatten
    gather gatherelements gathernd identity mirrorpad pack pad padv2 reshape reversev2 slice
    spacetobatchnd spacetodepth split splitv squeeze stridedslice tile transpose unpack unsqueeze
"""


def warnings(document: Entry) -> list[str]:
    in_float = [function for function in document["functions"] if _in_float(function)]
    if not in_float or find_cpu(document["cpu"]).has("fpu"):
        return []
    names = ", ".join(function["name"] for function in in_float[:_NAMES_SHOWN])
    more = f" and {len(in_float) - _NAMES_SHOWN} more" if len(in_float) > _NAMES_SHOWN else ""
    return [
        f"{document['cpu']} has no FPU, so the float arithmetic in {names}{more} runs in software, "
        "many times slower. Quantise the whole model, with its inputs and outputs."
    ]


def float_fallbacks(document: Entry) -> list[Entry]:
    """The operators, other than conversions, that compute in float in a quantised model."""
    functions = document["functions"]
    if not any(_is_quantised(function) for function in functions):
        return []
    ops = {
        (op.get("subgraph", 0), op["index"]): op
        for function in functions
        for op in _in_float(function)
        if "quantize" not in op["type"].lower()
    }
    return list(ops.values())


def _in_float(function: Entry) -> list[Entry]:
    """The source operators that do float arithmetic, and are not just fused with one that does."""
    ops = sorted(function["source_ops"], key=lambda op: op["index"]) * function["uses_float"]
    # In TFLite, a float outside a function's first and last conversion is one of its arguments.
    if not _has_float(function, "input"):
        ops = list(dropwhile(lambda op: op["type"] not in _CONVERSIONS, ops)) or ops
    if not _has_float(function, "output"):
        ops = list(dropwhile(lambda op: op["type"] not in _CONVERSIONS, ops[::-1]))[::-1] or ops
    return [op for op in ops if op["type"].lower().replace("_", "") not in _ONLY_MOVE_DATA.split()]


def _has_float(function: Entry, role: str) -> bool:
    return any(tensor["dtype"].startswith("float") for tensor in wording.arguments(function, role))


def _is_quantised(function: Entry) -> bool:
    tensors = (*wording.arguments(function, "input"), *wording.arguments(function, "output"))
    return any(tensor["dtype"] in ("int8", "uint8", "int16") for tensor in tensors)


def dropped_channels(function: Entry) -> list[int]:
    if "kept_channels" not in function:
        return []
    return sorted(set(range(function["source_channels"])).difference(function["kept_channels"]))


def budget_failures(document: Entry, max_ram: int | None, max_flash: int | None) -> list[str]:
    """The budgets mean what they do to `compile` and `build`."""
    name, memory = document["name"], document["memory"]
    failures = []
    if max_ram is not None and memory["ram_bytes"] > max_ram:
        failures.append(
            f"{name} needs {memory['ram_bytes']:,} bytes of RAM, and --max-ram allows "
            f"{max_ram:,}. {describe_peak(document)}"
        )
    firmware = memory["firmware_flash_bytes"]
    flash = flash_bytes(memory) if firmware is None else firmware
    if max_flash is not None and flash > max_flash:
        what = f"The constants of {name} take" if firmware is None else "The firmware takes"
        failures.append(f"{what} {flash:,} bytes of flash, and --max-flash allows {max_flash:,}.")
    return failures
