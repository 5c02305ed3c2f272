"""Authentication, and protection against cross-site requests. Both run before a request's body is read.

A reverse proxy can rewrite `Host` and the client address without a trace, so neither ever grants access.
"""

import hmac

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from footage.digest import compute_digest

_SECURITY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Frame-Options": "DENY",
}
_CONTENT_POLICY = "default-src 'self'; img-src 'self' data: blob:; media-src 'self' blob:; base-uri 'none'"
_INLINE_POLICIES = {"/docs": "; script-src 'self' 'unsafe-inline'", "/report": "; style-src 'unsafe-inline'"}


class AccessMiddleware:
    """Requires `token`, or the session cookie derived from it, on every path except `/api/health`."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token
        self._session = hmac.digest(token.encode(), b"reelray session", "sha256").hex()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        request = HTTPConnection(scope)
        path = get_route_path(scope)
        # Browsers share cookies between ports, so servers on one machine need distinct names.
        cookie_name = f"reelray_{compute_digest(request.headers.get('host', ''))}"
        has_session = _is_equal(request.cookies.get(cookie_name, ""), self._session)
        has_bearer = _is_equal(request.headers.get("authorization", ""), f"Bearer {self._token}")
        is_sign_in = path == "/" and _is_equal(request.query_params.get("token", ""), self._token)
        is_tls = _is_tls(request)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                headers["Content-Security-Policy"] = _CONTENT_POLICY + _INLINE_POLICIES.get(path, "")
                if is_sign_in or (has_session and is_tls):
                    attributes = "Path=/; HttpOnly; SameSite=Lax" + ("; Secure" if is_tls else "")
                    headers.append("Set-Cookie", f"{cookie_name}={self._session}; {attributes}")
            await send(message)

        handler = self._app
        if _is_cross_site(request, path):
            handler = create_error_response(403, "Requests from other sites are refused.")
        elif is_sign_in:  # the redirect removes the token from the address bar
            handler = RedirectResponse(f"./?{request.url.remove_query_params('token').query}", 303)
        elif not (has_session or has_bearer or path == "/api/health"):
            handler = create_error_response(
                401,
                "This server requires its token. Open the link that `reelray serve` printed (/?token=TOKEN), "
                "or send `Authorization: Bearer TOKEN`.",
                {"WWW-Authenticate": "Bearer"},
            )
        await handler(scope, receive, send_with_headers)


def get_route_path(scope: Scope) -> str:
    """Return the request's path without the prefix that the application is mounted under."""
    return str(scope["path"]).removeprefix(scope.get("root_path", ""))


def create_error_response(status_code: int, detail: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": detail}, status_code, headers)


def _is_equal(actual: str, secret: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(actual.encode(), secret.encode())


def _is_cross_site(request: HTTPConnection, path: str) -> bool:
    headers = request.headers
    if "sec-fetch-site" in headers:  # a link from another site may open the page, so searches can be shared
        is_page_navigation = path == "/" and headers.get("sec-fetch-dest") == "document"
        return headers["sec-fetch-site"] not in ("same-origin", "none") and not is_page_navigation
    # Browsers omit Sec-Fetch-Site over plain HTTP. Where a proxy has rewritten Host, the page identifies
    # itself by X-Requested-With, which another origin cannot send without a CORS preflight.
    if "origin" not in headers or "x-requested-with" in headers or not path.startswith("/api/"):
        return False
    return headers["origin"].partition("://")[2] != headers.get("host")


def _is_tls(request: HTTPConnection) -> bool:
    """Return whether the client uses HTTPS. The result affects only that client's own cookie.

    Behind a proxy that adds no X-Forwarded-Proto, the Referer of the page's first request shows it.
    """
    headers = request.headers
    page_url = headers.get("referer", "") if headers.get("sec-fetch-site") == "same-origin" else ""
    sources = request.scope["scheme"], headers.get("x-forwarded-proto", ""), page_url
    return any(source.startswith("https") for source in sources)
