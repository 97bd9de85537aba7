"""A stand-in for the Hub on loopback, in memory: as much of its HTTP interface as the real clients use.

`python tests/hub/stand_in.py [PORT]` serves one, and prints the environment that points clients at it.
"""

import base64
import hashlib
import json
import re
import sys
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_standin"
_ID = r"(?P<id>[\w.-]+/[\w.-]+)"
_API = rf"/api/(?P<kind>model|dataset)s/{_ID}"
_SITE = rf"/(?:(?P<kind>dataset)s/)?{_ID}"


@dataclass
class Repo:
    private: bool
    commits: dict[str, dict[str, bytes]] = field(default_factory=lambda: {"0" * 40: {".gitattributes": b""}})

    @property
    def head(self):
        return next(reversed(self.commits))

    @property
    def files(self):
        return self.commits[self.head]


class Refusal(Exception):
    """Its arguments are an HTTP status, the Hub's code for the error, and perhaps its message."""


class StandInHub(ThreadingHTTPServer):
    """`cut` is "upload" or "commit" while such requests should lose their connection halfway."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.strays, self.cut = {}, {}, [], None
        self.requests = []

    def files(self, repo_id, kind="model"):
        return self.repos[kind, repo_id].files

    def environment(self):
        return {
            "HF_ENDPOINT": self.url,
            "HF_TOKEN": TOKEN,
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            # Should a client try another host, its request ends here, in `strays`.
            **dict.fromkeys(("HTTPS_PROXY", "https_proxy"), self.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.strays.append(self.path)
        self.reply({}, 403)

    def route(self):
        address = urlsplit(self.path)
        self.server.requests.append(self.path)
        self.query = parse_qs(address.query)
        for methods, pattern, action in ROUTES:
            if self.command in methods and (match := re.fullmatch(pattern, address.path)):
                return self.serve(action, match)
        return self.reply({"error": "no such route"}, 404)

    def serve(self, action, match):
        size = int(self.headers.get("Content-Length", 0))
        if self.server.cut == action.__name__:
            self.rfile.read(size // 2)
            return None
        self.body = self.rfile.read(size)
        try:
            return action(self, **{name: unquote(part) for name, part in match.groupdict().items() if part})
        except Refusal as refusal:
            status, code, message = (*refusal.args, refusal.args[1])[:3]
            return self.reply({"error": message}, status, {"X-Error-Code": code, "X-Error-Message": message})

    do_GET = do_HEAD = do_POST = do_PUT = route

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    @property
    def has_token(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def repo(self, id, kind="model", writing=False):
        if writing and not self.has_token:
            raise Refusal(401, "Unauthorized")
        repo = self.server.repos.get((kind, id))
        if repo is None or (repo.private and not self.has_token):
            raise Refusal(404, "RepoNotFound")
        return repo

    def snapshot(self, revision, **name):
        repo = self.repo(**name)
        sha = repo.head if revision == "main" else revision
        if sha not in repo.commits:
            raise Refusal(404, "RevisionNotFound")
        return sha, repo.commits[sha]

    def create(self):
        if not self.has_token:
            raise Refusal(401, "Unauthorized")
        asked = json.loads(self.body)
        kind, repo_id = asked.get("type", "model"), f"{asked['organization'] or 'me'}/{asked['name']}"
        exists = (kind, repo_id) in self.server.repos
        private = asked.get("visibility") == "private" or bool(asked.get("private"))
        self.server.repos.setdefault((kind, repo_id), Repo(private))
        prefix = "datasets/" if kind == "dataset" else ""
        self.reply({"url": f"{self.server.url}/{prefix}{repo_id}"}, 409 if exists else 200)

    def validate(self):
        self.reply({})

    def info(self, revision="main", **name):
        sha, files = self.snapshot(revision, **name)
        siblings = [{"rfilename": path} for path in files]
        self.reply({"id": name["id"], "sha": sha, "private": self.repo(**name).private, "siblings": siblings})

    def tree(self, revision, path="", **name):
        files, prefix = self.snapshot(revision, **name)[1], path and f"{path}/"
        recursive = self.query.get("recursive", [""])[0].lower() == "true"
        entries = {}
        for file in (file for file in files if file.startswith(prefix)):
            top, nested, _ = file.removeprefix(prefix).partition("/")
            if nested:
                entries[prefix + top] = {"type": "directory", "path": prefix + top, "oid": "0" * 40}
            if recursive or not nested:
                entries[file] = _entry(file, files[file])
        if path and not entries:
            raise Refusal(404, "EntryNotFound")
        self.reply(list(entries.values()))

    def paths_info(self, revision, **name):
        files, asked = self.snapshot(revision, **name)[1], parse_qs(self.body.decode())["paths"]
        self.reply([_entry(path, files[path]) for path in asked if path in files])

    def resolve(self, revision, path, **name):
        sha, files = self.snapshot(revision, **name)
        if path not in files:
            raise Refusal(404, "EntryNotFound")
        content, headers = (
            files[path],
            {"X-Repo-Commit": sha, "ETag": f'"{_entry(path, files[path])["oid"]}"'},
        )
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return self.reply(content[int(span[1]) : int(span[2] or len(content)) + 1], 206, headers)
        return self.reply(content, 200, headers)

    def preupload(self, **name):
        self.repo(**name, writing=True)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith((".safetensors", ".parquet")) else "regular" for path in paths}
        self.reply({"files": [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]})

    def batch(self, **name):
        self.repo(**name, writing=True)
        objects = json.loads(self.body)["objects"]
        for found in objects:
            found["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{found['oid']}"}}
        self.reply({"objects": objects})

    def upload(self, oid):
        if hashlib.sha256(self.body).hexdigest() != oid:
            raise Refusal(400, "BadRequest")
        self.server.blobs[oid] = self.body
        self.reply({})

    def commit(self, **name):
        repo = self.repo(**name, writing=True)
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif key == "deletedFile" and files.pop(value["path"], None) is None:
                raise Refusal(404, "EntryNotFound")
        sha = hashlib.sha1(repo.head.encode() + self.body).hexdigest()
        repo.commits[sha] = files
        prefix = "datasets/" if name["kind"] == "dataset" else ""
        self.reply({"commitOid": sha, "commitUrl": f"{self.server.url}/{prefix}{name['id']}/commit/{sha}"})


def refuse(monkeypatch, method, *refusal, where=""):
    allowed = getattr(Handler, method)

    def refusing(self, *arguments, **options):
        if where in self.path:
            raise Refusal(*refusal)
        return allowed(self, *arguments, **options)

    monkeypatch.setattr(Handler, method, refusing)


def _entry(path, content):
    return {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}


ROUTES = [
    ("POST", "/api/repos/create", Handler.create),
    ("POST", "/api/validate-yaml", Handler.validate),
    ("GET", rf"{_API}(?:/revision/(?P<revision>[^/]+))?", Handler.info),
    ("GET", rf"{_API}/tree/(?P<revision>[^/]+)(?:/(?P<path>.*))?", Handler.tree),
    ("POST", rf"{_API}/paths-info/(?P<revision>[^/]+)", Handler.paths_info),
    ("POST", rf"{_API}/preupload/main", Handler.preupload),
    ("POST", rf"{_API}/commit/main", Handler.commit),
    ("POST", rf"{_SITE}\.git/info/lfs/objects/batch", Handler.batch),
    ("PUT", r"/blobs/(?P<oid>\w+)", Handler.upload),
    ("GET HEAD", rf"{_SITE}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", Handler.resolve),
]

if __name__ == "__main__":
    hub = StandInHub(*map(int, sys.argv[1:]))
    print("export", *(f"{name}={value}" for name, value in hub.environment().items()), flush=True)
    hub.serve_forever()
