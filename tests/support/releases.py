"""A local server laid out as llama.cpp's releases on GitHub are."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def archive(top, files):
    """`files` maps a name to its text, or to a TarInfo's fields."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name if name.startswith("/") else f"{top}/{name}")
            data = content.encode() if isinstance(content, str) else b""
            member.size, member.mode = len(data), 0o755
            for field, value in ({} if isinstance(content, str) else content).items():
                setattr(member, field, value)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


class ReleaseServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/releases"
        self.releases, self.files, self.requests = {}, {}, []
        self.refusal = self.listing_refusal = self.cut_after = None
        self.faults = []
        """Answers that take the place of the next downloads."""
        self.broken = set()
        """The names of the files that cannot be downloaded."""
        self.resumes = True
        self.open = threading.Event()
        """Downloads wait while it is cleared."""
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, build, flavour, files, prefix="", **fields):
        name = f"{prefix}llama-b{build}-bin-{flavour}.tar.gz"
        top = name.removesuffix(".tar.gz") if prefix else f"llama-b{build}"
        data = self.files[name] = archive(top, files)
        asset = {
            "name": name,
            "size": len(data),
            "digest": f"sha256:{hashlib.sha256(data).hexdigest()}",
            "browser_download_url": f"{self.url}/download/b{build}/{name}",
        }
        release = {"tag_name": f"b{build}", "prerelease": True, "assets": []}
        self.releases.setdefault(f"b{build}", release)["assets"].append(asset | fields)
        return name

    def pins(self, build):
        """That build's archives, in the form of `pinned.tsv`."""
        return "".join(
            f"{asset['name']}\t{asset['size']}\t{asset['digest'].removeprefix('sha256:')}\n"
            for asset in self.releases[f"b{build}"]["assets"]
        )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        server.requests.append((self.path, self.headers.get("Range")))
        if server.refusal:
            self.answer(*server.refusal)
        elif self.path.startswith("/releases/download/"):
            self.answer(302, b"", {"Location": f"/objects/{name}"})
        elif self.path.startswith("/objects/"):
            self.send_file(name)
        elif server.listing_refusal:
            self.answer(*server.listing_refusal)
        elif self.path.startswith("/releases?"):
            stable = {"tag_name": "v1.0.0", "prerelease": False, "assets": []}
            self.answer(200, json.dumps([stable, *server.releases.values()]).encode())
        elif self.path.startswith("/releases/tags/") and name in server.releases:
            self.answer(200, json.dumps(server.releases[name]).encode())
        else:
            self.answer(404, b'{"message": "Not Found"}')

    def send_file(self, name):
        server = self.server
        server.open.wait()
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        if server.faults:
            self.answer(*server.faults.pop(0))
        else:
            cut = 0 if name in server.broken else server.cut_after
            self.answer(206 if start else 200, server.files[name][start:], cut=cut)

    def answer(self, status, body, headers=None, cut=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass
