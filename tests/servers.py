"""Real Redis servers on free loopback ports, and a proxy that injects faults."""

import contextlib
import os
import queue
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest
import redis
from support import eventually

HOST = "127.0.0.1"


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class Server:
    def __init__(self, *settings, sentinel=False):
        name = os.environ.get("FASTCACHE_REDIS_SERVER", "redis-server")
        if not (program := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        self.port, self.folder = free_port(), tempfile.TemporaryDirectory()
        self.url = f"redis://{HOST}:{self.port}"
        lines = [f"port {self.port}", f"bind {HOST}", *([] if sentinel else ['save ""']), *settings]
        Path(self.folder.name, "conf").write_text("\n".join(lines))
        self.command = [program, "./conf", *(["--sentinel"] if sentinel else [])]
        self.admin = redis.Redis.from_url(self.url, protocol=2)
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            self.command, cwd=self.folder.name, stdout=subprocess.DEVNULL
        )
        eventually(lambda: listens(self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.admin.connection_pool.disconnect()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def names(self, kind):
        """Of the entries (1), or of the marks (0)."""
        names, pipeline = self.admin.keys("*:[^~]*"), self.admin.pipeline(transaction=False)
        for name in names:
            pipeline.getrange(name, 28, 28)
        kinds = pipeline.execute(raise_on_error=False)
        wanted = (b"\1", b"\2") if kind else (b"\0",)
        return {name for name, found in zip(names, kinds, strict=True) if found in wanted}

    def calls(self, command):
        return self.admin.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self.folder.cleanup()


@contextlib.contextmanager
def cluster():
    with contextlib.ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        nodes = [
            stack.enter_context(Server("cluster-enabled yes", f"cluster-port {b}")) for b in buses
        ]
        for node, slots in zip(nodes, [(0, 5460), (5461, 10921), (10922, 16383)], strict=True):
            node.admin.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.admin.execute_command("CLUSTER", "MEET", HOST, nodes[0].port, buses[0])
        states = (lambda node=node: node.admin.execute_command("CLUSTER", "INFO") for node in nodes)
        for state in states:
            eventually(lambda state=state: b"cluster_state:ok" in state(), 30)
        yield nodes


@contextlib.contextmanager
def sentinel():
    """A primary, its replica, and two sentinels of which one is a quorum."""
    with contextlib.ExitStack() as stack:
        primary = stack.enter_context(Server("repl-diskless-sync-delay 0"))
        replica = stack.enter_context(Server(f"replicaof {HOST} {primary.port}"))
        eventually(lambda: replica.admin.info()["master_link_status"] == "up")
        settings = (
            f"sentinel monitor main {HOST} {primary.port} 1",
            "sentinel down-after-milliseconds main 500",
        )
        watchers = [stack.enter_context(Server(*settings, sentinel=True)) for _ in range(2)]
        for watcher in watchers:
            eventually(lambda w=watcher: [r for r in w.admin.sentinel_slaves("main") if r["runid"]])
        yield primary, replica, watchers


class Proxy:
    """Forwards to a port. Replies can be delayed, trickled or held back, and the line cut."""

    def __init__(self, port):
        self.target, self.listener = port, socket.create_server((HOST, 0))
        self.port = self.listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        self.delay, self.chunk, self.is_cut = 0, 65536, False
        self.hold, self.holding, self.let_go = None, threading.Event(), threading.Event()
        self.sockets = []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                if self.is_cut:
                    client.close()
                    continue
                server = socket.create_connection((HOST, self.target))
                self.sockets += client, server
                for ends in ((client, server, False), (server, client, True)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if self.hold and self.hold in data:  # once, in either direction
                    self.hold = None
                    self.holding.set()
                    self.let_go.wait(20)
                step = self.chunk if is_reply else len(data)
                for start in range(0, len(data), step):
                    time.sleep(self.delay * is_reply)
                    sink.sendall(data[start : start + step])
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def cut(self):
        self.is_cut = True
        while self.sockets:
            with self.sockets.pop() as each, contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.let_go.set()
        self.cut()
        with self.listener, contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)


class FarProxy(Proxy):
    """Adds a round trip's time, without slowing what follows. It counts the client's messages."""

    def __init__(self, port, round_trip):
        self.round_trip, self.sent = round_trip, []
        super().__init__(port)

    def fate(self, data):
        """How long a chunk takes, and whether its sender is cut off meanwhile."""
        return self.round_trip / 2, False

    def pump(self, source, sink, is_reply):
        on_the_wire = queue.SimpleQueue()
        threading.Thread(target=self.deliver, args=(on_the_wire, sink), daemon=True).start()
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                seconds, is_reset = self.fate(data)
                if not is_reply:
                    self.sent.append(data)
                on_the_wire.put((time.monotonic() + seconds, data))
                if is_reset:
                    source.shutdown(socket.SHUT_RDWR)
        on_the_wire.put((0, b""))

    def deliver(self, on_the_wire, sink):
        with contextlib.suppress(OSError):
            while (chunk := on_the_wire.get())[1]:
                time.sleep(max(chunk[0] - time.monotonic(), 0))
                sink.sendall(chunk[1])
            sink.shutdown(socket.SHUT_WR)


class RoughProxy(FarProxy):
    """Uneven delays, held packets and resets. What was sent before a reset still arrives."""

    def __init__(self, port, round_trip, seed):
        self.rng, self.is_rough = random.Random(seed), False
        super().__init__(port, round_trip)

    def fate(self, data):
        roll = self.rng.random() if self.is_rough else 1
        roll /= (
            4 if data.startswith(b"*") and b"FCE\2" in data and b"UNLINK" in data else 1
        )  # a fill
        held = self.rng.uniform(0.03, 0.7) ** 2 if roll < 0.012 else 0
        return self.rng.uniform(0, self.round_trip) + held, 0.009 < roll < 0.015
