"""A report as data: the library's metadata, with what a build and a profile add to it."""

from copy import deepcopy

from microdeploy.project.boards import Board
from microdeploy.project.footprint import Footprint
from microdeploy.report.built_sizes import BuiltSizes
from microdeploy.report.wording import Entry


def report_document(
    metadata: Entry,
    board: Board | None,
    built: BuiltSizes | None,
    firmware: Footprint | None,
    profile: Entry | None,
) -> Entry:
    """What is not known yet is None."""
    document = deepcopy(metadata)
    memory, functions = document["memory"], document["functions"]
    for index, function in enumerate(functions):
        function["ram_bytes"] = _bytes_in_use(memory["buffers"], index)
        function["code_bytes"] = built.symbol_bytes.get(function["symbol"]) if built else None
    peak = next((item for item in functions if item["name"] == memory["peak_function"]), None)
    memory["peak_bytes"] = peak["ram_bytes"] if peak else memory["ram_bytes"]
    memory["scratch_bytes"] = peak["workspace_bytes"] if peak else 0
    memory["tensor_bytes"] = memory["ram_bytes"] - memory["state_bytes"] - memory["scratch_bytes"]
    memory["stack_bytes"] = built.stack_bytes if built else None
    memory["code_bytes"] = built.code_bytes if built else None
    memory["firmware_ram_bytes"] = firmware.ram_bytes if firmware else None
    memory["firmware_flash_bytes"] = firmware.flash_bytes if firmware else None
    memory["board_ram_bytes"] = board.ram.size if board and board.ram else None
    memory["board_flash_bytes"] = board.flash.size if board and board.flash else None
    return {
        **document,
        "board": board.name if board else None,
        "predicted_cycles": predicted_cycles(document),
        "profile": profile,
    }


def _bytes_in_use(buffers: list[Entry], index: int) -> int:
    """While one function runs. Bytes that an input shares with an output count once."""
    live = [item for item in buffers if item["first"] <= index <= item["last"]]
    total = 0
    ends: dict[str, int] = {}
    for item in sorted(live, key=lambda item: item["offset"]):
        start = max(item["offset"], ends.get(item["pool"], 0))
        ends[item["pool"]] = max(item["offset"] + item["bytes"], start)
        total += ends[item["pool"]] - start
    return total


def predicted_cycles(metadata: Entry) -> int:
    """The kernels' own, and those for moving tensors and for running row by row."""
    own = sum(function["estimated_cycles"] for function in metadata["functions"])
    return own + metadata["memory"].get("estimated_extra_cycles", 0)


def flash_bytes(entry: Entry) -> int:
    """Of a function, or of `memory`. Without a build it is the constants alone."""
    return entry["constants_bytes"] + (entry.get("code_bytes") or 0)


def measured_counts(document: Entry) -> dict[str, int]:
    profile = document.get("profile")
    return {item["name"]: item["count"] for item in profile["functions"]} if profile else {}
