"""With the real ansible-inventory."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hostagent import Failure
from hostagent.agent.engine.scope import host_scope
from hostagent.agent.engine.secrets.masking import Mask
from hostagent.agent.engine.secrets.references import Secrets
from hostagent.controller.config.ansible import is_inventory
from hostagent.controller.config.inventory import Inventory
from hostagent.controller.config.load import Config
from hostagent.tasks._hosts import HostFlags
from hostagent.testing import step

INI = """\
laptop ansible_connection=local
[gpu]
gpu-[08:09] jobs=8
[arm]
arm-[a:b]:2200 ansible_become_password=hunter2
[bots:children]
gpu
arm
[bots:vars]
jobs=2
ansible_user=admin
ansible_host={{ inventory_hostname }}.example.org
[spare]
"""
YAML = """\
all:
  hosts:
    laptop: {ansible_connection: local}
  children:
    spare:
    bots:
      vars: {jobs: 2, ansible_user: admin, ansible_host: "{{ inventory_hostname }}.example.org"}
      children:
        gpu:
          hosts:
            gpu-[08:09]: {jobs: 8}
        arm:
          hosts:
            arm-[a:b]: {ansible_port: 2200, ansible_become_password: hunter2}
"""
GROUP_VARS = """\
literal: !unsafe '{{ not_a_name }}'
elsewhere: "{{ lookup('env', 'HOME') | ipaddr }}"
sealed: !vault |
  $ANSIBLE_VAULT;1.1;AES256
  6162
"""
STEP = step("file", path="/x", content="{{ vars.jobs }}") + step(
    "file", path="/y", content="{{ vars.literal }}", when=False
)


@pytest.fixture(autouse=True)
def own_home(monkeypatch, tmp_path):
    monkeypatch.setenv("ANSIBLE_HOME", str(tmp_path / ".ansible"))


@pytest.mark.parametrize(("name", "text"), [("hosts", INI), ("hosts.yml", YAML.replace("\n", "\r\n"))])
def test_groups_children_ranges_and_variables(write, tmp_path, name, text):
    warnings, files = [], {f"i/{name}": text, "group_vars/gpu.yml": GROUP_VARS}
    config = Config(write(f'inventory = "i/{name}"\n[groups.gpu]\nvars.own = 1\n{STEP}', files), warnings.append)
    assert is_inventory(tmp_path / "i" / name) and "laptop" in warnings[0] and "become_password" in warnings[1]
    assert {
        h.name: (h.address, h.user, h.port, sorted(h.groups), h.variables["jobs"])
        for h in config.inventory.select(["bots"])
    } == {
        "gpu-08": ("gpu-08.example.org", "admin", None, ["bots", "gpu"], 8),
        "gpu-09": ("gpu-09.example.org", "admin", None, ["bots", "gpu"], 8),
        "arm-a": ("arm-a.example.org", "admin", 2200, ["arm", "bots"], 2),
        "arm-b": ("arm-b.example.org", "admin", 2200, ["arm", "bots"], 2),
    }
    scope = host_scope(config.for_hosts(config.inventory.select(["gpu"])).by_host["gpu-08"])
    assert scope.render("{{ vars.literal }} {{ vars.own }}") == "{{ not_a_name }} 1"
    with pytest.raises(Failure, match="`spare` has no hosts"):
        config.inventory.select(["spare"])
    assert "hunter2" not in json.dumps(config.recipe((), (), for_unlisted=False)[0])


@pytest.mark.parametrize(
    ("content", "sent"), [("{{ vars.url }}", "port url"), ("{{ vars['u' ~ 'rl'] }}", "port token url")]
)
def test_only_the_variables_that_are_named_leave_this_machine(write, content, sent):
    listing = {"_meta": {"hostvars": {"a": {"port": 1, "token": "t", "url": ":{{ port }}"}}}, "web": {"hosts": ["a"]}}
    config = Config(write('inventory = "i"\n' + step("file", path="/x", content=content), {"i": json.dumps(listing)}))
    in_job = config.for_hosts(config.inventory.select(["a"])).by_host["a"].vars
    in_bundle = config.recipe((), (), for_unlisted=False)[0]["hosts"]["a"]["vars"]
    assert sorted(name for layer in in_job for name in layer) == sorted(in_bundle) == sent.split()


@pytest.mark.parametrize(
    ("hosts", "chosen"),
    [("@F", "a b c"), ("@F,!db", "a b"), ("db,@F", "c"), ("@F,own", "own"), ("@F,all", "a b c"), ("@F,own,!@F", "own")],
)
def test_a_saved_listing_needs_no_ansible_and_names_beside_it_choose(write, tmp_path, no_commands, hosts, chosen):
    listing = {"_meta": {"hostvars": {}}, "web": {"hosts": ["a", "b"]}, "db": {"hosts": ["c"]}}
    config = Config(write(f"hosts.own.groups = ['db']\n{STEP}", {"list.json": json.dumps(listing)}))
    targets = HostFlags(hosts=hosts.replace("F", f"{tmp_path}/list.json")).targets(config.inventory)
    assert [target.name for target in targets] == chosen.split()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[a]\nx\n[b:children]\nnone\n", "(?s)Ansible cannot read it.*none"),
        ("\ufeff[a]\nx\n", "byte order mark"),
        ("x ansible_port=ssh\n", "the host x: `ansible_port`"),
        ("[a]\nx\n[a:vars]\nansible_user=me # why\n", "comment on its own line"),
        ("[a]\nown\n", "both .* list own"),
        ('{"_meta": 3}', "is not what"),
    ],
)
def test_a_bad_inventory_is_refused(write, text, said):
    with pytest.raises(Failure, match=said):
        Config(write('inventory = "hosts"\nhosts.own = {}', {"hosts": text}))


@pytest.mark.parametrize("text", ["a\nb\n", "[::1]\n", "a slots=4\n", '[{"name": "a", "x": " ansible_user=b"}]'])
def test_a_plain_list_is_not_taken_for_one(tmp_path, text):
    (tmp_path / "list").write_text(text)
    assert not is_inventory(tmp_path / "list")


def test_a_name_that_two_inventories_give_to_different_machines_is_refused(write, tmp_path):
    files = {
        name: json.dumps({"_meta": {"hostvars": {"a": {"ansible_host": name}}}, "web": {"hosts": ["a"]}})
        for name in ("staging", "live")
    }
    inventory = Config(write(f'inventory = "staging"\n{STEP}', files)).inventory
    assert [target.address for target in HostFlags(hosts=f"@{tmp_path}/staging").targets(inventory)] == ["staging"]
    with pytest.raises(Failure, match="lists a too"):
        HostFlags(hosts=f"@{tmp_path}/live").targets(inventory)


def test_a_setting_of_the_connection_is_followed_or_else_named(write, tmp_path):
    warnings, own = [], "ANSIBLE_USER=me ansible_become_method=doas ansible_become=true ansible_managed=x"
    files = {"i": f"a ansible_ssh_args='-J gate' {own}\n", "capitals": "a ANSIBLE_USER=me\n"}
    config = Config(write(f'inventory = "i"\n{STEP}', files), warnings.append)
    assert config.inventory.hosts["a"].ssh_options == ("-J", "gate") and is_inventory(tmp_path / "capitals")
    assert len(warnings) == 1 and ": ANSIBLE_USER, ansible_become_method." in warnings[0]


def test_a_variable_from_the_vault_is_a_secret_like_any_other(write, tmp_path, monkeypatch):
    def vault(*arguments):
        argv = [Path(sys.executable).with_name("ansible-vault"), *arguments]
        return subprocess.run(argv, cwd=tmp_path, input="", capture_output=True, text=True, check=True).stdout

    (tmp_path / "password").write_text("open sesame")
    monkeypatch.setenv("ANSIBLE_VAULT_PASSWORD_FILE", str(tmp_path / "password"))
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    files = {
        "hosts": "[bots]\nbot-1\n",
        "group_vars/bots/vault.yml": 'vault_db: {pin: 4711, key: "M4RKED-file\\n"}\nunused: M4RKED-unused\n',
        "group_vars/bots/plain.yml": 'db: "{{ vault_db }}"\njobs: 4\n'
        + vault("encrypt_string", "--name=token", "M4RKED-inline"),
    }
    text = 'inventory = "hosts"\n' + step(
        "file", path="/x", content="{{ vars.db.key }}{{ vars.db.pin + 1 }} {{ vars.token }}"
    )
    path = write(text, files)
    vault("encrypt", "group_vars/bots/vault.yml")
    config = Config(path)
    sent = config.for_hosts(config.inventory.select(["bot-1"])).by_host["bot-1"]
    assert "M4RKED" not in repr(replace(sent, given_secrets={})) and "unused" not in repr(sent)
    scope = host_scope(sent, secrets=Secrets(sent, str, mask := Mask(), print))
    assert (rendered := scope.render(sent.steps[0]["params"]["content"])) == "M4RKED-file\n4712 M4RKED-inline"
    assert "M4RKED" not in mask(rendered)
    with pytest.raises(Failure, match="is in Ansible Vault, so a startup script or a bundle cannot have it"):
        config.recipe([], [], for_unlisted=False)
    path.write_text('inventory = "hosts"\n' + step("file", path="/x", content="{{ vars.jobs }}"))
    assert "M4RKED" not in repr(Config(path).recipe([], [], for_unlisted=False))


@pytest.mark.parametrize(
    ("text", "hosts"),
    [
        ("bot-01\n;bot-02\n", ["bot-01"]),
        ("; the bots\r\n  ; bot-02\r\nbot-01\r\nbot-03 ;bot-04\r\n", ["bot-01", "bot-03"]),
        ("bot-01 jobs=4\n;bot-02\nbot-03\n", ["bot-01", "bot-03"]),
        ("web-[a:c]\n", ["web-a", "web-b", "web-c"]),
        ("web-[01:05:2]\n", ["web-01", "web-03", "web-05"]),
        ("bot-01 slots=4\nbot-02;bot-03\n", ["bot-01", "bot-02", "bot-03"]),
    ],
)
def test_an_ini_file_with_no_section(tmp_path, text, hosts):
    (tmp_path / "hosts.ini").write_bytes(text.encode())
    assert [each.name for each in HostFlags(hosts=f"@{tmp_path}/hosts.ini").targets(Inventory())] == hosts


def test_a_saved_listing_whose_secrets_ansible_masked_is_refused(write):
    listing = {"_meta": {"hostvars": {"a": {"token": "$REDACTED$"}}}, "web": {"hosts": ["a"]}}
    with pytest.raises(Failure, match="has masked"):
        Config(write(f'inventory = "i"\n{STEP}', {"i": json.dumps(listing)}))
