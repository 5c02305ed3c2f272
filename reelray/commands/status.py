"""`reelray status`."""

from footage.io.storage import PathLike
from reelray.api import expose_command
from reelray.results import Status
from reelray.settings.inspection import StatusSettings
from reelray.summary import read_status
from reelray.workspace.opening import open_workspace


@expose_command
def status(*, workspace: PathLike, settings: StatusSettings) -> Status:
    return read_status(open_workspace(workspace))
