"""This machine's own files, booted under systemd with its GPUs. All that the host writes lands in memory."""

import glob
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from hostagent.controller.fleet.throwaway.host import ThrowawayHost
from hostagent.system import commands

# Container runtimes put the driver's libraries here, on a mount of their own.
_DRIVER = "/usr/local/nvidia"
# A blank host has no CUDA toolkit, no earlier run, and none of this machine's own services.
_NOT_ON_A_BLANK_HOST = (
    *("usr/local/cuda*", "usr/local/bin/hostagent", "opt/hostagent*", "var/lib/hostagent*", "var/cache/hostagent*"),
    *("etc/systemd/system/*.wants", "etc/systemd/system/hostagent*", "etc/rc?.d/S*", "var/lib/dbus/machine-id"),
)
# The `packages` step asks dpkg about these, so unpacking them is not enough.
_REGISTERED = ("libaio", "liburing", "python3")


class OverlayHost(ThrowawayHost):
    """`disk` appears at `disk_inside`. With `debs` it has no network, and takes systemd from those files."""

    def __init__(self, disk: Path, disk_inside: str, debs: Path | None) -> None:
        shared = [*glob.glob("/dev/nvidia*"), *glob.glob(_DRIVER), f"{disk}:{disk_inside}"]
        options = ["--capability=CAP_IPC_LOCK", *(f"--bind={path}" for path in shared)]
        super().__init__(Path("/"), "gpu-host", nspawn_options=[*options, *["--private-network"] * bool(debs)])
        self._debs = debs

    def create(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="hostagent-host-", dir="/var/tmp"))
        self._cleanup.callback(self.folder.rmdir)
        commands.run(["mount", "-t", "tmpfs", "-o", "mode=0700", "tmpfs", str(self.folder)])
        self._cleanup.callback(commands.run, ["umount", "--lazy", str(self.folder)])
        self.root = self.folder / "root"
        for name in "root", "upper", "work":
            (self.folder / name).mkdir()
        layers = f"lowerdir=/,upperdir={self.folder}/upper,workdir={self.folder}/work"
        commands.run(["mount", "-t", "overlay", "-o", layers, "overlay", str(self.root)])
        self._install_systemd()
        for pattern in _NOT_ON_A_BLANK_HOST:
            for path in self.root.glob(pattern):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        self.write("/etc/machine-id", f"{secrets.token_hex(16)}\n")
        self.write("/etc/fstab", "")
        self.write("/etc/cloud/cloud-init.disabled", "")
        self.write("/etc/ld.so.conf.d/nvidia-driver.conf", f"{_DRIVER}/lib64\n")
        libraries = ":".join(map(str, [*self.root.glob("usr/lib/*-gnu/systemd"), *self.root.glob("usr/lib/*-gnu")]))
        self._nspawn = ["env", f"LD_LIBRARY_PATH={libraries}", f"{self.root}/usr/bin/systemd-nspawn"]

    def write(self, path: str, text: str) -> None:
        target = self.root / path.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # a link would lead out of the overlay
        target.write_text(text)

    def sh(self, script: str, *, check: bool = True) -> str:
        """Run a script on the host, as root, and give all that it printed."""
        argv = self.inside("bash", "-eo", "pipefail", "-c", f"exec 2>&1; {script}")
        return commands.run(argv, check=check, timeout=3600).stdout.strip()

    def _install_systemd(self) -> None:
        self.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")
        (self.root / "usr/sbin/policy-rc.d").chmod(0o755)
        if not self._debs:
            self.write("/etc/resolv.conf", Path("/etc/resolv.conf").read_text())
            self._chroot("apt-get update; apt-get install -y --no-install-recommends systemd systemd-container dbus")
            return
        shutil.copytree(self._debs, self.root / "debs")
        for deb in (self.root / "debs").glob("*.deb"):
            if not deb.name.startswith(_REGISTERED):
                unpack = 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink --skip-old-files -C "$1"'
                subprocess.run(["sh", "-ec", unpack, deb, self.root], check=True)
                deb.unlink()
        self._chroot("ldconfig; dpkg -i --force-all /debs/*.deb; systemd-sysusers")

    def _chroot(self, script: str) -> None:
        enter = 'mount --rbind /dev "$0/dev"; mount -t proc proc "$0/proc"; exec chroot "$0" sh -ec "$1"'
        argv = ["unshare", "--mount", "sh", "-ec", enter, str(self.root), script]
        commands.run(argv, env={"DEBIAN_FRONTEND": "noninteractive"}, timeout=1800)

    def _answers(self) -> bool:
        try:
            return self.sh("systemctl is-system-running", check=False) in ("running", "degraded")
        except ValueError:  # its init has not started yet
            return False
