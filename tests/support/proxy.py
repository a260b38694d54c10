"""A faulty proxy in front of MinIO, on loopback. It keeps its own count of what passes."""

import contextlib
import http.client
import socket
import ssl
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from support.binary import HANG_TIMEOUT_S


@dataclass
class Request:
    """A request that reached the proxy, and how it was answered."""

    method: str
    path: str
    query: str
    headers: dict
    body_size: int
    client_port: int
    status: int = 0
    # The bytes of an object that were passed on.
    sent: int = 0

    @property
    def is_read(self):
        """Whether it reads an object, and is no listing."""
        return self.method == "GET" and not self.query


@dataclass
class Reply:
    """A fault: this reply in place of MinIO's. Like S3's own, it quotes the request's credentials."""

    status: int
    code: str = ""
    headers: tuple = ()


# The other faults.
DROP = "close the connection with no reply"
LOSE_REPLY = "let MinIO act, then close the connection"
SHORT = "send half of the body, then close the connection"
STALL = "never reply"
STALL_IN_BODY = "send half of the body, and never the rest"
DIE = "close every connection, and the port"


class Handler(BaseHTTPRequestHandler):
    """Serves one connection: it notes each request, and passes it on to MinIO or plays the fault."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.connections.append(self.connection)

    def log_message(self, *args):
        pass

    def serve(self):
        self.server.busy.add(self)
        try:
            self.pass_on()
        finally:
            self.server.busy.discard(self)

    def read_body(self, length):
        """Reads a request's body, no faster than the proxy's `bytes_per_second`."""
        if not self.server.bytes_per_second:
            return self.rfile.read(length)
        body = b""
        while len(body) < length and (piece := self.rfile.read1(min(4096, length - len(body)))):
            time.sleep(len(piece) / self.server.bytes_per_second)
            body += piece
        return body

    def pass_on(self):
        proxy = self.server
        url = urlsplit(self.path)
        body = self.read_body(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(url.path), url.query, headers, len(body), self.client_address[1])
        with proxy.lock:
            proxy.requests.append(request)
            fault = proxy.fault(request)
        if proxy.is_held(request):
            proxy.barrier.wait()
        if any(name in headers for name in proxy.rejected_headers):
            fault = Reply(501, "NotImplemented")
        headers = {name: value for name, value in headers.items() if name not in proxy.dropped_headers}
        if proxy.latency and proxy.is_delayed(request):
            proxy.delay()

        if isinstance(fault, Reply):
            quoted = f"{headers.get('authorization')} {headers.get('x-amz-security-token')}"
            document = f"<Error><Code>{fault.code}</Code><Message>{quoted}</Message></Error>".encode()
            self.reply(request, fault.status, [*fault.headers, ("Content-Length", len(document))], document)
            return
        self.close_connection |= fault is not None
        if fault == DIE:
            proxy.stop()
        elif fault not in (DROP, STALL):
            self.ask_minio(request, body, headers, fault)
        if fault in (STALL, STALL_IN_BODY):
            proxy.stopped.wait()

    def ask_minio(self, request, body, headers, fault):
        """Sends the request to MinIO, and returns as much of the reply as the fault allows."""
        # MinIO may close a connection that is kept, which would be a fault that no test has asked for.
        with contextlib.closing(http.client.HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            reply = upstream.getresponse()
            content = reply.read()
        if fault == LOSE_REPLY:
            return
        length = reply.getheader("Content-Length", 0) if self.command == "HEAD" else len(content)
        framing = ("content-length", "transfer-encoding")
        kept = [(name, value) for name, value in reply.getheaders() if name.lower() not in framing]
        if fault in (SHORT, STALL_IN_BODY):
            content = content[: len(content) // 2]
        self.reply(request, reply.status, [*kept, ("Content-Length", length)], content)

    def reply(self, request, status, headers, content):
        request.status = status
        request.sent = len(content) if status < 300 else 0
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve


class Proxy(ThreadingHTTPServer):
    """The proxy's server, which lists what reached it in `requests`.

    Set `fault` to a function from a request to a fault or `None`. It is called for one request at a time.
    """

    request_queue_size = 256

    def __init__(self, env, certificate=None, bytes_per_second=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.bytes_per_second = bytes_per_second
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.upstream = urlsplit(env["AWS_ENDPOINT_URL"]).netloc
        self.endpoint = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        self.env = env | {"AWS_ENDPOINT_URL": self.endpoint}
        self.fault = lambda request: None
        self.requests = []
        self.connections = []
        self.busy = set()
        # The request headers that the server behind it is taken to ignore, and not to implement.
        self.dropped_headers = []
        self.rejected_headers = []
        # The state of `hold_until`.
        self.is_held = lambda request: False
        self.barrier = None
        self.released = False
        self.is_delayed = lambda request: request.is_read
        # Seconds that each such request is held, and the most that were held at once.
        self.latency = self.waiting = self.most_waiting = 0
        self.lock = threading.Lock()
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def delay(self):
        """Holds a request for `latency` seconds, and counts those that wait."""
        with self.lock:
            self.waiting += 1
            self.most_waiting = max(self.most_waiting, self.waiting)
        time.sleep(self.latency)
        with self.lock:
            self.waiting -= 1

    def hold_until(self, count, matches):
        """Holds the matching requests until `count` of them are open at once. `released` then says so."""

        def release():
            self.is_held = lambda request: False
            self.released = True

        self.barrier = threading.Barrier(count, action=release, timeout=HANG_TIMEOUT_S)
        self.is_held = matches

    def wait_until_idle(self):
        """Waits for the requests that a killed process had already sent."""
        seen = None
        while self.busy or seen != len(self.requests):
            seen = len(self.requests)
            time.sleep(0.1)

    def reads(self):
        return [request for request in self.requests if request.is_read]

    def handle_error(self, request, client_address):
        """A client that was killed, or gave up, is what the tests are about."""

    def stop(self):
        """Closes the port and every connection, as if the server had died."""
        self.stopped.set()
        self.shutdown()
        self.server_close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __exit__(self, *error):
        self.stop()


@pytest.fixture
def proxy(minio):
    """A proxy with no fault yet. A command goes through it with `env=proxy.env`."""
    with Proxy(minio.env) as proxy:
        yield proxy
