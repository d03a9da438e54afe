"""A web server on loopback that keeps what is posted to it."""

import json
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools import eventually


@dataclass
class Post:
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """`posts` are those that it gave a status below 300. Set `status` and `answer` to change its reply."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.posts = f"http://127.0.0.1:{self.server_port}", []
        self.status, self.answer = 200, {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def wait(self, count):
        eventually(lambda: len(self.posts) >= count)
        return self.posts


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, answer = self.server.status, json.dumps(self.server.answer).encode()
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts += [Post(self.path, self.headers, body)] if status < 300 else []
        self.send_response(status)
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass
