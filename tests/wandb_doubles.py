"""A reader of wandb's offline runs, and a mock of its server on the loopback interface."""

import gzip
import json
import os
import re
import struct
import threading
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record, RunRecord

API_KEY = "a" * 40

# A `.wandb` file is a file header followed by a LevelDB log.
_FILE_HEADER_BYTES, _BLOCK_BYTES = 7, 32768
_CHUNK_HEADER = struct.Struct("<IHB")  # checksum, length, type
_FULL_CHUNK, _LAST_CHUNK = 1, 4


@dataclass
class OfflineRun:
    directory: Path
    metadata: RunRecord | None = None
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    exit_code: int | None = None


def _iter_records(content):
    offset, payload = _FILE_HEADER_BYTES, b""
    while offset < len(content):
        block_remainder = -offset % _BLOCK_BYTES
        if block_remainder < _CHUNK_HEADER.size:
            offset += block_remainder
        _, length, chunk_type = _CHUNK_HEADER.unpack_from(content, offset)
        offset += _CHUNK_HEADER.size + length
        payload += content[offset - length : offset]
        if chunk_type in (_FULL_CHUNK, _LAST_CHUNK):
            yield Record.FromString(payload)
            payload = b""


def _decode_items(items):
    values = {}
    for item in items:
        *parent_keys, key = item.nested_key or [item.key]
        node = values
        for parent_key in parent_keys:
            node = node.setdefault(parent_key, {})
        node[key] = json.loads(item.value_json)
    return values


def read_offline_run(job_directory):
    """Read a job's run. Fails unless it has exactly one, which is offline."""
    (path,) = job_directory.rglob("*.wandb")
    assert path.parent.name.startswith("offline-run-")
    run = OfflineRun(path.parent)
    for record in _iter_records(path.read_bytes()):
        if record.HasField("run"):
            run.metadata, run.config = record.run, _decode_items(record.run.config.update)
        elif record.HasField("history"):
            run.history.append(_decode_items(record.history.item))
            run.summary |= run.history[-1]
        elif record.HasField("summary"):
            run.summary |= _decode_items(record.summary.update)
        elif record.HasField("exit"):
            run.exit_code = record.exit.exit_code
    return run


class MockWandbServer(ThreadingHTTPServer):
    """A server with one user and one project, `team/gridfd`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.error_status = None  # if set, the HTTP status of every response
        self.request_paths = []
        self.runs = defaultdict(lambda: {"history": [], "summary": {}, "exit_codes": []})
        self.deleted_ids = set()
        self.views = {}  # by id

    def execute_graphql(self, operation, variables):
        project = {"name": "gridfd", "entity": {"name": "team"}}
        if operation == "Viewer":
            return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}
        if operation == "GetDefaultEntity":
            return {"viewer": {"id": "1", "entity": "team"}}
        if operation == "RunResumeStatus":
            return {"model": project | {"bucket": self._get_resume_status(variables["name"])}}
        if operation == "UpsertBucket":
            run_id = variables.get("name") or variables["id"]
            self.runs[run_id]  # creates the run
            return {"upsertBucket": {"bucket": {"id": run_id, "name": run_id, "project": project}}}
        if operation == "CreateRunFiles":
            files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in variables["files"]]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if operation == "View":
            edges = [{"node": view} for view in self.views.values() if view["name"] == variables["viewName"]]
            return {"project": {"allViews": {"edges": edges}} if variables["name"] == "gridfd" else None}
        if operation == "UpsertView2":
            view = {"id": f"view{len(self.views)}"} | variables
            self.views[view["id"]] = view
            return {"upsertView": {"view": view}}
        return {}

    def _get_resume_status(self, run_id):
        if run_id not in self.runs:
            return None
        history = self.runs[run_id]["history"]
        return {
            "id": run_id,
            "name": run_id,
            "config": "{}",
            "summaryMetrics": json.dumps(self.runs[run_id]["summary"]),
            "historyLineCount": len(history),
            "eventsLineCount": 0,
            "logLineCount": 0,
            "historyTail": json.dumps([json.dumps(row) for row in history[-1:]]),
            "eventsTail": "[]",
            "wandbConfig": '{"t": 1}',
        }

    def receive_file_stream(self, run_id, body):
        run, files = self.runs[run_id], body.get("files", {})
        run["history"] += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            run["summary"] = json.loads(line)
        if body.get("complete"):
            run["exit_codes"].append(body["exitcode"])


class _RequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.request_paths.append(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        status, response = self._build_response(body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    do_GET = do_PUT = do_POST

    def _build_response(self, body):
        if self.server.error_status:
            return self.server.error_status, {}
        if b"UpsertBucket" in body and any(run_id.encode() in body for run_id in self.server.deleted_ids):
            return 409, {"errors": [{"message": "run was previously created and deleted; try a new run id"}]}
        if self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
            return 200, {"data": self.server.execute_graphql(operation, request.get("variables"))}
        if self.path.endswith("/file_stream"):
            self.server.receive_file_stream(self.path.split("/")[-2], json.loads(body))
        return 200, {}

    def log_message(self, *arguments):
        pass


@contextmanager
def isolate_wandb(directory, monkeypatch):
    """Yield a mock server that is the only one wandb knows of, for a user who is not logged in."""
    for name in list(os.environ):
        if name.startswith(("WANDB_", "XDG_")):
            monkeypatch.delenv(name)
    (directory / "home").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(directory / "home"))
    monkeypatch.setenv("NETRC", str(directory / "netrc"))
    with MockWandbServer() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB__STATS_COREWEAVE_METADATA_BASE_URL", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def store_credentials(server):
    """Log the user in, as `wandb login` does. Call it inside `isolate_wandb`."""
    entry = f"machine 127.0.0.1:{server.server_port} login user password {API_KEY}\n"
    Path(os.environ["NETRC"]).write_text(entry)
