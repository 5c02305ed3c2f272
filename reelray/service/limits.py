"""Limits on the number of concurrent requests and on the size of a request's body."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from reelray.service.access import create_error_response, get_route_path

MAX_CONCURRENT_UPLOADS = 4  # requests with a body
MAX_CONCURRENT_REQUESTS = 64  # other requests under /api


class LimitMiddleware:
    """Responds with 413 to a body over `max_body_mb`, and with 503 when every slot is in use."""

    def __init__(self, app: ASGIApp, max_body_mb: int) -> None:
        self._app = app
        self._max_body_bytes = max_body_mb * 2**20
        self._size_error = f"This server accepts at most {max_body_mb:,} MB in one request. Upload less."
        self._free_slots = {"upload": MAX_CONCURRENT_UPLOADS, "other": MAX_CONCURRENT_REQUESTS}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = get_route_path(scope) if scope["type"] == "http" else ""
        if not path.startswith("/api/") or path in ("/api/health", "/api/video"):
            await self._app(scope, receive, send)
            return
        category = "other" if scope["method"] in ("GET", "HEAD") else "upload"
        content_length = Headers(scope=scope).get("content-length", "")
        received_bytes = 0

        async def receive_within_limit() -> Message:  # a chunked body has no Content-Length
            nonlocal received_bytes
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes > self._max_body_bytes:
                raise HTTPException(413, self._size_error)
            return message

        if content_length.isdecimal() and int(content_length) > self._max_body_bytes:
            await create_error_response(413, self._size_error)(scope, receive, send)
        elif not self._free_slots[category]:
            response = create_error_response(503, "The server is busy. Retry shortly.", {"Retry-After": "2"})
            await response(scope, receive, send)
        else:
            self._free_slots[category] -= 1
            try:
                await self._app(scope, receive_within_limit, send)
            finally:
                self._free_slots[category] += 1
