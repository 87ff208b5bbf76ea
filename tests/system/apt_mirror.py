"""A real apt repository of tiny packages, served from loopback by a server that can misbehave."""

import functools
import hashlib
import http.server
import subprocess
import threading
import time
from email.utils import formatdate


class Mirror:
    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        # For a word in a path: the replies to give before a good one.
        self.faults = {}
        self._entries = []
        # Set, a request gets no answer until it is cleared.
        self.hanging = False
        self.signer = None
        mirror = self

        class Handler(http.server.SimpleHTTPRequestHandler):
            def do_GET(self):
                mirror.requests.append(self.path)
                while mirror.hanging:
                    time.sleep(0.1)
                del self.headers["If-Modified-Since"]
                replies = next((replies for word, replies in mirror.faults.items() if word in self.path), None)
                self.send_error(replies.pop(0)) if replies else super().do_GET()

            def log_message(self, *_):
                pass

        self.server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def add(self, name, version="1.0", *, architecture="all", fields="", files=None):
        tree = self.folder / f"{name}_{version}_{architecture}"
        control = f"Package: {name}\nVersion: {version}\nArchitecture: {architecture}\nMaintainer: tests\n{fields}Description: test\n"
        for path, content in {"DEBIAN/control": control, **(files or {})}.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).write_text(content)
            (tree / path).chmod(0o755 if content.startswith("#!") else 0o644)
        subprocess.run(["dpkg-deb", "-Zgzip", "--build", tree], check=True, capture_output=True)
        deb = (self.folder / f"{tree.name}.deb").read_bytes()
        self._entries.append(
            f"{control}Filename: {tree.name}.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
        )
        self.publish()

    def publish(self, suite="stable", origin="tests", date=None):
        index = "\n".join(self._entries).encode()
        (self.folder / "Packages").write_bytes(index)
        checksum = f"SHA256:\n {hashlib.sha256(index).hexdigest()} {len(index)} Packages\n"
        (self.folder / "Release").write_text(
            f"Origin: {origin}\nSuite: {suite}\nDate: {formatdate(date, usegmt=True)}\n{checksum}"
        )
        if self.signer:
            self.signer.gpg("--yes", "--clearsign", "--output", self.folder / "InRelease", self.folder / "Release")

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server.server_port}"

    def serve_only(self, host):
        host.sh("rm -f /etc/apt/sources.list.d/* /etc/apt/apt.conf.d/99mmdebstrap")
        host.put("/etc/apt/sources.list", f"deb [trusted=yes] {self.url}/ ./\n")


class Signer:
    """A new key, made by the real gpg."""

    def __init__(self, home, algorithm="ed25519"):
        self.home = home
        home.mkdir(mode=0o700)
        self.gpg("--passphrase=", "--quick-generate-key", "tests <tests@example.org>", algorithm, "sign", "never")
        self.fingerprint = self.gpg("--with-colons", "--list-keys").decode().partition("fpr:")[2].split(":")[8]
        self.armoured, self.binary = self.gpg("--armor", "--export").decode(), self.gpg("--export")

    def gpg(self, *arguments):
        try:
            command = ["gpg", "--homedir", self.home, "--batch", *arguments]
            return subprocess.run(command, check=True, capture_output=True).stdout
        finally:
            subprocess.run(["gpgconf", "--homedir", self.home, "--kill", "gpg-agent"])
