"""A library as microTVM 0.18's Model Library Format, version 7."""

import io
import json
import re
import struct
import tarfile
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from microdeploy.emit.plugin_sources import QUOTED_INCLUDE
from microdeploy.metadata import Argument, Metadata, MicroTvm, Port, labels

_VERSION = 7
# DLPack's number for the CPU.
_DEVICE = 1
# TVM's magic number, a reserved word, no names and no arrays: the weights are in the C.
_NO_PARAMETERS = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 0, 0)
_PREAMBLE = """\
/* Headers and assembly are pasted into this file, where Clang would warn of them. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wunused-function"
#pragma clang diagnostic ignored "-Woverlength-strings"
#endif
"""


def archive_bytes(library: dict[str, str], time: int) -> bytes:
    """`library` has the text of each file of one with the microTVM interface, by its path."""
    metadata = Metadata.from_json(library["metadata.json"])
    assert metadata.microtvm is not None
    module = metadata.microtvm.module
    document = {
        "version": _VERSION,
        "modules": {module: _module(metadata, metadata.microtvm, time)},
    }
    texts = {"metadata.json": json.dumps(document, indent=2, sort_keys=True) + "\n"}
    header = f"include/tvmgen_{module.lower()}.h"
    texts[f"codegen/host/{header}"] = library[header]
    for number, text in enumerate(_sources(library, metadata.name)):
        texts[f"codegen/host/src/{module}_lib{number}.c"] = text
    texts[f"src/{module}.txt"] = _graph_text(metadata)
    texts[f"src/{module}.microdeploy.json"] = library["metadata.json"]
    files = {path: text.encode() for path, text in texts.items()}
    return _tar(files | {f"parameters/{module}.params": _NO_PARAMETERS}, time)


def _module(metadata: Metadata, names: MicroTvm, time: int) -> dict[str, Any]:
    memory = metadata.memory
    main = {
        "device": _DEVICE,
        "workspace_size_bytes": memory.ram_bytes,
        "constants_size_bytes": memory.constants_bytes,
        "io_size_bytes": sum(port.bytes for port in metadata.inputs + metadata.outputs),
        "inputs": _ports(names.inputs, metadata.inputs),
        "outputs": _ports(names.outputs, metadata.outputs),
    }
    scratch: dict[str, int] = {}
    for item in metadata.functions:
        scratch[item.symbol] = max(scratch.get(item.symbol, 0), item.workspace_bytes)
    operators = [
        {"function_name": name, "workspace": [{"device": _DEVICE, "workspace_size_bytes": size}]}
        for name, size in scratch.items()
    ]
    cpu = metadata.cpu
    keys = "arm_cpu,cpu" if cpu.startswith("cortex-") else "cpu"
    return {
        "model_name": names.module,
        "export_datetime": datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%SZ"),
        "target": [f"c -keys={keys}" + (f" -mcpu={cpu}" if cpu != "generic" else "")],
        "executors": ["aot"],
        "style": "full-model",
        "external_dependencies": [],
        "memory": {"functions": {"main": [main], "operator_functions": operators}},
    }


def _ports(names: list[str], ports: list[Port]) -> dict[str, Any]:
    pairs = zip(names, ports, strict=True)
    return {name: {"dtype": port.dtype, "size": port.bytes} for name, port in pairs}


def _sources(library: dict[str, str], name: str) -> list[str]:
    """microTVM's projects take the C files alone, so headers and assembly go inside them.

    As there, the first has the entry point and the weights, and the second the operators.
    """
    texts = {PurePosixPath(path).name: library[path] for path in sorted(library)}
    if assembly := texts.get(f"{name}_kernels.S"):
        texts[f"{name}_kernels.S"] = _as_c(assembly)
    groups = [
        [f"{name}_microtvm.c", f"{name}.c", f"{name}_constants.c"],
        [f"{name}_layers.c", f"{name}_kernels.S"],
    ]
    groups += [[f] for f in texts if f.endswith(".c") and f not in groups[0] + groups[1]]
    return [_joined([file for file in group if file in texts], texts) for group in groups]


def _joined(files: list[str], texts: dict[str, str]) -> str:
    included: set[str] = set()

    def inline(match: re.Match[str]) -> str:
        if match[1] not in texts:
            return match[0]
        if match[1] in included:
            return ""
        included.add(match[1])
        return QUOTED_INCLUDE.sub(inline, texts[match[1]])

    return "\n".join([_PREAMBLE, *(QUOTED_INCLUDE.sub(inline, texts[file]) for file in files)])


def _as_c(assembly: str) -> str:
    """The C compiler states the build attributes itself, and must find its section as it was."""
    lines = re.sub(r"/\*.*?\*/", "", QUOTED_INCLUDE.sub("", assembly), flags=re.DOTALL).split("\n")
    kept = [line.rstrip() for line in lines if line.strip() and ".eabi_attribute" not in line]
    statements = ["    .pushsection .text", *kept, "    .popsection"]
    quoted = "\n".join(f"    {json.dumps(line + chr(10))}" for line in statements)
    return f"/* The inner loops. */\n__asm__(\n{quoted});\n"


def _graph_text(metadata: Metadata) -> str:
    def tensors(found: list[Argument]) -> str:
        return ", ".join(f"%{a.place.buffer}: {a.dtype}{a.shape}" for a in found)

    lines = [f"# The functions of {metadata.name}, each with its operators in the model file."]
    for item in metadata.functions:
        call = f"{tensors(item.outputs)} = {item.symbol}({tensors(item.inputs)})"
        lines.append(f"{call}  # {labels(item.source_ops)}" if item.source_ops else call)
    return "\n".join(lines) + "\n"


def _tar(files: dict[str, bytes], time: int) -> bytes:
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents} - {"."}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for path in sorted(folders | files.keys()):
            member = tarfile.TarInfo(f"./{path}")
            member.mtime, member.uname, member.gname = time, "root", "root"
            if path in folders:
                member.type, member.mode = tarfile.DIRTYPE, 0o755
            member.size = len(files.get(path, b""))
            archive.addfile(member, io.BytesIO(files.get(path, b"")))
    return stream.getvalue()
