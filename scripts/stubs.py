"""For `make stubs`: prints reelray/__init__.pyi, which shows editors and mypy each function's keywords."""

import inspect
import re
import textwrap

import reelray

_HEADER = """\
# Written by `make stubs` from the settings classes. Do not edit.
import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Optional, Union

import numpy
import pandas
import pyarrow
"""
_QUALIFIED_NAME = re.compile(r"\b((?:reelray|footage)(?:\.\w+)*)\.(\w+)")


def generate_stub() -> str:
    lines = [f"__all__ = {reelray.__all__}", "def check_packages() -> None: ..."]
    imports = set()
    for name in reelray.__all__:
        value = getattr(reelray, name)
        if inspect.isclass(value):
            imports.add(f"from {value.__module__} import {name} as {name}")
            continue
        signature = re.sub(r"collections\.abc\.|typing\.", "", str(inspect.signature(value)))
        signature = signature.replace("NoneType", "None").replace("pandas.core.frame", "pandas")
        imports |= {f"from {module} import {cls}" for module, cls in _QUALIFIED_NAME.findall(signature)}
        signature = _QUALIFIED_NAME.sub(r"\2", signature)
        docstring = inspect.getdoc(value) or ""
        literal = f'"""{docstring}\n"""' if "\n" in docstring else f'"""{docstring}"""'
        lines.append(f"def {name}{signature}:\n{textwrap.indent(literal, 4 * ' ')}")
    return "\n".join([_HEADER, *sorted(imports), *lines])


if __name__ == "__main__":
    print(generate_stub())
