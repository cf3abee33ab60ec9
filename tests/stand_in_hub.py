"""A dataset repository served on loopback, with the routes that `datasets` and `huggingface_hub` call."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c0ffee" + "0" * 34


@contextmanager
def serve_dataset(repo, files):
    """Yield the endpoint, and the list of files that clients have downloaded."""
    downloads = []
    folders = {name.rsplit("/", 1)[0] for name in files if "/" in name}
    entries = [{"type": "directory", "path": name, "oid": "0"} for name in folders]
    entries += [{"type": "file", "path": name, "size": len(data), "oid": _etag(data)} for name, data in files.items()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            path = unquote(url.path)
            if path.startswith(f"/datasets/{repo}/resolve/"):
                return self.send_file(path.split("/", 6)[6])
            if not path.startswith(f"/api/datasets/{repo}"):
                return self.send(404, b"", {"X-Error-Code": "RepoNotFound"})
            route, _, rest = path.removeprefix(f"/api/datasets/{repo}").strip("/").partition("/")
            if route == "tree":
                folder, deep = rest.partition("/")[2], "true" in url.query.lower().partition("recursive=")[2][:4]
                inside = [e for e in entries if e["path"].startswith(folder + "/" * bool(folder))]
                return self.send_json([e for e in inside if deep or e["path"].rpartition("/")[0] == folder])
            if route == "paths-info":
                asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
                return self.send_json([entry for entry in entries if entry["path"] in asked])
            return self.send_json({"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]})

        do_HEAD = do_POST = do_GET

        def send_file(self, name):
            if name not in files:
                return self.send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
            if self.command == "GET":
                downloads.append(name)
            return self.send(200, files[name], {"X-Repo-Commit": COMMIT, "ETag": _etag(files[name])})

        def send_json(self, value):
            self.send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

        def send(self, status, body, headers):
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", downloads
        finally:
            server.shutdown()


def _etag(data):
    return hashlib.sha1(data).hexdigest()
