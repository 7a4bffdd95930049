"""Model to a folder of the compiler's intermediate forms."""

from pathlib import Path

from microdeploy.errors import InputError
from microdeploy.files.output_folder import OutputFolder
from microdeploy.progress import working_on
from microdeploy.stages.compile import as_compiled
from microdeploy.stages.settings import Settings


def write_ir(settings: Settings, path: Path) -> None:
    from microdeploy.compiler import dump_ir

    if path.resolve() == settings.out.resolve():
        raise InputError(
            f"{path} is the library's own folder.", f"Use another, such as {path / 'ir'}."
        )
    files: dict[str, str] = {}
    try:
        with working_on(f"Writing the compiler's stages to {path}"):
            dump_ir(settings.model, as_compiled(settings).options, files)
    finally:
        if files:
            OutputFolder(path).write(files)
