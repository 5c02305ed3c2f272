"""The pyarrow filesystem for a local disk or a bucket, configured the same way in every process."""

import copyreg
import os
from functools import cache
from pathlib import Path
from typing import Any

from pyarrow import fs

_S3_RETRIES = 9  # after 0, 50, 100, ... 6400 ms: 13 s in all
_URI_ONLY_OPTIONS = ("tls_ca_dir_path=", "tls_verify_certificates=")  # S3FileSystem() has no such parameters
_root_by_filesystem_id: dict[int, str] = {}


@cache
def get_filesystem(root: str) -> fs.FileSystem:
    """Return the filesystem for `root`, a bucket's URI with its options, or "" for the local disk."""
    if not root:
        return fs.LocalFileSystem()
    if not _is_on_ec2():  # elsewhere, the S3 client's search for an instance role is a stray request
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    filesystem = _create_s3_filesystem(root) if root.startswith("s3:") else fs.FileSystem.from_uri(root)[0]
    _root_by_filesystem_id[id(filesystem)] = root
    return filesystem


def _create_s3_filesystem(root: str) -> fs.S3FileSystem:
    # allow_delayed_open makes a small write one PUT instead of a three-request multipart upload.
    filesystem, _ = fs.FileSystem.from_uri(f"{root}{'&' if '?' in root else '?'}allow_delayed_open=true")
    if any(option in root for option in _URI_ONLY_OPTIONS):
        return filesystem  # it retries at a fixed interval, without exponential backoff
    # Not the "standard" strategy: it waits up to 1 s before a first retry, and never refills its retry quota.
    (options,) = filesystem.__reduce__()[1]
    return fs.S3FileSystem(**options, retry_strategy=fs.AwsDefaultS3RetryStrategy(_S3_RETRIES))


def _reduce_s3_filesystem(filesystem: fs.S3FileSystem) -> Any:
    """pyarrow's own pickling drops the retry strategy and the TLS options, which Ray's workers need."""
    root = _root_by_filesystem_id.get(id(filesystem))
    return (get_filesystem, (root,)) if root else filesystem.__reduce__()


def _is_on_ec2() -> bool:
    files = map(Path, ("/sys/class/dmi/id/sys_vendor", "/sys/class/dmi/id/bios_version"))
    return any(os.access(file, os.R_OK) and "amazon" in file.read_text().lower() for file in files)


copyreg.pickle(fs.S3FileSystem, _reduce_s3_filesystem)
