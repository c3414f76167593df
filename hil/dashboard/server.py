"""The page and its requests: on loopback, with a token, and only from the page itself."""

import json
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qs, urlsplit

from hil.dashboard.actions import ACTIONS
from hil.dashboard.feed import Feed
from hil.explain import explain
from hil.home import Home

HOSTS = ("127.0.0.1", "localhost")
BODY_BYTES_MAX = 16_384


class Dashboard(ThreadingHTTPServer):
    def __init__(self, home: Home, port: int) -> None:
        super().__init__((HOSTS[0], port), _Handler)
        self.home, self.feed, self.token = home, Feed(home), secrets.token_urlsafe(24)
        self.url = f"http://{HOSTS[0]}:{self.server_port}/?token={self.token}"
        self.nonce = secrets.token_urlsafe(16)
        page, style, script = (
            files(__package__).joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
        )
        self.page = page.format(nonce=self.nonce, style=style, script=script).encode()
        threading.Thread(target=self.feed.follow, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard
    timeout = 5  # a stalled page holds its thread no longer

    def log_message(self, format: str, *arguments: Any) -> None:
        """Requests carry the token."""

    def _reply(self, status: HTTPStatus, body: bytes, kind: str = "application/json") -> None:
        nonce = f"'nonce-{self.server.nonce}'"
        policy = f"default-src 'none'; connect-src 'self'; script-src {nonce}; style-src {nonce}"
        with suppress(OSError):
            self.send_response(status)
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Content-Security-Policy", policy)
            self.send_header("X-Frame-Options", "DENY")
            self.send_header("Cache-Control", "no-store")
            self.send_header("Referrer-Policy", "same-origin")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(body)

    def _say(self, status: HTTPStatus, text: str) -> None:
        self._reply(status, json.dumps({"text": text}).encode())

    def _admitted(self) -> dict[str, str] | None:
        """The query, if the request may be served. Any port will do, for a tunnel."""
        query = {key: values[0] for key, values in parse_qs(urlsplit(self.path).query).items()}
        host = self.headers.get("Host", "")
        if (
            host.rpartition(":")[0] not in HOSTS
            or self.headers.get("Origin", f"http://{host}") != f"http://{host}"
        ):
            self._say(HTTPStatus.FORBIDDEN, "This page is served only to itself, on this computer.")
        elif not secrets.compare_digest(query.get("token", "").encode(), self.server.token.encode()):
            self._say(
                HTTPStatus.UNAUTHORIZED, "Open the address that `hil dashboard` printed, with its token."
            )
        else:
            return query
        return None

    def do_GET(self) -> None:
        if (query := self._admitted()) is None:
            return
        path, since = urlsplit(self.path).path, query.get("since", "0")
        if path == "/":
            self._reply(HTTPStatus.OK, self.server.page, "text/html")
        elif path == "/view" and since.isdecimal() and len(since) < 19:
            self._reply(
                HTTPStatus.OK, json.dumps(self.server.feed.view(query.get("run", ""), int(since))).encode()
            )
        else:
            self._say(HTTPStatus.NOT_FOUND, "No such page.")

    def do_POST(self) -> None:
        if self._admitted() is None:
            return
        try:
            action, length = ACTIONS[urlsplit(self.path).path[1:]], int(self.headers.get("Content-Length", 0))
            if not 0 <= length <= BODY_BYTES_MAX:
                raise ValueError(length)
            body = dict(json.loads(self.rfile.read(length) or b"{}"))
        except (KeyError, ValueError, TypeError, RecursionError, OSError):
            self._say(HTTPStatus.BAD_REQUEST, f"Send one of {', '.join(ACTIONS)}, with a small JSON object.")
            return
        try:
            self._say(HTTPStatus.OK, action(self.server.home, body))
        except Exception as error:
            self._say(HTTPStatus.CONFLICT, (explain(error) or (repr(error),))[0])
