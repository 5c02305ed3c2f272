"""Turns a command, which takes a settings object, into a public function with a keyword for each setting."""

import errno
import functools
import inspect
import operator
import re
import textwrap
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from keyword import iskeyword
from typing import Annotated, Any

from footage.errors import DamagedFileError, InputError, ReelrayError
from footage.io.storage import PathLike
from reelray.settings.base import PATH_VALIDATOR, Settings

__all__ = ["InputError", "ReelrayError", "expose_command"]

# Matched by name, so that torch and Ray need not be imported.
_MEMORY_ERROR_NAMES = {"MemoryError", "OutOfMemoryError", "ObjectStoreFullError"}
_DESCRIPTIONS = {  # of the parameters that are not settings fields
    "source": "A video, a directory or a catalog; local or s3://.",
    "catalog": "The catalog's path. By default, the catalog last trained on.",
    "files": "Feature files, or directories of them.",
    "query": "The text query. Optional with `like`.",
    "texts": "One text, or an iterable of texts.",
    "workspace": "The directory or URI of the workspace.",
    "config": "A TOML file of settings. Keyword arguments override it.",
}


def expose_command[R](command: Callable[..., R]) -> Callable[..., R]:
    """Replace the `settings` parameter of `command` with one documented keyword per field of its class."""
    signature = inspect.signature(command)
    parameters = dict(signature.parameters)
    settings_class: type[Settings] = parameters.pop("settings").annotation

    @functools.wraps(command)
    def run_command(*arguments: Any, **keywords: Any) -> R:
        forwarded = {name: keywords.pop(name) for name in parameters if name in keywords}
        with _translate_errors(forwarded.get("workspace")):
            return command(*arguments, **forwarded, settings=settings_class.from_options(keywords))

    documented = [(parameter, _DESCRIPTIONS.get(name)) for name, parameter in parameters.items()]
    documented += _list_keywords(settings_class)
    signature = signature.replace(parameters=[parameter for parameter, _ in documented])
    vars(run_command).update(__signature__=signature, settings=settings_class)
    descriptions = {parameter.name: description for parameter, description in documented}
    run_command.__doc__ = _add_args_section(command.__doc__ or settings_class.__doc__ or "", descriptions)
    return run_command


def _list_keywords(settings_class: type[Settings]) -> Iterator[tuple[inspect.Parameter, str | None]]:
    """Yield each keyword with its description. A repeatable option also accepts its flag's name."""
    create_keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    hints = typing.get_type_hints(settings_class, include_extras=True)
    for name, field in reversed(settings_class.model_fields.items()):
        annotation = _to_input_type(hints[name])
        for keyword in (name, field.serialization_alias):
            if keyword and not iskeyword(keyword):
                description = field.description if keyword == name else f"An alias of `{name}`."
                yield create_keyword(keyword, default=field.default, annotation=annotation), description
    yield create_keyword("config", default=None, annotation=PathLike | None), _DESCRIPTIONS["config"]


def _add_args_section(docstring: str, descriptions: Mapping[str, str | None]) -> str:
    """Add the `descriptions` that `docstring` lacks to its Args section, before Returns and Raises."""
    head, *tail = re.split(r"(?=\n\n(?:Returns|Raises):)", docstring.strip(), maxsplit=1)
    entries = [
        textwrap.fill(f"{name}: {description}", 104, initial_indent=4 * " ", subsequent_indent=8 * " ")
        for name, description in descriptions.items()
        if description and f"\n    {name}: " not in head
    ]
    return "\n".join([head if "\nArgs:" in head else f"{head}\n\nArgs:", *entries]) + "".join(tail)


def _to_input_type(field_type: Any) -> Any:
    """Return the type that a caller may pass for a field of `field_type`."""
    origin, arguments = typing.get_origin(field_type), typing.get_args(field_type)
    if origin is Annotated:
        return PathLike if PATH_VALIDATOR in arguments else _to_input_type(arguments[0])
    if origin is tuple:
        item_type = _to_input_type(arguments[0])
        return item_type | Sequence[item_type]  # type: ignore[valid-type]
    if origin is typing.Union:
        return functools.reduce(operator.or_, map(_to_input_type, arguments))
    return field_type


@contextmanager
def _translate_errors(workspace: PathLike | None) -> Iterator[None]:
    """Raise `ReelrayError` for exhausted disk or memory, and name `workspace` in a `DamagedFileError`."""
    try:
        yield
    except DamagedFileError as error:
        error.workspace = str(workspace or error.workspace)
        raise
    except ReelrayError:
        raise
    except Exception as error:
        type_names = {error_type.__name__ for error_type in type(error).__mro__}
        code = getattr(error, "errno", None)
        if code in (errno.ENOSPC, errno.EDQUOT) or "OutOfDiskError" in type_names:
            raise ReelrayError(
                f"A disk is full: {error}. Finished work is kept. Free space in the workspace, the temporary "
                "folder or ~/.cache, and run the same command again."
            ) from error
        if code == errno.ENOMEM or type_names & _MEMORY_ERROR_NAMES or "can't allocate memory" in str(error):
            raise ReelrayError(
                "There is not enough memory. Finished work is kept. Run the same command with fewer "
                "--workers, on fewer videos or on a larger machine."
            ) from error
        raise
