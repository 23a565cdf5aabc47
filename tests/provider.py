"""A provider on loopback, and the example gateway under uvicorn."""

import base64
import contextlib
import http.server
import json
import os
import struct
import subprocess
import sys
import threading
import zlib

from servers import HOST, free_port, listens
from support import ROOT, answer, encode, eventually


def vector(item):
    return [zlib.crc32(encode(item)) % 4096 / 4096, 0.25]


def embeddings(request):
    """Each vector is a function of its input. They come last first, oddly written."""
    inputs = request["input"]
    inputs = [inputs] if isinstance(inputs, str) or isinstance(inputs[0], int) else inputs
    items = []
    for index, item in enumerate(inputs):
        text = f"[ {vector(item)[0]},\n 2.50e-1 ]"
        if request.get("encoding_format") == "base64":
            text = json.dumps(base64.b64encode(struct.pack("<2f", *vector(item))).decode())
        items.append(f'{{"object": "embedding", "embedding": {text}, "index": {index}}}')
    usage = json.dumps(dict.fromkeys(["prompt_tokens", "total_tokens"], 3 * len(inputs) + 1))
    return f'{{"object": "list", "data": [{", ".join(reversed(items))}], "model": "e", "usage": {usage}}}'.encode()


def events(*texts):
    chunks = [{"choices": [{"index": 0, "delta": {"content": text}}]} for text in texts]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    return [b"data: %b\n\n" % encode(chunk) for chunk in chunks] + [b"data: [DONE]\n\n"]


def echo(path, request):
    """Status, headers and the chunks of a body."""
    if "embeddings" in path:
        return 200, {}, [embeddings(request)]
    text = str(request["messages"][0]["content"])
    if request.get("stream"):
        return 200, {"content-type": "text/event-stream"}, events(*text.split())
    return (
        200,
        {"set-cookie": "session=1", "x-request-id": "r", "x-ratelimit-limit": "9"},
        [answer(text)],
    )


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        status, headers, chunks = self.server.reply(self.path, request)
        self.send_response(status)
        for header in (
            {"content-type": "application/json", "transfer-encoding": "chunked"} | headers
        ).items():
            self.send_header(*header)
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


class Provider(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.url, self.requests, self.reply = f"http://{HOST}:{self.server_port}", [], echo
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, *args):
        pass  # clients hang up on purpose

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def uvicorn(*arguments, **environment):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "--host",
        HOST,
        "--port",
        str(port),
        "--log-level",
        "error",
    ]
    with subprocess.Popen(
        [*command, *map(str, arguments)], env=os.environ | environment
    ) as process:
        try:
            eventually(lambda: listens(port), 60)
            yield f"http://{HOST}:{port}", process
        finally:
            process.terminate()


def gateway(folder, provider, server, tenants="ab", cache=None, **options):
    config = {
        "upstream": {"url": provider.url, "api_key": "up"},
        "redis": server and server.url,
        "cache": {"enabled": True, **(cache or {})},
        "cache_options": {"cache_streams": True, "cache_sampled": True, **options},
        "keys": {name: f"secret-{name}" for name in tenants},
        "admin_key": "secret-admin",
    }
    (folder / "gateway.yaml").write_text(json.dumps(config))
    arguments = "--app-dir", ROOT / "examples", "gateway:app", "--workers", 2
    return uvicorn(*arguments, GATEWAY_CONFIG=str(folder / "gateway.yaml"))
