"""Endpoints for the workspace's status, its videos with their labels and predictions, and its report."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse

from footage.errors import InputError, StorageError
from reelray.models.predictor import open_predictor
from reelray.reporting.predictions import VideoSummary, summarize_predictions
from reelray.results import Status
from reelray.retrieval.searcher import open_searcher
from reelray.summary import read_status, write_report
from reelray.workspace.layout import Workspace

PAGE_SIZE = 48
_MAX_LABEL_LENGTH = 200


@dataclass(frozen=True)
class LibraryVideo:
    video: str
    seconds: float  # timestamp of the middle frame
    duration_seconds: float | None  # None if it was not stored
    labels: dict[str, str]  # from the catalogs
    predicted: VideoSummary | None


@dataclass(frozen=True)
class LibraryPage:
    videos: list[LibraryVideo]
    total: int  # number of videos that pass the filters
    pages: int


def create_library_router(workspace: Workspace) -> APIRouter:
    router = APIRouter(tags=["workspace"])
    report_lock = threading.Lock()

    @router.get("/api/health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok"}

    @router.get("/api/status")
    def get_status() -> Status:
        """Return the feature sets, held-out metrics and failed videos, as `reelray status --json` does."""
        return read_status(workspace)

    @router.get("/api/filters")
    def list_filters() -> list[str]:
        """List example conditions for `where`."""
        return open_searcher(workspace).filter.suggest_conditions()

    @router.get("/api/library")
    def list_videos(
        where: Annotated[list[str], Query(default_factory=list, max_length=20)],
        name: Annotated[str, Query(description="A substring of the id.")] = "",
        page: Annotated[int, Query(ge=1)] = 1,
    ) -> LibraryPage:
        """List the extracted videos, sorted by id. Predictions for training videos are optimistic."""
        searcher = open_searcher(workspace)
        masks = [np.array([name.casefold() in video.casefold() for video in searcher.ids])]
        rows = np.flatnonzero(np.all([*masks, *map(searcher.filter.match_condition, where)], axis=0)).tolist()
        page_rows = sorted(rows, key=searcher.ids.__getitem__)[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        ids = [searcher.ids[row] for row in page_rows]
        visual_ids = [video for video in ids if video in searcher.features]
        predictions = _predict_stored_videos(workspace, visual_ids)
        timestamps = dict(zip(visual_ids, searcher.features.read_middle_timestamps(visual_ids), strict=True))
        videos = []
        for row, video in zip(page_rows, ids, strict=True):
            labels = {key: cell[:_MAX_LABEL_LENGTH] for key, cell in searcher.filter.get_labels(row).items()}
            duration = searcher.videos.entries[video].duration_seconds
            seconds = timestamps.get(video, 0)
            videos.append(LibraryVideo(video, seconds, duration, labels, predictions.get(video)))
        return LibraryPage(videos, len(rows), -(-len(rows) // PAGE_SIZE))

    @router.get("/report", response_class=HTMLResponse, include_in_schema=False)
    def get_report() -> HTMLResponse:
        with report_lock, suppress(StorageError):  # a read-only workspace keeps its existing report
            write_report(workspace, only_if_changed=True)
        if not workspace.report.exists():
            raise InputError(
                "There is no report yet. Run `reelray report` where the workspace can be written."
            )
        return HTMLResponse(workspace.report.read_bytes())

    return router


def _predict_stored_videos(workspace: Workspace, ids: list[str]) -> dict[str, VideoSummary]:
    try:
        predictions = open_predictor(workspace).predict_stored(ids)
    except InputError:  # there is no model, or none that reads these videos' features
        return {}
    summaries = summarize_predictions(predictions.table, predictions.targets)
    return {summary.video: summary for summary in summaries}
