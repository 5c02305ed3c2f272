"""Run `reelray serve` as a user does."""

import os
from contextlib import contextmanager

import httpx

from tests.support.processes import start_process

MARKUP_FILE_NAME = "<img src=x onerror=alert(1)> & 50% #1.mp4"


@contextmanager
def run_server(workspace, *options, stderr=None, **environment):
    """Yield an authenticated HTTP client, with the server's `process`, `token` and printed `link`."""
    variables = os.environ | {"REELRAY_TOKEN": ""} | {name: str(value) for name, value in environment.items()}
    with start_process(
        "serve", "-w", workspace, "--port", 0, *options, env=variables, stderr=stderr
    ) as process:
        link = httpx.URL(process.stdout.readline().strip())
        token = variables["REELRAY_TOKEN"] or link.params["token"]
        headers = {"Authorization": f"Bearer {token}"}
        base_url = link.copy_with(query=None)
        with httpx.Client(base_url=base_url, headers=headers, timeout=120, trust_env=False) as client:
            client.process, client.token, client.link = process, token, str(link)
            yield client
