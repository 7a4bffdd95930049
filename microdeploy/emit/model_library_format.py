"""A library as microTVM 0.18's Model Library Format, version 7."""

import io
import json
import struct
import tarfile
from datetime import UTC, datetime
from pathlib import PurePosixPath
from typing import Any

from microdeploy.metadata import Metadata, MicroTvm, Port
from microdeploy.resources import render

_VERSION = 7
# DLPack's number for the CPU.
_DEVICE = 1
# TVM's magic number, a reserved word, no names and no arrays: the weights are in the C.
_NO_PARAMETERS = struct.pack("<4Q", 0xF7E58D4F05049CB7, 0, 0, 0)


def archive_bytes(library: dict[str, str], time: int) -> bytes:
    """`library` has the text of each file of one with the microTVM interface, by its path."""
    metadata = Metadata.from_json(library["metadata.json"])
    assert metadata.microtvm is not None
    names, module = metadata.microtvm, metadata.microtvm.module
    document = {"version": _VERSION, "modules": {module: _module(metadata, names, time)}}
    texts = {"metadata.json": json.dumps(document, indent=2, sort_keys=True) + "\n"}
    header = f"include/tvmgen_{module.lower()}.h"
    texts[f"codegen/host/{header}"] = library[header]
    for number, text in enumerate(_sources(library, metadata.name)):
        texts[f"codegen/host/src/{module}_lib{number}.c"] = text
    texts[f"src/{module}.txt"] = render("library/graph.txt.j2", metadata=metadata)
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
        texts[f"{name}_kernels.S"] = render("library/assembly_in_c.c.j2", assembly=assembly)
    groups = [
        [f"{name}_microtvm.c", f"{name}.c", f"{name}_constants.c"],
        [f"{name}_layers.c", f"{name}_kernels.S"],
    ]
    groups += [[f] for f in texts if f.endswith(".c") and f not in groups[0] + groups[1]]
    return [_joined([file for file in group if file in texts], texts) for group in groups]


def _joined(files: list[str], texts: dict[str, str]) -> str:
    included: set[str] = set()

    def pasted(line: str) -> str:
        if not "".join(line.split()).startswith('#include"'):
            return line
        _, header, rest = line.split('"', 2)
        if header in included or header not in texts:
            return rest if header in included else line
        included.add(header)
        return whole(header) + rest

    def whole(file: str) -> str:
        return "\n".join(map(pasted, texts[file].split("\n")))

    return render("library/pasted.c.j2", texts=map(whole, files))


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
