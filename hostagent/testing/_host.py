"""A test's view of a real host."""

import shutil
import subprocess
import tempfile
import textwrap
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hostagent.base.registry import FOLDERS
from hostagent.controller.fleet.rehearsal import release_name
from hostagent.controller.fleet.throwaway.host import ThrowawayHost
from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.system.commands import PATH

from ._command import Run, expect, hostagent


class TestHost(ThrowawayHost):
    """A configuration is its text, or the path of its file."""

    __test__ = False
    # Whose roles/, checks/ and the like a configuration given as text may use.
    project: Path | None = None

    def attempt(self, script: str, user: str = "root", timeout: float = 900) -> Run:
        """Run a shell script on the host without hostagent or SSH."""
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups", "--reset-env"] * (user != "root")
        argv = self.inside(*become, "bash", "-eo", "pipefail", "-c", textwrap.dedent(script))
        environment = {"PATH": PATH, "HOME": "/root", "LANG": "C.UTF-8", "DEBIAN_FRONTEND": "noninteractive"}
        options: dict[str, Any] = {"stdin": subprocess.DEVNULL, "capture_output": True, "start_new_session": True}
        done = subprocess.run(argv, env=environment, timeout=timeout, text=True, **options)
        return Run(done.returncode, done.stdout, done.stderr)

    def sh(self, script: str, user: str = "root") -> str:
        run = self.attempt(script, user)
        expect(run.code == 0, f"{script}\n{run.stdout}{run.stderr}")
        return run.stdout.strip()

    def holds(self, script: str) -> bool:
        return self.attempt(script).code == 0

    def wait_until(self, script: str, seconds: float = 60) -> None:
        deadline, pause = time.monotonic() + seconds, 0.1
        while not self.holds(script):
            expect(time.monotonic() < deadline, f"never true: {script}")
            time.sleep(pause)
            pause = min(pause * 1.1, 0.5)  # each look starts several programs

    def put(self, path: str, content: str | bytes, mode: int = 0o644) -> None:
        """Through the host's own mounts. A link on the way would lead to this machine's files, and is refused."""
        target = (root := Path(f"/proc/{self.init_pid}/root")) / path.lstrip("/")
        way = (each for each in (target, *target.parents) if root in each.parents)
        expect(not any(each.is_symlink() and each.readlink().is_absolute() for each in way), f"{path} has a link in it")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        target.chmod(mode)

    def add_user(self, name: str, sudo: str | None = None) -> None:
        """`sudo` is the rest of a sudoers line, such as `NOPASSWD: ALL`. The password is `open sesame`."""
        self.sh(f"useradd -m -s /bin/bash {name}; echo '{name}:open sesame' | chpasswd")
        self.sh(f"cp -r /root/.ssh /home/{name}/; chown -R {name}: /home/{name}/.ssh")
        if sudo:
            self.put(f"/etc/sudoers.d/{name}", f"{name} ALL=(ALL) {sudo}\n", 0o440)

    def config(self, text: str, files: Mapping[str, str] | None = None) -> Path:
        """Write a hostagent.toml, and other files beside it."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        for own in filter(Path.is_dir, [self.project / name for name in ("roles", *FOLDERS)] if self.project else []):
            shutil.copytree(own, folder / own.name)
        for name, content in {"hostagent.toml": text, **(files or {})}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(content))
        return folder / "hostagent.toml"

    def flags(self, user: str | None = None) -> list[str | Path]:
        return ["--hosts", f"{user}@{self.name}" if user else self.name, "--ssh-config", self.ssh_config]

    def ask(
        self, command: str, *arguments: object, code: int | None = 0, user: str | None = None, env: Any = None
    ) -> Run:
        """Run a command of hostagent's for this host. It must exit with `code`."""
        return hostagent(command, *self.flags(user), "--json", *arguments, code=code, env=env, cwd=self.folder)

    def provision(self, config: str | Path, *arguments: object, **options: Any) -> Run:
        return self.ask("provision", "--config", self._path(config), *arguments, **options)

    def plan(self, config: str | Path, *arguments: object, **options: Any) -> Run:
        return self.ask("plan", "--config", self._path(config), *arguments, **options)

    def refuses(self, config: str | Path, *arguments: object, **options: Any) -> str:
        """The error of a run that must fail."""
        document = self.provision(config, *arguments, code=1, **options).json
        return str(document.get("error") or document["hosts"][0]["error"])

    def _path(self, config: str | Path) -> Path:
        return config.absolute() if isinstance(config, Path) else self.config(config)

    def check_contract(self, config: str | Path, *, holds: str, breaks: str | Sequence[str]) -> None:
        """What every role must pass. `holds` is an independent check, and each of `breaks` makes it false."""
        config = self._path(config)
        expect(not self.holds(holds), "the host was already as wanted")
        self.plan(config, code=2)
        expect(not self.holds(holds), "plan changed the host")
        expect(self.provision(config).host["status"] == "changed", "the first run reported no change")
        self.sh(holds)
        expect(not (again := self.provision(config).changes), f"the second run changed more: {again}")
        for damage in [breaks] if isinstance(breaks, str) else breaks:
            self.sh(damage)
            expect((drift := self.plan(config, code=None)).code == 2 and drift.changes, f"plan missed this: {damage}")
            expect(not self.holds(holds), f"plan changed the host, or this broke nothing: {damage}")
            expect(self.provision(config).changes, f"provision missed this: {damage}")
            self.sh(holds)
        self.plan(config, code=0)


def boot(release: str = "bookworm", packages: Sequence[str] = (), project: str | Path | None = ".") -> TestHost:
    """A blank Debian host, for a `with` block. Raises `CannotBoot` where this machine cannot run one."""
    host = TestHost(base_image(release_name(release), packages))
    host.project = None if project is None else Path(project).absolute()
    return host
