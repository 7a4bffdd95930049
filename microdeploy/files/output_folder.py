"""Writes generated files without losing a user's edits or files."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from microdeploy.errors import InputError
from microdeploy.files.saving import cannot_write, replace_file, write_through
from microdeploy.names import unique

_log = logging.getLogger(__name__)
_MANIFEST = ".microdeploy.json"
_SILENT_WAIT_SECONDS = 2

# For each file, the digests of what microdeploy may have written there.
Digests = dict[str, list[str]]


class OutputFolder:
    """A folder with a manifest of what was generated into it, and from what."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps out other builds, and turns a full disk into a message."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path.resolve() / ".microdeploy.lock", is_singleton=True)
            try:
                held = lock.acquire(_SILENT_WAIT_SECONDS)
            except Timeout:
                _log.info("Waiting for another build in %s", self.path)
                held = lock.acquire()
            with held:
                yield
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def is_current(self, fingerprint: str) -> bool:
        recorded, files = self._manifest()
        return recorded == fingerprint and all((self.path / name).is_file() for name in files)

    def generated_files(self) -> list[str]:
        return list(self._manifest()[1])

    def edited_files(self) -> list[str]:
        files = self._manifest()[1]
        return [name for name, known in files.items() if self._on_disk(name) not in known]

    def write(self, files: Mapping[str, str | bytes], fingerprint: str = "") -> bool:
        """Whether a file changed. One that the user edited stays, unless its text changes too."""
        contents = {name: _encoded(content) for name, content in files.items()}
        digests = {name: [_digest(data)] for name, data in contents.items()}
        with self.locked():
            recorded, previous = self._manifest()
            found = {name: self._on_disk(name) for name in (*previous, *files)}
            changed = [
                name
                for name in files
                if not found[name] or digests[name] not in ([found[name]], previous.get(name))
            ]
            leaving = [name for name in previous if name not in files and found[name]]
            self._refuse_to_displace([name for name in changed if name not in previous])
            if changed or leaving:
                self._exchange({name: contents[name] for name in changed}, leaving, previous)
            if changed or (recorded, previous) != (fingerprint, digests):
                self._save_manifest(fingerprint, digests)
        return bool(changed or leaving)

    def _refuse_to_displace(self, new: list[str]) -> None:
        if theirs := [name for name in new if os.path.lexists(self.path / name)]:
            raise InputError(
                f"{self.path} has files that microdeploy did not write, under names that it "
                f"needs: {', '.join(theirs)}.",
                "Choose another folder with -o, or move them away.",
            )

    def _exchange(self, new: dict[str, bytes], leaving: list[str], previous: Digests) -> None:
        """Wherever this stops, the folder has the old files, the new ones, or too few to build."""
        paths = {name: self.path / name for name in new}
        partials = {name: path.with_name(f".{path.name}.part") for name, path in paths.items()}
        try:
            for name, data in new.items():
                write_through(partials[name], data)
            either = {name: [*previous.get(name, []), _digest(data)] for name, data in new.items()}
            self._save_manifest("", previous | either)
            for name in (*new, *leaving):
                if self._on_disk(name) in previous.get(name, []):
                    (self.path / name).unlink()
                elif os.path.lexists(self.path / name):
                    self._set_aside(self.path / name)
            for name, partial in partials.items():
                partial.replace(paths[name])
        finally:
            for partial in partials.values():
                partial.unlink(missing_ok=True)

    def _set_aside(self, path: Path) -> None:
        backup = unique(f"{path.name}.edited", {file.name for file in path.parent.iterdir()})
        path.rename(path.with_name(backup))
        _log.warning("%s is out of date and holds your changes. It is kept as %s.", path, backup)

    def _on_disk(self, name: str) -> str | None:
        path = self.path / name
        return _digest(path.read_bytes()) if path.is_file() else None

    def _manifest(self) -> tuple[str, Digests]:
        try:
            manifest = json.loads((self.path / _MANIFEST).read_bytes())
            files = {name: list(known) for name, known in manifest["files"].items()}
            inside = [n for n in files if not Path(n).is_absolute() and ".." not in Path(n).parts]
            return manifest["fingerprint"], {name: files[name] for name in inside}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return "", {}

    def _save_manifest(self, fingerprint: str, files: Digests) -> None:
        manifest = {"format_version": 1, "fingerprint": fingerprint, "files": files}
        replace_file(self.path / _MANIFEST, f"{json.dumps(manifest, indent=1)}\n".encode())


def _encoded(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def _digest(data: bytes) -> str:
    """Git on Windows changes line ends, which is no edit."""
    return hashlib.sha256(data if b"\0" in data else data.replace(b"\r\n", b"\n")).hexdigest()
