"""rsync between any two hosts of the pod."""

import re
import shlex
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from hostagent.base.errors import Failure
from hostagent.controller.fleet.shell import Shell
from hostagent.controller.fleet.ssh.settings import QUIET_SSH, openssh

from .settings import Pod

_COPY = ("--archive", "--protect-args", "--partial-dir=.hostagent-partial", "--no-human-readable")
_VANISHED = 24
_ITEM = re.compile(rb"(.{11})\|([0-9]+)\|(.+)", re.DOTALL)
_PROGRESS = re.compile(rb"\r\s*([0-9]+)\s+[0-9]+%")


@dataclass(frozen=True)
class Item:
    """One line of rsync's list of changes. `name` starts at `folder`."""

    folder: str
    change: bytes
    size: int
    name: bytes

    @property
    def is_copied(self) -> bool:
        return self.change.startswith(b"<f")

    @property
    def is_deleted(self) -> bool:
        return self.change.startswith(b"*deleting")

    @property
    def is_new(self) -> bool:
        return b"+" in self.change


def parse_item(folder: str, line: bytes) -> Item | None:
    """Any file that a job writes changes its folder's time, which is no difference that matters."""
    if not (match := _ITEM.fullmatch(line)) or match[1] == b".d..t......":
        return None
    name = re.sub(rb"\\#([0-7]{3})", lambda code: bytes([int(code[1], 8)]), match[3])
    return Item(folder, match[1], int(match[2]), name)


def _literal(folder: str) -> str:
    """The far rsync expands wildcards, so run[1] would mean run1. It reads backslashes only in a part that has one."""
    return "/".join(re.sub(r"[*?[\]\\]", r"\\\g<0>", it) if re.search(r"[*?[]", it) else it for it in folder.split("/"))


class Routes:
    """How one host logs in to another: with its own keys, and the host keys that this machine trusts."""

    def __init__(self, pod: Pod) -> None:
        self._pod = pod
        self._folders: dict[Shell, str] = {}
        self._making = {shell: threading.Lock() for shell in pod.everyone}
        pod.shells.callback(lambda: pod.shells.each(self._tidy, list(self._folders)))

    @cached_property
    def _known_hosts(self) -> bytes:
        lines = (
            openssh("ssh-keygen", "-F", shell.settings.known_as, "-f", str(file)).stdout
            for shell in self._pod.others
            for kind in ("userknownhostsfile", "globalknownhostsfile")
            for file in shell.settings.known_hosts_files(kind)
            if file.is_file()
        )
        return "".join(lines).encode()

    def folder_on(self, shell: Shell) -> str:
        with self._making[shell]:
            if shell not in self._folders:
                script = 'folder=$(mktemp -d /tmp/hostagent-XXXXXX) && cat >"$folder/known_hosts" && echo "$folder"'
                self._folders[shell] = shell.must(script, self._known_hosts).text
            return self._folders[shell]

    def _tidy(self, shell: Shell) -> None:
        folder = shlex.quote(self._folders[shell])
        close = f'for link in {folder}/link-*; do ssh -Fnone -oControlPath="$link" -Oexit shared; done'
        shell.run(f"{close}; rm -r {folder}", timeout=10)

    def ssh(self, sender: Shell, receiver: Shell) -> tuple[list[str], str]:
        """The command on `sender`, and the name to give it."""
        settings = receiver.settings
        if sender.is_local:
            return receiver.ssh(), settings.alias
        folder, number = self.folder_on(sender), self._pod.everyone.index(receiver)
        options = {
            "HostName": settings.get("hostname").replace("%", "%%"),
            "GlobalKnownHostsFile": f"{folder}/known_hosts /etc/ssh/ssh_known_hosts",
            **({"HostKeyAlias": alias} if (alias := settings.get("hostkeyalias")) else {}),
            "ControlMaster": "auto",
            "ControlPath": f"{folder}/link-{number}",
            "ControlPersist": "60",
            "ConnectTimeout": "5",
        }
        login = ["-l", settings.get("user"), "-p", str(settings.port)]
        return ["ssh", *QUIET_SSH, *(f"-o{key}={value}" for key, value in options.items()), *login], settings.alias


class Rsync:
    def __init__(self, pod: Pod, *, checksum: bool, delete: bool = False) -> None:
        self.routes, self.checksum, self._main = Routes(pod), checksum, pod.main
        self._rules = [*["--delete"] * delete, *(f"--exclude={pattern}" for pattern in pod.settings.exclude)]

    def _run(
        self,
        route: tuple[Shell, Shell],
        folder: str,
        options: Sequence[str],
        hear: Callable[[bytes], None],
        data: bytes = b"",
    ) -> None:
        """One rsync for each folder: a new rsync follows a link, as /home often is, only in a path that it is given."""
        ssh, name = self.routes.ssh(*route)
        # rsync splits this command by its own rule: a quote is doubled.
        remote = " ".join("'" + word.replace("'", "''") + "'" for word in ssh)
        host = f"[{name}]" if ":" in name else name
        ends = [f"{folder}/", f"{host}:{_literal(folder)}/"]
        argv = ["rsync", *_COPY, *["--checksum"] * self.checksum, "--rsh", remote, *options, *ends]
        done = route[0].run(f"exec {shlex.join(argv)}", data, timeout=None, on_output=hear)
        if done.code not in (0, _VANISHED):
            raise Failure(f"rsync failed: {done.complaint(2)}", "Mend that and run again: it resumes.")

    def compare(self, receiver: Shell, folders: Iterable[str], hear: Callable[[Item], None]) -> None:
        """Tell `hear` of all that differs from the main host, and change nothing."""
        options = [*self._rules, "--dry-run", "--8-bit-output", "--out-format=%i|%l|%n"]
        for folder in folders:
            self._run((self._main, receiver), folder, options, _listing(folder, hear))

    def copy(
        self, route: tuple[Shell, Shell], folder: str, names: Iterable[bytes] | None, progress: Callable[[int], None]
    ) -> None:
        """Only these files, so that nothing that the sender has besides can spread. With None, all that differs."""

        def hear(chunk: bytes) -> None:
            for count in _PROGRESS.findall(chunk)[-1:]:
                progress(int(count))

        options = self._rules if names is None else ["--files-from=-", "--from0"]
        listed = b"".join(b"./%s\0" % name for name in names or ())  # to rsync, a name that starts with # is a comment
        self._run(route, folder, [*options, "--info=progress2"], hear, listed)


def _listing(folder: str, hear: Callable[[Item], None]) -> Callable[[bytes], None]:
    pending = b""

    def split(chunk: bytes) -> None:
        nonlocal pending
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            if item := parse_item(folder, line):
                hear(item)

    return split
