"""`download` and `git` on a real host."""

import hashlib

import pytest

from tests.archives import tar_of

from .cloud_rig import instance

pytestmark = pytest.mark.xdist_group("buildbot")  # for its image


@pytest.fixture(scope="module")
def host(request):
    with instance(request.config, {}) as host:
        host.sh("git config --system user.name Tests; git config --system user.email tests@example.org")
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
