"""`reelray serve`."""

import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from footage.errors import InputError
from footage.io.storage import PathLike
from footage.progress import log_message
from reelray.api import expose_command
from reelray.results import CommandResult
from reelray.settings.inspection import ServeSettings
from reelray.workspace.opening import open_workspace

_DEFAULT_PORT = 8000


@expose_command
def serve(*, workspace: PathLike, settings: ServeSettings) -> CommandResult:
    import uvicorn

    from reelray.service.app import create_app

    token, is_generated = resolve_token(settings)
    app = create_app(open_workspace(workspace), settings, token)
    config = uvicorn.Config(
        app,
        log_level="info" if settings.verbose else "warning",
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=3,
    )
    with (
        _create_listener(settings.host, settings.port) as listener,
        _redact_access_log(token),
        suppress(KeyboardInterrupt),
    ):
        host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/"
        # A configured token outlives the process, so it must stay out of whatever records this output.
        print(f"{url}?token={token}" if is_generated else url, flush=True)
        log_message(f"Open that link{'' if is_generated else ' with ?token=TOKEN'}. Press Ctrl-C to stop.")
        uvicorn.Server(config).run([listener])
    return CommandResult()


def resolve_token(settings: ServeSettings) -> tuple[str, bool]:
    """Return `settings.token`, else REELRAY_TOKEN, else a random token; and whether it was generated.

    Raises `InputError` if the configured token is too weak.
    """
    configured_token = settings.token or os.environ.get("REELRAY_TOKEN") or None
    token = ServeSettings.from_options({"token": configured_token}).token
    return token or secrets.token_hex(24), token is None


@contextmanager
def _redact_access_log(token: str) -> Iterator[None]:
    """Remove `token` from uvicorn's access log, and all query strings, which can hold it mistyped."""

    def redact_record(record: logging.LogRecord) -> bool:
        record.args = tuple(
            argument.partition("?")[0].replace(token, "TOKEN") if isinstance(argument, str) else argument
            for argument in record.args or ()
        )
        return True

    logger = logging.getLogger("uvicorn.access")
    logger.addFilter(redact_record)
    try:
        yield
    finally:
        logger.removeFilter(redact_record)


def _create_listener(host: str, port: int | None) -> socket.socket:
    """Listen on `port`. If it is None, use the default port, or any free port when that is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        with suppress(OSError):
            return socket.create_server((host, _DEFAULT_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}: {error.strerror}. Choose another --host or --port."
        ) from error
