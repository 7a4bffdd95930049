"""`--quantize`: a float ONNX model to int8, before it is compiled."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

from microdeploy.config.options import Choices
from microdeploy.errors import InputError
from microdeploy.files.output_folder import OutputFolder
from microdeploy.files.saving import save_bytes, save_text
from microdeploy.model_files.reading import model_digest, read_model_file
from microdeploy.options import CompileOptions
from microdeploy.progress import working_on
from microdeploy.resources import installation_digest
from microdeploy.validate.datasets import open_source, source_digest


def quantized_model(
    source: Path, choices: Choices, options: CompileOptions, folder: Path
) -> tuple[Path, str]:
    """The int8 form of `source` in `folder`, made again only if something has changed, and a
    summary of its error."""
    data = choices.quantize
    assert data is not None
    if read_model_file(source)[1] != "onnx":
        raise InputError(
            f"--quantize takes a float ONNX model, which {source} is not.",
            "Export it to ONNX, or quantise it with its own framework's tools.",
        )
    model = folder / f"{options.name}_int8.onnx"
    record_path = model.with_suffix(".json")
    if model.resolve() == source.resolve():
        raise InputError(f"--quantize would overwrite {model}.", "Choose another folder with -o.")
    fingerprint = partial(_fingerprint, source, data, choices, options, model)
    with OutputFolder(folder).locked():
        record = _read_record(record_path)
        if record.get("fingerprint") != fingerprint():
            _refuse_to_overwrite(model, record_path, record.get("written", []))
            file = open_source(data, choices)
            with working_on(f"Quantising {source} on {data}"):
                # ONNX Runtime takes a while to import, which a current model should not cost.
                from microdeploy.shrink.onnx_quantizer import quantize

                content, errors = quantize(source, file, options)
            # Until the new model is in place, either is ours and neither is current.
            written = [hashlib.sha256(content).hexdigest(), *record.get("written", ())[:1]]
            save_text(record_path, json.dumps({"written": written}))
            save_bytes(model, content)
            record = {
                "format_version": 1,
                "fingerprint": fingerprint(),
                "written": written[:1],
                **errors,
            }
            save_text(record_path, json.dumps(record, indent=1) + "\n")
    return model, _summary(record, model)


def _fingerprint(
    source: Path, data: Path, choices: Choices, options: CompileOptions, result: Path
) -> str:
    """The result is part of it, so that one that was lost or changed is made again."""
    files = result.read_bytes() if result.is_file() else b""
    rest = f"{model_digest(source)} {options.input_shapes} {installation_digest()}"
    rest += f" {source_digest(data, choices)} {options.inputs} {options.outputs} {options.frontend}"
    return hashlib.sha256(files + rest.encode()).hexdigest()


def _refuse_to_overwrite(model: Path, record: Path, written: list[str]) -> None:
    is_theirs = model.exists() and hashlib.sha256(model.read_bytes()).hexdigest() not in written
    if is_theirs or (record.exists() and not written):
        raise InputError(
            f"--quantize would overwrite {model if is_theirs else record}, which it did not write.",
            "Choose another folder with -o, or move that file away.",
        )


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text()))
    except (OSError, ValueError, TypeError):
        return {}


def _summary(record: dict[str, Any], model: Path) -> str:
    lines = [
        f"Quantised model: {model}",
        f"Its error against the float model, on {record['samples']} calibration samples:",
    ]
    for output in record["outputs"]:
        text = f"largest {output['largest_error']:.3g}, RMS {output['rms_error']:.3g}"
        text += f", for values up to {output['largest_value']:.3g}"
        if "same_top_class" in output:
            text += f"; the same top class in {output['same_top_class']:.1%}"
        lines.append(f"  {output['name']}: {text}")
    return "\n".join(lines)
