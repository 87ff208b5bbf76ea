# mypy: allow-untyped-calls
"""From a boot to a worker attached to a real Buildbot master, for the build-host workload. Needs root.

Arguments: any of `clones` and `blank` (default: both), and a number of rounds. `prepare` only bakes the images.
"""

import json
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hostagent.base.paths import package_files
from hostagent.base.store import digest
from hostagent.bench.storage.core.build import cache_folder
from hostagent.controller.fleet.throwaway.host import ThrowawayHost
from hostagent.controller.fleet.throwaway.image import base_image
from hostagent.system import commands
from hostagent.testing import TestHost, step
from kit.buildbot_master import Master
from kit.cli import hostagent
from kit.clones import Clone, image_of
from kit.cloud import Cloud
from kit.cloud_rig import Instance

from .timing import interleaved
from .workload_images import PACKAGES, WORKLOAD, check_outcome

_NAME, _PASSWORD = "bot", "open-sesame"
_HEAD = '[vars]\nmaster = "unknown"\n[secrets]\npassword = "gs://bucket/password"\n'
_HEAD += f"[[step]]\ninclude = {json.dumps(str(WORKLOAD))}\n"
_WORKER = step("buildbot_worker", basedir="/b/worker", master="{{ vars.master }}", password="{{ secrets.password }}")
_CONFIGS = {"clone": _HEAD + _WORKER, "checked": _HEAD + step("health", schedule="", ignore=["file_systems"]) + _WORKER}
_PLAIN_UNIT = """\
[Unit]
After=network-online.target
[Service]
User=buildbot
WorkingDirectory=/srv/plain
ExecStart=/opt/worker/bin/twistd --nodaemon --pidfile= --python=buildbot.tac
[Install]
WantedBy=multi-user.target
"""
_PLAIN_WORKER = """\
install -d -o buildbot /srv/plain
runuser -u buildbot -- /opt/worker/bin/buildbot-worker create-worker -q /srv/plain {master} {name} {password}
"""
# The workload again, as cloud-init's users write it.
_CLOUD_CONFIG = {
    "packages": PACKAGES,
    "apt": {"preserve_sources_list": True, "conf": 'APT::Install-Recommends "0";'},
    "write_files": [{"path": "/etc/systemd/system/plain.service", "content": _PLAIN_UNIT}],
}
_CLOUD_INIT_COMMANDS = """\
mkdir /b; mount -t tmpfs -o size=80% tmpfs /b
update-alternatives --install /usr/bin/ld ld /usr/bin/ld.gold 20
update-alternatives --install /usr/bin/ld ld /usr/bin/ld.bfd 10
useradd -m -d /b/home buildbot; ln -s /b/home /var/lib/buildbot; install -d -o buildbot /b/info /b/ccache
uname -n >/b/info/host; echo 'max_size = 10G' >/b/ccache/ccache.conf
python3 -m venv /opt/worker; /opt/worker/bin/pip install -q buildbot-worker==4.3.0
{plain_worker}systemctl enable --now plain
"""
_CLOUD_INIT_SETTINGS = """\
datasource_list: [NoCloud, None]
network: {config: disabled}
cloud_init_modules: [write_files]
cloud_config_modules: [apt_configure, runcmd]
cloud_final_modules: [package_update_upgrade_install, scripts_user]
"""


def _images() -> Path:
    """They hold hostagent, so they are baked again when it has changed."""
    cache = cache_folder() / "first-boot"
    folder = cache / digest(package_files() | {"workload": WORKLOAD, "benchmark": __file__})
    if not folder.exists():
        shutil.rmtree(cache, ignore_errors=True)
        (draft := cache / "draft").mkdir(parents=True)
        for name, text in _CONFIGS.items():
            with TestHost(base_image("bookworm", PACKAGES)) as host:
                host.ask("bake", "--config", host.config(text))
                image_of(host, draft / name)
        draft.rename(folder)
    return folder


class Rig:
    def __init__(self, master: Master, cloud: Cloud) -> None:
        self._master, self._log = master, master.folder / "twistd.log"
        self._environment = cloud.environment("gce")
        self._plain_worker = _PLAIN_WORKER.format(master=master.address, name=_NAME, password=_PASSWORD)

    def _until_attached(self, host: ThrowawayHost) -> float:
        """By the master's word."""

        def attachments() -> int:
            return self._log.read_text().count(f"Worker {_NAME} attached to {_NAME}")

        before, booting, began = attachments(), threading.Thread(target=host.boot), time.perf_counter()
        booting.start()
        while attachments() == before:
            if time.perf_counter() > began + 300:
                raise SystemExit(f"the worker never attached:\n{self._log.read_text()[-2000:]}")
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        booting.join()
        return seconds

    def clone(self, image: Path) -> float:
        with _unbooted(clone := Clone(image, _NAME, environment=self._environment)):
            seconds = self._until_attached(clone)
            clone.wait_for_first_boot()
            check_outcome(clone)
            return seconds

    def plain_unit(self, image: Path) -> float:
        """The same image, with a worker that is set up already in place of the first boot."""
        with _unbooted(clone := Clone(image, _NAME, files={"etc/systemd/system/plain.service": _PLAIN_UNIT})):
            switch = "rm /etc/systemd/system/*/hostagent-first-boot.service; systemctl enable plain"
            commands.run(["chroot", str(clone.root), "sh", "-ec", self._plain_worker + switch])
            return self._until_attached(clone)

    def blank(self) -> float:
        with Instance(base_image("bookworm"), self._environment, _NAME) as host:
            script = hostagent("startup-script", "--config", host.config(_CONFIGS["clone"]), "--cloud", "gce").stdout
            host.run_at_boot(script)
            host.shut_down()
            seconds = self._until_attached(host)
            check_outcome(host)
            return seconds

    def cloud_init(self) -> float:
        script = _CLOUD_INIT_COMMANDS.format(plain_worker=self._plain_worker)
        user_data = json.dumps(_CLOUD_CONFIG | {"runcmd": [script]})
        files = {
            "etc/cloud/cloud.cfg.d/99_test.cfg": _CLOUD_INIT_SETTINGS,
            "var/lib/cloud/seed/nocloud/meta-data": "instance-id: i-0abc\n",
            "var/lib/cloud/seed/nocloud/user-data": f"#cloud-config\n{user_data}",
        }
        with _unbooted(host := Clone(base_image("bookworm", ["cloud-init"]), _NAME, files=files)):
            return self._until_attached(host)


@contextmanager
def _unbooted(host: ThrowawayHost) -> Iterator[None]:
    try:
        host.create()
        yield
    finally:
        host.destroy()


def main() -> None:
    wanted = [word for word in sys.argv[1:] if not word.isdecimal()] or ["clones", "blank"]
    rounds = next((int(word) for word in sys.argv[1:] if word.isdecimal()), 5)
    images = _images()
    base_image("bookworm", ["cloud-init"])
    samples: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, Cloud() as cloud, Master(folder, {_NAME: _PASSWORD}) as master:
        cloud.files["password"], cloud.attributes["hostagent-var-master"] = _PASSWORD, master.address
        rig = Rig(master, cloud)
        clones: dict[str, Callable[[], float]] = {
            "A clone": partial(rig.clone, images / "clone"),
            "A clone with a `health` step": partial(rig.clone, images / "checked"),
            "The image with a plain unit": partial(rig.plain_unit, images / "clone"),
        }
        if "clones" in wanted:
            samples |= interleaved(clones, rounds)
        if "blank" in wanted:
            samples |= interleaved({"A blank host": rig.blank, "A blank host with cloud-init": rig.cloud_init}, 1)
    for label, seconds in samples.items():
        line = f"{label}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
        if "A clone" in samples:
            line += f", {statistics.median(seconds) / statistics.median(samples['A clone']):.2f} times the clone's"
        print(line)


if __name__ == "__main__":
    main()
