"""`download`, `git` and `venv` on a real host."""

import hashlib

import pytest

from hostagent.testing import step as toml_step
from kit.cloud_rig import instance
from tests.archives import tar_of

pytestmark = pytest.mark.xdist_group("fetching")


@pytest.fixture(scope="module")
def host(request):
    with instance(request.config, {}) as host:
        host.sh("git config --system user.name Tests; git config --system user.email tests@example.org")
        host.sh("useradd -m bot; mkdir /victim; echo secret > /victim/file; chmod 600 /victim/file")
        yield host


def repository(host, name):
    """Gives a function that commits a new text, and the step."""
    host.sh(f"mkdir -m 777 /srv/{name}; git config --system --add safe.directory '*'; git init -qb main /srv/{name}")

    def commit(text):
        return host.sh(f"cd /srv/{name}; echo {text} > file; git add file; git commit -qm {text}; git rev-parse HEAD")

    return commit, f'[[step]]\nrole = "git"\nurl = "file:///srv/{name}"\npath = "/opt/{name} copy"\n'


def test_download_contract(host, cloud):
    archive = tar_of({"lib/libx.so": "x"})
    step = f'url = "{cloud.serve("x.tgz", archive)}"\nsha256 = "{hashlib.sha256(archive).hexdigest()}"'
    host.check_contract(
        f'[[step]]\nrole = "download"\n{step}\npath = "/srv/x.tgz"\nunpack_to = "/opt/x"\nowner = "daemon"\nmode = "0600"',
        holds="""
            gzip -t /srv/x.tgz; test "$(stat -c '%U %a' /srv/x.tgz /opt/x/lib/libx.so | xargs)" = 'daemon 600 daemon 755'
            test -z "$(find /opt/x ! -user daemon)"
        """,
        breaks=["echo >/srv/x.tgz", "rm /opt/x/lib/libx.so"],
    )
    assert cloud.asked_for("x.tgz") == 2


def test_git_contract(host):
    commit, step = repository(host, "tool")
    commit("one"), commit("two")
    host.check_contract(
        step + 'ref = "main"\ndepth = 1\nowner = "daemon"',
        holds="""
            cd '/opt/tool copy'; cmp file /srv/tool/file; test -z "$(find . ! -user daemon)"
            test "$(git rev-list --count HEAD)" = 1
        """,
        breaks=["cd /srv/tool; echo three > file; git commit -qam three"],
    )


def test_git_loses_no_local_work_and_a_pinned_checkout_needs_no_server(host):
    commit, step = repository(host, "work")
    first = commit("one")
    host.sh("git -C /srv/work tag -am v1 v1")
    host.provision(step)
    commit("two")
    host.sh("echo mine > '/opt/work copy/file'")
    assert "has local edits: file" in host.refuses(step)
    host.sh("cd '/opt/work copy'; git commit -qam mine")
    assert "has local commits" in host.refuses(step) and host.sh("cat '/opt/work copy/file'") == "mine"
    host.sh("cd '/opt/work copy'; git checkout -q refs/hostagent/checked-out")
    host.provision(step)
    assert "has no branch or tag `nope`" in host.refuses(step + 'ref = "nope"')
    host.provision(step + 'ref = "v1"')
    host.sh("mv /srv/work /srv/gone; grep -x one '/opt/work copy/file'")
    assert host.provision(step + 'ref = "v1"').changes == host.provision(step + f'ref = "{first}"').changes == []


def test_git_sends_a_login_without_storing_it_and_tries_a_busy_server_again(host, cloud):
    commit, _ = repository(host, "private")
    commit("one")
    host.sh("git -C /srv/private update-server-info")
    served = host.root / "srv/private/.git"
    cloud.files = {str(path.relative_to(served)): path.read_bytes() for path in served.rglob("*") if path.is_file()}
    cloud.faults["info/refs"] = [503]
    url = f"http://me:{{{{ secrets.token }}}}@{cloud.address}/files"
    config = f'secrets.token = "env:TOKEN"\n[[step]]\nrole = "git"\nurl = "{url}"\npath = "/opt/private"'
    run = host.provision(config, env={"TOKEN": "M4RKED-token"})
    assert host.sh("cat /opt/private/file") == "one" and "M4RKED" not in run.stdout + run.stderr
    assert {headers["Authorization"] for _, headers in cloud.requests} == {"Basic bWU6TTRSS0VELXRva2Vu"}
    assert not host.holds("grep -rE 'M4RKED|bWU6TTRS' /opt/private /var/lib/hostagent")


def test_git_never_takes_the_repository_around_it_for_its_own(host):
    commit, step = repository(host, "inner")
    commit("one")
    host.sh("git init -q /opt/outer; git -C /opt/outer remote add origin mine; mkdir -p /opt/outer/inner/.git")
    assert "or remove it" in host.refuses(step.replace("inner copy", "outer/inner"))
    assert host.sh("git -C /opt/outer remote get-url origin; ls /opt/outer") == "mine\ninner"


def test_git_and_pip_never_run_as_root_where_a_user_chooses_the_code(host):
    repository(host, "code")[0]("one")
    git = {"url": "file:///srv/code"}
    host.provision(toml_step("git", **git, path="/home/bot/new") + toml_step("git", **git, path="/opt/given"))
    host.provision(toml_step("git", **git, path="/opt/given", owner=host.sh("id -u bot")))
    assert host.sh("find /home/bot/new /opt/given ! -user bot") == ""
    host.sh("git clone -q file:///srv/code /home/bot/roots; mkdir /home/bot/env")
    host.sh("for it in ~/new /opt/given; do git -C $it config core.fsmonitor 'touch /victim/ran'; done", user="bot")
    steps = [
        ("git", git | {"path": "/home/bot/new", "owner": "root"}),
        ("git", git | {"path": "/opt/given", "owner": "root"}),
        ("git", git | {"path": "/home/bot/roots"}),
        ("venv", {"path": "/home/bot/env"}),
    ]
    run = host.provision("".join(toml_step(role, **given, on_failure="warn") for role, given in steps))
    assert ["would run as root" in (each["error"] or "") for each in run.host["steps"]] == [True] * len(steps)
    assert host.sh("ls /victim") == "file"
    mend = toml_step("git", **git, path="/home/bot/roots", owner="bot")
    assert host.plan(mend, code=2).changes == host.provision(mend).changes == ["give /home/bot/roots to bot"]


def test_a_planted_link_leads_no_fetching_role_and_no_secret_elsewhere(host, cloud):
    host.sh("cd; ln -s /victim dir; ln -s /victim/file password; echo mine > own; ln -s own mine", user="bot")
    host.sh("ln -s /home/bot/password /etc/password; ln -s /victim/file /etc/roots")
    look = "find /victim -printf '%p %U %m %s %T@\\n'"
    before, url = host.sh(look), cloud.serve("planted.tgz", tar_of({"home/bot/dir/file": "x"}))
    names = ["/home/bot/password", "/home/bot/dir/file", "/etc/password", "/home/bot/mine", "/etc/roots"]
    secrets = "".join(f'secrets.s{number} = "file:{name}"\n' for number, name in enumerate(names))
    steps = [
        ("git", {"url": "file:///srv/none", "path": "/home/bot/dir/new", "owner": "bot"}),
        ("download", {"url": url, "path": "/home/bot/dir/file"}),
        ("download", {"url": url, "unpack_to": "/home/bot/dir"}),
        ("download", {"url": url, "unpack_to": "/home/bot", "strip": 2}),
        ("download", {"url": url, "unpack_to": "/", "owner": "bot"}),
        *(("file", {"path": f"/srv/read{n}", "content": f"{{{{ secrets.s{n} }}}}"}) for n in range(len(names))),
    ]
    run = host.provision(secrets + "".join(toml_step(role, **given, on_failure="warn") for role, given in steps))
    assert ["link" in (each["error"] or "") for each in run.host["steps"]] == [True] * 8 + [False] * 2
    assert host.sh(look) == before and host.sh("cat /srv/read*") == "minesecret"


def test_an_archive_that_a_user_swapped_is_not_unpacked(host, cloud):
    url = cloud.serve("tools.tgz", tar_of({"tool": "ours"}))
    config = toml_step("download", url=url, path="/home/bot/tools.tgz", unpack_to="/opt/tools")
    host.provision(config)
    host.sh("cd; echo theirs > tool; tar czf swap tool; mv -f swap tools.tgz", user="bot")
    host.sh("rm /opt/tools/tool")
    host.provision(config)
    assert host.sh("cat /opt/tools/tool") == "ours"


def test_an_archive_that_spans_file_systems_changes_nothing(host, cloud):
    host.sh("mkdir -p /opt/span/m; mount -t tmpfs none /opt/span/m")
    url = cloud.serve("span.tgz", tar_of({"a": "x", "m/b": "x", "z": "x"}))
    assert "/opt/span/m is on another file system" in host.refuses(
        toml_step("download", url=url, unpack_to="/opt/span")
    )
    assert host.sh("find /opt/span -type f") == ""


def test_a_users_requirements_file_gets_no_copy_of_roots_bundle(host):
    private = "/var/lib/hostagent/bootstrap/private"
    host.sh(f"mkdir -pm 700 {private}; echo secret > {private}/file")
    # An environment whose pip only looks at what it was given.
    script = f"""
        cd; mkdir -p fake/bin fake/lib/python3/site-packages/pip-1.dist-info; touch fake/pyvenv.cfg
        printf '#!/bin/sh\\nfind /run/hostagent/requirements-* -type f > ~/seen' > fake/bin/python
        chmod +x fake/bin/python; echo '-r ../..{private}/file' > needs.txt
    """
    host.sh(script, user="bot")
    host.provision(toml_step("venv", path="/home/bot/fake", requirements=["/home/bot/needs.txt"]))
    assert host.sh("cat /home/bot/seen") == ""


def test_git_keeps_submodules_at_their_commits_and_only_real_edits_block(host):
    (commit_inner, _), (commit_outer, step) = repository(host, "library"), repository(host, "super")
    commit_inner("one")
    host.sh("git -C /srv/super -c protocol.file.allow=always submodule add -q /srv/library 'the lib'")
    commit_outer("first")

    def move_upstream(text):
        commit_inner(text)
        host.sh("git -C '/srv/super/the lib' pull -q; git -C /srv/super add 'the lib'")
        commit_outer(text)

    assert "`submodules = true` mends: the lib" in host.provision(step).notes[0]
    host.sh("git -C '/opt/super copy' -c protocol.file.allow=always submodule update -q --init")
    for text in "two", "three":
        move_upstream(text)
        host.provision(step)
    step += "submodules = true"
    host.check_contract(
        step,
        holds="grep -x three '/opt/super copy/the lib/file'",
        breaks="cd '/opt/super copy/the lib'; git checkout -q HEAD~",
    )
    move_upstream("four")
    for work in "echo mine > file", "git commit -qam mine":
        host.sh(f"cd '/opt/super copy/the lib'; {work}")
        assert "local edits or commits in the submodule the lib" in host.refuses(step)
    assert host.sh("cat '/opt/super copy/the lib/file'") == "mine"
    host.provision(step.replace("super copy", "fresh"))
    assert host.sh("cat '/opt/fresh/the lib/file'") == "four"
