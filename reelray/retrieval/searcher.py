"""A workspace opened for search: a model's embedding space, and indexes of all extracted videos."""

import threading
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from footage.catalog.sources import Catalog
from footage.digest import compute_digest
from footage.encoders.model_cache import get_cache_root
from footage.encoders.names import DEFAULT_BACKBONE
from footage.encoders.text import split_sentences
from footage.errors import DamagedFileError, InputError, StorageError, VideoError
from footage.features.store import FeatureSet
from footage.io.arrays import pack_arrays, read_cached_arrays, unpack_arrays
from footage.io.storage import Location
from footage.speech.sources import PASSAGE_ENCODER
from linear.pooling import normalize_rows
from reelray.embedding.model import EMBEDDINGS_FILE, SemanticModel
from reelray.embedding.sentences import get_text_encoder
from reelray.retrieval.filters import VideoFilter
from reelray.retrieval.index import delete_segment
from reelray.retrieval.ranking import rank_moments, rescale_passages
from reelray.retrieval.transcripts import GOOD_STRENGTH, TranscriptIndex, embed_query
from reelray.retrieval.visual import REFERENCE_TEXTS, Moment, SimilarityScale, VisualIndex
from reelray.settings.extract import DecodeSettings
from reelray.workspace.feature_sets import find_feature_set, has_text_encoder, open_feature_sets
from reelray.workspace.layout import Workspace
from reelray.workspace.models import SavedModel, load_current_models
from reelray.workspace.opening import is_writable
from semnet.space import EmbeddingSpace

_open_lock = threading.Lock()
_index_lock = threading.Lock()  # global, since searchers of one workspace can share index directories
_INDEX_VERSION = 2  # increment when the indexed contents change
_MIN_PLOT_SENTENCES = 3  # a query this long describes a whole video, not a moment


@dataclass(frozen=True)
class Hit:
    """A moment that matches a query. Times are in seconds from the start of the video.

    Attributes:
        video: The video's id.
        score: Comparable only within one search.
        seconds: The timestamp of the best frame, or the start of the matching passage.
        start, end: The range of the shot or passage.
        path: The video's file; empty for imported features.
        text: The transcript passage; empty for a visual match.
    """

    video: str
    score: float
    seconds: float
    start: float
    end: float
    path: str
    text: str


@dataclass(frozen=True)
class Query:
    text: str = ""
    example_embedding: np.ndarray | None = None
    top: int = 10  # number of videos
    hits_per_video: int = 1
    mask: np.ndarray | None = None  # over `Searcher.ids`
    device: str = "auto"


class Searcher:
    """Searches the videos that `workspace` held at construction, with the model that it had then."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._feature_sets = list(open_feature_sets(workspace).values())
        self._models = load_current_models(workspace)
        text_models = [model for model in self._models if model.has_target("text", model.settings["text"])]
        visual_models = [m for m in text_models if all(spec.role != "words" for spec in m.features.values())]
        self._saved_model: SavedModel | None = visual_models[-1] if visual_models else None
        if self._saved_model:
            ((name, spec),) = self._saved_model.features.items()
            self.features = find_feature_set(workspace, name, spec)
            self.model = SemanticModel.load(self._saved_model)
        else:
            self.features = select_default_features(self._feature_sets)
            spec = self.features.spec
            text_backbone = spec.pinned_backbone if has_text_encoder(spec) else None
            self.model = SemanticModel(EmbeddingSpace(), text_backbone, [])
        assert self.model.space
        self._space = self.model.space
        self._indexes: tuple[VisualIndex, list[TranscriptIndex]] | None = None

    @cached_property
    def videos(self) -> FeatureSet:
        """All searchable entries: those of `features`, then those of audio-only files."""
        frame_sets = [features for features in self._feature_sets if features.spec.role != "words"]
        audio_entries = {
            video: entry
            for transcripts in self._transcript_sets
            for video, entry in transcripts.entries.items()
            if not any(video in features for features in frame_sets)
        }
        return self.features.with_entries(self.features.entries | audio_entries)

    @cached_property
    def filter(self) -> VideoFilter:
        return VideoFilter(self.workspace, self.videos, self._models)

    @cached_property
    def ids(self) -> list[str]:
        if not self.videos.entries:
            root, name = self.workspace.root, self.features.name
            raise InputError(f"{root} has no videos in {name!r}. Run `reelray extract`.")
        return self.videos.ids

    @cached_property
    def unsearched_count(self) -> int:
        """The number of extracted videos that are only in other feature sets."""
        searched_uris = {entry.video.uri for entry in self.features.entries.values()}
        other_sets = (s for s in self._feature_sets if s.name != self.features.name and s.spec.is_visual)
        other_uris = {entry.video.uri for features in other_sets for entry in features.entries.values()}
        return len(other_uris - searched_uris) if self.features.spec.backbone else 0

    def find_hits(self, query: Query) -> tuple[list[Hit], bool | None]:
        """Return the hits for `query`, and whether any is a good match (None for uncalibrated scores)."""
        try:
            moments, matches_well = self._find_moments(query)
        except DamagedFileError as error:
            if not (isinstance(error.file, Location) and error.file.parent.parent == self._cache_directory):
                raise
            delete_segment(error.file.parent, error.file.name.partition(".")[0])
            self._indexes = None
            return self.find_hits(query)
        hits = []
        for moment in moments:
            uri = self.videos.entries[moment.video].video.uri
            hits.append(Hit(*moment[:5], str(Location.from_path(uri)) if uri else "", moment.text))
        return hits, matches_well

    def require_frames(self, ids: Sequence[str]) -> None:
        """Raise `InputError` unless each of `ids` is an extracted video with frames."""
        for video in ids:
            if video not in self.videos:
                raise InputError(f"There is no extracted video with the id {video!r}.")
            if video not in self.features:
                raise InputError(f"{video!r} has only audio. Choose a video with frames.")

    def embed_stored_video(self, video: str, seconds: float | None = None) -> np.ndarray:
        """Return the embedding of `video`, or of its stored frame nearest to `seconds`."""
        self.require_frames([video])
        if seconds is None:
            return self.model.embed_videos(self.features, [video])[0]
        frames = self.features.read_frames([video])
        return self._space.embed_frames(frames.vectors[[np.abs(frames.seconds - seconds).argmin()]])[0]

    def embed_texts(self, texts: Sequence[str], device: str) -> np.ndarray:
        embeddings = self.model.embed_texts(texts, device)
        embeddings[~embeddings.any(axis=1)] = 1  # out-of-vocabulary texts share one neutral direction
        return normalize_rows(embeddings)

    def embed_catalog(self, catalog: Catalog, settings: DecodeSettings) -> np.ndarray:
        """Return the embeddings of the videos in `catalog`, without adding them to the workspace."""
        from reelray.extraction.inference import extract_for_inference  # loads the decoder

        specs = {self.features.name: self.features.spec}
        with extract_for_inference(self.workspace, catalog, [specs], settings) as extracted:
            for video, cause in extracted.failures.items():
                raise VideoError(f"{video} cannot be embedded: {cause}")
            return self.model.embed_videos(extracted.get_features(specs)[self.features.name], catalog.ids)

    def _find_moments(self, query: Query) -> tuple[list[Moment], bool | None]:
        visual_index, transcript_indexes = self.load_indexes(query.device)
        passages = self._search_transcripts(transcript_indexes, query) if query.text else []
        has_example = query.example_embedding is not None
        is_visual = has_example or not transcript_indexes or self._can_embed_text(query.text)
        frames = self._search_frames(visual_index, query) if is_visual else []
        has_visual_scale = bool(frames and self.model.text_backbone)
        default_scale = SimilarityScale(GOOD_STRENGTH, GOOD_STRENGTH / 4)
        scale = visual_index.compute_scale() if has_visual_scale else default_scale
        candidates = frames + rescale_passages(passages, frames, scale)
        moments = rank_moments(candidates, scale, query.top, query.hits_per_video)
        is_calibrated = not has_example and (has_visual_scale or not frames)
        return moments, any(moment.score >= scale.threshold for moment in moments) if is_calibrated else None

    def _can_embed_text(self, text: str) -> bool:
        if self._space.has_vocabulary:
            return bool(self._space.embed_texts([text]).any())
        return self.model.text_backbone is not None

    def _search_frames(self, index: VisualIndex, query: Query) -> list[Moment]:
        embeddings = [] if query.example_embedding is None else [query.example_embedding]
        is_text_only = not embeddings
        if query.text:
            embeddings.append(self.model.embed_texts([query.text], query.device)[0])
            if not embeddings[-1].any():
                raise InputError(
                    "The model knows none of those words. Use words from the texts it was trained on."
                )
        tables = ["rows", "videos"]
        if is_text_only:
            is_plot = len(split_sentences(query.text)) >= _MIN_PLOT_SENTENCES or self._space.has_vocabulary
            tables = ["videos" if is_plot else "rows"]
        vector = np.append(normalize_rows(np.sum(embeddings, axis=0)), is_text_only).astype(np.float32)
        mask = None if query.mask is None else query.mask[: len(self.features.entries)]
        return index.search_moments(vector, tables, query.top, query.hits_per_video, mask)

    def _search_transcripts(self, indexes: Sequence[TranscriptIndex], query: Query) -> list[Moment]:
        moments = []
        for index in indexes:
            vector = embed_query(get_text_encoder(PASSAGE_ENCODER, query.device), query.text)
            mask = None if query.mask is None else query.mask[[self._positions[v] for v in index.index.ids]]
            moments += index.search(
                query.text, vector, top=query.top, max_per_video=query.hits_per_video, video_mask=mask
            )
        return moments

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {video: position for position, video in enumerate(self.ids)}

    @cached_property
    def _cache_directory(self) -> Location:
        """The parent of the indexes: the machine's cache if the workspace is remote or read-only."""
        if self.workspace.root.is_local and is_writable(self.workspace):
            return self.workspace.search_cache
        return Location.from_path(get_cache_root() / "indexes" / compute_digest(self.workspace.root.uri))

    def load_indexes(self, device: str) -> tuple[VisualIndex, list[TranscriptIndex]]:
        """Return the visual index and the transcript indexes. The first call builds or updates them."""
        if indexes := self._indexes:
            return indexes
        with _index_lock:
            if self._indexes is None:
                cache = self._cache_directory
                space_key = self._saved_model.name if self._saved_model else self.features.spec.key
                directory = cache / compute_digest(_INDEX_VERSION, space_key, REFERENCE_TEXTS)
                references = self._embed_references(device)
                visual = VisualIndex(directory, self.features, self._space, self._embed_videos, references)
                subsets = (features.select_videos(self.videos.entries) for features in self._transcript_sets)
                transcripts = {
                    cache / compute_digest(_INDEX_VERSION, s.spec.key): s for s in subsets if s.entries
                }
                self._indexes = visual, [TranscriptIndex(*item) for item in transcripts.items()]
                for unused in {*cache.list_directories(), *cache.list_files()} - {directory, *transcripts}:
                    unused.delete()
            return self._indexes

    @cached_property
    def _transcript_sets(self) -> list[FeatureSet]:
        sets = (s for s in self._feature_sets if s.spec.role == "words" and not s.spec.superseded)
        return [features.without_empty_videos() for features in sets]

    def _embed_references(self, device: str) -> np.ndarray | None:
        """Embed the reference texts. The backbone's vectors are cached across workspaces."""
        if self.model.text_backbone is None:
            return None
        key = compute_digest(self.model.text_backbone, self.features.spec.weights, REFERENCE_TEXTS)
        file = Location.from_path(get_cache_root() / "references" / key)
        if cached := read_cached_arrays(file):
            return self._space.project_vectors("text", cached[0]["vectors"])
        vectors = self.model.encode_pooled_texts(REFERENCE_TEXTS, device)
        with suppress(StorageError):
            file.write_bytes(pack_arrays({"vectors": vectors}))
        return self._space.project_vectors("text", vectors)

    def _embed_videos(self, ids: Sequence[str]) -> np.ndarray:
        """Embed `ids`. Reusing the embeddings saved with the model can avoid loading its network."""
        embeddings = dict(self._saved_embeddings)
        versions = [self.features.entries[video].version for video in ids]
        missing = {key: video for key, video in zip(versions, ids, strict=True) if key not in embeddings}
        if missing:
            computed = self.model.embed_videos(self.features, list(missing.values()))
            embeddings |= zip(missing, computed, strict=True)
        return np.stack([embeddings[version] for version in versions])

    @cached_property
    def _saved_embeddings(self) -> dict[str, np.ndarray]:
        if self._saved_model and EMBEDDINGS_FILE in self._saved_model.checksums:
            with suppress(DamagedFileError):  # they are recomputed
                arrays, metadata = unpack_arrays(self._saved_model.read_bytes(EMBEDDINGS_FILE))
                return dict(zip(metadata["versions"], arrays["embeddings"], strict=True))
        return {}


def open_searcher(workspace: Workspace) -> Searcher:
    """Return a searcher of `workspace`, cached until its models, features or catalogs change."""
    files = [*workspace.models.list_entries(), *workspace.features.list_entries(recursive=True)]
    files += [workspace.catalog.get_info(), *workspace.extracted_catalogs.list_entries()]
    with _open_lock:
        return _open_searcher(workspace.root, tuple((file.path, file.mtime_ns, file.size) for file in files))


@lru_cache(maxsize=2)
def _open_searcher(root: Location, cache_key: Hashable) -> Searcher:
    return Searcher(Workspace(root))


def select_default_features(sets: Sequence[FeatureSet]) -> FeatureSet:
    """Return the largest of `sets` whose backbone has a text encoder, or else the largest."""
    candidates = [s for s in sets if not (s.spec.views or s.spec.superseded or s.spec.role == "words")]
    if not candidates:
        raise InputError("The workspace has no features. Run `reelray extract` or `reelray import` first.")
    candidates.sort(key=lambda s: (-len(s.entries), bool(s.spec.sampling.frames), s.name != DEFAULT_BACKBONE))
    return next((s for s in candidates if s.entries and has_text_encoder(s.spec)), candidates[0])
