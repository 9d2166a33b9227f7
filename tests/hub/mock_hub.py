"""The few routes of the Hugging Face hub that moat and huggingface_hub use, on loopback."""

import hashlib
import json
import re
import threading
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE_ENTRIES = 3
ROUTE = re.compile(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(revision|tree|resolve)/([^/]+)(?:/(.+))?)?")
Request = namedtuple("Request", "method path headers")


def git_sha1(data):
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def entry_of(path, data):
    entry = {"type": "file", "path": path, "size": len(data), "oid": git_sha1(data)}
    if path.endswith(".safetensors"):
        lfs = {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 134}
        return entry | {"oid": git_sha1(b"a pointer"), "lfs": lfs}
    return entry


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", headers=(), cut_at=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(ConnectionError):
                self.wfile.write(body[:cut_at])

    def send_file(self, data, headers=(), cut_at=None):
        if "Range" not in self.headers:
            return self.reply(200, data, headers, cut_at)
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        extent = {"Content-Range": f"bytes {start}-{len(data) - 1}/{len(data)}"}
        return self.reply(206, data[start:], dict(headers) | extent, cut_at)

    def do_GET(self):
        hub, url = self.server, urlsplit(self.path)
        hub.requests.append(Request(self.command, unquote(url.path), self.headers))
        for ending, faults in hub.faults.items():
            if url.path.endswith(ending) and faults:
                return faults.pop(0)(self)
        model, route, revision, path = (unquote(part or "") for part in ROUTE.fullmatch(url.path).groups())
        if (model, "main") not in hub.commits or hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, headers={"X-Error-Code": "RepoNotFound"})
        if (commit := hub.commits.get((model, revision or "main"))) is None:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        if route == "resolve":
            entry = next(entry for entry in hub.listings[commit] if entry["path"] == path)
            headers = {"ETag": f'"{entry.get("lfs", entry)["oid"]}"', "X-Repo-Commit": commit}
            return self.send_file(hub.files[commit][path], headers)
        if route != "tree":
            return self.reply(200, json.dumps({"id": model, "sha": commit}).encode())
        start = int(parse_qs(url.query).get("cursor", [0])[0])
        end = start + PAGE_ENTRIES
        link = {"Link": f'<{hub.link_url}{url.path}?cursor={end}>; rel="next"'}
        entries = hub.listings[commit]
        return self.reply(200, json.dumps(entries[start:end]).encode(), link if end < len(entries) else {})

    do_HEAD = do_GET


class MockHub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address="127.0.0.1"):
        super().__init__((address, 0), Handler)
        self.url = self.link_url = f"http://{address}:{self.server_port}"
        self.commits, self.files, self.listings = {}, {}, {}
        self.requests = []
        self.faults = {}  # from a path's ending to functions, each of which answers one request in the hub's place
        self.token = None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def publish(self, model, files, revision="main"):
        """Returns the commit."""
        listing = [entry_of(path, data) for path, data in files.items()]
        commit = git_sha1(json.dumps(listing).encode())
        self.commits[model, revision] = self.commits[model, commit] = commit
        self.files[commit] = files
        self.listings[commit] = [{"type": "directory", "path": "onnx", "oid": commit}, *listing]
        return commit

    def downloads(self):
        """The names of the files that were asked for, in order of name."""
        return sorted(r.path.rpartition("/")[2] for r in self.requests if "/resolve/" in r.path and r.method == "GET")
