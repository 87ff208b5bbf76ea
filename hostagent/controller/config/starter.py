"""The file that `init` writes."""

from .steps import preset_path

_HOSTS = """\
# The machines that `hostagent provision` reaches over SSH. Use --local for this one.
[hosts]
# "bot-[01:04]" = { user = "admin" }
"""
_PLAIN = """\
# `hostagent roles` lists the roles, and `hostagent roles --name file` documents one.
[vars]
work_dir = "/srv/work"

[[step]]
role = "packages"
install = ["git", "rsync"]

[[step]]
role = "user"
name = "builder"

[[step]]
role = "directory"
path = "{{ vars.work_dir }}"
owner = "builder"
mode = "0755"
"""


def starter_text(preset: str | None) -> str:
    """A preset is copied whole, so that its steps can be read and edited."""
    return f"{preset_path(preset).read_text(encoding='utf-8') if preset else _PLAIN}\n{_HOSTS}"
