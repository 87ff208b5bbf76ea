"""A real Buildbot master on loopback. Each worker has a builder of its name, which runs the script that it is given."""

import contextlib
import json
import socket
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

_CONFIG = """
import json, pathlib
from buildbot.plugins import schedulers, steps, util, worker
from buildbot.util.service import BuildbotService
from twisted.internet import defer, task

class Inbox(BuildbotService):
    name = "inbox"

    def startService(self):
        self.loop = task.LoopingCall(self.look)
        self.loop.start(0.1, now=False)
        return super().startService()

    @defer.inlineCallbacks
    def look(self):
        for path in sorted(pathlib.Path(self.master.basedir).glob("*.build")):
            name, script = json.loads(path.read_text())
            path.unlink()
            builder = yield self.master.data.updates.findBuilderId(name)
            stamp = dict(codebase="", repository="", branch=None, revision=None, project="")
            yield self.master.data.updates.addBuildset(
                waited_for=False, scheduler="inbox", sourcestamps=[stamp], reason=path.stem,
                properties=dict(script=(script, "inbox")), builderids=[builder],
            )

factory = util.BuildFactory([steps.ShellCommand(command=["sh", "-exc", util.Property("script")])])
BuildmasterConfig = dict(
    workers=[worker.Worker(name, password) for name, password in WORKERS.items()],
    builders=[util.BuilderConfig(name=name, workernames=[name], factory=factory) for name in WORKERS],
    schedulers=[schedulers.ForceScheduler(name="force", builderNames=list(WORKERS))],
    protocols=dict(pb=dict(port=f"tcp:{PORT}:interface=127.0.0.1")),
    services=[Inbox()], collapseRequests=False, logCompressionMethod="raw", buildbotNetUsageData=None, db=dict(db_url="sqlite:///state.sqlite"),
)
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def eventually(find, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return found


class Master:
    def __init__(self, folder, workers):
        self.folder, self.port, self._builds = Path(folder), free_port(), 0
        self.address = f"127.0.0.1:{self.port}"
        self._buildbot = [sys.executable, str(Path(sys.executable).with_name("buildbot"))]
        subprocess.run([*self._buildbot, "create-master", "--quiet", folder], check=True)
        (self.folder / "master.cfg").write_text(f"WORKERS, PORT = {workers!r}, {self.port}\n{_CONFIG}")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        log = self.folder / "twistd.log"
        log.write_text("")
        command = [*self._buildbot, "start", "--nodaemon", self.folder]
        with log.open("a") as output:
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        eventually(lambda: "BuildMaster is running" in log.read_text() or self._process.poll() is not None)
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        self._process.kill()
        self._process.wait()
        (self.folder / "twistd.pid").unlink(missing_ok=True)

    def request(self, worker, script):
        self._builds += 1
        draft = self.folder / f"build-{self._builds}.draft"
        draft.write_text(json.dumps([worker, script]))
        return draft.rename(draft.with_suffix(".build")).stem

    def succeeded(self, build):
        """Waits for the build to end."""
        return eventually(lambda: self._rows("select results from buildsets where reason=? and complete", build)) == [
            (0,)
        ]

    def build(self, worker, script):
        return self.succeeded(self.request(worker, script))

    def info(self, worker):
        return json.loads(self._rows("select info from workers where name=?", worker)[0][0])

    def logs(self):
        return "".join(bytes(chunk).decode() for (chunk,) in self._rows("select content from logchunks"))

    def results(self):
        """How many builds ended with each of Buildbot's codes. 0 is success."""
        return dict(self._rows("select results, count(*) from builds where complete_at group by results"))

    def waiting(self):
        return self._rows("select count(*) from buildsets where not complete")[0][0]

    def _rows(self, query, *values):
        with contextlib.closing(sqlite3.connect(self.folder / "state.sqlite", timeout=30)) as database:
            return database.execute(query, values).fetchall()
