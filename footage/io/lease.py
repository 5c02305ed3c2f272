"""One writer at a time, on storage that has no locks.

A writer publishes a claim and then looks for others. Of two that do so at once, at least one sees the
other and withdraws. A claim is invalid once it expires or, on its own machine, once its process is gone.

ID.json      the claim. Renewal never writes it, so it cannot undo a deletion.
ID.renewal   the claim with a later expiry

The holder writes its renewal and then checks its claim; a contender deletes an invalid claim and then reads
the renewal again. So here too, at least one of the two sees the other.
"""

import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass

import psutil
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from footage.errors import DamagedFileError, InputError, ReelrayError
from footage.io.storage import Location
from footage.periodic import run_periodically

LEASE_SECONDS = 60.0


@dataclass(frozen=True)
class Claim:
    host: str
    machine: str  # distinguishes containers and boots that share a host name
    pid: int
    started: float  # distinguishes processes that share a pid
    expires: float

    @classmethod
    def for_this_process(cls, seconds: float) -> Claim:
        pid = os.getpid()
        return cls(socket.gethostname(), _get_machine_id(), pid, _get_start_time(pid), time.time() + seconds)

    def is_live(self) -> bool:
        if self.machine != _get_machine_id():
            return time.time() < self.expires
        try:
            running = psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
            return running and abs(_get_start_time(self.pid) - self.started) < 1
        except psutil.NoSuchProcess:
            return False


class _ClaimFiles:
    """The two files of one writer's claim."""

    def __init__(self, directory: Location, writer_id: str) -> None:
        self.claim_file = directory / f"{writer_id}.json"
        self.renewal_file = directory / f"{writer_id}.renewal"

    def read_or_revoke(self) -> Claim | None:
        """Return the claim if it is live. Otherwise delete its files."""
        if claim := _read_live_claim(self.claim_file) or _read_live_claim(self.renewal_file):
            return claim
        self.claim_file.delete()
        if claim := _read_live_claim(self.renewal_file):
            return claim
        self.renewal_file.delete()
        return None


class _Lease(_ClaimFiles):
    """This writer's claim."""

    def __init__(self, directory: Location, seconds: float) -> None:
        self._id = uuid.uuid4().hex
        super().__init__(directory, self._id)
        self._directory = directory
        self._seconds = seconds
        self._expires = 0.0
        self.is_lost = False

    @retry(
        retry=retry_if_exception_type(InputError),
        stop=stop_after_attempt(4),
        wait=wait_random_exponential(0.15),
        reraise=True,
    )
    def acquire(self) -> None:
        self._expires = self._write_claim(self.claim_file)
        files = [file for file in self._directory.list_files() if file.suffix in (".json", ".renewal")]
        for writer_id in {file.name.removesuffix(file.suffix) for file in files} - {self._id}:
            if holder := _ClaimFiles(self._directory, writer_id).read_or_revoke():
                self.claim_file.delete()
                raise InputError(
                    f"{self._directory.parent} is being written by process {holder.pid} on {holder.host}. "
                    "Wait for it, or use another workspace. "
                    f"If it has died, its lease expires within {self._seconds:.0f} s."
                )

    def renew(self) -> None:
        expires = self._write_claim(self.renewal_file)
        if self.claim_file.exists():
            self._expires = expires
        else:
            self.is_lost = True

    def check(self) -> None:
        """Raise if the lease is lost. It may have expired unnoticed, as while a laptop was suspended."""
        if not self.is_lost and self._expires - time.time() < self._seconds / 2:
            self.renew()
        if self.is_lost:
            raise ReelrayError(f"Another writer took over {self._directory.parent}. Run again when it ends.")

    def release(self) -> None:
        with suppress(ReelrayError):
            self.claim_file.delete()
            self.renewal_file.delete()

    def _write_claim(self, file: Location) -> float:
        """Write a new claim to `file`, and return its expiry time."""
        claim = Claim.for_this_process(self._seconds)
        file.write_json(asdict(claim))
        return claim.expires


@contextmanager
def hold_lease(directory: Location, *, seconds: float = LEASE_SECONDS) -> Iterator[None]:
    """Hold the only live claim in `directory`, and with it the right to write to that directory's parent.

    If the claim is lost, this process writes nothing more there. The main thread is also interrupted, by
    a signal that no shell ignores, so that its workers stop too.

    Args:
        directory: Where the claims are stored.
        seconds: How long a claim lasts without renewal.

    Raises:
        InputError: Another writer holds the lease.
        ReelrayError: The lease was lost inside the block.
    """
    own_lease = _Lease(directory, seconds)
    is_main_thread = threading.current_thread() is threading.main_thread()

    def renew_or_interrupt() -> None:
        if own_lease.is_lost:
            return
        with suppress(ReelrayError):  # the job's own writes report a storage error
            own_lease.renew()
        if own_lease.is_lost and is_main_thread:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)

    own_lease.acquire()
    with ExitStack() as stack:
        stack.callback(own_lease.release)
        if is_main_thread:
            stack.callback(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, _interrupt))
        stack.enter_context(directory.parent.guard_writes(own_lease.check, exempt=directory))
        try:
            with run_periodically(renew_or_interrupt, seconds / 4):
                yield
        except KeyboardInterrupt:
            own_lease.check()
            raise


def _interrupt(*_: object) -> None:
    raise KeyboardInterrupt  # the one exception that Ray's libraries let through


def _read_live_claim(file: Location) -> Claim | None:
    with suppress(
        FileNotFoundError, DamagedFileError
    ):  # reads and writes are atomic, so this is not a partial write
        claim = Claim(**file.read_json())
        return claim if claim.is_live() else None
    return None


def _get_machine_id() -> str:
    namespace = os.readlink("/proc/self/ns/pid") if psutil.LINUX else ""
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {namespace}"


def _get_start_time(pid: int) -> float:
    return float(psutil.Process(pid).create_time())
