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
HOOKS_HEADER = "microdeploy_hooks.h"


@dataclass(frozen=True)
class Instruments:
    """Turns the host-driven application into one that watches the model's layers."""

    # Its main is `templates/apps/NAME.c.j2`, and `NAME.h.j2` is the library's config header.
    name: str
    values: dict[str, Any]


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
    instruments: Instruments | None = None

    @property
    def library_flags(self) -> tuple[str, ...]:
        """For the library's sources, which must also find the application's headers."""
        macro = f"{self.metadata['name'].upper()}_CONFIG_HEADER"
        return (f'-D{macro}="{HOOKS_HEADER}"',) if self.instruments else ()

    def app_files(self) -> dict[str, str]:
        name = self.metadata["name"]
        values = {"name": name, "NAME": name.upper(), "metadata": self.metadata, "c_types": C_TYPES}
        files = {file: (TEMPLATES / "apps" / file).read_text() for file in APPS[self.app]}
        main = self.app
        if self.instruments:
            main, values = self.instruments.name, values | self.instruments.values
            files[HOOKS_HEADER] = render(f"apps/{main}.h.j2", **values)
        return {"main.c": render(f"apps/{main}.c.j2", **values), **files}


class Platform(ABC):
    @abstractmethod
    def files(self, project: Project) -> dict[str, str]:
        """The text of every file but the library's, by its path inside the project."""

    @abstractmethod
    def build(self, project: Project) -> Path:
        """Bring the firmware up to date, and return its ELF file."""
