"""Search subtitles and transcripts: an index of passages, matched by embedding and by exact phrase."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from footage.features.store import FeatureSet
from footage.io.arrays import Arrays
from footage.io.storage import Location
from footage.speech.text import normalize_phrase, strip_optional_marks
from linear.pooling import normalize_rows
from reelray.retrieval.index import Index, Segment, SegmentContents
from reelray.retrieval.visual import Moment

if TYPE_CHECKING:
    from footage.encoders.text import TextEncoder

# A score here is a strength: GOOD_STRENGTH is the threshold for a good match, and 1 is a certain match.
GOOD_STRENGTH = 0.5
_COSINES = 0.25, 0.45, 0.85  # between passage and query, at strengths 0, GOOD_STRENGTH and 1
_MIN_STRENGTH = 0.35
_PHRASE_STRENGTHS = 0.75, 0.9, 1.0  # for one word, two, and more
_MAX_OCCURRENCE_COUNT = 10_000  # examined in one segment
_MAX_NULL_COMPONENT = 0.35
# Passages are indexed twice, so that "Yvonne" matches "d'Yvonne" and "email" matches "e-mail".
_CONNECTOR_BY_COLUMN = {"split": " ", "joined": ""}


def embed_query(encoder: TextEncoder, text: str) -> np.ndarray:
    """Return the (width,) vector for `TranscriptIndex.search`, with a norm of at most 1.

    Unknown names and fillers such as "Yeah, okay." are all embedded near a text without words, and so near
    one another. The query's component in that direction is clipped, so that they do not match.
    """
    query, null_direction = normalize_rows(encoder.encode([strip_optional_marks(text), "."]))
    return query - max(query @ null_direction - _MAX_NULL_COMPONENT, 0) * null_direction


class TranscriptIndex:
    """The index of one feature set of passages, stored in `directory`."""

    def __init__(self, directory: Location, features: FeatureSet) -> None:
        self._features = features
        self.index = Index(directory, features, self._build_contents)
        self._normalized_texts = {
            (segment.name, column): b" " + segment.columns[column].tobytes()
            for segment in self.index.segments
            for column in _CONNECTOR_BY_COLUMN
        }

    def search(
        self, text: str, vector: np.ndarray, *, top: int, max_per_video: int, video_mask: np.ndarray | None
    ) -> list[Moment]:
        """Return the passages nearest to `vector` in the `top` videos, and candidates that contain `text`.

        `video_mask` selects from `index.ids`; None selects all videos.
        """
        moments = []
        for video in self.index.find_top_videos("rows", vector, top, video_mask):
            segment, video_index = self.index.locate_video(video)
            rows = segment.get_rows(video_index)
            cosines = segment.tables["rows"].score_rows(vector, rows)
            strengths = np.interp(cosines, _COSINES, (0, GOOD_STRENGTH, 1))
            for i in np.argsort(-strengths, kind="stable")[:max_per_video]:
                if strengths[i] >= _MIN_STRENGTH:
                    moments.append(self._build_moment(segment, rows[i], rows[i], float(strengths[i])))
        return moments + self._search_phrase(text, vector, 4 * top, 4 * max_per_video, video_mask)

    def _search_phrase(
        self, text: str, vector: np.ndarray, max_videos: int, max_moments: int, mask: np.ndarray | None
    ) -> list[Moment]:
        word_count = len(normalize_phrase(text, "").split())
        if not word_count:
            return []
        strength = _PHRASE_STRENGTHS[min(word_count, len(_PHRASE_STRENGTHS)) - 1]
        moments_by_video: dict[int, list[Moment]] = {}
        for segment in self.index.segments:
            occurrences = (self._find_occurrences(segment, column, text) for column in _CONNECTOR_BY_COLUMN)
            for first, last in dict.fromkeys(islice(chain(*occurrences), _MAX_OCCURRENCE_COUNT)):
                video, last_video = segment.find_videos(np.array([first, last])).tolist()
                is_allowed = video == last_video >= 0 and (mask is None or mask[video])
                if is_allowed and (video in moments_by_video or len(moments_by_video) < max_videos):
                    moments = moments_by_video.setdefault(video, [])
                    if len(moments) < max_moments:
                        cosine = float(segment.tables["rows"].read_row(first) @ vector)  # breaks ties
                        moments.append(self._build_moment(segment, first, last, strength + cosine / 10))
        return list(chain(*moments_by_video.values()))

    def _find_occurrences(self, segment: Segment, column: str, text: str) -> Iterator[tuple[int, int]]:
        """Yield the first and last row of each occurrence of `text`."""
        pattern = b" " + normalize_phrase(text, _CONNECTOR_BY_COLUMN[column]).encode()
        offsets, offset = segment.columns[f"{column}_offsets"], -1
        while (offset := self._normalized_texts[segment.name, column].find(pattern, offset + 1)) >= 0:
            first, last = np.searchsorted(offsets, [offset, offset + len(pattern) - 2], "right") - 1
            yield int(first), int(last)

    def _build_moment(self, segment: Segment, first: int, last: int, strength: float) -> Moment:
        columns = segment.columns
        text = columns["text"][columns["text_offsets"][first] : columns["text_offsets"][last + 1]]
        times = columns["times"][first : last + 1]
        video = self.index.ids[segment.find_videos(np.array([first]))[0]]
        start, end = float(times[0, 0]), float(times[:, 1].max())
        return Moment(video, strength, start, start, end, text.tobytes().decode().strip())

    def _build_contents(self, ids: Sequence[str]) -> SegmentContents:
        videos = [rows for _, rows in sorted(self._features.scan_videos(ids), key=lambda item: item[0])]
        ends, texts = zip(*(passage for rows in videos for passage in rows.transcript), strict=True)
        columns = {"times": np.column_stack([np.concatenate([rows.seconds for rows in videos]), ends])}
        columns |= _pack_texts("text", [f"{text} " for text in texts])
        for column, connector in _CONNECTOR_BY_COLUMN.items():
            columns |= _pack_texts(column, [normalize_phrase(text, connector) for text in texts])
        vectors = normalize_rows(np.concatenate([rows.vectors for rows in videos]))
        return SegmentContents({"rows": vectors}, columns)


def _pack_texts(column: str, texts: Sequence[str]) -> Arrays:
    encoded_texts = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded_texts)])
    return {column: np.frombuffer(b"".join(encoded_texts), np.uint8), f"{column}_offsets": offsets}
