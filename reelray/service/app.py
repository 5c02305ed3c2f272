"""The FastAPI application. `reelray serve` and Ray Serve both run this."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline

from footage.encoders.devices import count_usable_cores
from footage.errors import DamagedFileError, InputError, ReelrayError, VideoError
from footage.extraction.resources import cache_resources
from reelray.retrieval.searcher import Query, open_searcher
from reelray.service.access import AccessMiddleware, create_error_response
from reelray.service.library import create_library_router
from reelray.service.limits import LimitMiddleware
from reelray.service.media import DecoderPool, create_media_router
from reelray.service.queries import create_query_router
from reelray.settings.extract import DecodeSettings
from reelray.settings.inspection import ServeSettings
from reelray.workspace.layout import Workspace

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_DECODE_TIMEOUT_SECONDS = 600


def create_app(
    workspace: Workspace, settings: ServeSettings, token: str, *, buffers_responses: bool = False
) -> FastAPI:
    """Create the application for `workspace`, which requires `token` of every client.

    Set `buffers_responses` if the ASGI server has no backpressure, so that a response is held in memory.
    """
    decoders = DecoderPool(max(min(count_usable_cores(), 8), 2))

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        threading.Thread(target=_load_models, args=[workspace, settings.device], daemon=True).start()
        with closing(decoders), cache_resources():
            yield

    app = FastAPIOffline(
        title="reelray",
        version=version("reelray"),
        description="Search a workspace's videos, and apply its models to new ones.",
        redoc_url=None,
        lifespan=lifespan,
        swagger_ui_parameters={"validatorUrl": None},
    )
    decode_settings = settings.to_stage(DecodeSettings, timeout=_DECODE_TIMEOUT_SECONDS)
    app.include_router(create_query_router(workspace, decode_settings), prefix="/api")
    app.include_router(create_media_router(workspace, decoders, buffers_responses), prefix="/api")
    app.include_router(create_library_router(workspace))
    app.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    app.add_middleware(LimitMiddleware, max_body_mb=settings.max_upload_mb)
    app.add_middleware(AccessMiddleware, token=token)  # added last, so it runs first

    @app.get("/", include_in_schema=False)
    async def get_page() -> FileResponse:
        return FileResponse(_PAGE_DIRECTORY / "index.html")

    @app.exception_handler(ReelrayError)
    async def handle_expected_error(request: Request, error: ReelrayError) -> Response:
        if isinstance(error, DamagedFileError):
            error.workspace = str(workspace.root)
            return create_error_response(500, str(error))
        return create_error_response(400 if isinstance(error, InputError | VideoError) else 500, str(error))

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(request: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]
        return create_error_response(422, f"`{first_error['loc'][-1]}`: {first_error['msg']}.")

    return app


def _load_models(workspace: Workspace, device: str) -> None:
    """Warm up the models and the index. An error is raised again by the first search."""
    with suppress(ReelrayError):
        open_searcher(workspace).find_hits(Query("a video", device=device))
