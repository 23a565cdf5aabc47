"""The second tiers, as the tests that hold for both see them from outside."""

import contextlib
import json
import sqlite3
import time

from fastcache._storage.redis.scripts import IDLE_MS


class Tier:
    def __str__(self):
        """Its options, for a child process's arguments."""
        return json.dumps(self.options)


class InRedis(Tier):
    name = "redis"

    def __init__(self, server):
        self.server, self.options = server, {"redis": server.url, "redis_timeout": 5}

    def entries(self):
        return len(self.server.names(1))

    def is_called_for(self):
        return any(self.server.admin.pttl(name) > IDLE_MS for name in self.server.names(0))

    def is_let_go(self):
        return len(self.server.admin.client_list()) == 1


class OnDisk(Tier):
    name = "disk"

    def __init__(self, path):
        self.path, self.options = path, {"path": str(path)}

    def query(self, text, *values):
        with contextlib.closing(sqlite3.connect(self.path, timeout=5, isolation_level=None)) as db:
            return db.execute(text, values).fetchall()

    def entries(self):
        return self.query("SELECT count(*) FROM entries")[0][0]

    def is_called_for(self):
        return bool(self.query("SELECT * FROM calls WHERE until > ?", time.time()))

    def is_let_go(self):
        return list(self.path.parent.iterdir()) == [self.path]
