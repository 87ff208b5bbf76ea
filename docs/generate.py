"""The reference pages that the code already knows. `./run docs` writes them, and a test holds them current."""

import dataclasses
import inspect
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hostagent.agent.engine.loader import RoleLoader
from hostagent.controller.config.reference import describe_all
from hostagent.health.checks import CHECKS
from hostagent.health.hardware import hardware_checks
from hostagent.tasks import _collect
from hostagent.tasks._cases import CaseFlags
from hostagent.tasks._hosts import ConfigFlags, HostFlags, SshFlags, VariableFlags
from hostagent.tasks.pod import PodFlags

# Flags that several commands take are listed once.
_SHARED = {
    "Configuration flags": dataclasses.fields(ConfigFlags),
    "Variable flags": dataclasses.fields(VariableFlags),
    "SSH flags": dataclasses.fields(SshFlags),
    "Rollout flags": [each for each in dataclasses.fields(HostFlags) if each not in dataclasses.fields(SshFlags)],
    "Pod flags": dataclasses.fields(PodFlags),
    "Case flags": dataclasses.fields(CaseFlags),
}

_PIPE = "\\|"  # inside a table's cell
_COMMANDS = """\
```sh
hostagent plan --hosts bot-01     # after `pip install .`
./run plan --hosts bot-01         # the same, in a checkout
hostagent --help plan             # its flags
```

Every command takes `--json`, and then prints [one document](json.md).
`--dry`, written before the command, shows what it would do.
`HOSTAGENT_DEBUG=1` shows a traceback in place of an error's message.

| Exit code | Meaning |
|---|---|
| 0 | Fine |
| 1 | A failure, or bad input |
| 2 | The command ran, and found a difference |

[Hosts and SSH](hosts.md) says which hosts a command reaches, and how."""

_ROLES = """\
A [step](configuration.md#steps) names a role, and gives its parameters.
`hostagent roles --name NAME` prints the same text, for your own roles too.
[Notes on roles](role-notes.md) covers the hard cases."""

_HEALTH = """\
`health` and the gate run these, with [your expectations](health.md#expectations).
A check of hardware that the host lacks is not listed in its output.
A container has no kernel log, so it has no `xid` or `io_errors`.

A counter, such as PCIe replays, is judged by its rise since an earlier check.
Only the gate remembers earlier checks, so those rules need a gate."""

_DOCTOR = """\
```sh
hostagent doctor --check compiler,o_direct --dir /nvme
```

`doctor` asks whether a host can run the benchmark. A [`check` step](roles.md#check) can require the same.
Having no GPU, no cuFile or no nvidia-fs is a warning, unless you name that check."""


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (f"| {' | '.join(cell.replace('|', _PIPE) for cell in row)} |" for row in (headings, *rows))
    return "\n".join([next(lines), "|---" * len(headings) + "|", *lines])


def _link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace(' ', '-').replace('.', '')})"


def _flag_table(helps: dict[str, str]) -> str:
    return _table(["Flag", "Meaning"], ((f"`--{name.replace('_', '-')}`", text) for name, text in helps.items()))


def _commands() -> Iterator[str]:
    namespace = _collect()  # a fresh one, since a task gives its help texts only once
    tasks = {name: namespace[name] for name in sorted(namespace.task_names, key=lambda name: ("." in name, name))}
    shared = {title: {each.name: each.metadata["help"] for each in fields} for title, fields in _SHARED.items()}
    yield _COMMANDS
    yield ", ".join(map(_link, tasks))
    for name, task in tasks.items():
        helps = {each.attr_name or each.name: each.help for each in task.get_arguments() if each.name != "json"}
        groups = [title for title, flags in shared.items() if flags.items() <= helps.items()]
        own = {flag: text for flag, text in helps.items() if not any(flag in shared[title] for title in groups)}
        yield f"## {name}"
        yield inspect.getdoc(task) or ""
        if own:
            yield _flag_table(own)
        if groups:
            yield f"{'Also takes' if own else 'Takes'}: {', '.join(map(_link, groups))}."
    for title, flags in shared.items():
        yield f"## {title}"
        yield _flag_table(flags)


def _parameter_row(parameter: dict[str, Any]) -> list[str]:
    default = "" if parameter["default"] is None else f"`{json.dumps(parameter['default'])}`"
    required = f"required, or `{parameter['or']}`" if "or" in parameter else "required"
    return [
        f"`{parameter['name']}`",
        parameter["type"],
        required if parameter["required"] else default,
        parameter["help"],
    ]


def _roles() -> Iterator[str]:
    roles = describe_all(RoleLoader())
    yield _ROLES
    yield ", ".join(_link(role["name"]) for role in roles)
    for role in roles:
        yield f"## {role['name']}"
        yield role["help"]
        yield _table(["Parameter", "Type", "Default", "Meaning"], map(_parameter_row, role["parameters"]))


def _checks() -> Iterator[str]:
    yield "A check is a quick look that changes nothing. You can [add your own](../how-to/extend.md#a-check)."
    yield "## health"
    yield _HEALTH
    rows = []
    for kind in hardware_checks().values():
        described = dict(line.split(": ", 1) for line in inspect.cleandoc(kind.__doc__ or "").splitlines())
        rows += [(f"`{name}`", described[name]) for name in kind.gives]
    yield _table(["Check", "Fails when"], rows)
    yield "## doctor"
    yield _DOCTOR
    names = sorted(CHECKS.names(), key=lambda name: CHECKS.named(name).order)
    yield _table(["Check", "What it tries"], ((f"`{name}`", CHECKS.named(name).__doc__ or "") for name in names))


def pages() -> dict[Path, str]:
    kinds: dict[str, Callable[[], Iterator[str]]] = {"commands": _commands, "roles": _roles, "checks": _checks}
    note = "<!-- Written by `./run docs`, from the code's docstrings and docs/generate.py. Edit those. -->"
    return {
        Path(__file__).parent / f"reference/{name}.md": "\n\n".join([f"# {name.title()}", note, *parts()]) + "\n"
        for name, parts in kinds.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
