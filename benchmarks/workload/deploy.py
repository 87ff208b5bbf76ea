"""hostagent.toml's work, for pyinfra. The harness reads the packages from there, and passes them as data."""

import io

from pyinfra import host
from pyinfra.facts.server import Hostname
from pyinfra.operations import apt, files, pip, server, systemd

BOT_DIR, USER = "/b", "buildbot"
KEEPER = f"""\
[Service]
User={USER}
ExecStart=/bin/sleep infinity
[Install]
WantedBy=multi-user.target
"""


def text_file(path, text, **owner):
    return files.put(src=io.StringIO(text), dest=path, mode="644", **owner)


# pyinfra tells tmpfs mounts apart by their device, which they share, and has nothing for alternatives.
# A shell command is also the cheapest way for it: one round trip, and no fact.
server.shell(f"findmnt {BOT_DIR} || mount --mkdir -t tmpfs -o size=80% tmpfs {BOT_DIR}")
apt.packages(packages=["auditd"], present=False)
apt.packages(packages=host.data.packages.split(), no_recommends=True, update=True, cache_time=86400)
for linker, priority in ("gold", 20), ("bfd", 10):
    server.shell(f"update-alternatives --install /usr/bin/ld ld /usr/bin/ld.{linker} {priority}")

server.user(user=USER, home=f"{BOT_DIR}/home", create_home=True)
files.link(path=f"/var/lib/{USER}", target=f"{BOT_DIR}/home")
files.directory(path=f"{BOT_DIR}/info", user=USER, mode="755")
files.directory(path=f"{BOT_DIR}/ccache", user=USER, mode="755")
text_file(f"{BOT_DIR}/info/admin", "Build Ops <ops@example.org>\n", user=USER)
text_file(f"{BOT_DIR}/info/host", f"{host.get_fact(Hostname)}\n", user=USER)
text_file(f"{BOT_DIR}/ccache/ccache.conf", "max_size = 10G\n", user=USER)

environment = {"venv": True, "python": "python3"}
pip.packages(packages=["buildbot-worker==4.3.0"], virtualenv="/opt/worker", virtualenv_kwargs=environment)

keeper = text_file("/etc/systemd/system/keeper.service", KEEPER)
systemd.service(service="keeper", restarted=True, daemon_reload=True, _if=keeper.did_change)
systemd.service(service="keeper", enabled=True, running=True)
