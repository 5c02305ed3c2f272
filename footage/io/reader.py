"""Reads a media file with read-ahead, and reports storage errors separately from decoding errors."""

import hashlib
import os
import threading
from contextlib import ExitStack
from typing import Self

from footage.errors import StorageError, VideoError
from footage.io.storage import FileReplacedError, Location

MISSING_CAUSE = "missing: there is no such file. Correct the path."
_REPLACED_CAUSE = "replaced: the file changed while it was being read. Run the same command again."
_MIN_READAHEAD_BYTES = 2**17
_MAX_READAHEAD_BYTES = 8 * 2**20
_SAMPLE_BYTES = 2**14


class MediaReader:
    """The file object for FFmpeg. It has no name, so FFmpeg detects the format from the content alone."""

    io_pending = threading.Event()  # set during storage reads, which the decoder's timeout excludes

    def __init__(self, location: Location) -> None:
        self._stack = ExitStack()
        self.io_pending.set()
        try:
            self._file = self._stack.enter_context(location.open())
        except FileNotFoundError:
            raise VideoError(MISSING_CAUSE) from None
        except StorageError as error:
            if location.is_local and isinstance(error.__cause__, PermissionError):
                raise VideoError("unreadable: permission denied. Allow reading it.") from None
            raise
        finally:
            self.io_pending.clear()
        self.location, self.size = location, int(self._file.size())
        self._position = 0
        self._buffer, self._buffer_start, self._sequential_bytes = b"", 0, 0
        self._error: OSError | StorageError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        self.io_pending.set()
        try:
            with self._stack:
                self.raise_read_error()
        except FileNotFoundError:
            raise VideoError(MISSING_CAUSE) from None
        except FileReplacedError:  # not a StorageError, whose retry would resume in the other version
            raise VideoError(_REPLACED_CAUSE) from None
        finally:
            self.io_pending.clear()

    def raise_read_error(self) -> None:
        """Raise StorageError if a read failed. FFmpeg treats a failed read as the end of the file."""
        if isinstance(self._error, StorageError):
            raise self._error
        if self._error:
            raise StorageError(f"Could not read {self.location}: {self._error}") from self._error

    def read(self, count: int) -> bytes:
        offset = self._position - self._buffer_start
        if not 0 <= offset < len(self._buffer):
            # The read-ahead grows with the number of bytes read since the last seek.
            self._sequential_bytes = self._sequential_bytes + offset if offset == len(self._buffer) else 0
            readahead = min(max(self._sequential_bytes // 4, _MIN_READAHEAD_BYTES), _MAX_READAHEAD_BYTES)
            size = max(count, 0 if self.location.is_local else readahead)
            self._buffer, self._buffer_start = self.read_at(self._position, size), self._position
            offset = 0
        data = self._buffer[offset : offset + count]
        self._position += len(data)
        return data

    def read_at(self, position: int, count: int) -> bytes:
        if self._error or not 0 <= position < self.size:
            return b""
        self.io_pending.set()
        try:
            return bytes(self._file.read_at(min(count, self.size - position), position))
        except (OSError, StorageError) as error:
            self._error = error
            return b""
        finally:
            self.io_pending.clear()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def compute_fingerprint(self) -> str:
        """Hash the size, and byte ranges from the start, the middle and the end."""
        hasher = hashlib.blake2b(str(self.size).encode(), digest_size=12)
        if self.size <= 3 * _SAMPLE_BYTES:
            hasher.update(self.read_at(0, self.size))
        else:
            for position in (0, self.size // 2, self.size - _SAMPLE_BYTES):
                hasher.update(self.read_at(position, _SAMPLE_BYTES))
        return hasher.hexdigest()
