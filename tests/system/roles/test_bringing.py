"""What people bring along: a folder, a tarball, templates, an inventory, and secrets from a command."""

import hashlib
import io
import os
import shutil
import tarfile

from hostagent.testing import step
from kit import cli

SITE = {
    "site/index.html": "{{ one }}\n",
    "site/a b/é.sh": "#!/bin/sh\n",
    "site/__pycache__/x.pyc": "x",
    "site/key": "k",
}


def test_tree_contract(host):
    config = host.config(
        step("tree", path="/srv/site", source="site", owner="daemon", group="adm")
        + step("file", path="/srv/one", source="site/index.html"),
        SITE,
    )
    site = config.parent / "site"
    (site / "a b/é.sh").chmod(0o4777), (site / "key").chmod(0o600), (site / "empty").mkdir()
    (site / "link").symlink_to("../nowhere"), (site / os.fsdecode(b"\xff")).write_bytes(bytes(range(256)) * 999)
    host.check_contract(
        config,
        holds=r"""
            cd /srv/site; test "$(cat index.html __pycache__/x.pyc)" = $'{{ one }}\nx'; test "$(readlink link)" = ../nowhere
            test "$(stat -c '%U:%G:%a' 'a b/é.sh' key empty | xargs)" = 'daemon:adm:755 daemon:adm:600 daemon:adm:755'
            test $(wc -c < $'\xff') = 255744
        """,
        breaks=[
            "cd /srv/site; cp -p index.html /was; echo '{{ two }}' > index.html; touch -r /was index.html",
            "cd /srv/site; chmod 644 key; chown root empty",
            "cd /srv/site; rm -r 'a b'; ln -sfn /etc link",
        ],
    )
    assert host.sh("cat /var/lib/hostagent/backups/srv/site/index.html/*") == "{{ two }}"


def test_tree_deletes_only_what_it_put_there_and_nobody_edited(host):
    names = "gone", "deep/er/gone", "shared/gone", "edited", "same", "becomes-folder", "becomes-file/x"
    steps = step("tree", path="/srv", source="{{ vars.v }}", delete=True) + step(
        "tree", path="/srv", source="b", delete=True
    )
    new = {"v2/becomes-folder/x": "2", "v2/becomes-file": "2", "b/other": "b"}
    config = host.config('vars.v = "v1"\n' + steps, {f"v1/{name}": "1" for name in names} | new)
    host.put("/srv/same", "1")
    host.provision(config)
    host.sh("echo mine | tee /srv/edited /srv/shared/theirs")
    planned = host.plan(config, "--var", "v=v2", code=2).changes
    run = host.provision(config, "--var", "v=v2")
    assert run.changes == planned and "were edited and so stay: edited" in run.notes[0]
    left = "becomes-file becomes-folder becomes-folder/x edited other same shared shared/theirs"
    assert host.sh("find /srv -mindepth 1 -printf '%P\\n' | sort | xargs") == left
    host.plan(config, "--var", "v=v2", code=0)
    shutil.copy(config.parent / "b/other", config.parent / "v2")
    (config.parent / "b/other").unlink()
    assert host.provision(config, "--var", "v=v2").changes == [], "it has moved to the earlier step"
    shutil.rmtree(config.parent / "b")
    assert "/b does not exist" in host.refuses(config)


def test_tree_reads_its_record_of_format_1(host):
    host.sh("mkdir /srv/old; printf 1 > /srv/old/page; ln -s ../x /srv/old/link")
    record = f"/var/lib/hostagent/trees/{hashlib.sha256(b'/srv').hexdigest()[:32]}.json"
    host.put(record, (cli.ROOT / "tests/samples/tree-1.json").read_text())
    host.provision(host.config(step("tree", id="tree", path="/srv", source="d", delete=True), {"d/new": ""}))
    assert host.sh("ls /srv") == "new"


def test_tree_is_not_led_out_by_a_users_link(host):
    host.add_user("bob")
    host.sh("ln -s /etc ~/conf", "bob")
    config = host.config(step("tree", path="/home/bob", source="d", owner="bob"), {"d/conf/passwd": "x"})
    assert "could have put there" in host.refuses(config) and host.holds("grep bob /etc/passwd")


def test_a_local_tarball_is_unpacked_and_replaced(host):
    config = host.config(step("download", source="tool.tgz", unpack_to="/opt/tool", strip=1, path="/opt/tool.tgz"))

    def pack(*names):
        with tarfile.open(config.parent / "tool.tgz", "w:gz") as tar:
            for name in names:
                tar.addfile(tarfile.TarInfo(f"tool/{name}"), io.BytesIO())

    pack("run", "old")
    host.check_contract(config, holds="test -f /opt/tool/old; tar tf /opt/tool.tgz", breaks="rm /opt/tool/old")
    pack("run", "new")
    host.provision(config)
    assert host.sh("ls /opt/tool").split() == ["new", "run"]
    config.write_text(step("download", source="tool.tgz", path="/opt/x", sha256="0" * 64))
    assert "tool.tgz has the checksum" in host.refuses(config)


def test_an_inventory_templates_and_secrets_from_commands(host, tmp_path):
    (settings := tmp_path / "ssh_config").write_text(f"UserKnownHostsFile {host.known_hosts}\n")
    host.add_user("admin", sudo="NOPASSWD: ALL")
    host.put("/root/token", "from-the-host\n")
    files = {
        "hosts.ini": f"""
            [gpu]
            bot-1 ansible_host={host.address} ansible_port=2222 jobs=8
            [cpu]
            bot-[2:3] ansible_host={host.address} ansible_port=2222 ansible_user=nobody
            [bots:children]
            gpu
            cpu
            [bots:vars]
            ansible_user=admin
            ansible_ssh_private_key_file={host.key}
        """,
        "group_vars/all.yml": "jobs: 1\nports: [80, 443]\nurl: 'https://{{ inventory_hostname }}:{{ ports | last }}'\n",
        "secrets.enc": "c2VhbGVkLXZhbHVl\n",
        "t/main.j2": "{% ansible %}\n{# why #}\n{% for port in ports %}\n{% include 'parts/' ~ facts.os.id ~ '.j2' %}\n{% endfor %}\n{{ url }} {{ jobs }} {{ groups | sort | to_json }}\n",
        "t/parts/debian.j2": "{% from 'macros.j2' import listen %}\n{{ listen(port) }}\n",
        "t/macros.j2": "{% macro listen(n) %}listen {{ n }};{% endmacro %}",
    }
    steps = (
        '[secrets]\nhere = "cmd:echo >> count; base64 -d secrets.enc"\nthere = "host-cmd:cat /root/token"\n'
        + step("file", path="/etc/app.conf", template="t/main.j2")
        + step("file", path="/etc/app.key", content="{{ secrets.here }} {{ secrets.there }}")
    )
    config = host.config(steps, files)
    inventory, flags = f"@{config.parent}/hosts.ini", ["--config", config, "--ssh-config", settings]
    run = cli.hostagent("provision", *flags, "--hosts", f"{inventory},gpu", "--verbose")
    assert host.sh("cat /etc/app.conf") == 'listen 80;\nlisten 443;\nhttps://bot-1:443 8 ["bots", "gpu"]'
    assert host.sh("cat /etc/app.key; stat -c ' %a' /etc/app.key") == "sealed-value from-the-host 600"
    assert "sealed-value" not in run.stdout + run.stderr and "nothing declares" not in run.stderr
    assert not host.holds("grep -r -e sealed-value -e from-the-host /var/lib/hostagent")

    again = cli.hostagent("plan", *flags, "--hosts", inventory, code=1)
    assert f"--hosts {inventory},bot-" in again.stdout and (config.parent / "count").read_text() == "\n\n"
    config.write_text('inventory = "hosts.ini"\n' + steps)
    assert (
        cli.hostagent("plan", *flags, "--hosts", "bots,!cpu", "--json", "--transport", "openssh").host["status"] == "ok"
    )
    for written, hosts in (steps, f"{inventory},gpu"), (config.read_text(), "gpu"):
        config.write_text(written)
        assert cli.hostagent("status", *flags, "--hosts", hosts, "--json").host["behind"] is False

    config.write_text('inventory = "hosts.ini"\n[experiment]\nname = "e"\nbackend = "ssh"\ncommand = "true"\n')
    run = cli.hostagent("experiment.run", *flags, "--hosts", "gpu", "--json", cwd=config.parent)
    assert run.json["counts"] == {"succeeded": 1}
