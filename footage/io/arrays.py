"""Named arrays and JSON metadata as one checksummed safetensors file. Nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from footage.digest import compute_checksum
from footage.errors import DamagedFileError
from footage.io.storage import Location

type Arrays = dict[str, np.ndarray]
type Metadata = dict[str, Any]


def pack_arrays(arrays: Mapping[str, np.ndarray], **metadata: Any) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(metadata)
    header = {"facts": text, "checksum": _compute_checksum(contiguous, text)}
    return safetensors.numpy.save(contiguous, metadata=header)


def unpack_arrays(data: bytes, file: object = "A saved array") -> tuple[Arrays, Metadata]:
    """Return the arrays and metadata in `data`. Raises DamagedFileError, naming `file`."""
    try:
        header_size = int.from_bytes(data[:8], "little")  # the library gives metadata only for a local file
        header = json.loads(data[8 : 8 + header_size])["__metadata__"]
        arrays = safetensors.numpy.load(data)
    except (ValueError, KeyError, safetensors.SafetensorError) as error:
        raise DamagedFileError(file) from error
    if "checksum" in header and header["checksum"] != _compute_checksum(arrays, header["facts"]):
        raise DamagedFileError(file)
    return arrays, json.loads(header["facts"])


def read_cached_arrays(file: Location) -> tuple[Arrays, Metadata] | None:
    """Return the arrays and metadata in the cache `file`; None if it is missing or damaged."""
    try:
        return unpack_arrays(file.read_bytes())
    except FileNotFoundError, DamagedFileError:
        return None


def add_prefix[T](prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def select_prefix[T](prefix: str, values: Mapping[str, T]) -> dict[str, T]:
    """Return the items of `values` under `prefix`, without it. The inverse of `add_prefix`."""
    start = f"{prefix}."
    return {name.removeprefix(start): value for name, value in values.items() if name.startswith(start)}


def _compute_checksum(arrays: Arrays, text: str) -> str:
    buffers = (arrays[name].reshape(-1).view(np.uint8) for name in sorted(arrays))
    return compute_checksum(text.encode(), *buffers)
