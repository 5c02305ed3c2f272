"""Local paths and bucket URIs behind one small, picklable type."""

import hashlib
import io
import json
import os
import posixpath
import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs
from tenacity import (
    retry,
    retry_if_exception,
    retry_if_exception_type,
    stop_after_attempt,
    wait_random_exponential,
)

from footage.errors import DamagedFileError, InputError, StorageError
from footage.io.filesystems import get_filesystem

PathLike = str | os.PathLike[str]

_URI_OPTIONS = r"region|scheme|endpoint_override|allow_\w+|tls_\w+|default_\w+|retry_\w+|project_id"
_URI = re.compile(
    rf"(?P<scheme>[a-zA-Z][a-zA-Z0-9+]+)://(?P<bucket>[^/?]*)(?P<key>.*?)(?P<query>\?(?:{_URI_OPTIONS})=.*)?"
)
_PARTIAL_PREFIX = ".partial-"  # a leading dot hides unfinished files from pandas and pyarrow
_MAX_MD5_BYTES = 2**22  # hashing more takes longer than a HEAD request
_write_checks: list[tuple[Location, Location | None, Callable[[], None]]] = []


class FileReplacedError(StorageError):
    """An object in a bucket was replaced while it was being read, so the bytes read cannot be used."""


@dataclass(frozen=True, slots=True)
class Location:
    """A file or directory. Keys in a bucket are literal, as in `aws s3`."""

    path: str  # absolute, or `bucket/key`
    root: str = ""  # the bucket's URI with its options; empty on a local disk

    @classmethod
    def from_path(cls, path: PathLike | Location, *, base: Location | None = None) -> Location:
        """Parse a path or URI. A relative path is resolved against `base`, or the working directory."""
        if isinstance(path, Location):
            return path
        text = os.fspath(path)
        if not (uri := _URI.fullmatch(text)):
            if base is None or os.path.isabs(text):
                return cls(os.path.abspath(os.path.expanduser(text)))
            return base / text
        scheme = uri["scheme"].lower()
        bucket = uri["bucket"]
        if scheme == "file":
            return cls(os.path.abspath(unquote(urlsplit(text).path)))
        if find_unsupported_scheme(text):
            raise InputError(f"Cannot read {scheme}:// addresses. Use a local path, s3:// or gs://.")
        if "@" in text.partition("://")[2].partition("/")[0] or ":" in bucket:
            raise InputError(
                "Keys in a URI would be saved in the workspace. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        root = f"{scheme}://{bucket}{uri['query'] or ''}"
        if base is not None and base.root.partition("?")[0] == root:
            root = base.root  # the catalog's endpoint also serves the videos in its bucket
        return cls(posixpath.normpath(bucket + uri["key"]), root)

    def __truediv__(self, name: str) -> Location:
        return Location(posixpath.normpath(f"{self.path.rstrip('/')}/{name}"), self.root)

    def __str__(self) -> str:
        return f"{self.root.partition('://')[0]}://{self.path}" if self.root else self.path

    @property
    def uri(self) -> str:
        """The string, with the bucket's options, that `from_path` parses back to this location."""
        return "".join((str(self), *self.root.partition("?")[1:]))

    @property
    def filesystem(self) -> fs.FileSystem:
        return get_filesystem(self.root)

    @property
    def is_local(self) -> bool:
        return not self.root

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.path)[1].lower()

    @property
    def parent(self) -> Location:
        return Location(posixpath.dirname(self.path), self.root)

    def get_info(self) -> fs.FileInfo:
        with self._translate_errors("read"):
            return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.get_info().type != fs.FileType.NotFound

    def is_directory(self) -> bool:
        return self.get_info().type == fs.FileType.Directory

    def list_entries(self, *, recursive: bool = False) -> list[fs.FileInfo]:
        """Return this directory's entries sorted by path, or [] if it does not exist."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        with self._translate_errors("list"):
            return sorted(self.filesystem.get_file_info(selector), key=lambda info: info.path)

    def list_files(self, *, recursive: bool = False) -> list[Location]:
        entries = self.list_entries(recursive=recursive)
        return [Location(entry.path, self.root) for entry in entries if entry.is_file]

    def list_directories(self) -> list[Location]:
        entries = self.list_entries()
        return [Location(entry.path, self.root) for entry in entries if entry.type == fs.FileType.Directory]

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        """Yield a seekable, read-only file. What was read is valid only if the block exits normally.

        Raises:
            FileNotFoundError: The file does not exist, or the object was deleted during the block.
            FileReplacedError: The object was replaced during the block. This takes precedence over the
                block's own exception, which bytes of two versions may have caused.
        """
        with self._open_input_file() as file:
            if not isinstance(self.filesystem, fs.S3FileSystem):
                yield file
                return
            # pyarrow takes the size from a HEAD request, and then sends ranged GETs without If-Match.
            reader = _S3RangeReader(self, file)
            try:
                yield _S3File(reader, "r")
            except Exception:
                reader.check_version()
                raise
            reader.check_version()

    @retry(
        retry=retry_if_exception_type(FileReplacedError),
        stop=stop_after_attempt(8),
        wait=wait_random_exponential(0.02),
        reraise=True,
    )
    def read_bytes(self) -> bytes:
        """Return one complete version of the file."""
        with self._translate_errors("read"), self.open() as file:
            return bytes(file.read())

    def read_json(self) -> Any:
        data = self.read_bytes()
        with self.translate_parse_errors((ValueError,)):
            return json.loads(data)

    @contextmanager
    def translate_parse_errors(self, errors: tuple[type[Exception], ...]) -> Iterator[None]:
        """Convert `errors` raised in the block to DamagedFileError, unless storage cannot read the file."""
        try:
            yield
        except FileNotFoundError, MemoryError:
            raise
        except errors as error:
            if isinstance(error, OSError):  # Arrow raises OSError for both damage and storage errors
                self.read_bytes()
            raise DamagedFileError(self) from error

    @contextmanager
    def guard_writes(self, check: Callable[[], None], *, exempt: Location | None = None) -> Iterator[None]:
        """Call `check` before this process changes a file under this directory, other than in `exempt`."""
        _write_checks.append((self, exempt, check))
        try:
            yield
        finally:
            _write_checks.remove((self, exempt, check))

    def write_bytes(self, data: bytes | memoryview | pa.Buffer) -> None:
        """Replace the file atomically: a reader sees all of the old bytes or all of the new."""
        self._check_write()
        with self._translate_errors("write"):
            if not self.is_local:
                # An interrupted stream would upload partial data. Signals interrupt only the main thread.
                with ThreadPoolExecutor(1) as executor:
                    return executor.submit(self._upload, data).result()
            os.makedirs(self.parent.path, exist_ok=True)
            partial_file = Path(self.parent.path, _PARTIAL_PREFIX + uuid.uuid4().hex)
            try:
                with partial_file.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                partial_file.replace(self.path)
            finally:
                partial_file.unlink(missing_ok=True)

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")

    def move(self, target: Location) -> None:
        """Move the file to `target` in the same disk or bucket, and update its modification time."""
        self._check_write()
        with self._translate_errors("move"):
            if self.is_local:
                os.makedirs(target.parent.path, exist_ok=True)
                os.utime(self.path)
            self.filesystem.move(self.path, target.path)

    def delete(self) -> None:
        """Delete the file, or the directory recursively, if it exists."""
        self._check_write()
        with suppress(FileNotFoundError), self._translate_errors("delete"):
            remove = self.filesystem.delete_dir if self.is_directory() else self.filesystem.delete_file
            remove(self.path)

    def delete_partial_files(self) -> None:
        """Delete the temporary files that killed writers left in this directory."""
        for file in self.list_files():
            if file.name.startswith(_PARTIAL_PREFIX):
                file.delete()

    def _open_input_file(self) -> pa.NativeFile:
        with self._translate_errors("read"):
            return self.filesystem.open_input_file(self.path)

    def _upload(self, data: bytes | memoryview | pa.Buffer) -> None:
        with self.filesystem.open_output_stream(self.path, compression=None) as stream:
            stream.write(data)

    def _check_write(self) -> None:
        for directory, exempt, check in list(_write_checks):
            is_inside = self.root == directory.root and self.path.startswith(f"{directory.path}/")
            if is_inside and self.parent != exempt:
                check()

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="backslashreplace")
            raise InputError(f"The name of {name} is not UTF-8. Rename it.") from error
        except pa.ArrowInvalid as error:
            raise InputError(
                f"Could not {action} {self}: {error}. Correct the address, or rename the object."
            ) from error
        except OSError as error:
            raise StorageError(
                f"Could not {action} {self}: {error.strerror or error}. "
                "Finished work is kept: fix that and run the same command again."
            ) from error


class _S3RangeReader(io.RawIOBase):
    """Reads an open S3 object. A failed request is a StorageError, which no parser mistakes for damage."""

    def __init__(self, location: Location, file: pa.NativeFile) -> None:
        self._location, self._file = location, file
        self.metadata: dict[str, bytes] = file.metadata()  # the ETag, size and modification time at opening
        self._is_verified = True  # all bytes returned so far are known to be of that version

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int = -1) -> bytes:
        was_verified, self._is_verified = self._is_verified, False  # a replacement can make the request fail
        data = self._read_range(size)
        self._is_verified = was_verified and self._matches_etag(data)
        return data

    # If an error reply such as SlowDown is longer than the requested range, it overflows pyarrow's buffer,
    # and the S3 client reports that instead of retrying.
    @retry(
        retry=retry_if_exception(lambda error: "Failed to flush response stream" in str(error)),
        stop=stop_after_attempt(10),
        wait=wait_random_exponential(0.025),
        reraise=True,
    )
    def _read_range(self, size: int) -> bytes:
        with self._location._translate_errors("read"):
            return self._file.read(size if size >= 0 else None)

    def check_version(self) -> None:
        """Raise FileReplacedError if the bytes read may be of another version than `metadata` describes."""
        if self._is_verified:
            return
        with self._location._open_input_file() as file:
            if file.metadata() != self.metadata:
                raise FileReplacedError(f"{self._location} was replaced while it was being read. Run again.")

    def _matches_etag(self, data: bytes) -> bool:
        """Return whether `data` is the whole object. A multipart or KMS object's ETag is not its MD5."""
        if len(data) != self._file.size() or len(data) > _MAX_MD5_BYTES:
            return False
        etag = self.metadata.get("ETag", b"").strip(b'"')
        return etag == hashlib.md5(data, usedforsecurity=False).hexdigest().encode()


class _S3File(pa.PythonFile):
    """Exposes `reader` to Arrow with the object's metadata, which a plain PythonFile reports as empty."""

    def __init__(self, reader: _S3RangeReader, mode: str) -> None:  # PythonFile's __cinit__ takes both
        self._metadata = reader.metadata

    def metadata(self) -> dict[str, bytes]:
        return self._metadata


@dataclass(frozen=True, slots=True)
class FetchedFile(Location):
    """A file whose bytes are in memory, so that reading it makes no request."""

    data: bytes = field(default=b"", repr=False, compare=False)

    def is_directory(self) -> bool:
        return False

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        yield pa.BufferReader(self.data)


def find_unsupported_scheme(text: str) -> str:
    """Return the URI scheme of `text` if it is unsupported, otherwise ""."""
    scheme = uri["scheme"].lower() if (uri := _URI.fullmatch(text)) else ""
    return "" if scheme in ("file", "s3", "gs") else scheme
