import base64
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from urllib.parse import unquote

from hostagent import AbsolutePath, Change, CommandFailed, Completed, Failure, Host, Missing, Role, Transient

from ._support.files import unfinished, urls
from ._support.files.folder_user import folder_user, handover, user_above

# The commit that this role last checked out.
_OURS = "refs/hostagent/checked-out"
# The commit that it is checking out, and what the files held when that was cut off.
_NEXT, _INTERRUPTED = "refs/hostagent/next", "refs/hostagent/interrupted"
# A kill leaves locks, and a power cut empty files. Beside the packs, an empty file is a mark that git meant.
_DEBRIS = "-type", "f", "(", "-name", "*.lock", "-o", "-empty", "!", "-path", "*/objects/pack/*", ")"
# A submodule at another commit is no edit, and moving the checkout leaves its files alone.
_EDITS = "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=all"
_LOGIN = re.compile(r"(https?://)([^/]*)@(.*)")
_NETWORK_TROUBLE = re.compile(
    r"Could not resolve|Failed to connect|Connection (refused|reset|timed out)|timed out|early EOF|RPC failed"
    r"|unexpected disconnect|Empty reply|error: (408|429|5\d\d)"
)


@dataclass(frozen=True, kw_only=True)
class Git(Role):
    """Keep a checkout at a branch's newest commit, a tag or a commit. The host needs `git`.

    Local edits and commits are never lost: the step fails rather than move a checkout that has them. HEAD is
    detached. A branch is looked up on every run; a tag or commit that is checked out needs no network.
    """

    url: str
    """The repository. A login in an https address is neither stored nor put on a command line."""
    path: AbsolutePath
    """The checkout."""
    ref: str = "HEAD"
    """A branch, a tag or a whole commit id. Default: the repository's default branch."""
    depth: int | None = None
    """Fetch only this many commits."""
    owner: str | None = None
    """Who owns the checkout and runs git. Default: whoever owns the folder now. For a new one, the user whose folder
    it is in, or root."""
    submodules: bool = False
    """Keep every submodule at the commit that the checkout records. The login in `url` is not sent to them."""

    def __post_init__(self) -> None:
        if not self.url.strip() or self.url.startswith("-"):
            raise Failure("`url` is not a repository's address.", "Write it as `git clone` takes it.")
        urls.check_login(self._address)
        if not re.fullmatch(r"[^-+\s:*?^~\[\\][^\s:*?^~\[\\]*", self.ref):
            raise Failure(f"`{self.ref}` is not a branch, a tag or a commit.", "Write one name.")
        if self.depth is not None and self.depth < 1:
            raise Failure("`depth` is below 1.", "Leave it out for the whole history.")

    def subject(self) -> str:
        return self.path

    def changes(self, host: Host) -> Iterator[Change]:
        found = host.files.stat_folder(self.path)
        if not host.which("git"):
            raise Missing("git is not installed.", "Install it in an earlier step.")
        user = folder_user(host, self.path, self.owner)
        if not (found and host.files.stat(f"{self.path}/.git")):
            if found and os.listdir(self.path):
                raise Failure(f"{self.path} has files in it, and is not a checkout.", "Choose another `path`.")
            yield Change(f"clone {self._address} at {self.ref} into {self.path}", partial(self._clone, host, user))
            yield from self._submodule_changes(host)
            return
        yield from handover(host, self.path, user)
        if user_above(self.path) and not getattr(host.files.stat_folder(self.path), "st_uid", 0):
            return  # in a plan it is still root's, so nobody may run git there
        if unfinished.left_in(host, self.path):
            yield Change(f"finish an interrupted git run in {self.path}", partial(self._finish, host))
        if unfinished.left_in(host, self.path):
            return  # in a plan
        head = self._ask(host, "rev-parse", "--verify", "--quiet", "HEAD")
        same_origin = self._ask(host, "config", "remote.origin.url") == self._address
        is_pinned = same_origin and self._is_pinned_at(host, head)
        name, wanted = ("", head) if is_pinned else self._look_up(host)
        edits = self._ask(host, *_EDITS) if head else ""
        if wanted != head:
            self._refuse_to_lose(host, head, edits)
        elif edits:
            host.note(f"{self.path} has local edits, which will stop its next update")
        if not same_origin:
            origin = partial(self._git, host, "config", "remote.origin.url", self._address)
            yield Change(f"point {self.path} at {self._address}", origin)
        if wanted != head:
            yield Change(f"move {self.path} to {self.ref} ({wanted[:12]})", partial(self._check_out, host))
        elif name.startswith("refs/tags/") and not self._is_pinned_at(host, head):
            yield Change(f"fetch the tag {self.ref} into {self.path}", partial(self._fetch, host, name))
        yield from self._submodule_changes(host)

    def _submodule_changes(self, host: Host) -> Iterator[Change]:
        if not host.files.stat(f"{self.path}/.gitmodules"):
            return
        listed = self._git(host, "submodule", "status", "--recursive", check=self.submodules).stdout
        astray = ", ".join(re.findall(r"^[-+U]\S+ (.*?)(?: \(.*\))?$", listed, re.MULTILINE))
        if astray and self.submodules:
            self._refuse_to_lose_in_submodules(host)
            yield Change(f"bring the submodules to their commits: {astray}", partial(self._update_submodules, host))
        elif astray:
            host.note(f"these submodules are empty or at another commit, which `submodules = true` mends: {astray}")

    def _refuse_to_lose_in_submodules(self, host: Host) -> None:
        holding = f"git for-each-ref --contains HEAD {_OURS} refs/remotes refs/tags"
        has_work = f'[ -n "$(git {" ".join(_EDITS)})" ] || [ -z "$({holding})" ]'
        script = f'if [ "$sha1" != "$(git rev-parse HEAD)" ] && {{ {has_work}; }}; then echo "$displaypath"; fi'
        if names := self._in_each_submodule(host, script).splitlines():
            cause = f"{self.path} has local edits or commits in the submodule {', '.join(names)}."
            raise Failure(cause, "They were left alone. Push, stash or discard them there.")

    def _update_submodules(self, host: Host) -> None:
        self._git(host, "submodule", "sync", "--quiet", "--recursive")
        # git forbids submodules by path, so that a stranger's repository cannot read local ones.
        local = ["-c", "protocol.file.allow=always"] if self.url.startswith(("/", "file:")) else []
        self._remote(host, *local, "submodule", "update", "--quiet", "--init", "--recursive", "--checkout")
        self._in_each_submodule(host, f"git update-ref {_OURS} HEAD")

    def _in_each_submodule(self, host: Host, script: str) -> str:
        return self._git(host, "submodule", "foreach", "--quiet", "--recursive", script).stdout

    @property
    def _address(self) -> str:
        return _LOGIN.sub(r"\1\3", self.url)

    def _is_pinned_at(self, host: Host, head: str) -> bool:
        tag = f"refs/tags/{self.ref.removeprefix('refs/tags/')}^{{commit}}"
        return bool(head) and self._ask(host, "rev-parse", "--verify", "--quiet", tag) == head

    def _look_up(self, host: Host) -> tuple[str, str]:
        """The ref's full name, and its commit."""
        if re.fullmatch(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", self.ref):
            return self.ref.lower(), self.ref.lower()
        listed = self._remote(host, "ls-remote", "--", self._address, self.ref, f"{self.ref}^{{}}").stdout
        commits = {name: commit for commit, name in map(str.split, listed.splitlines())}
        for name in self.ref, f"refs/tags/{self.ref}", f"refs/heads/{self.ref}":
            if name in commits:
                return name, commits.get(f"{name}^{{}}", commits[name])
        raise Failure(f"{self._address} has no branch or tag `{self.ref}`.", "Check it. A commit needs its whole id.")

    def _refuse_to_lose(self, host: Host, head: str, edits: str) -> None:
        if edits:
            names = ", ".join(line.split(maxsplit=1)[-1] for line in edits.splitlines()[:5])
            raise Failure(f"{self.path} has local edits: {names}.", "They were left alone. Stash or discard them.")
        if head and not self._ask(host, "for-each-ref", "--contains", head, _OURS, "refs/remotes", "refs/tags"):
            raise Failure(f"{self.path} has local commits.", f"They were left alone. Push them, or check out {_OURS}.")

    def _clone(self, host: Host, user: str) -> None:
        host.files.make_folder(self.path, uid=host.uid(user))
        with unfinished.working_in(host, self.path):
            self._init(host)
        self._check_out(host)

    def _init(self, host: Host) -> None:
        self._git(host, "init", "--quiet")
        if not self._ask(host, "config", "remote.origin.url"):
            self._git(host, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
            self._git(host, "config", "remote.origin.url", self._address)

    def _fetch(self, host: Host, name: str) -> None:
        depth = [f"--depth={self.depth}"] if self.depth else []
        wanted = f"+{name}:{name}" if name.startswith("refs/tags/") else name
        self._remote(host, "fetch", "--quiet", "--no-recurse-submodules", *depth, "origin", wanted)

    def _check_out(self, host: Host) -> None:
        name = self._look_up(host)[0]
        self._git(host, "update-ref", "-d", _NEXT)
        with unfinished.working_in(host, self.path):
            self._fetch(host, name)
            self._git(host, "update-ref", _NEXT, "FETCH_HEAD^{commit}")
            unfinished.flush(host, self.path)
            self._move(host, "--no-overwrite-ignore")

    def _move(self, host: Host, how: str) -> None:
        moved = self._git(host, "checkout", "--quiet", how, "--detach", _NEXT, check=False)
        if "unable to write" in moved.stderr:  # git gives no reason, and may even exit 0
            raise CommandFailed(moved, "left files out", "The disk is full: free some space and run again.")
        if not moved.ok:
            raise CommandFailed(moved)
        self._git(host, "update-ref", _OURS, "HEAD")

    def _finish(self, host: Host) -> None:
        host.run(["find", ".git", *_DEBRIS, "-delete"], user=folder_user(host, self.path, None), cwd=self.path)
        self._init(host)
        if self._ask(host, "rev-parse", "--verify", "--quiet", _NEXT):
            # Half-moved files cannot be told from edits that someone has made since.
            if edits := self._git(host, "stash", "create", check=False).stdout.strip():
                self._git(host, "update-ref", _INTERRUPTED, edits)
                host.note(f"what the files in {self.path} held is kept as {_INTERRUPTED}")
            self._move(host, "--force")
        unfinished.flush(host, self.path)
        unfinished.forget(host, self.path)

    def _ask(self, host: Host, *arguments: str) -> str:
        answer = self._git(host, *arguments, check=False)
        if answer.code > 1:  # 1 only means that there is no such thing
            raise CommandFailed(answer, fix=f"Mend the checkout in {self.path}, or remove it.")
        return answer.stdout.strip()

    def _remote(self, host: Host, *arguments: str) -> Completed:
        def attempt() -> Completed:
            try:
                return self._git(host, *arguments)
            except CommandFailed as failure:
                if _NETWORK_TROUBLE.search(failure.result.stderr):
                    raise Transient(failure.cause, "Check the server, and the host's network.") from None
                raise CommandFailed(failure.result, fix=failure.fix or "Check `url`, `ref` and the login.") from None

        return host.retry(attempt)

    def _git(self, host: Host, *arguments: str, check: bool = True) -> Completed:
        settings = {"http.lowSpeedLimit": "100", "http.lowSpeedTime": "120"}
        if login := _LOGIN.fullmatch(self.url):
            pair = unquote(login[2]) + ("" if ":" in login[2] else ":")
            header = f"Authorization: Basic {base64.b64encode(pair.encode()).decode()}"
            settings[f"http.{self._address}.extraHeader"] = header
        env = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "GIT_CONFIG_COUNT": str(len(settings))}
        for number, (key, value) in enumerate(settings.items()):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        # With a damaged .git, git would go on to a repository around this one.
        env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(os.path.realpath(self.path))
        user = folder_user(host, self.path, None)
        return host.run(["git", *arguments], check=check, user=user, cwd=self.path, env=env, timeout=4 * 3600)
