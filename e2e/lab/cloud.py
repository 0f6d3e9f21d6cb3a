"""What the stand-ins for Spanner's and Snowflake's REST APIs share. They listen on loopback only."""

import base64
import json
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from lab.listening import Listening
from lab.server import LOOPBACK, unique_name

Answer = tuple[int, Any]


def ago(**span: float) -> datetime:
    return datetime.now(UTC) - timedelta(**span)


@cache
def rsa_key(_name: str = "") -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


def pem(key: rsa.RSAPrivateKey) -> str:
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()


def verified_claims(token: str) -> dict[str, Any]:
    """Empty unless `rsa_key()` signed the token, for now and for at most an hour."""
    try:
        header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in token.split("."))
        rsa_key().public_key().verify(signature, token.rpartition(".")[0].encode(), padding.PKCS1v15(), hashes.SHA256())
    except ValueError, InvalidSignature:
        return {}
    found: dict[str, Any] = json.loads(claims)
    is_current = found["iat"] <= time.time() < found["exp"] <= found["iat"] + 3600
    return found if is_current and json.loads(header)["alg"] == "RS256" else {}


class Service(Listening):
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.token = unique_name("token")
        self.outage: Answer | None = None
        """The answer to every call, if set."""
        service, lock = self, threading.Lock()

        class Handler(BaseHTTPRequestHandler):
            def respond(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
                token = (self.headers["Authorization"] or "").removeprefix("Bearer ")
                with lock:
                    status, answer = service.outage or service.answer(f"{self.command} {self.path}", token, body)
                content = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = do_DELETE = respond

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 64

        self._server = Server((LOOPBACK, 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://{LOOPBACK}:{self._server.server_port}"

    def answer(self, call: str, token: str, body: str) -> Answer:
        raise NotImplementedError
