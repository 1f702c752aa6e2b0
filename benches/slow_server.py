"""Serves a folder on loopback with a delay before each answer.

Usage: slow_server.py FOLDER SECONDS LOG. Prints its URL, and adds each answer's size to LOG.
"""

import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER, DELAY, LOG = Path(sys.argv[1]).resolve(), float(sys.argv[2]), Path(sys.argv[3])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        time.sleep(DELAY)
        path = (FOLDER / self.path.lstrip("/")).resolve()
        found = path.is_relative_to(FOLDER) and path.is_file()
        body = path.read_bytes() if found and self.command == "GET" else b""
        with LOG.open("a") as log:
            print(len(body), file=log)
        self.send_response_only(200 if found else 404)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET


class Server(ThreadingHTTPServer):
    request_queue_size = 1024


with Server(("127.0.0.1", 0), Handler) as server:
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
