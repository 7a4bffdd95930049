"""What a platform is given, and what it must do with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from microdeploy.cpus import Cpu
from microdeploy.program import C_TYPES
from microdeploy.project.boards import Board
from microdeploy.resources import TEMPLATES, render

# The files of `templates/apps` that each application needs beside its own main.
APPS = {
    "host-driven": ("microdeploy_platform.h", "microdeploy_session.h", "microdeploy_session.c"),
    "standalone": ("microdeploy_platform.h",),
}


@dataclass(frozen=True)
class Project:
    """A board project in `path`, with the model's library in its folder `model`."""

    path: Path
    board: Board
    cpu: Cpu
    app: str
    metadata: dict[str, Any]
    # Relative to the library.
    library_sources: tuple[str, ...]

    def app_files(self) -> dict[str, str]:
        name = self.metadata["name"]
        values = {"name": name, "NAME": name.upper(), "metadata": self.metadata, "c_types": C_TYPES}
        files = {file: (TEMPLATES / "apps" / file).read_text() for file in APPS[self.app]}
        return {"main.c": render(f"apps/{self.app}.c.j2", **values), **files}


class Platform(ABC):
    @abstractmethod
    def files(self, project: Project) -> dict[str, str]:
        """The text of every file but the library's, by its path inside the project."""

    @abstractmethod
    def build(self, project: Project) -> Path:
        """Bring the firmware up to date, and return its ELF file."""
