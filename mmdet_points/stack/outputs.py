"""The rule for every file that a user names: never replace an input, or a file that is not ours.

A hidden manifest lists the name and digest of each file that we have written in its folder, so a
file that was changed since is no longer ours. A line is added before its file is put in place and
none is ever removed, so wherever a write is cut short, the file that remains is listed.
"""

import hashlib
import os
import secrets
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

from ..errors import UserError
from .files import absolute, written_whole

MANIFEST = ".mmdet_points_outputs"


def require_writable(targets: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Raises unless every target is new or our own earlier output, and is none of the inputs."""
    read = {_identity(path): path for path in inputs}
    for target in targets:
        if read and (source := read.get(_identity(target))):
            raise UserError(
                f"Writing {target} would overwrite the input {source}. Write to another place."
            )
        if target.name == MANIFEST or (os.path.lexists(target) and not is_ours(target)):
            raise UserError(
                f"This would overwrite {target}, which mmdet_points did not write, or which has "
                "been changed since. Move it away, or write to another place."
            )
        folder = next(parent for parent in absolute(target).parents if os.path.lexists(parent))
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise UserError(
                f"{target} cannot be written, since {folder} is not a folder that you may write "
                "in. Write to another place."
            )


@contextmanager
def own_output(path: Path) -> Iterator[Path]:
    """Gives a path of the same suffix to write to, which then becomes `path`, whole and ours."""
    require_writable([path])
    # Several processes may write one path, as a distributed sampler repeats some images.
    with written_whole(path, f"{MANIFEST}_{secrets.token_hex(6)}{path.suffix}") as partial:
        yield partial
        require_writable([path])  # Writing may have taken hours.
        _manifest_in(absolute(path.parent)).add(path, _digest(partial))


def is_ours(path: Path) -> bool:
    """Whether `own_output` wrote this file, as it is now. We write no links."""
    if path.is_symlink() or not path.is_file():
        return False
    manifest = _manifest_in(absolute(path.parent))
    is_readable = os.access(manifest.file, os.R_OK) and os.access(path, os.R_OK)
    return is_readable and manifest.lists(path, _digest(path))


class _Manifest:
    def __init__(self, folder: Path) -> None:
        self.file = folder / MANIFEST
        self.lines: set[bytes] = set()
        self.version: tuple[int, int] | None = None

    def lists(self, path: Path, digest: str) -> bool:
        # A line stays true, so only a miss needs the file. Reading it for each would be quadratic.
        line = self._line(path, digest)
        if line not in self.lines:
            status = self.file.stat()
            if (version := (status.st_size, status.st_mtime_ns)) != self.version:
                self.lines, self.version = set(self.file.read_bytes().splitlines()), version
        return line in self.lines

    def add(self, path: Path, digest: str) -> None:
        if self.file.is_symlink():
            raise UserError(f"{self.file} is a link, which we would write through. Remove it.")
        line = self._line(path, digest)
        with self.file.open("ab") as file:
            if sys.platform != "win32":
                with suppress(OSError):  # Appending is atomic without a lock, except over NFS.
                    os.lockf(file.fileno(), os.F_LOCK, 0)
            file.write(b"\n" + line)  # The line before may have been cut short by a full disk.
            file.flush()
            os.fsync(file.fileno())
        self.lines.add(line)

    def _line(self, path: Path, digest: str) -> bytes:
        return f"{digest} {quote(os.fsencode(path.name))}".encode()


_manifest_in = lru_cache(maxsize=1024)(_Manifest)


def _digest(path: Path) -> str:
    """Unlike a file's time or inode, it survives copying the folder, and misses no edit."""
    digest = hashlib.blake2b(digest_size=12)
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _identity(path: Path) -> object:
    """The same for all names of a file, through symbolic and hard links."""
    with suppress(OSError):
        if (status := path.stat()).st_ino:  # Some network drives number no files.
            return status.st_dev, status.st_ino
    return os.path.realpath(path)
