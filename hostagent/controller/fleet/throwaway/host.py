"""One host: an overlay over a base image, booted by systemd-nspawn, with its sshd on a loopback address."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from hostagent.base.sysfs import read_line
from hostagent.system import commands
from hostagent.system.mounts import read_mounts

from .image import CannotBoot

PORT = 2222
_BOOT_SECONDS = 120
_ASKED_FOR_REBOOT = 133  # systemd-nspawn's exit code
_ALWAYS = "--quiet", "--register=no", "--keep-unit", "--console=passive", "--resolv-conf=copy-host", "--link-journal=no"
_ONLY_SSHD = "--drop-capability=CAP_SYS_ADMIN", "--as-pid2", "sh", "-c", "mkdir /run/sshd; exec /usr/sbin/sshd -D"
# They are for a machine's disks, console and kernel command line, and systemd runs each at every boot and reload.
_NEEDLESS_GENERATORS = (
    *("bless-boot", "cryptsetup", "debug", "getty", "gpt-auto", "hibernate-resume"),
    *("integritysetup", "run", "system-update", "veritysetup"),
)
_Host = TypeVar("_Host", bound="ThrowawayHost")


class ThrowawayHost:
    """It shares this machine's network. Without `systemd` only sshd runs, and nothing may mount."""

    def __init__(
        self, image: Path, name: str = "", *, systemd: bool = True, nspawn_options: Sequence[str] = ()
    ) -> None:
        self.name = name or f"host-{secrets.token_hex(3)}"
        self.address = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}.{1 + secrets.randbelow(254)}"
        self._image = image
        self._nspawn = ["systemd-nspawn"]
        self._options = [*nspawn_options, *(["--boot"] if systemd else _ONLY_SSHD)]
        self._process: subprocess.Popen[bytes] | None = None
        self._booted_init: int | None = None
        self._cleanup = contextlib.ExitStack()

    def __enter__(self: _Host) -> _Host:
        try:
            self.create()
            self.boot()
        except BaseException:
            self.destroy()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def create(self) -> None:
        """Make the host's files, under `root`, without booting it."""
        self.folder = Path(tempfile.mkdtemp(prefix="hostagent-host-", dir="/var/tmp"))
        self._cleanup.callback(self._delete, self.folder)
        self.root, self.ssh_config, self.key = self.folder / "root", self.folder / "ssh_config", self.folder / "key"
        self.known_hosts = self.folder / "known_hosts"
        for name in "root", "upper", "work":
            (self.folder / name).mkdir()
        layers = f"volatile,lowerdir={self._image},upperdir={self.folder}/upper,workdir={self.folder}/work"
        if commands.run(["mount", "-t", "overlay", "-o", layers, "overlay", str(self.root)], check=False).ok:
            self._cleanup.callback(commands.run, ["umount", "--lazy", str(self.root)])
        else:
            commands.run(["cp", "-aT", str(self._image), str(self.root)])  # an overlay cannot stand on an overlay
        (self.root / "etc/hostname").write_text(f"{self.name}\n")
        (self.root / "etc/hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {self.name}\n")
        self._set_up_ssh()
        (generators := self.root / "etc/systemd/system-generators").mkdir(exist_ok=True)
        for name in _NEEDLESS_GENERATORS:
            with contextlib.suppress(FileExistsError):  # the image was made from such a host
                (generators / f"systemd-{name}-generator").symlink_to("/dev/null")

    def boot(self) -> None:
        self._booted_init = None
        names = f"--directory={self.root}", f"--machine={self.folder.name.replace('_', 'x')}", f"--hostname={self.name}"
        join = "".join(f"echo $$ >{group}/cgroup.procs; " for group in self._make_cgroups())
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                ["sh", "-c", f'{join}exec "$@"', "sh", *self._nspawn, *_ALWAYS, *names, *self._options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": commands.PATH, "SYSTEMD_NSPAWN_TMPFS_TMP": "0"},
                start_new_session=True,
            )
        deadline = time.monotonic() + _BOOT_SECONDS
        while not self._answers():
            if self._process.poll() is not None or time.monotonic() > deadline:
                said = read_line(self.folder / "log") or "its sshd never answered"
                raise CannotBoot(f"the host did not boot: {said}")
            time.sleep(0.05)
        self._booted_init = self.init_pid

    def shut_down(self) -> None:
        if self._process:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
        self.cut_power()

    def cut_power(self) -> None:
        """Kill everything on the host at once."""
        if self._process:
            if self._process.poll() is None:
                with contextlib.suppress(ProcessLookupError, ValueError):
                    os.kill(self.init_pid, 9)
            self._process.wait(60)
            self._process = None
        for group in self._cgroups() if hasattr(self, "folder") else ():
            for inner, _, _ in os.walk(group, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(inner)

    def reboot(self) -> None:
        self.shut_down()
        self.boot()

    @contextlib.contextmanager
    def following_reboots(self) -> Iterator[None]:
        """Meanwhile, a host that reboots itself comes back."""
        done = threading.Event()

        def follow() -> None:
            while not done.wait(0.1):
                if self._process and self._process.poll() == _ASKED_FOR_REBOOT:
                    with contextlib.suppress(CannotBoot):  # whoever waits for the host says that it is not back
                        self.reboot()

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            yield
        finally:
            done.set()
            follower.join()

    def destroy(self) -> None:
        self.cut_power()
        self._cleanup.close()

    @property
    def init_pid(self) -> int:
        assert self._process
        if self._booted_init and self._process.poll() is None:
            return self._booted_init
        return int(commands.run(["pgrep", "--oldest", "--parent", str(self._process.pid)], check=False).stdout)

    def inside(self, *argv: str) -> list[str]:
        """A command line that runs `argv` on the host as root, without SSH."""
        namespaces = "--mount", "--uts", "--ipc", "--pid", "--net"
        return ["nsenter", f"--target={self.init_pid}", *namespaces, "--root", "--wd", *argv]

    @staticmethod
    def _delete(folder: Path) -> None:
        shutil.rmtree(folder)

    def _set_up_ssh(self) -> None:
        host_key = self.root / "etc/ssh/ssh_host_ed25519_key"
        for old in host_key.parent.glob("ssh_host_*"):
            old.unlink()
        for key in self.key, host_key:
            commands.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", str(key)])
        (self.root / "root/.ssh").mkdir(mode=0o700, exist_ok=True)
        shutil.copy(f"{self.key}.pub", self.root / "root/.ssh/authorized_keys")
        settings = f"ListenAddress {self.address}:{PORT}\nHostKey /{host_key.relative_to(self.root)}\nMaxStartups 200\n"
        (self.root / "etc/ssh/sshd_config.d/throwaway.conf").write_text(settings)
        self.known_hosts.write_text(f"[{self.address}]:{PORT} {Path(f'{host_key}.pub').read_text()}")
        self.ssh_config.write_text(
            f"Host {self.name} {self.address}\n  HostName {self.address}\n  Port {PORT}\n  User root\n"
            f"  IdentityFile {self.key}\n  IdentitiesOnly yes\n  UserKnownHostsFile {self.known_hosts}\n"
        )

    def _answers(self) -> bool:
        try:
            with socket.create_connection((self.address, PORT), timeout=5) as connection:
                # Until the boot is over, pam_nologin turns away everyone but root.
                return connection.recv(4) == b"SSH-" and not Path(f"/proc/{self.init_pid}/root/run/nologin").exists()
        except OSError:
            return False

    def _cgroups(self) -> list[Path]:
        """Each host's systemd takes over the group that it starts in, so that must be its own."""
        tracking = (mount.path for mount in read_mounts() if mount.type == "cgroup2" or "name=systemd" in mount.options)
        return [Path(path, self.folder.name) for path in tracking if path.startswith("/sys/fs/cgroup")]

    def _make_cgroups(self) -> list[Path]:
        try:
            for group in self._cgroups():
                group.mkdir(exist_ok=True)
        except OSError as error:
            raise CannotBoot(f"cannot make the control group {error.filename}: {error.strerror}.") from None
        return self._cgroups()
