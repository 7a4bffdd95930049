"""Model files to Relax."""

from pathlib import Path

from microdeploy.errors import InputError
from microdeploy.frontend.tflite.importer import import_tflite
from microdeploy.model_file import read_model_file
from microdeploy.ops.graph import Model
from microdeploy.options import CompileOptions


def load_model(path: Path, options: CompileOptions) -> Model:
    data, model_format = read_model_file(path)
    try:
        return _IMPORTERS[model_format](data, dict(options.input_shapes))
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.hint) from error


_IMPORTERS = {"tflite": import_tflite}
