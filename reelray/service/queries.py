"""Endpoints for search, predictions, tags and embeddings."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, File, Form, Query, UploadFile
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from footage.errors import InputError, VideoError
from footage.features.store import FeatureSet
from reelray.embedding.zero_shot import predict_zero_shot
from reelray.extraction.inference import extract_for_inference
from reelray.models.predictor import open_predictor
from reelray.reporting.predictions import VideoSummary, compare_top_videos, summarize_predictions
from reelray.retrieval.query import SearchResult, run_query
from reelray.retrieval.searcher import Searcher, open_searcher
from reelray.service.uploads import MAX_FILES, save_uploads
from reelray.settings.extract import DecodeSettings
from reelray.settings.predict import SearchSettings, TagSettings
from reelray.workspace.feature_sets import has_text_encoder
from reelray.workspace.layout import Workspace

MAX_HITS = 1000
MAX_ITEMS = 256  # texts, ids or classes in one request
MAX_CHARACTERS = 10_000

# Swagger UI submits an unused list field as one empty string.
_EMPTY_AS_ABSENT = BeforeValidator(lambda items: [] if items == [""] else items)
_FILES_DESCRIPTION = f"Videos or pictures, up to {MAX_FILES}."
Files = Annotated[list[UploadFile], File(description=_FILES_DESCRIPTION), _EMPTY_AS_ABSENT]
Ids = Annotated[
    list[str], Form(max_length=MAX_ITEMS, description="Ids of extracted videos."), _EMPTY_AS_ABSENT
]
Texts = Annotated[
    list[Annotated[str, Field(max_length=MAX_CHARACTERS)]], Form(max_length=MAX_ITEMS), _EMPTY_AS_ABSENT
]
# Without `explode`, clients that follow the OpenAPI schema join a list's items with commas.
_LIST_ENCODING = {name: {"style": "form", "explode": True} for name in ("text", "video")}
_FORM_OPENAPI = {"requestBody": {"content": {"multipart/form-data": {"encoding": _LIST_ENCODING}}}}


class SearchRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    q: str = Field("", max_length=MAX_CHARACTERS, description="The text query.")
    like: str = Field("", description="The id of an extracted video, to find others like it.")
    like_seconds: float | None = Field(None, ge=0, description="Use only that video's frame at this time.")
    top: int = Field(10, ge=1, le=MAX_HITS, description="How many videos to return.")
    moments: int | None = Field(None, ge=1, le=100, description="The maximum number of hits per video.")
    within: list[str] = Field([], alias="in", max_length=100, description="Only these videos or folders.")
    where: list[str] = Field([], max_length=20, description="COL=VALUE, or with != < <= > >=.")


@dataclass(frozen=True)
class PredictResponse:
    predictions: list[dict[str, Any]]  # a row for each file, with the columns that `reelray predict` writes
    summaries: list[VideoSummary]  # the same values, grouped by target
    verdicts: list[str]
    timeline: list[dict[str, Any]]  # `video`, `seconds` and `NAME_indicative`
    pictures: dict[str, list[tuple[float, str]]]  # (timestamp, data URI) pairs by video, if requested
    failures: dict[str, str]


@dataclass(frozen=True)
class Tag:
    video: str
    tag: str
    probabilities: dict[str, float]


@dataclass(frozen=True)
class Embeddings:
    texts: list[list[float]]
    videos: list[list[float]]  # for the ids, then for the files


def create_query_router(workspace: Workspace, decode_settings: DecodeSettings) -> APIRouter:
    router = APIRouter(tags=["models"])
    device = decode_settings.device

    def run_search(request: SearchRequest, searcher: Searcher, example: np.ndarray | None) -> SearchResult:
        options = request.model_dump(include={"top", "moments", "within", "where"}) | {"device": device}
        return run_query(searcher, request.q, example, SearchSettings.from_options(options))

    @router.get("/search")
    def search_videos(request: Annotated[SearchRequest, Query()]) -> SearchResult:
        """Find moments by the text `q`, by the extracted video `like`, or by both."""
        searcher = open_searcher(workspace)
        example = searcher.embed_stored_video(request.like, request.like_seconds) if request.like else None
        return run_search(request, searcher, example)

    @router.post("/search")
    def search_by_file(request: Annotated[SearchRequest, Query()], file: UploadFile) -> SearchResult:
        """Find moments that resemble `file`, an image or a video."""
        searcher = open_searcher(workspace)
        with save_uploads([file]) as uploads:
            return run_search(request, searcher, searcher.embed_catalog(uploads.catalog, decode_settings)[0])

    @router.post("/predict")
    def predict_targets(files: Files, pictures: bool = False) -> PredictResponse:
        """Predict every trained target for `files`, which are deleted afterwards and never trained on."""
        predictor = open_predictor(workspace)
        data_uris: dict[tuple[str, float], str] = {}

        def collect_thumbnails(features: FeatureSet) -> None:
            if pictures:
                from reelray.reporting.comparison import make_thumbnail_strips  # loads matplotlib

                data_uris.update(make_thumbnail_strips(features))

        with save_uploads(files) as uploads:
            predictions = predictor.predict(
                uploads.catalog,
                decode_settings,
                with_timeline=predictor.has_timelines,
                on_frames=collect_thumbnails,
            )
        names = uploads.names
        table = predictions.table.assign(video=predictions.table["video"].map(names))
        timeline = predictions.timeline
        frames_by_video: dict[str, list[tuple[float, str]]] = {}
        for (video, seconds), data_uri in data_uris.items():
            frames_by_video.setdefault(names[video], []).append((seconds, data_uri))
        return PredictResponse(
            _to_records(table),
            summarize_predictions(table, predictions.targets),
            compare_top_videos(table, predictions.targets),
            [] if timeline is None else _to_records(timeline.assign(video=timeline["video"].map(names))),
            frames_by_video,
            {names[video]: uploads.restore_names(cause) for video, cause in predictions.failures.items()},
        )

    @router.post("/tag", openapi_extra=_FORM_OPENAPI)
    def tag_videos(
        classes: Annotated[str, Form(max_length=MAX_CHARACTERS, description="Names, joined by commas.")],
        video: Ids = [],
        files: Files = [],
    ) -> list[Tag]:
        """Classify each `video` and each of `files` zero-shot, from the names in `classes`."""
        names = TagSettings.from_options({"classes": classes}).classes
        searcher = open_searcher(workspace)
        if not has_text_encoder(searcher.features.spec):
            raise InputError(
                f"{searcher.features.name!r} has no text encoder. Extract with the default backbone."
            )
        with _load_features(searcher, video, files, decode_settings) as (features, names_by_id):
            probabilities = predict_zero_shot(features, list(names_by_id), names, device)
        return [
            Tag(name, names[row.argmax()], dict(zip(names, row.tolist(), strict=True)))
            for name, row in zip(names_by_id.values(), probabilities, strict=True)
        ]

    @router.post("/embed", openapi_extra=_FORM_OPENAPI)
    def embed_inputs(text: Texts = [], video: Ids = [], files: Files = []) -> Embeddings:
        """Return a unit vector for each `text`, `video` and file. Dot products are cosine similarities."""
        searcher = open_searcher(workspace)
        text_vectors = searcher.embed_texts(text, device).tolist() if text else []
        if text and not (video or files):
            return Embeddings(text_vectors, [])
        with _load_features(searcher, video, files, decode_settings) as (features, names_by_id):
            ids = [*video, *list(names_by_id)[len(set(video)) :]]
            return Embeddings(text_vectors, searcher.model.embed_videos(features, ids).tolist())

    return router


@contextmanager
def _load_features(
    searcher: Searcher, ids: Sequence[str], files: Sequence[UploadFile], decode_settings: DecodeSettings
) -> Iterator[tuple[FeatureSet, dict[str, str]]]:
    """Yield the features of the stored `ids` and uploaded `files`, and each video's display name by id."""
    if not (ids or files):
        raise InputError("Nothing was given. Send `files`, or the id of a `video`.")
    searcher.require_frames(ids)
    stored = searcher.features.select_videos(ids)
    names_by_id = {video: video for video in ids}
    if not files:
        yield stored, names_by_id
        return
    specs = {stored.name: stored.spec}
    with (
        save_uploads(files) as uploads,
        extract_for_inference(searcher.workspace, uploads.catalog, [specs], decode_settings) as extracted,
    ):
        features = extracted.get_features(specs)[stored.name]
        for video in uploads.names:
            if video not in features:
                cause = extracted.failures.get(video, "only imported vectors are used here.")
                raise VideoError(f"{video}: {cause}")
        combined = stored.with_entries(stored.entries | features.entries, features.width)
        yield combined, names_by_id | uploads.names


def _to_records(table: Any) -> list[dict[str, Any]]:
    return list(json.loads(table.to_json(orient="records")))
