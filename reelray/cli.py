"""The command line. A command's options are the fields of its settings, and its help is their docstring."""

import atexit
import dataclasses
import gc
import inspect
import json
import signal
import sys
import traceback
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

import typer

import reelray
from footage.errors import InputError, ReelrayError
from reelray.settings.base import Settings
from reelray.settings.extract import ExtractSettings, ImportSettings
from reelray.settings.inspection import (
    DashboardSettings,
    DoctorSettings,
    ReportSettings,
    ServeSettings,
    StatusSettings,
)
from reelray.settings.predict import EvaluateSettings, PredictSettings, SearchSettings, TagSettings
from reelray.settings.run import DemoSettings, RunSettings
from reelray.settings.train import SweepSettings, TrainSettings
from reelray.settings.tune import TuneSettings


class Argument(NamedTuple):
    name: str
    annotation: Any
    help: str


class Command(NamedTuple):
    load_function: Callable[[], Callable[..., Any]]  # lazy, so that only the selected command is imported
    settings: type[Settings]
    argument: Argument | None = None
    needs_workspace: bool = True


_SOURCE = Argument("source", str, "A video, a folder or a catalog; local or s3://.")
_CATALOG = Argument("catalog", str | None, "By default, the catalog last trained on.")
_FILES = Argument("files", list[str], "Files or folders.")
_QUERY = Argument("query", str | None, "Words to look for.")
COMMANDS = {
    "demo": Command(lambda: reelray.demo, DemoSettings, needs_workspace=False),
    "run": Command(lambda: reelray.run, RunSettings, _SOURCE),
    "extract": Command(lambda: reelray.extract, ExtractSettings, _SOURCE),
    "import": Command(lambda: reelray.import_features, ImportSettings, _FILES),
    "train": Command(lambda: reelray.train, TrainSettings, _CATALOG),
    "sweep": Command(lambda: reelray.sweep, SweepSettings, _CATALOG),
    "tune": Command(lambda: reelray.tune, TuneSettings, _CATALOG),
    "predict": Command(lambda: reelray.predict, PredictSettings, _SOURCE),
    "evaluate": Command(lambda: reelray.evaluate, EvaluateSettings, _SOURCE),
    "search": Command(lambda: reelray.search, SearchSettings, _QUERY),
    "tag": Command(lambda: reelray.tag, TagSettings, _SOURCE),
    "serve": Command(lambda: reelray.serve, ServeSettings),
    "status": Command(lambda: reelray.status, StatusSettings),
    "report": Command(lambda: reelray.report, ReportSettings),
    "dashboard": Command(lambda: reelray.dashboard, DashboardSettings),
    "doctor": Command(lambda: reelray.doctor, DoctorSettings, needs_workspace=False),
}
_SHORT_FLAGS = {"workspace": ["-w"], "output": ["-o"], "verbose": ["-v"]}
_HELP = """Video features, text search, and genre, rating and memorability prediction on Ray.

Example: reelray run catalog.csv -w ws --text plot --label genre --score memorability
"""


def main() -> None:
    # Imports and large libraries create millions of long-lived objects. By default, the collector
    # spends a quarter of a command's time traversing them, and traverses them again at exit.
    gc.set_threshold(20_000)
    # triton's objects must be collected, or nanobind reports them on stderr as leaked.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())
    app = typer.Typer(
        help=_HELP,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, command in COMMANDS.items():
        # \b stops Click from wrapping the example.
        help = inspect.cleandoc(command.settings.__doc__ or "").replace("\nExample:", "\n\b\nExample:")
        app.command(name, help=help)(_create_callback(command) if sys.argv[1:2] == [name] else lambda: None)
    app(prog_name="reelray")


def _create_callback(command: Command) -> Callable[..., None]:
    def run_command(**values: Any) -> None:
        as_json = values.pop("json")
        options = {name: value for name, value in values.items() if value is not None and value != []}
        with _exit_on_sigterm():
            raise typer.Exit(_execute_command(command, options, as_json))

    parameters = []
    if command.argument:
        name, annotation, help = command.argument
        default = None if type(None) in typing.get_args(annotation) else inspect.Parameter.empty
        parameters.append(_create_parameter(name, Annotated[annotation, typer.Argument(help=help)], default))
    default = inspect.Parameter.empty if command.needs_workspace else None
    parameters.append(
        _create_option("workspace", "--workspace", str, "The folder or URI for the results.", default)
    )
    settings = command.settings
    for name, field in reversed(settings.model_fields.items()):
        annotation = str if field.json_schema_extra else _to_typer_type(field.annotation)
        suffix = f" [default: {field.default}]" if field.default not in (None, (), False) else ""
        flag = settings.get_flag(name)
        flag += f"/--no-{flag[2:]}" if field.default is True else ""
        parameters.append(_create_option(name, flag, annotation, f"{field.description}{suffix}"))
    parameters.append(_create_option("config", "--config", str, "A TOML file of options. Flags override it."))
    parameters.append(_create_option("json", "--json", bool, "Print the result as JSON."))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


def _create_option(
    name: str, flag: str, annotation: Any, help: str, default: Any = None
) -> inspect.Parameter:
    """Create an option. It defaults to None, so that only given flags override --config and the settings."""
    option = typer.Option(flag, *_SHORT_FLAGS.get(name, ()), help=help, show_default=False)
    return _create_parameter(name, Annotated[annotation | None, option], default)


def _create_parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _to_typer_type(annotation: Any) -> Any:
    """Reduce `annotation` to a type that Typer can parse. The settings validate the value."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is None or origin is typing.Literal:
        return annotation
    inner = _to_typer_type(arguments[0])  # of Annotated[X, ...], X | None or tuple[X, ...]
    return list[inner if inner in (int, float) else str] if origin is tuple else inner  # type: ignore[misc]


@contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """On SIGTERM, unwind as Ctrl-C does and exit with status 143."""
    is_terminated = False

    def handle_sigterm(*_: object) -> None:
        nonlocal is_terminated
        is_terminated = True
        sys.exit(128 + signal.SIGTERM)

    signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    finally:
        if is_terminated:  # Ray's blocking calls replace a SystemExit with one of their own
            sys.exit(128 + signal.SIGTERM)


def _execute_command(command: Command, options: dict[str, Any], as_json: bool) -> int:
    """Run `command`, print its result, and return the exit status."""
    try:
        result = command.load_function()(**options)
    except KeyboardInterrupt:
        print("Interrupted. The same command carries on from here.", file=sys.stderr)
        return 128 + signal.SIGINT
    except ReelrayError as error:
        if options.get("verbose"):
            traceback.print_exc()
        print(f"Error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if as_json:
        print(json.dumps(result, default=_to_jsonable, indent=2))
    else:
        from rich.console import Console

        Console(highlight=False, soft_wrap=True, width=None if sys.stdout.isatty() else 400).print(result)
    return int(result.exit_status)


def _to_jsonable(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return json.loads(value.to_json(orient="records"))  # a DataFrame
