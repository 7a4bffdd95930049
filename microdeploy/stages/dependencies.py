"""The files that a library is made from, for a build system that must know when to compile."""

from pathlib import Path

from microdeploy.config.file import find_config
from microdeploy.model_files.reading import read_model_file, weight_files
from microdeploy.stages.settings import Settings

# Options that name a file which has no bearing on the library.
_UNREAD = ("out", "data", "golden", "labels")


def files_behind(settings: Settings) -> list[Path]:
    """As absolute paths: the model, `microdeploy.toml`, and each file that an option names."""
    model = settings.source or settings.model
    weights = weight_files(model, *read_model_file(model))
    found: list[object] = [model, *weights, find_config(Path.cwd())]
    found += [settings.board._path] if settings.board else []
    found += [file for plugin in settings.options.plugins for file in plugin.files]
    for key, value in settings.choices:
        if key not in _UNREAD:
            found += value if isinstance(value, list | tuple) else [value]
    paths = (Path(item) for item in found if isinstance(item, str | Path))
    return list(dict.fromkeys(path.absolute() for path in paths if path.is_file()))
