import subprocess

import pytest

from hostagent.agent.recipe import config_from
from hostagent.controller.config import checkout
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config

CONFIG = """
[vars]
name = "a"
size = 1
[groups.b]
vars = { name = "b" }
[groups.c]
[hosts]
one = {}
two = { groups = ["b"], vars = { size = 2 } }
[[step]]
role = "file"
path = "/{{ vars.size }}"
template = "{{ vars.name }}.j2"
"""
FILES = {"a.j2": "a", "b.j2": "b"}


def git(folder, *words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.org", *words]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


@pytest.mark.parametrize("then", ["status", "pack-refs --all", "checkout -q --detach", "worktree add -q ../linked"])
@pytest.mark.parametrize("remote", ["git@example.org:ops/fleet.git", "https://example.org/ops/fleet/"])
def test_the_commit_is_the_one_that_git_names(tmp_path, then, remote):
    git(tmp_path, "init", "-q", "clone")
    top = tmp_path / "clone"
    assert checkout.describe(top) == {"commit": None, "source": str(top)}
    git(top, "remote", "add", "origin", remote)
    git(top, "commit", "--allow-empty", "-qm", "First")
    git(top, *then.split())
    (folder := (tmp_path / "linked" if "worktree" in then else top) / "bots").mkdir()
    git(folder, "commit", "--allow-empty", "-qm", "Second") if "worktree" in then else None
    assert checkout.describe(folder) == {"commit": git(folder, "rev-parse", "HEAD"), "source": "git:fleet/bots"}


def test_a_hosts_digest_is_the_same_however_it_gets_the_configuration(write):
    path = write(CONFIG, FILES)
    targets = [*Config(path).inventory.hosts.values(), Target("three", groups=("b",))]
    recipe, _ = Config(path).recipe([], [], for_unlisted=False)
    together = Config(path).for_hosts(targets, ["size=7"]).by_host
    for target in targets:
        pulled = config_from(recipe, {"name": target.name, "groups": list(target.groups)}, {"var-size": "3"})
        assert pulled.revision["digest"] == together[target.name].revision["digest"] == Config(path).digest_for(target)


@pytest.mark.parametrize(
    ("text", "files", "differs"),
    [
        ("# A comment.\n" + CONFIG.replace("[hosts]", "[hosts]\nnew = {}"), {"b.j2": "for another host"}, False),
        (CONFIG.replace("size = 1", "size = 3"), {}, True),
        (CONFIG + 'mode = "0600"', {}, True),
        (CONFIG, {"a.j2": "new"}, True),
        (CONFIG, {"roles/_helper.py": ""}, True),
    ],
)
def test_the_digest_follows_what_the_host_gets(write, text, files, differs):
    before = Config(write(CONFIG, FILES)).digest_for(Target("one"))
    assert (Config(write(text, files)).digest_for(Target("one")) != before) == differs
