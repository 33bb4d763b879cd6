"""Reading what W&B wrote, and a stand-in for its server on the loopback address."""

import gzip
import json
import os
import struct
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record

BLOCK, HEADER = 32768, 7


def records(path):
    """A .wandb file is a LevelDB log: a record is cut at the ends of blocks, and kinds 1 and 4 end one."""
    data, at, pieces = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces += data[at + HEADER : at + HEADER + size]
        at += HEADER + size
        if -at % BLOCK < HEADER:
            at += -at % BLOCK
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@dataclass
class Logged:
    folder: Path
    info: object = None
    config: dict = field(default_factory=dict)
    history: dict = field(default_factory=lambda: defaultdict(list))
    exit_code: int | None = None

    def table(self, key):
        table = json.loads((self.folder / "files" / self.history[f"{key}.path"][-1]).read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def read_runs(root, pattern="offline-run-*"):
    """The runs in a run's folder, the earliest first."""
    runs = []
    for path in root.glob(f"wandb/{pattern}/*.wandb"):
        run = Logged(path.parent)
        for record in records(path):
            if record.HasField("run"):
                run.info, run.config = record.run, values(record.run.config.update)
            if record.HasField("exit"):
                run.exit_code = record.exit.exit_code
            for key, value in values(record.history.item).items():
                run.history[key].append(value)
        runs.append(run)
    return sorted((run for run in runs if run.info), key=lambda run: run.info.start_time.ToMicroseconds())


def new_user(monkeypatch, home):
    """No login and no settings, with W&B's own folders under `home`."""
    for name in [name for name in os.environ if name.startswith("WANDB_") and name != "WANDB_ERROR_REPORTING"]:
        monkeypatch.delenv(name)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(home / name))
    monkeypatch.chdir(home)


class Server(ThreadingHTTPServer):
    """Enough of W&B's API to take runs and to hand out a sweep's trials. While `down`, it drops every request."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.down, self.runs, self.history, self.sweep, self.trials = False, {}, defaultdict(list), "", []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, query, given):
        project = {"id": "1", "name": given.get("project") or "actrec", "entity": {"id": "1", "name": "me"}}
        if "upsertBucket" in query:
            run = self.runs.setdefault(given.get("name") or given["id"], {})
            run |= {key: value for key, value in given.items() if value}
            bucket = {"id": run["name"], "name": run["name"], "sweepName": run.get("sweep"), "project": project}
            return {"upsertBucket": {"bucket": bucket}}
        if "createRunFiles" in query:
            files = [{"name": name, "uploadUrl": f"{self.url}/upload"} for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "createArtifact(" in query:
            artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
            return {"createArtifact": {"artifact": artifact}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            idle = not json.loads(given["runState"])
            commands = [self.trials.pop(0) if self.trials else {"type": "exit"}] if idle else []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if "sweep(" in query:
            return {"project": {"sweep": {"id": "1", "name": "sw", "config": self.sweep, "runs": {"edges": []}}}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}}
        return {"project": None, "serverInfo": {"features": []}}

    def handle_error(self, *_):
        """A client that gives up is part of the tests."""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.down:
            return
        sent = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        if self.path.endswith("/file_stream"):
            rows = sent.get("files", {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.history[self.path.split("/")[-2]] += map(json.loads, rows)
        data = self.server.answer(sent["query"], sent.get("variables") or {}) if "query" in sent else {}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def do_PUT(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass
