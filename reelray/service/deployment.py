"""The same application on Ray Serve. cluster/deploy/serve.yaml deploys it."""

import logging
from importlib.util import find_spec
from typing import Any

from footage.errors import InputError
from reelray.service.command import resolve_token
from reelray.settings.inspection import ServeSettings
from reelray.workspace.layout import Workspace
from reelray.workspace.opening import open_workspace


def application(arguments: dict[str, Any]) -> Any:
    """Build the deployment from `workspace` and `reelray serve` options. Ray Serve sets the host and port."""
    if not find_spec("watchfiles"):
        raise InputError("Ray Serve is an extra. Run: pip install 'reelray[replicas]'")
    from ray import serve

    options = dict(arguments)
    if "workspace" not in options:
        raise InputError("The application's `args` need a `workspace`.")
    root = open_workspace(options.pop("workspace")).root
    settings = ServeSettings.from_options(options)

    token, is_generated = resolve_token(settings)  # once, so that all replicas share it
    if is_generated:
        logging.getLogger("ray.serve").warning("REELRAY_TOKEN is not set. Sign in at /?token=%s", token)

    def create_replica_app() -> Any:
        from reelray.service.app import create_app

        return create_app(Workspace(root), settings, token, buffers_responses=True)

    @serve.ingress(create_replica_app)
    class Reelray:
        pass

    return serve.deployment(Reelray, max_ongoing_requests=32).bind()
