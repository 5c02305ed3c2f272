"""Small remote files are fetched once, and only a bounded number ahead of the decoders."""

from contextlib import closing

from footage.extraction.scheduling import DecodeScheduler, Job
from footage.extraction.tasks import VideoTask
from footage.io.inventory import VideoFile
from footage.io.storage import Location
from footage.video.messages import AudioRequest, Finished


def test_each_file_is_prefetched_once_with_bounded_lookahead(monkeypatch):
    fetched_names, lookaheads = [], []

    def read_bytes(location):
        fetched_names.append(location.name)
        return b"data"

    class FakeDecoder:
        def decode(self, request):
            lookaheads.append(len(fetched_names) - int(request.location.name.partition(".")[0]))
            yield Finished(type(request.location).__name__)

    monkeypatch.setattr(Location, "read_bytes", read_bytes)
    monkeypatch.setattr(Location, "is_local", False)
    names = [f"{index}.mp4" for index in range(40)]
    task = VideoTask(0, VideoFile("video", size=4), (0,))
    jobs = [Job(task, AudioRequest(Location.from_path(name))) for name in names for _ in range(2)]
    with closing(DecodeScheduler(jobs, [(FakeDecoder(), None)], max_queued_events=1)) as scheduler:
        assert [scheduler.get_event() for _ in jobs] == [(0, Finished("FetchedFile"))] * len(jobs)
    assert sorted(fetched_names) == sorted(names)
    assert max(lookaheads) <= 9
