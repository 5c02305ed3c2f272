"""A proxy in front of the test S3 server that records, delays and throttles requests."""

import http.client
import random
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    request_queue_size = 128
    delay = 0.0
    throttled_count = 0  # the number of upcoming video GET requests to reject
    throttled_fraction = 0.0  # of all requests

    def before_request(self, method, path):
        """Do nothing. A test replaces this to modify the bucket between two requests."""

    def handle_error(self, request, client_address):
        """Ignore client disconnections."""


@contextmanager
def start_proxy(server):
    """Yield a proxy for `server`, given as HOST:PORT. Its `requests` are (time, method, path, status)."""
    rng = random.Random(0)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def read_body(self):
            """Return the request's body as it was sent, with its chunk headers if it has any."""
            if self.headers.get("Transfer-Encoding") != "chunked":
                return self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = b""
            while size := int(line := self.rfile.readline(), 16):
                body += line + self.rfile.read(size + 2)
            return body + line + self.rfile.readline()

        def forward_request(self):
            time.sleep(proxy.delay)
            proxy.before_request(self.command, self.path)
            request_body = self.read_body()
            is_throttled = rng.random() < proxy.throttled_fraction
            if proxy.throttled_count > 0 and self.command == "GET" and ".mp4" in self.path:
                proxy.throttled_count -= 1
                is_throttled = True
            if is_throttled:
                body = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"
                status, headers = 503, [("Content-Length", len(body))]
            else:
                upstream = http.client.HTTPConnection(server, timeout=20)
                upstream.request(self.command, self.path, request_body, dict(self.headers))
                response = upstream.getresponse()
                status, headers, body = response.status, response.getheaders(), response.read()
                upstream.close()
            proxy.requests.append((time.monotonic(), self.command, self.path, status))
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "connection":
                    self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request

        def log_message(self, *arguments):
            pass

    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        proxy.requests = []
        proxy.query = f"?endpoint_override=127.0.0.1:{proxy.server_port}&scheme=http&region=us-east-1"
        threading.Thread(target=proxy.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
