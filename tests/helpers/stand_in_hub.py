"""A Hub on loopback, with the routes and error headers that `datasets` and `huggingface_hub` rely on."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

_API = re.compile(
    r"/api/(?:datasets|models)/(?P<repo>[^/]+/[^/]+)(?:/(?P<route>[^/]+)/(?P<revision>[^/]+)/?(?P<path>.*))?"
)
_FILE = re.compile(r"(?:/datasets)?/(?P<repo>[^/]+/[^/]+)/(?P<route>resolve)/(?P<revision>[^/]+)/(?P<path>.+)")
DROP = "drop"


class Hub:
    def __init__(self):
        self.endpoint = None
        self.refs = {}
        self.commits = {}
        self.titles = {}
        self.downloads = []
        self.tokens = set()
        self.pull_requests = []
        """Each is its repository, its parent commit and all of its files."""
        self.fault = lambda method, path: None
        """May answer a request with DROP, or with a status and an error code."""

    def publish(self, repo, files, branch="main"):
        commit = _etag(repr((repo, sorted(files.items()))).encode())
        self.commits[commit] = files
        self.refs.setdefault(repo, {}).update({branch: commit, commit: commit})
        return commit


@contextmanager
def serve():
    hub = Hub()
    with ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"hub": hub})) as server:
        hub.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        self.hub.tokens.add(self.headers.get("Authorization"))
        self.drops = (fault := self.hub.fault(self.command, url.path)) == DROP
        if fault and not self.drops:
            return self.send_error_code(*fault)
        if url.path == "/api/validate-yaml":
            return self.send_json({"errors": [], "warnings": []})
        match = _API.fullmatch(url.path) or _FILE.fullmatch(url.path)
        if not match or match["repo"] not in self.hub.refs:  # The Hub does not tell strangers what is private.
            return self.send_error_code(404 if "Authorization" in self.headers else 401, "RepoNotFound")
        commit = self.hub.refs[match["repo"]].get(unquote(match["revision"] or "main"))
        if commit is None:
            return self.send_error_code(404, "RevisionNotFound")
        files, path = self.hub.commits[commit], unquote(match["path"] or "")
        if match["route"] == "resolve":
            return self.send_file(commit, path, files.get(path))
        if match["route"] == "preupload":
            return self.send_json({"files": [_upload_mode(file["path"], files) for file in json.loads(body)["files"]]})
        if match["route"] == "commit":
            return self.commit(match["repo"], commit, parse_qs(url.query), list(map(json.loads, body.splitlines())))
        if match["route"] == "commits":
            about = {"title": self.hub.titles.get(commit, "Upload"), "message": "", "authors": []}
            return self.send_json([{"id": commit, "date": "2026-01-01T00:00:00.000Z", **about}])
        if match["route"] == "paths-info":
            return self.send_json([entry for entry in _entries(files) if entry["path"] in parse_qs(body)["paths"]])
        if match["route"] == "tree":
            deep = parse_qs(url.query.lower()).get("recursive") == ["true"]
            inside = [entry for entry in _entries(files) if entry["path"].startswith(path + "/" * bool(path))]
            if not inside:
                return self.send_error_code(404, "EntryNotFound")
            return self.send_json([entry for entry in inside if deep or entry["path"].rpartition("/")[0] == path])
        return self.send_json({"id": match["repo"], "sha": commit, "siblings": [{"rfilename": name} for name in files]})

    do_HEAD = do_POST = do_GET

    def commit(self, repo, head, query, lines):
        parent = lines[0]["value"].get("parentCommit", head)
        if parent != head:
            return self.send_error_code(412)
        files = dict(self.hub.commits[parent])
        for line in lines[1:]:
            if line["key"] == "deletedFile":
                del files[line["value"]["path"]]
            else:
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
        is_request = query.get("create_pr") == ["1"]
        self.hub.pull_requests += [(repo, lines[0]["value"].get("parentCommit"), files)] * is_request
        number = len(self.hub.pull_requests)
        commit = self.hub.publish(repo, files, f"refs/pr/{number}" if is_request else "main")
        address = f"{self.hub.endpoint}/{repo}"
        request = f"{address}/discussions/{number}" if is_request else None
        return self.send_json(
            {"commitOid": commit, "commitUrl": f"{address}/commit/{commit}", "pullRequestUrl": request}
        )

    def send_file(self, commit, name, data):
        if data is None:
            return self.send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        if self.command == "GET":
            self.hub.downloads.append(name)
        headers = {"X-Repo-Commit": commit, "ETag": _etag(data), "Accept-Ranges": "bytes"}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.send(200, data, headers)
        first, last = int(span[1]), min(int(span[2] or len(data)), len(data) - 1)
        return self.send(206, data[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"})

    def send_error_code(self, status, code=""):
        said = f"Refused {self.headers.get('Authorization', 'no token')}"  # As a careless mirror might.
        self.send(status, json.dumps({"error": said}).encode(), {"X-Error-Code": code, "X-Error-Message": said})

    def send_json(self, value):
        self.send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send(self, status, body, headers):
        if self.drops and self.command == "HEAD":
            return
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        if self.command != "HEAD" and not self.drops:
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _entries(files):
    folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
    entries = [{"type": "directory", "path": name, "oid": "0"} for name in sorted(folders)]
    return entries + [{"type": "file", "path": n, "size": len(data), "oid": _etag(data)} for n, data in files.items()]


def _upload_mode(path, files):
    """With git's id of the file that is there, by which the client leaves out what has not changed."""
    known = {"oid": _etag(b"blob %d\0" % len(files[path]) + files[path])} if path in files else {}
    return {"path": path, "uploadMode": "regular", "shouldIgnore": False} | known


def _etag(data):
    return hashlib.sha1(data).hexdigest()
