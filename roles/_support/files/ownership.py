"""Owner, group and mode, which several roles keep."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from typing import TypedDict

from hostagent import Change, Host


class Attributes(TypedDict):
    uid: int | None
    gid: int | None
    mode: int | None


def attributes(host: Host, owner: str | None, group: str | None, mode: int | None) -> Attributes:
    return Attributes(uid=host.uid(owner), gid=host.gid(group), mode=mode)


def giving(
    host: Host, path: str, found: os.stat_result, owner: str | None, group: str | None, mode: int | None
) -> Iterator[Change]:
    """For a folder or a regular file."""
    wrong = []
    if host.uid(owner) not in (None, found.st_uid):
        wrong.append(f"owner {owner}")
    if host.gid(group) not in (None, found.st_gid):
        wrong.append(f"group {group}")
    if mode not in (None, stat.S_IMODE(found.st_mode)):
        wrong.append(f"mode {mode:04o} (was {stat.S_IMODE(found.st_mode):04o})")
    if wrong:
        give = host.files.make_folder if stat.S_ISDIR(found.st_mode) else host.files.set_attributes
        yield Change(f"give {path} {', '.join(wrong)}", partial(give, path, **attributes(host, owner, group, mode)))
