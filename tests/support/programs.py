"""System programs that tests need."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.processes import find_free_port, is_listening, start_process, wait_until

_NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    ssl_certificate certificate.pem; ssl_certificate_key key.pem;
    server {{
        listen 127.0.0.1:{http_port};
        listen 127.0.0.1:{https_port} ssl;
        location / {{ proxy_pass http://127.0.0.1:{upstream_port}; }}
    }}
}}
"""


def find_program(name):
    """Return the path of `name`. If it is missing, fail in CI and skip elsewhere."""
    path = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return path or (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this test needs {name}")


@contextmanager
def run_nginx(directory, upstream_port):
    """Yield the loopback ports, by scheme, of an nginx with a plain `proxy_pass` to `upstream_port`."""
    ports = {"http": find_free_port(), "https": find_free_port()}
    config = _NGINX_CONFIG.format(
        http_port=ports["http"], https_port=ports["https"], upstream_port=upstream_port
    )
    (directory / "nginx.conf").write_text(config)
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out certificate.pem"
    subprocess.run(
        [find_program("openssl"), *request.split()], cwd=directory, check=True, capture_output=True
    )
    with start_process(
        "-p", directory, "-c", "nginx.conf", "-e", "stderr", program=[find_program("nginx")], stderr=None
    ):
        wait_until(lambda: all(map(is_listening, ports.values())), timeout_seconds=30)
        yield ports
