"""The lease protocol, with another writer's requests interleaved at its critical points."""

import json
import time
from dataclasses import asdict, replace

import pytest

from footage.errors import InputError, ReelrayError
from footage.io.lease import Claim, hold_lease
from footage.io.storage import Location
from tests.support.buckets import start_proxy


def make_remote_claim(seconds):
    return asdict(replace(Claim.for_this_process(seconds), machine="remote", host="remote"))


@pytest.fixture
def proxy(s3_server):
    with start_proxy(s3_server) as proxy:
        yield proxy


@pytest.fixture
def directory(bucket):
    """Requests to this location bypass the proxy."""
    directory = Location.from_path(f"{bucket}/leases")
    assert not directory.exists()  # creates its client now, not while a request waits
    return directory


def test_a_live_claim_replaced_between_head_and_get_is_not_deleted(directory, proxy):
    claim_file, claim = directory / "remote.json", make_remote_claim(60)
    claim_file.write_bytes(json.dumps(claim).encode())

    def replace_claim(method, path):
        if method == "GET" and path.endswith("remote.json"):
            proxy.before_request = lambda method, path: None
            claim_file.write_json(claim)  # indented, so longer

    proxy.before_request = replace_claim
    with (
        pytest.raises(InputError, match="on remote"),
        hold_lease(Location.from_path(f"{directory}{proxy.query}")),
    ):
        pass
    assert claim_file.read_json() == claim


def test_a_renewal_in_flight_does_not_restore_a_deleted_claim(directory, proxy):
    def delete_claims(method, path):
        if method == "PUT":
            for file in directory.list_files():
                file.delete()

    with (
        pytest.raises(ReelrayError, match="took over"),
        hold_lease(Location.from_path(f"{directory}{proxy.query}"), seconds=0.4),
    ):
        proxy.before_request = delete_claims
        time.sleep(30)
    assert sum(method == "PUT" and path.endswith(".json") for _, method, path, _ in proxy.requests) == 1
    assert directory.list_files() == []


def test_a_claim_renewed_while_it_is_being_revoked_still_excludes_others(directory, proxy):
    (directory / "remote.json").write_json(make_remote_claim(-1))

    def renew_claim(method, path):
        if method == "DELETE" and path.endswith("remote.json"):
            (directory / "remote.renewal").write_json(make_remote_claim(60))

    proxy.before_request = renew_claim
    with (
        pytest.raises(InputError, match="on remote"),
        hold_lease(Location.from_path(f"{directory}{proxy.query}")),
    ):
        pass


def test_a_renewed_claim_holds_until_its_renewal_expires(tmp_path):
    directory = Location.from_path(tmp_path)
    (directory / "remote.json").write_json(make_remote_claim(-1))
    (directory / "remote.renewal").write_json(make_remote_claim(60))
    with pytest.raises(InputError, match="on remote"), hold_lease(directory):
        pass
    assert (directory / "remote.json").exists()
    (directory / "remote.renewal").write_json(make_remote_claim(-1))
    with hold_lease(directory):
        assert not list(tmp_path.glob("remote.*"))
