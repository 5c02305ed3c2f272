"""`reelray demo`."""

import os
import shlex
import shutil
import sys
from dataclasses import replace

from footage.encoders.devices import count_usable_cores
from footage.io.storage import PathLike
from footage.progress import log_message
from reelray.api import expose_command
from reelray.commands.run import RunResult, run
from reelray.demos.clips import render_clips
from reelray.settings.run import DemoSettings
from reelray.workspace.opening import lock_workspace

_CAVEAT = "The demo's captions, labels and scores are synthetic: its figures only show that the parts work."
DEMO_COLUMNS = {"text": "caption", "label": "kind", "score": "appeal", "group": "photograph"}


@expose_command
def demo(*, workspace: PathLike = "out/demo", settings: DemoSettings) -> RunResult:
    log_message(_CAVEAT)
    with lock_workspace(workspace) as locked_workspace:
        catalog = render_clips(locked_workspace.demo_clips)
    defaults = {"max_workers": count_usable_cores()}  # a job this small would otherwise run without Ray
    result = run(catalog.uri, workspace=workspace, **DEMO_COLUMNS, **defaults | settings.explicit_values)
    program = "reelray" if shutil.which("reelray") else f"{shlex.quote(sys.executable)} -m reelray"
    serve_command = f"{program} serve -w {shlex.quote(os.fspath(workspace))}"
    return replace(result, notes=[*result.notes, _CAVEAT], serve=serve_command)
