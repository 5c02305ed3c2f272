"""Exit with an error unless every network of a workspace ran in int8: `check_tuned_path.py WORKSPACE`."""

import sys

import reelray

summaries = reelray.status(workspace=sys.argv[1]).features
precisions = {name for summary in summaries for name in summary.arithmetic}
if precisions != {"int8"}:
    sys.exit(f"Expected every network to run in int8 in OpenVINO, but the precisions are {precisions}.")
