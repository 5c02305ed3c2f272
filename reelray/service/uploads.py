"""Uploaded files as a temporary catalog, for the duration of a request."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fastapi import HTTPException, UploadFile

from footage.catalog.sources import Catalog
from footage.errors import ReelrayError
from footage.io.media import is_media
from footage.io.storage import Location

MAX_FILES = 8


@dataclass(frozen=True)
class Uploads:
    catalog: Catalog  # its ids are temporary paths, which cannot collide with a stored video's
    names: dict[str, str]  # the client's file names, by id

    def restore_names(self, text: str) -> str:
        """Replace each id in `text` with the client's file name."""
        for video, name in self.names.items():
            text = text.replace(video, name)
        return text


@contextmanager
def save_uploads(files: Sequence[UploadFile]) -> Iterator[Uploads]:
    """Save `files` in a temporary directory. A client's file name is never used as a path."""
    if len(files) > MAX_FILES:
        raise HTTPException(413, f"Send at most {MAX_FILES} files at a time.")
    with tempfile.TemporaryDirectory(prefix="reelray-upload-") as directory:
        names: dict[str, str] = {}
        for ordinal, file in enumerate(files, 1):
            name = file.filename or "upload"
            suffix = PurePosixPath(name).suffix.lower()
            path = Path(directory, f"{ordinal}{suffix if is_media(suffix) else '.bin'}")
            with path.open("wb") as output_file:
                shutil.copyfileobj(file.file, output_file, 2**20)
            names[str(path)] = f"{name} ({ordinal})" if name in names.values() else name
        catalog = Catalog("the upload", list(names), list(map(Location.from_path, names)), is_upload=True)
        uploads = Uploads(catalog, names)
        try:
            yield uploads
        except ReelrayError as error:
            error.args = (uploads.restore_names(str(error)),)
            raise
