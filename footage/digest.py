"""Short, stable hashes of values and buffers."""

import hashlib
import json
from typing import Any

import xxhash


def compute_digest(*values: Any) -> str:
    """Hash the JSON-serializable `values` to 16 hex digits."""
    text = json.dumps(values, sort_keys=True, default=str)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def compute_checksum(*buffers: Any) -> str:
    """Hash `buffers`, which are bytes or contiguous arrays, to 16 hex digits with the fast XXH3."""
    state = xxhash.xxh3_64()
    for buffer in buffers:
        state.update(buffer)
    return state.hexdigest()
