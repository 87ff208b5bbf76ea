"""A QEMU guest with Debian's own kernel, for what a container may not change. It can reach no network."""

import select
import shlex
import shutil
import socket
import subprocess
import textwrap
import time

from hostagent.controller.fleet.throwaway.host import PORT
from hostagent.controller.fleet.throwaway.image import CannotBoot, base_image
from hostagent.testing import TestHost
from kit import cli

PACKAGES = [
    "linux-image-amd64",
    "udev",
    "kmod",
    "mdadm",
    "e2fsprogs",
    "xfsprogs",
    "fdisk",
    "nfs-kernel-server",
    "git",
    "python3-venv",
]
DISKS = ["local0", "local1", "local2", "data", "spare"]
DISK_BYTES = 400 << 20
_FILES = {
    "etc/fstab": "/dev/vda / ext4 defaults 0 1\n",
    "etc/systemd/network/any.network": "[Match]\nName=e*\n[Network]\nAddress=10.0.2.15/24\n",
    # QEMU cannot change a disk's model, so this gives the "local" disks the names that they have on EC2.
    "etc/udev/rules.d/99-ec2.rules": 'KERNEL=="nvme*n1", ATTRS{serial}=="local*", '
    'SYMLINK+="disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_$env{ID_SERIAL_SHORT} '
    'disk/by-id/nvme-Amazon_EC2_NVMe_Instance_Storage_$env{ID_SERIAL_SHORT}_1"\n',
}


class Guest(TestHost):
    def __init__(self, cpus=2):
        if not shutil.which("qemu-system-x86_64"):
            raise CannotBoot("a guest needs QEMU.", "Install qemu-system-x86.")
        super().__init__(base_image("bookworm", PACKAGES))
        self.attached, self._cpus = list(DISKS), cpus

    def create(self):
        super().create()
        for name, text in _FILES.items():
            (self.root / name).write_text(text)
        settings = self.root / "etc/ssh/sshd_config.d/throwaway.conf"
        settings.write_text(settings.read_text().replace(self.address, "0.0.0.0"))
        systemctl = ["systemctl", "--quiet", f"--root={self.root}"]
        subprocess.run([*systemctl, "enable", "systemd-networkd"], check=True)
        subprocess.run([*systemctl, "mask", "systemd-networkd-wait-online"], check=True)
        subprocess.run([*systemctl, "disable", "nfs-server"], check=True)
        subprocess.run(["mke2fs", "-q", "-t", "ext4", "-d", self.root, self.folder / "root.img", "3G"], check=True)
        self.blank(*DISKS)

    def blank(self, *disks):
        """While the guest is off: as a cloud does to local disks."""
        for disk in disks:
            with open(self.folder / f"{disk}.img", "wb") as image:
                image.truncate(DISK_BYTES)

    def boot(self):
        (kernel,), (initrd,) = self._image.glob("boot/vmlinuz-*"), self._image.glob("boot/initrd.img-*")
        qemu = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem", "-m", "1024"]
        qemu += [
            "-smp",
            f"{self._cpus},threads=2",
            "-display",
            "none",
            "-nodefaults",
            "-serial",
            f"file:{self.folder}/console",
        ]
        qemu += [
            "-kernel",
            kernel,
            "-initrd",
            initrd,
            "-append",
            "root=/dev/vda rw console=ttyS0 quiet mitigations=off",
        ]
        qemu += ["-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:{self.address}:{PORT}-:{PORT}"]
        qemu += ["-drive", f"file={self.folder}/root.img,format=raw,if=virtio,cache=unsafe"]
        for disk in self.attached:
            qemu += ["-drive", f"file={self.folder}/{disk}.img,format=raw,if=none,id={disk},cache=unsafe"]
            qemu += ["-device", f"nvme,drive={disk},serial={disk}"]
        with (self.folder / "log").open("w") as log:
            self._process = subprocess.Popen(qemu, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        deadline = time.monotonic() + 400
        while not self._answers():
            assert self._process.poll() is None, (self.folder / "log").read_text()
            assert time.monotonic() < deadline, (self.folder / "console").read_text()
            time.sleep(0.5)
        self.attempt("systemctl is-system-running --wait")

    def _answers(self):
        try:
            with socket.create_connection((self.address, PORT), timeout=2) as connection:
                return bool(select.select([connection], [], [], 2)[0]) and connection.recv(4) == b"SSH-"
        except OSError:
            return False

    def shut_down(self):
        self.attempt("systemctl poweroff")
        self._process.wait(180)

    def cut_power(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def attempt(self, script, user="root", timeout=900, given=b""):
        command = [
            "ssh",
            "-F",
            self.ssh_config,
            self.name,
            f"bash -eo pipefail -c {shlex.quote(textwrap.dedent(script))}",
        ]
        done = subprocess.run(command, input=given, capture_output=True, timeout=timeout)
        return cli.Run(done.returncode, done.stdout.decode(), done.stderr.decode())

    def put(self, path, content, mode=0o644):
        given = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        assert self.attempt(f"install -D -m {mode:o} /dev/stdin {shlex.quote(path)}", given=given).code == 0
