"""Lists a folder of data files, which may have a subfolder for each class."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from microdeploy.config.options import Choices
from microdeploy.errors import InputError, reading
from microdeploy.validate.data_files import kind_by_suffix

_log = logging.getLogger(__name__)

# What file managers, archivers and notebooks leave behind.
_LITTER = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|@eaDir|Thumbs\.db|desktop\.ini", re.I)
_NOTES = re.compile(r"(readme|licen[cs]e|notes?|(y_)?labels?|class(es|_names))(\..*)?", re.I)


@dataclass(frozen=True)
class Folder:
    path: Path
    # In order, with `a2` before `a10`.
    files: list[Path]
    skipped: list[Path]
    choices: Choices

    def warn_of_skipped(self) -> None:
        if names := ", ".join(str(file.relative_to(self.path)) for file in self.skipped[:3]):
            names += f" and {len(self.skipped) - 3:,} more" * (len(self.skipped) > 3)
            _log.warning("%s: skipped %s, as unlike the files that are read.", self.path, names)

    @property
    def classes(self) -> list[str] | None:
        """For each file, the name of its subfolder."""
        places = [file.relative_to(self.path).parts for file in self.files]
        return [parts[0] for parts in places] if all(len(parts) > 1 for parts in places) else None


def open_folder(path: Path, choices: Choices) -> Folder:
    own = {file.resolve() for file in (choices.labels, choices.class_names) if file}
    found = [file for file in _walk(path, frozenset()) if file.resolve() not in own]
    files = [file for file in found if kind_by_suffix(file) and not _is_note(file)]
    # Text beside pictures or sounds describes them, and so does what lies beside the classes.
    are_tables = 3 * sum(kind_by_suffix(file) != ".csv" for file in files) < len(files)
    files = [file for file in files if (kind_by_suffix(file) == ".csv") == are_tables]
    inner = [file for file in files if file.parent != path]
    files = inner if 2 * len(inner) >= len(files) else [x for x in files if x.parent == path]
    if not files:
        hint = f"It has such files as {found[0].name}, which cannot be read." if found else ""
        raise InputError(f"The folder {path} holds no data files.", hint)
    taken = set(files)
    skipped = [file for file in found if file not in taken and not _is_note(file)]
    return Folder(path, files, skipped, choices)


def _is_note(file: Path) -> bool:
    return bool(_NOTES.fullmatch(file.name)) and kind_by_suffix(file) in (None, ".csv", ".npy")


def _walk(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    """Links are followed, but not in a circle."""
    if (real := os.path.realpath(folder)) in above:
        return
    with reading(folder):
        entries = [entry for entry in folder.iterdir() if not _LITTER.fullmatch(entry.name)]
    for entry in sorted(entries, key=_natural_order):
        yield from _walk(entry, above | {real}) if entry.is_dir() else [entry]


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", path.name.casefold())
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path.name


class _Remarks(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.phrases: dict[str, None] = {}
        # By the place in the code that gave them.
        self.warnings: dict[tuple[str, int], str] = {}
        self.counts: Counter[tuple[str, int]] = Counter()

    def emit(self, record: logging.LogRecord) -> None:
        self.phrases |= dict.fromkeys(getattr(record, "phrases", ()))
        if record.levelno >= logging.WARNING:
            self.warnings.setdefault((record.pathname, record.lineno), record.getMessage())
            self.counts[record.pathname, record.lineno] += 1


@contextmanager
def gathered_remarks() -> Iterator[dict[str, None]]:
    """Gives each kind of warning once for all files. Yields the phrases on how they were read."""
    readers, remarks = logging.getLogger(__package__), _Remarks()
    readers.addHandler(remarks)
    readers.propagate = False
    try:
        yield remarks.phrases
    finally:
        readers.removeHandler(remarks)
        readers.propagate = True
    for place, text in remarks.warnings.items():
        more = remarks.counts[place] - 1
        _log.warning("%s%s", text, f" Likewise for {more:,} more." * bool(more))
