"""`--hosts @FILE`: a list of hosts, as a person, `gcloud` or `aws` writes it."""

import csv
import json
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..agent.errors import Failure
from ..agent.values import readable_bytes, show
from .toml import read_text

_OTHER_FORMATS = re.compile(r"---|\+-|RESERVATIONS\t|[A-Za-z]+:\s")
_NOT_RUNNING = ("stop", "suspend", "terminat", "shutting", "repairing")
_NAMES = ("name", "hostname", "host_name", "host")
_ADDRESSES = ("external_ip", "nat_ip", "public_ip", "internal_ip", "network_ip", "private_ip", "ip", "address")
_LARGEST = 256 << 20
_FORMATS = "Give names, one a line; gcloud's table, CSV or JSON; or aws's JSON, or its text with a --query."


@dataclass(frozen=True)
class _Instance:
    name: str | None
    # The public one first.
    addresses: list[str | None] = field(default_factory=list)
    state: str | None = None


def read_host_list(
    source: str, known: Collection[str], aliases: dict[str, set[str]] | None = None, *, unwanted: bool = False
) -> tuple[list[str], list[str]]:
    """The selectors in a file, or on standard input for `-`; and the instances left out, which are not running.

    An instance goes by its name if that is `known`, and by its address otherwise. `aliases` gains, for each name and
    address, the others of its instance. In a list of `unwanted` hosts, those that are not running count too.
    """
    label, text = ("standard input", _piped_text()) if source == "-" else (source, _file_text(source))
    aliases = {} if aliases is None else aliases
    selectors, left_out = [], []
    try:
        for instance in _instances(text):
            names = [name.strip() for name in (instance.name, *instance.addresses) if name and name.strip()]
            for name in names:
                aliases.setdefault(name, set()).update(names)
            listed = [name for name in names if name in known]
            is_stopped = (instance.state or "").lower().startswith(_NOT_RUNNING)
            if is_stopped and not (unwanted and (listed or not known)):
                left_out.append(f"{next(iter(names), 'an instance')} ({str(instance.state).lower()})")
            elif names:
                selectors.append(next(filter(None, [*listed, *instance.addresses, *names])))
    except Failure as failure:
        raise failure.at(label) from None
    except (ValueError, RecursionError, csv.Error) as error:
        raise Failure(f"{label} cannot be read: {error}.", _FORMATS) from None
    except (TypeError, KeyError, AttributeError):
        raise Failure(f"{label} is JSON, but not a list of names or instances.", _FORMATS) from None
    if not selectors:
        raise Failure(f"{label} names no running host.", "Check the command that made the list, and its filter.")
    return selectors, left_out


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


def _instances(text: str) -> Iterator[_Instance]:
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    first = lines[0].lstrip() if lines else ""
    if re.match(r"\{|\[(?![0-9a-fA-F]*:)", first):  # `[::1]:22` is a host
        yield from _from_json(json.loads(text))
    elif _OTHER_FORMATS.match(first):
        raise Failure("this is YAML, a drawn table, or all of aws's text output.", _FORMATS)
    elif (rows := _table(lines)) is not None:
        yield from map(_from_row, rows)
    else:
        words = (word for line in lines for word in re.split(r'[\s,;"]+', line.partition("#")[0]))
        # aws and jq write these for an instance that lacks the field; `gcloud --uri` ends each line in the name.
        yield from (_Instance(re.sub(r"^https://.*/", "", word)) for word in words if word not in ("None", "null"))


def _table(lines: list[str]) -> Iterable[Mapping[str, str]] | None:
    """The rows under headings of which one is a name or an address. A title may stand above them."""
    for number, line in enumerate(lines[:5]):
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator))
            headings = [re.sub(r"\W+", "_", cell.strip().lower()) for cell in cells]
            if {*_NAMES, *_ADDRESSES} & set(headings) and (number == 0 or len(headings) > 1 or "name" in headings):
                below = [row for row in lines[number + 1 :] if row != line]  # lists may have been joined
                return csv.DictReader(below, headings, restval="", delimiter=separator)
        if {*_NAMES, *_ADDRESSES} & set(line.lower().split()) and (line.isupper() or "  " in line.strip()):
            return _aligned_rows(lines[number:])
    return None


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

    return _Instance([*filled(_NAMES), None][0], filled(_ADDRESSES), [*filled(("status", "state")), None][0])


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
