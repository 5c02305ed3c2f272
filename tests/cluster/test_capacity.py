"""Reading a KubeRay cluster's limits, from a mock Kubernetes API server on loopback."""

import json
import ssl
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from cluster import capacity
from cluster.capacity import NodeGroup, parse_kuberay_spec

SPEC = {"enableInTreeAutoscaling": True}


def make_group(limits, **fields):
    return {"template": {"spec": {"containers": [{"resources": {"limits": limits}}]}}, **fields}


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        (make_group({"cpu": "1500m", "memory": "1Gi"}, maxReplicas=2), NodeGroup(2, 2, 0, 2**30)),
        (
            make_group({"nvidia.com/gpu": 0, "nvidia.com/mig-1g.10gb": "2"}, maxReplicas=3),
            NodeGroup(3, 0, 2, 0),
        ),
        (make_group({"cpu": 4}), NodeGroup(32, 4, 0, 0)),
        (make_group({"cpu": 4}, maxReplicas=2**31 - 1, minReplicas=50), NodeGroup(50, 4, 0, 0)),
    ],
)
def test_worker_group_capacity(group, expected):
    assert parse_kuberay_spec({"headGroupSpec": make_group({}), "workerGroupSpecs": [group]})[0] == expected


def write_legacy_certificates(directory):
    """Write a CA and a server certificate without key identifiers, which VERIFY_X509_STRICT rejects."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    extensions = {
        "ca": x509.BasicConstraints(ca=True, path_length=None),
        "server": x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]),
    }
    for name, extension in extensions.items():
        issuer, subject = (x509.Name.from_rfc4514_string(f"CN={text}") for text in ("ca", name))
        validity = now - timedelta(days=1), now + timedelta(days=1)
        builder = x509.CertificateBuilder(issuer, subject, key.public_key(), 1 + len(name), *validity)
        certificate = builder.add_extension(extension, critical=True).sign(key, hashes.SHA256())
        (directory / f"{name}.crt").write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    key_format = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (directory / "server.key").write_bytes(key.private_bytes(*key_format))


@pytest.mark.parametrize(
    ("status", "expected_spec", "is_reported"), [(200, SPEC, False), (403, {}, False), (500, {}, True)]
)
def test_fetch_kuberay_spec(tmp_path, monkeypatch, capsys, status, expected_spec, is_reported):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["Authorization"]))
            self.send_response_only(status)
            self.end_headers()
            self.wfile.write(json.dumps({"spec": SPEC}).encode())

    write_legacy_certificates(tmp_path)
    (tmp_path / "namespace").write_text("team")
    (tmp_path / "token").write_text("secret")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.crt", tmp_path / "server.key")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setattr(capacity, "_SERVICE_ACCOUNT", tmp_path)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("RAY_CLUSTER_NAME", "videos")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT_HTTPS", str(server.server_port))
        assert capacity._fetch_kuberay_spec.__wrapped__() == expected_spec
    assert requests == [("/apis/ray.io/v1/namespaces/team/rayclusters/videos", "Bearer secret")]
    assert ("Cannot read the RayCluster videos" in capsys.readouterr().err) == is_reported
