"""`make cluster-demo`: submit a sweep to Ray's autoscaler on this machine, and print the node count."""

import sys

import reelray
from cluster.local_cluster import start_local_cluster
from reelray.demos.clips import render_clips
from reelray.workspace.opening import lock_workspace

_MAX_NODES = 3


def run_cluster_demo(workspace_path: str, trials: int = 3) -> list[int]:
    """Run a sweep in `workspace_path`, and return the number of worker nodes after each change."""
    with lock_workspace(workspace_path) as workspace:
        catalog = render_clips(workspace.demo_clips)
    reelray.extract(catalog.uri, workspace=workspace_path)
    job = ["sweep", catalog, "-w", workspace.root, "--text", "caption", "--group", "photograph"]
    job += ["--trials", trials, "--epochs", 3, "--force"]
    counts = []
    with start_local_cluster(autoscale_to=_MAX_NODES) as cluster:
        for count in cluster.run_job(cluster.build_submit_command(*job, job="sweep")):
            print(f"Worker nodes: {count}", flush=True)
            counts.append(count)
    return counts


if __name__ == "__main__":
    run_cluster_demo(sys.argv[1])
