import os
import pwd
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from hostagent import AbsolutePath, Change, CommandFailed, Failure, Host, Missing, Role
from hostagent.system import authorized_keys as keys
from hostagent.system import processes
from hostagent.system.sshd import SshdSettings

from ._support.accounts import tools
from ._support.accounts.departure import Departure
from ._support.accounts.tools import find_account, find_group
from ._support.files import unfinished
from ._support.wording import some

_SKELETON = Path("/etc/skel")
_ORDINARY_UIDS = range(1000, 60000)


@dataclass(frozen=True, kw_only=True)
class User(Role):
    """Keep a user account, or remove it. Only the fields that differ change."""

    name: str
    """The login name."""
    group: str | None = None
    """The primary group, made if missing. Default for a new user: a group of the same name."""
    groups: tuple[str, ...] = ()
    """Other groups to join, made if missing. The user leaves none, unless `exclusive_groups` is set."""
    home: AbsolutePath | None = None
    """The home folder, made again if missing. Files in an earlier home stay where they are."""
    shell: AbsolutePath | None = None
    """The login shell. Default for a new user: bash, or nologin for a system account."""
    system: bool = False
    """Give a new user a system account, which has no home unless `home` is set."""
    authorized_keys: tuple[str, ...] = ()
    """Lines for the file in which sshd looks for the user's keys. A key gets exactly the options written here."""
    exclusive_keys: bool = False
    """Remove every other key, from each file that sshd reads."""
    exclusive_groups: bool = False
    """Leave every group but `group` and `groups`."""
    uid: int | None = None
    """The user's number. If it changes, files in the home follow, and others do not."""
    state: Literal["present", "absent"] = "present"
    """`absent` removes the account, its keys, groups, sudo rules and crontab, and ends its processes."""
    remove_home: bool = False
    """For an absent user: also delete the home and the mail. No copy is kept."""

    def __post_init__(self) -> None:
        for name in self.name, *self._all_groups():
            tools.check_name(name)
        tools.check_number("uid", self.uid)
        for key in self.authorized_keys:
            if not keys.KEY.match(key) or "\n" in key.strip():
                raise Failure("an entry of `authorized_keys` is not one public key.", "Paste one line of a .pub file.")

    def changes(self, host: Host) -> Iterator[Change]:
        if self.state == "absent":
            yield from Departure(host, self.name, self.remove_home).changes()
            return
        yield from tools.finishing(host, self.name)
        self._check_uid()
        modifications = list(self._modifications(host, account)) if (account := find_account(self.name)) else []
        for group in self._all_groups():
            if not find_group(group):
                yield Change(
                    f"add the group {group}", partial(self._run, host, "groupadd", *["--system"] * self.system, group)
                )
        if account:
            yield from modifications
        else:
            yield Change(f"add the user {self.name}", partial(self._add, host))
        if account := find_account(self.name):
            home = self.home or account.pw_dir
            # Packages give their accounts homes such as /nonexistent, on purpose.
            needs_home = self.home or self.authorized_keys or (not self.system and home.startswith("/home/"))
            if needs_home and host.files.stat_folder(home) is None:
                yield Change(f"make the home {home}", partial(_make_home, host, home, account))
            elif unfinished.left_in(host, _home_of(account)):
                yield Change(f"finish the home {home}", partial(_make_home, host, home, account))
            yield from self._key_changes(host, home, account)

    def _check_uid(self) -> None:
        if self.uid is not None and getattr(find_account(self.name), "pw_uid", None) != self.uid:
            for other in (account.pw_name for account in pwd.getpwall() if account.pw_uid == self.uid):
                raise Missing(f"{other} has the uid {self.uid}.", "Choose another, or renumber that user first.")

    def _uid_options(self, host: Host) -> list[str]:
        """The files that a departed user left must not fall to a newcomer. One who returns gets them back."""
        left = {name: known["uid"] for name, known in tools.departed(host).items()}
        uid = left.get(self.name)
        uid = None if any(account.pw_uid == uid for account in pwd.getpwall()) else uid
        if (uid := uid if self.uid is None else self.uid) is not None:
            return ["--uid", str(uid)]
        highest = max((uid for uid in left.values() if uid in _ORDINARY_UIDS), default=None)
        return ["--key", f"UID_MIN={highest + 1}"] if highest and not self.system else []

    def _all_groups(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.group, *self.groups))))

    def _run(self, host: Host, *argv: str) -> None:
        tools.run_tool(host, self.name, self._all_groups(), list(argv))

    def _add(self, host: Host) -> None:
        primary = self.group or (self.name if find_group(self.name) else None)
        homeless = self.system and not self.authorized_keys
        options = ["--gid", primary] if primary else ["--user-group"]
        options += ["--home-dir", self.home or ("/nonexistent" if homeless else f"/home/{self.name}")]
        options += ["--shell", self.shell or ("/usr/sbin/nologin" if self.system else "/bin/bash")]
        options += ["--groups", ",".join(self.groups)] if self.groups else []
        options += self._uid_options(host)
        self._run(host, "useradd", "--no-create-home", *["--system"] * self.system, *options, self.name)

    def _modifications(self, host: Host, account: pwd.struct_passwd) -> Iterator[Change]:
        def usermod(description: str, *options: str) -> Change:
            return Change(description, partial(self._run, host, "usermod", *options, self.name))

        if self.uid not in (None, account.pw_uid):
            if account.pw_uid == 0:
                raise Failure(f"{self.name} has the uid 0, which never changes.", "Leave `uid` out.")
            host.login.refuse(self.name, "another uid")
            if running := processes.of_user(account.pw_uid):
                cause = f"the uid of {self.name} cannot change while process {min(running)} has it."
                raise Missing(cause, "Stop the user's services in an earlier step.")
            yield usermod(f"give {self.name} the uid {self.uid}", "--uid", str(self.uid))
        moves = self.group and getattr(find_group(self.group), "gr_gid", None) != account.pw_gid
        joining = [group for group in self.groups if self.name not in getattr(find_group(group), "gr_mem", ())]
        others = tools.groups_of(host, self.name) if self.exclusive_groups else []
        leaving = [group for group in others if group not in self._all_groups()]
        if joining:  # first, as one of them may stand in for a group that goes
            yield usermod(f"add {self.name} to {', '.join(joining)}", "--append", "--groups", ",".join(joining))
        if self.group and moves:
            yield usermod(f"make {self.group} the primary group of {self.name}", "--gid", self.group)
        if leaving:
            yield Change(
                f"take {self.name} out of {', '.join(leaving)}", partial(tools.leave, host, self.name, leaving)
            )
        if self.shell and account.pw_shell != self.shell:
            yield usermod(f"give {self.name} the shell {self.shell}", "--shell", self.shell)
        home = self.home or account.pw_dir
        if self.home and os.path.normpath(account.pw_dir) != self.home:
            host.note(f"the files in {account.pw_dir} stay there")
            # usermod refuses while the user has a process, unless it is given a prefix. No files move, so it is safe.
            yield usermod(f"give {self.name} the home {home}", "--prefix", "/.", "--home", home)

    def _keys_for(self, lines: list[str], *, is_main: bool) -> list[str]:
        """What one of sshd's key files should hold. Lines that are right stay as they are."""
        present, wanted = keys.by_key(lines), keys.by_key(self.authorized_keys if is_main else ())
        wrong = [key for key in wanted if wanted[key].keys() != present.get(key, {}).keys()]

        def stays(line: str) -> bool:
            if (key := next(iter(keys.by_key([line])), None)) in wanted:
                return key not in wrong
            return not self.exclusive_keys or line.strip()[:1] in ("", "#")

        return [*filter(stays, lines), *(line.strip() for key in wrong for line in wanted[key].values())]

    def _key_changes(self, host: Host, home: str, account: pwd.struct_passwd) -> Iterator[Change]:
        if not (self.authorized_keys or self.exclusive_keys):
            return
        changes, texts = [], {}
        for number, path in enumerate(self._key_files(host, home, account)):
            old = keys.lines_of(host.files.read_text(path))
            if (new := self._keys_for(old, is_main=number == 0)) != old:
                texts[path] = "".join(line.removesuffix("\n") + "\n" for line in new)
                write = partial(_write_keys, host, path, texts[path], home, account)
                changes.append(Change(_key_change(path, old, new), write))
        if texts and self.name in host.login.names:
            host.login.check_key_files(texts)
        yield from changes

    def _key_files(self, host: Host, home: str, account: pwd.struct_passwd) -> list[str]:
        sshd = SshdSettings.of(self.name)
        own = sshd.own_key_files(account, home)
        if self.authorized_keys and not own:
            raise Failure(f"sshd reads no file of keys that is {self.name}'s alone.", "See its AuthorizedKeysFile.")
        if not self.exclusive_keys:
            return own[:1]
        for shared in sorted(set(sshd.key_files(account, home)) - set(own)):
            host.note(f"the keys in {shared} let every user in, and stay")
        if program := sshd.get("authorizedkeyscommand"):
            host.note(f"sshd also takes the keys that {program[0]} gives")
        return own


def _write_keys(host: Host, path: str, text: str, home: str, account: pwd.struct_passwd) -> None:
    """Outside the home a new file is root's, since that is the point of keeping keys there."""
    if not Path(path).is_relative_to(home):
        host.files.write(path, text)
        return
    if (folder := os.path.dirname(path)) != os.path.normpath(home):
        host.files.make_folder(folder, uid=account.pw_uid, gid=account.pw_gid, mode=0o700)
    host.files.write(path, text, uid=account.pw_uid, gid=account.pw_gid, mode=0o600)


def _key_change(path: str, old: list[str], new: list[str]) -> str:
    before, after = keys.by_key(old), keys.by_key(new)
    written = [key for key in after if after[key].keys() != before.get(key, {}).keys()]
    count = f"{len(written)} key{'s' * (len(written) > 1)}"
    what = f"add {count} to" if before.keys().isdisjoint(written) else f"set {count} in"
    gone = [line for line in old if line not in new and after.keys().isdisjoint(keys.by_key([line]))]
    comments = [line[match.end() :].strip() if (match := keys.KEY.match(line)) else "" for line in gone]
    names = some([comment or "one with no name" for comment in comments])
    removal = f"remove {len(gone)} key{'s' * (len(gone) > 1)} ({names}) from"
    description = f"{', and '.join([what] * bool(written) + [removal] * bool(gone))} {path}"
    has = {(key, option) for key in written for options in after[key] for option in keys.options_in(options)}
    lifted = [
        option
        for key in written
        for options in before.get(key, ())
        for option in keys.options_in(options)
        if (key, option) not in has
    ]
    return f"{description}, lifting {some(list(dict.fromkeys(lifted)))}" if lifted else description


def was_interrupted(host: Host, name: str) -> bool:
    account = find_account(name)
    return tools.was_interrupted(host, name) or bool(account and unfinished.left_in(host, _home_of(account)))


def _home_of(account: pwd.struct_passwd) -> str:
    return f"the home of {account.pw_name}"


def _make_home(host: Host, home: str, account: pwd.struct_passwd) -> None:
    with unfinished.working_in(host, home, subject=_home_of(account)):
        host.files.make_folder(home, uid=account.pw_uid, gid=account.pw_gid, mode=0o755)
        for original in _SKELETON.rglob("*"):
            copy = f"{home}/{original.relative_to(_SKELETON)}"
            found = host.files.stat(copy)
            if found and original.is_file() and found.st_size == 0 < original.stat().st_size:  # as a cut leaves it
                host.files.remove(copy)
        if _SKELETON.is_dir():
            # As the user, whose folder it now is.
            copied = host.run(
                ["cp", "-RnT", "--preserve=mode", str(_SKELETON), home], user=account.pw_name, check=False
            )
            if copied.code < 0:
                raise CommandFailed(copied)
