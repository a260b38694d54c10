"""Small servers on loopback, which stand in for the web and for the services that hand out keys."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest


@dataclass
class Asked:
    """A request that a `Server` got."""

    method: str
    path: str
    query: str
    headers: dict
    body: str


@dataclass
class Answer:
    """The reply that a `Server` sends."""

    status: int = 200
    body: bytes | str = b""
    headers: tuple = ()
    # Whether only half of the body is sent before the connection closes.
    cut: bool = False
    # The length that it claims, if not the true one.
    length: int = 0


class Handler(BaseHTTPRequestHandler):
    """Notes each request, and sends what the server's `answer` gives."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def serve(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0))).decode()
        asked = Asked(self.command, unquote(url.path), url.query, headers, body)
        with self.server.lock:
            self.server.asked.append(asked)
            answer = self.server.answer(asked)
        content = answer.body.encode() if isinstance(answer.body, str) else answer.body
        self.send_response_only(answer.status)
        for name, value in [*answer.headers, ("Content-Length", answer.length or len(content))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if answer.cut else content)
        self.close_connection |= answer.cut

    do_GET = do_PUT = do_POST = do_DELETE = do_CONNECT = serve


class Server(ThreadingHTTPServer):
    """An HTTP server at `url`, which lists its requests in `asked`.

    `answer` is a function from an `Asked` to an `Answer`. It is called for one request at a time.
    """

    request_queue_size = 256

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.asked = []
        self.lock = threading.Lock()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        """A client may close a connection whose reply it does not want."""

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


def file_in(folder, asked):
    """What a usual web server answers for the files in `folder`, with ranges."""
    path = folder / asked.path.lstrip("/")
    if path.is_dir():
        return Answer(301, headers=[("Location", f"{asked.path.replace(' ', '%20')}/")])
    if not path.is_file():
        return Answer(404, "<html>No</html>", [("Content-Type", "text/html")])
    content = path.read_bytes()
    if not (wanted := re.fullmatch(r"bytes=(\d*)-(\d*)", asked.headers.get("range", ""))):
        return Answer(200, content)
    first, last = wanted.groups()
    offsets = range(len(content))
    part = offsets[int(first) : int(last) + 1] if first else offsets[-int(last) :]
    if not part:
        return Answer(416, headers=[("Content-Range", f"bytes */{len(content)}")])
    return Answer(
        206, content[part.start : part.stop], [("Content-Range", f"bytes {part[0]}-{part[-1]}/{len(content)}")]
    )


@pytest.fixture
def confined(chunkbench):
    """Fails the test if the binary asks a host other than loopback, or a cloud's metadata service.

    A server on loopback that refuses everything stands in for the HTTP proxy and for those services.
    """
    with Server(lambda asked: Answer(502)) as dead_end:
        urls = ["http_proxy", "https_proxy", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "IDENTITY_ENDPOINT"]
        chunkbench.env |= dict.fromkeys(urls, dead_end.url) | {"no_proxy": "", "NO_PROXY": ""}
        chunkbench.env |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP"], dead_end.host)
        chunkbench.env["HOME"] = str(chunkbench.folder)
        yield
        assert dead_end.asked == []
