"""Decode the JSON and Python literals that annotation tools and pandas write into cells."""

import ast
import json
import re
import warnings
from typing import Any

_LITERAL_START = re.compile(r"""[\[{(]\s*(["'\[{]|np\.)|\[\s*\]$|\{\}$""")
# NumPy prints string arrays without commas, and its scalars inside a constructor call.
_NUMPY_SEPARATOR = re.compile(r"""(?<=["'])\s+(?=["'])""")
_NUMPY_STRING = re.compile(r"""np\.str_\(('[^']*'|"[^"]*")\)""")
_VALUE_KEYS = frozenset(
    {"choices", "label", "labels", "name", "number", "rating", "taxonomy", "text", "value"}
)
_TIME_RANGE_KEYS = frozenset({"start", "end", "ranges", "sequence"})


def decode_literal(cell: str) -> list[str] | None:
    """Return the scalar values of a list or object literal as text, or None if `cell` is plain text.

    Raises:
        ValueError: The literal is malformed, describes a time range, or has no single value field.
    """
    if not _LITERAL_START.match(cell):
        return None
    try:
        value = json.loads(cell)
    except ValueError, RecursionError:
        try:
            with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
                value = ast.literal_eval(_NUMPY_SEPARATOR.sub(", ", _NUMPY_STRING.sub(r"\1", cell)))
        except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
            raise ValueError("is not a valid JSON or Python literal") from None
    return _flatten_value(value)


def _flatten_value(value: Any) -> list[str]:
    if isinstance(value, list | tuple | set):
        return [text for item in value for text in _flatten_value(item)]
    if not isinstance(value, dict):
        return [] if value is None else [" ".join(str(value).split())]
    if not _TIME_RANGE_KEYS.isdisjoint(value):
        raise ValueError("describes a time range, not the whole video")
    keys = _VALUE_KEYS.intersection(value)
    if value and len(keys) != 1:
        raise ValueError(f"needs exactly one of the keys {', '.join(sorted(_VALUE_KEYS))}")
    return _flatten_value([value[key] for key in keys])
