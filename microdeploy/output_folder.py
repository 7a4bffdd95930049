"""Writes generated files without losing a user's edits or files."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from microdeploy.errors import ToolError
from microdeploy.names import unique

_log = logging.getLogger(__name__)
_MANIFEST = ".microdeploy.json"


class OutputFolder:
    """A folder with a manifest of what was generated into it, and from what."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out other builds, and turns a full disk into a message."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / ".microdeploy.lock", is_singleton=True):
                yield
        except OSError as error:
            raise ToolError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def is_current(self, fingerprint: str) -> bool:
        recorded, files = self._manifest()
        return recorded == fingerprint and all(self._on_disk(name) for name in files)

    def generated_files(self) -> list[str]:
        return list(self._manifest()[1])

    def edited_files(self) -> list[str]:
        files = self._manifest()[1]
        return [name for name, known in files.items() if self._on_disk(name) not in known]

    def write(self, files: dict[str, str], fingerprint: str = "") -> None:
        """A file that the user edited stays, unless its generated text changes too."""
        with self.locked():
            previous = self._manifest()[1]
            digests = {name: _digest(text.encode()) for name, text in files.items()}
            # Until the last file is in place, both versions are ours and the folder is not current.
            either = {name: [*previous.get(name, []), digest] for name, digest in digests.items()}
            self._save_manifest("", previous | either)
            for name in previous.keys() - files.keys():
                if self._on_disk(name) in previous[name]:
                    (self.path / name).unlink()
                else:
                    self._set_aside(name)
            for name, text in files.items():
                found, known = self._on_disk(name), previous.get(name, [])
                if found == digests[name] or (found and known == [digests[name]]):
                    continue
                if found not in known:
                    self._set_aside(name)
                _write_atomically(self.path / name, text)
            self._save_manifest(fingerprint, {name: [digest] for name, digest in digests.items()})

    def _set_aside(self, name: str) -> None:
        path = self.path / name
        if path.is_file():
            backup = unique(f"{path.name}.edited", {file.name for file in path.parent.iterdir()})
            path.rename(path.with_name(backup))
            _log.warning(
                "%s is out of date and holds your changes. It is kept as %s.", path, backup
            )

    def _on_disk(self, name: str) -> str | None:
        path = self.path / name
        return _digest(path.read_bytes()) if path.is_file() else None

    def _manifest(self) -> tuple[str, dict[str, list[str]]]:
        try:
            manifest = json.loads((self.path / _MANIFEST).read_text())
            files = {name: list(known) for name, known in manifest["files"].items()}
            inside = self.path.resolve()
            ours = [name for name in files if (inside / name).resolve().is_relative_to(inside)]
            return manifest["fingerprint"], {name: files[name] for name in ours}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return "", {}

    def _save_manifest(self, fingerprint: str, files: dict[str, list[str]]) -> None:
        manifest = {"format_version": 1, "fingerprint": fingerprint, "files": files}
        _write_atomically(self.path / _MANIFEST, json.dumps(manifest, indent=1) + "\n")


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _write_atomically(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.part")
    partial.write_bytes(text.encode())
    partial.replace(path)
