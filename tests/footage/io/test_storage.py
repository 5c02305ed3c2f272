"""S3 behaviour, observed at a proxy in front of the test server."""

import hashlib
import pickle
from collections import Counter

import pytest
from pyarrow import fs

from footage.errors import VideoError
from footage.io.reader import MediaReader
from footage.io.storage import FileReplacedError, Location
from tests.support.buckets import start_proxy

DATA = bytes(range(256)) * 4  # longer than an error reply


@pytest.fixture
def proxy(s3_server):
    with start_proxy(s3_server) as proxy:
        yield proxy


@pytest.fixture
def file(bucket, proxy):
    return Location.from_path(f"{bucket}/file.mp4{proxy.query}")


def replace_before_gets(proxy, file, contents):
    """Before each of the next GET requests, replace `file` with the next of `contents`."""
    pending, direct_file = list(contents), Location.from_path(str(file))
    assert direct_file.exists()  # creates its client now, not while a request waits

    def replace_file(method, path):
        if method == "GET" and pending:
            direct_file.write_bytes(pending.pop(0))

    proxy.before_request = replace_file


def test_a_small_write_is_one_request(file, proxy):
    for data in (b"", b"small"):
        proxy.requests.clear()
        file.write_bytes(data)
        assert [method for _, method, *_ in proxy.requests] == ["PUT"]
        assert file.read_bytes() == data


def test_retries_continue_after_a_hundred_throttled_requests(file, proxy):
    file.write_bytes(DATA)
    with file.open() as opened:
        for _ in range(120):
            proxy.throttled_count = 1
            assert opened.read_at(len(DATA), 0) == DATA
    statuses = Counter(status for _, method, _, status in proxy.requests if method == "GET")
    assert statuses == {503: 120, 206: 120}


def test_each_throttled_request_costs_one_more_request(file, proxy):
    proxy.throttled_fraction = 0.2
    for index in range(15):
        file.write_bytes(b"%d" % index)
        assert file.read_bytes() == b"%d" % index
    methods = Counter(method for _, method, _, status in proxy.requests if status != 503)
    assert methods == {"PUT": 15, "HEAD": 15, "GET": 15}
    assert any(status == 503 for *_, status in proxy.requests)


def test_an_unpickled_filesystem_backs_off_and_retries_five_throttled_requests(file, proxy):
    file.write_bytes(DATA)
    proxy.throttled_count = 5  # pyarrow's default is three attempts
    with pickle.loads(pickle.dumps(file.filesystem)).open_input_file(file.path) as opened:
        assert opened.read() == DATA
    times = [time for time, method, *_ in proxy.requests if method == "GET"]
    assert len(times) == 6 and times[-1] - times[-2] >= 0.4


def test_a_throttled_range_shorter_than_the_error_reply_is_retried(file, proxy):
    file.write_bytes(DATA)
    proxy.throttled_count = 3
    with file.open() as opened:
        assert opened.read_at(2, 10) == DATA[10:12]


def test_tls_options_survive_pickling(file):
    filesystem = Location.from_path(f"{file.uri}&tls_verify_certificates=false").filesystem
    assert b"tls_verify_certificates=false" in pickle.dumps(filesystem)


def test_other_s3_filesystems_are_pickled_as_usual(s3_server):
    filesystem = fs.S3FileSystem(region="eu-west-1", endpoint_override=s3_server, anonymous=True)
    assert pickle.loads(pickle.dumps(filesystem)).equals(filesystem)


@pytest.mark.parametrize(
    "replacement", [DATA[::-1] * 2, DATA[::-1], b"new", b""], ids=["longer", "same-size", "shorter", "empty"]
)
def test_a_file_replaced_between_head_and_get_is_read_whole(file, proxy, replacement):
    file.write_bytes(DATA)
    replace_before_gets(proxy, file, [replacement])
    assert file.read_bytes() == replacement


def test_a_file_appended_to_between_head_and_get_is_one_complete_version(file, proxy):
    file.write_bytes(DATA)
    replace_before_gets(proxy, file, [DATA * 2])
    assert file.read_bytes() in (DATA, DATA * 2)


def test_an_open_object_gives_its_etag_for_one_request(file, proxy):
    file.write_bytes(DATA)
    proxy.requests.clear()
    with file.open() as opened:
        assert hashlib.md5(DATA).hexdigest() in opened.metadata()["ETag"].decode()
    assert [method for _, method, *_ in proxy.requests] == ["HEAD"]


def test_ranges_of_two_versions_are_an_error(file, proxy):
    file.write_bytes(b"aaaa")
    replace_before_gets(proxy, file, [b"aaaa", b"bbbb"])
    with pytest.raises(FileReplacedError), file.open() as opened:
        assert opened.read_at(2, 0) + opened.read_at(2, 2) == b"aabb"


@pytest.mark.parametrize("replacement", [DATA[::-1] * 2, b"b"], ids=["same-size", "shorter"])
def test_a_video_replaced_while_it_is_read_fails_instead_of_resuming(file, proxy, replacement):
    file.write_bytes(DATA * 2)
    replace_before_gets(proxy, file, [replacement])
    with pytest.raises(VideoError, match="replaced"), MediaReader(file) as reader:
        reader.read_at(len(DATA), len(DATA))
