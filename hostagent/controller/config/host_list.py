"""`--hosts @FILE`: a list of hosts, as a person, `gcloud` or `aws` writes it."""

import csv
import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.toml import read_text
from hostagent.base.values import readable_bytes, show

from .inventory import Inventory

_OTHER_FORMATS = re.compile(r"---|\+-|RESERVATIONS\t|[A-Za-z]+:\s")
_NOT_RUNNING = ("stop", "suspend", "terminat", "shutting", "repairing")
_NAMES = ("name", "hostname", "host_name", "host")
# Each of these may also be a host's name.
_DOUBTFUL_NAMES = ("server", "server_name", "machine", "node", "node_name", "instance", "instance_name", "fqdn")
_ADDRESSES = (
    *("external_ip", "nat_ip", "public_ip", "public_ip_address", "public_ipv4_address", "internal_ip", "network_ip"),
    *("private_ip", "private_ip_address", "private_ipv4_address", "ip", "ip_address", "address"),
)
_STATES = ("status", "state", "instance_state", "power_state")
_LARGEST, _LARGEST_TEXT, _MOST_ENTRIES = 256 << 20, 16 << 20, 200_000
_BULLET = re.compile(r"^\s*(?:[-*+\u2022\u2013]|[0-9]{1,5}[.)])\s+")
# A semicolon that only parts two hosts has no space before it, or has one on each side.
_COMMENT = re.compile(r"#|\s;(?=\S)")
_MPI_SETTING = re.compile(r"\b(?:max[-_])?slots\s*=\s*[0-9]+")
_SELECTOR = re.compile(r"!?(?:\*?[.-]?\w|\[[0-9a-fA-F]*:|::)[\w.@$\\:%*?\[\]!+/-]*")
_FORMATS = "Give names, one a line; gcloud's table, CSV or JSON; or aws's JSON, or its text with a --query."


@dataclass(frozen=True)
class _Instance:
    name: str | None
    # The public one first.
    addresses: list[str | None] = field(default_factory=list)
    state: str | None = None
    user: str | None = None
    port: str | None = None

    def login(self, address: str) -> dict[str, str]:
        """The columns that can count for this address."""
        has_port = address.count(":") == 1 or "]:" in address
        user = self.user if "@" not in address and re.fullmatch(r"\w[\w.@$\\-]*", self.user or "") else None
        port = self.port if not has_port and re.fullmatch("[0-9]{1,5}", self.port or "") else None
        return {column: value for column, value in (("user", user), ("port", port)) if value}


def _destination(address: str, user: str | None = None, port: str | None = None) -> str:
    if port:
        address = f"[{address}]:{port}" if address.count(":") > 1 else f"{address}:{port}"
    return f"{user}@{address}" if user else address


def read_host_list(
    source: str, inventory: Inventory, aliases: dict[str, set[str]], *, unwanted: bool = False
) -> tuple[list[str], list[str]]:
    """The selectors in a file, or on standard input for `-`; and warnings of what was left out.

    An instance goes by its name if the inventory has that, and by its address otherwise. `aliases` gains, for each name
    and address, the others of its instance. In a list of `unwanted` hosts, those that are not running count too.
    """
    label, text = ("standard input", _piped_text()) if source == "-" else (source, _file_text(source))
    known, groups = inventory.hosts, {"all", *inventory.groups} - set(inventory.hosts) if inventory.hosts else set()
    selectors, left_out, ignored = [], [], set()
    try:
        for count, instance in enumerate(_instances(text, known, groups), 1):
            _check_length(count)
            names = [name.strip() for name in (instance.name, *instance.addresses) if name and name.strip()]
            for name in names:
                aliases.setdefault(name, set()).update(names)
            listed = [name for name in names if name in known]
            is_stopped = (instance.state or "").lower().startswith(_NOT_RUNNING)
            if is_stopped and not (unwanted and (listed or not known)):
                left_out.append(f"{next(iter(names), 'an instance')} ({str(instance.state).lower()})")
            elif names:
                selector = next(filter(None, [*listed, *instance.addresses, *names]))
                _check_selector(selector, known, text)
                login = {} if known or unwanted else instance.login(selector)
                ignored |= {f"`{it}`" for it in ("user", "port") if getattr(instance, it) and it not in login}
                selectors.append(_destination(selector, **login))
    except Failure as failure:
        raise failure.at(label) from None
    except (ValueError, RecursionError, csv.Error) as error:
        raise Failure(f"{label} cannot be read: {error}.", _FORMATS) from None
    except (TypeError, KeyError, AttributeError):
        raise Failure(f"{label} is JSON, but not a list of names or instances.", _FORMATS) from None
    if not selectors:
        raise Failure(f"{label} names no running host.", "Check the command that made the list, and its filter.")
    warnings = [f"left out, as not running: {', '.join(left_out)}"] if left_out else []
    if ignored:
        why = "[hosts] says how to log in" if known else "they are not valid, or the address has its own"
        warnings.append(f"{label}: cells under {' and '.join(sorted(ignored))} are ignored, because {why}.")
    return selectors, [] if unwanted else warnings


def _check_length(entries: int) -> None:
    if entries > _MOST_ENTRIES:
        raise Failure(f"the list has more than {_MOST_ENTRIES:,} entries.", "Print only the hosts' names.")


def _check_selector(word: str, known: Collection[str], text: str) -> None:
    """A mark in the text must not become a glob: `*bot-1*` and `bot-1*` would choose bot-10 as well."""
    core = word.strip().strip("*?")
    if word not in known and (core in known or "**" in word or not _SELECTOR.fullmatch(word.strip())):
        fix = "Give one host a line, with no other marks. A glob around a whole name goes in --hosts."
        raise Failure(f"line {_line_of(word, text)} has {show(word)}, which is not a host.", fix)


def _line_of(part: str, text: str) -> int:
    return next((number for number, line in enumerate(text.splitlines(), 1) if part in line.partition("#")[0]), 1)


def _refuse_group_as_label(lines: list[str], groups: Collection[str], text: str) -> None:
    """A group's name above bullets, or in a column beside hosts, describes those hosts. It must not choose others."""
    has_bullets = any(map(_BULLET.match, lines))
    for line in lines if groups and len(lines) > 1 else ():
        words = _words(line)
        is_label = (has_bullets and not _BULLET.match(line)) or not all(word in groups for word in words)
        if is_label and (group := next((word for word in words if word in groups), None)):
            cause = f"line {_line_of(line.partition('#')[0], text)} has the group `{group}` as a label of its hosts."
            raise Failure(cause, "Take it out. To choose the whole group, give it a line like the hosts' own.")


def _words(line: str) -> list[str]:
    return re.findall(r'[^\s,;"]+', _MPI_SETTING.sub("", _BULLET.sub("", _COMMENT.split(line)[0])))


def _piped_text() -> str:
    if sys.stdin.isatty():
        raise Failure("--hosts @- reads a pipe, and standard input is a terminal.", "Pipe the list in.")
    if len(data := sys.stdin.buffer.read(_LARGEST + 1)) > _LARGEST:
        raise Failure(f"standard input holds more than {readable_bytes(_LARGEST)}.", "Print only the hosts' names.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Failure("standard input is not UTF-8 text.", "Convert the list to UTF-8.") from None


def _file_text(source: str) -> str:
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise Failure(f"--hosts @{source}: there is no such file.", "Write @FILE, or @- for a pipe.")
    return read_text(path)


def _instances(text: str, known: Collection[str], groups: Collection[str]) -> Iterator[_Instance]:
    first = next((line[1] for line in re.finditer(r"^[ \t]*([^#;\s].*)", text, re.MULTILINE)), "").strip()
    if re.fullmatch(r"\[(?![0-9a-fA-F]*:[0-9a-fA-F:]*\])[\w:-]+\]", first):
        raise Failure(f"`{first}` starts an Ansible inventory.", "Give it as a file: --hosts @FILE.")
    if re.match(r"\{|\[(?![0-9a-fA-F]*:)", first):  # `[::1]:22` is a host
        yield from _from_json(json.loads(text))
        return
    if _OTHER_FORMATS.match(first):
        raise Failure("this is YAML, a drawn table, or all of aws's text output.", _FORMATS)
    _check_length(text.count("\n") if len(text) <= _LARGEST_TEXT else len(text))
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    if (rows := _table(lines, known)) is not None:
        yield from map(_from_row, rows)
        return
    lines = [line for line in lines if not line.lstrip().startswith(";")]  # a comment, as in an INI file
    _refuse_other_table(lines, {*known, *groups})
    _refuse_group_as_label(lines, groups, text)
    words = (word for line in lines for word in _words(line))
    # aws and jq write these for an instance that lacks the field; `gcloud --uri` ends each line in the name.
    yield from (_Instance(re.sub(r"^https://.*/", "", word)) for word in words if word not in ("None", "null"))


def _table(lines: list[str], known: Collection[str]) -> Iterable[Mapping[str, str]] | None:
    """The rows under headings of which one is a name or an address. A title may stand above them."""
    for number, line in enumerate(lines[:5]):
        if re.match(r"\s*;[^;]*$", line):
            continue
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator))
            headings = [re.sub(r"\W+", "_", cell.strip().lower()) for cell in cells]
            titled = {
                h for h, cell in zip(headings, cells, strict=True) if cell.strip()[:1].isupper() and cell not in known
            }
            sure = {*_NAMES, *_ADDRESSES} & set(headings) or (len(lines) > 1 and titled.intersection(_DOUBTFUL_NAMES))
            if sure and (number == 0 or len(headings) > 1 or "name" in headings):
                below = [row for row in lines[number + 1 :] if row != line]  # lists may have been joined
                return csv.DictReader(below, headings, restval="", delimiter=separator)
        if {*_NAMES, *_ADDRESSES} & set(line.lower().split()) and (line.isupper() or "  " in line.strip()):
            return _aligned_rows(lines[number:])
    return None


def _refuse_other_table(lines: list[str], known: Collection[str]) -> None:
    """Several words with no digit, of which one reads like a heading, above other lines."""
    words = _words(lines[0]) if len(lines) > 1 and not re.search("[0-9.]", lines[0]) else []
    is_heading = any(word.istitle() or word.lower() in (*_DOUBTFUL_NAMES, *_NAMES, *_ADDRESSES) for word in words)
    if len(words) > 1 and is_heading and not any(word in known for word in words):
        cause = f"its first line, {show(lines[0])}, looks like headings, and none names the hosts."
        raise Failure(cause, "Call that column `name` or `address`, and part the columns with commas.")


def _aligned_rows(lines: list[str]) -> Iterator[dict[str, str]]:
    """A cell may be empty or hold spaces, so a column is told by where its heading starts."""
    headings = lines[0].lower().split()
    for line in lines:
        if line.lower().split() == headings:
            starts = [word.start() for word in re.finditer(r"\S+", line)]
            continue
        cells = [line[start:end] for start, end in zip([0, *starts[1:]], [*starts[1:], None], strict=True)]
        if any(re.match(r"\S\S", line[start - 1 :]) for start in starts[1:]):  # a word was cut, as after awk
            cells = line.split()
        if len(cells) != len(headings):
            raise Failure(f"the row {show(line)} does not line up with its headings.", _FORMATS)
        yield dict(zip(headings, cells, strict=True))


def _from_row(row: Mapping[str, str]) -> _Instance:
    def filled(columns: Iterable[str]) -> list[str | None]:
        return [cell for column in columns if (cell := re.split("[,;]", row.get(column, ""))[0].strip())]

    def first(*columns: str) -> str | None:
        return [*filled(columns), None][0]

    login = first("user", "username", "ssh_user"), first("port", "ssh_port")
    return _Instance(first(*_NAMES, *_DOUBTFUL_NAMES), filled(_ADDRESSES), first(*_STATES), *login)


def _from_json(value: Any) -> Iterator[_Instance]:
    if isinstance(value, list):
        for item in value:
            yield from _from_json(item)
    elif isinstance(value, str | None):
        yield _Instance(value)
    elif "Reservations" in value or "Instances" in value:
        yield from _from_json(value.get("Reservations", value.get("Instances")))
    elif "InstanceId" in value:
        tags = {tag["Key"]: tag["Value"] for tag in value.get("Tags") or ()}
        addresses = [value.get("PublicIpAddress"), value.get("PrivateIpAddress")]
        yield _Instance(tags.get("Name", value["InstanceId"]), addresses, value.get("State", {}).get("Name"))
    else:
        network = (value.get("networkInterfaces") or [{}])[0]
        public = (network.get("accessConfigs") or [{}])[0].get("natIP")
        yield _Instance(value["name"], [public, network.get("networkIP")], value.get("status"))
