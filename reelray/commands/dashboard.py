"""`reelray dashboard`."""

import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from footage.errors import InputError, StorageError
from footage.io.storage import PathLike
from footage.progress import log_message
from reelray.api import expose_command
from reelray.results import CommandResult
from reelray.settings.inspection import DashboardSettings
from reelray.workspace.opening import open_workspace


@expose_command
def dashboard(*, workspace: PathLike, settings: DashboardSettings) -> CommandResult:
    runs_directory = open_workspace(workspace).runs
    if not (find_spec("optuna_dashboard") and find_spec("tensorboard")):
        raise InputError(
            "The dashboards are an optional extra. Run: pip install optuna-dashboard tensorboard"
        )
    from tuning.dashboards import REFRESH_SECONDS, serve_dashboards
    from tuning.mirror import Mirror

    with tempfile.TemporaryDirectory() as events_directory, suppress(KeyboardInterrupt):
        mirror = Mirror(runs_directory, Path(events_directory))
        with serve_dashboards(mirror, settings.optuna_port, settings.tensorboard_port) as (
            optuna_url,
            tensorboard_url,
        ):
            mirror.refresh()
            print(f"Optuna studies: {optuna_url}\nTensorBoard:    {tensorboard_url}", flush=True)
            log_message("They follow the workspace as it changes. Press Ctrl-C to stop.")
            while True:
                time.sleep(REFRESH_SECONDS)
                try:
                    mirror.refresh()
                except (StorageError, FileNotFoundError) as error:
                    log_message(f"Still showing what was last read. {error}")
    return CommandResult()
