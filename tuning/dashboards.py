"""optuna-dashboard and TensorBoard, served on loopback from threads of this process."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

import optuna
import optuna_dashboard
from tensorboard import program
from werkzeug.serving import make_server

from footage.errors import InputError
from tuning.mirror import Mirror

HOST = "127.0.0.1"
REFRESH_SECONDS = 3
_DEFAULT_PORTS = 8080, 6006


@contextmanager
def serve_dashboards(
    mirror: Mirror, optuna_port: int | None, tensorboard_port: int | None
) -> Iterator[tuple[str, str]]:
    """Yield the two URLs. A port of None means the default port, or any free port if that is in use."""
    for name in ("werkzeug", "tensorboard"):
        logging.getLogger(name).setLevel(logging.ERROR)
    optuna.logging.set_verbosity(logging.ERROR)
    get_app = lru_cache(maxsize=1)(optuna_dashboard.wsgi)

    def serve_studies(environ: dict[str, Any], start_response: Any) -> Any:
        return get_app(mirror.studies)(environ, start_response)

    with ExitStack() as stack:
        ports = map(_choose_port, (optuna_port, tensorboard_port), _DEFAULT_PORTS, strict=True)
        server = make_server(HOST, next(ports), serve_studies, threaded=True)
        stack.callback(server.server_close)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)

        def create_server(app: Any, flags: Any) -> Any:
            board_server = program.WerkzeugServer(app, flags)
            stack.callback(board_server.server_close)
            stack.callback(board_server.shutdown)
            return board_server

        tensorboard = program.TensorBoard(server_class=create_server)
        tensorboard.configure(
            logdir=str(mirror.events_directory),
            host=HOST,
            port=next(ports),
            reload_interval=REFRESH_SECONDS,
            load_fast="false",  # the fast loader is a separate process with its own port
        )
        yield f"http://{HOST}:{server.port}/", tensorboard.launch()


def _choose_port(requested: int | None, default: int) -> int:
    try:
        socket.create_server((HOST, default if requested is None else requested)).close()
    except OSError as error:
        if requested is None:
            return 0
        raise InputError(f"Cannot listen on port {requested}: {error.strerror}. Choose another.") from error
    return default if requested is None else requested
