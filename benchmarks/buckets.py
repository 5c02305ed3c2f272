"""Compare extraction from a bucket with 30 ms of latency and from a local disk. Target: 85% of its speed."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import boto3

from benchmarks.corpus import create_scene, link_videos
from benchmarks.harness import REELRAY, create_parser, fetch_models, measure_process, publish_table
from tests.support.buckets import start_proxy
from tests.support.processes import find_free_port, is_listening, wait_until

DELAY_SECONDS = 0.03


def main() -> None:
    quick = create_parser(__doc__).parse_args().quick
    clip_counts = {"clip": 2} if quick else {"siglip2": 100, "clip": 200}  # by backbone
    fetch_models(*clip_counts)
    port = find_free_port()
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}
    os.environ.update(keys, AWS_DEFAULT_REGION="us-east-1")
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    rows = []
    try:
        wait_until(lambda: is_listening(port))
        client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        client.create_bucket(Bucket="videos")
        scenes = [create_scene((320, 180) if quick else (1280, 720), 65, seed=seed) for seed in range(3)]
        with tempfile.TemporaryDirectory() as scratch, start_proxy(f"127.0.0.1:{port}") as proxy:
            proxy.delay = DELAY_SECONDS
            for backbone, count in clip_counts.items():
                directory = link_videos(scenes, count, Path(scratch, backbone))
                for file in directory.iterdir():
                    client.upload_file(str(file), "videos", f"{backbone}/{file.name}")
                proxy.requests.clear()
                extract = [*REELRAY, "extract", "--backbone", backbone]
                uri = f"s3://videos/{backbone}{proxy.query}"
                local = measure_process([*extract, directory, "-w", f"{directory}-local"]).seconds
                remote = measure_process([*extract, uri, "-w", f"{directory}-remote"]).seconds
                cells = f"{local:.1f}", f"{remote:.1f}", f"{local / remote:.0%}"
                rows.append([f"{count} clips, `{backbone}`", *cells, f"{len(proxy.requests) / count:.1f}"])
    finally:
        server.kill()
        server.wait()
    header = "Job", "Local, s", "Bucket, s", "Speed kept", "Requests a clip"
    publish_table("buckets", header, rows, quick=quick)


if __name__ == "__main__":
    main()
