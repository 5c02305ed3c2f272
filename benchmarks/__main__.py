"""Run every benchmark in sequence, and rewrite the tables in the docs."""

import os
import subprocess
import sys

from benchmarks.harness import ROOT, create_parser

SYNTHETIC = ("extraction", "decoding", "starts", "commands", "functions")
SYNTHETIC += ("semnet_speed", "semnet_memory", "semnet_tasks", "linear_speed", "linear_memory")
SYNTHETIC += ("search_speed", "speech", "kernels", "buckets", "feeding", "scale", "serving")

parser = create_parser(__doc__)
parser.add_argument(
    "--data", help="a directory with scenes/, clips/, actions/, shots/ and posters/, each with a catalog.csv"
)
arguments = parser.parse_args()
# These variables pin NumPy to old kernels, which would slow both sides by different amounts.
environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
names = SYNTHETIC
if arguments.quick:
    names += ("semnet_accuracy", "linear_accuracy", "cuda")  # `cuda` needs a GPU unless it is quick
elif arguments.data:
    names += ("semnet_accuracy", "linear_accuracy", "search_accuracy", "precision")
for name in names:
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    if arguments.quick:
        command.append("--quick")
    elif name.endswith(("accuracy", "precision", "extraction")) and arguments.data:
        command += ["--data", os.path.abspath(arguments.data)]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
