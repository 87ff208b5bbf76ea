"""`--hosts @FILE`: a list of hosts, as a person, `gcloud` or `aws` writes it."""

import csv
import json
import re
import sys
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..agent.errors import Failure
from .toml import read_text

_OTHER_FORMATS = re.compile(r"---|\+-|RESERVATIONS\t|[A-Za-z]+:\s")
_NOT_RUNNING = ("stop", "suspend", "terminat", "shutting", "repairing")
_ADDRESSES = ("external_ip", "nat_ip", "internal_ip", "network_ip")
_FORMATS = "Give names, one a line; gcloud's table, CSV or JSON; or aws's JSON, or its text with a --query."


@dataclass(frozen=True)
class _Instance:
    name: str | None
    # The public one first.
    addresses: list[str | None] = field(default_factory=list)
    state: str | None = None


def read_host_list(source: str, known: Container[str]) -> tuple[list[str], list[str]]:
    """The selectors in a file, or on standard input for `-`; and the instances left out, which are not running.

    An instance goes by its name if that is `known`, and by its address otherwise.
    """
    label = "standard input" if source == "-" else source
    if source == "-" and sys.stdin.isatty():
        raise Failure("--hosts @- reads a pipe, and standard input is a terminal.", "Pipe the list in.")
    text = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if source == "-" else _file_text(source)
    selectors, left_out = [], []
    try:
        for instance in _instances(text):
            names = [name for name in (instance.name, *instance.addresses) if name]
            if (instance.state or "").lower().startswith(_NOT_RUNNING):
                left_out.append(f"{next(iter(names), 'an instance')} ({str(instance.state).lower()})")
            elif names:
                selectors.append(next(filter(None, [*(n for n in names if n in known), *instance.addresses, *names])))
    except Failure as failure:
        raise failure.at(label) from None
    except (ValueError, RecursionError, csv.Error) as error:
        raise Failure(f"{label} cannot be read: {error}.", _FORMATS) from None
    except (TypeError, KeyError, AttributeError):
        raise Failure(f"{label} is JSON, but not a list of names or instances.", _FORMATS) from None
    if not selectors:
        raise Failure(f"{label} names no running host.", "Check the command that made the list, and its filter.")
    return selectors, left_out


def _file_text(source: str) -> str:
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise Failure(f"--hosts @{source}: there is no such file.", "Write @FILE, or @- for a pipe.")
    return read_text(path)


def _instances(text: str) -> Iterator[_Instance]:
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    first = lines[0].lstrip() if lines else ""
    if re.match(r'\{|"[^"]*"\s*$|\[(?![0-9a-fA-F]*:)', first):  # `[::1]:22` is a host
        yield from _from_json(json.loads(text))
    elif _OTHER_FORMATS.match(first):
        raise Failure("this is YAML, a drawn table, or all of aws's text output.", _FORMATS)
    elif (rows := _table(lines)) is not None:
        yield from map(_from_row, rows)
    else:
        words = (word for line in lines for word in re.split(r"[\s,]+", line.partition("#")[0]))
        # aws writes None for an instance that lacks the field; `gcloud --uri` ends each line in the name.
        yield from (_Instance(re.sub(r"^https://.*/", "", word)) for word in words if word != "None")


def _table(lines: list[str]) -> list[dict[str, str]] | None:
    """The rows under headings of which one is `name` or an address. A title may stand above them."""
    for number, line in enumerate(lines[:5]):
        below = lines[number + 1 :]
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator))
            headings = [re.sub(r"\W+", "_", cell.strip().lower()) for cell in cells]
            if {"name", *_ADDRESSES} & set(headings) and (number == 0 or len(headings) > 1):
                return list(csv.DictReader(below, headings, restval="", delimiter=separator))
        if line.isupper() and "NAME" in line.split():
            # A cell may be empty or hold spaces, so a column is told by where its heading starts.
            starts = {word[0].lower(): word.start() for word in re.finditer(r"\S+", line)}
            spans = list(zip(starts.items(), [*list(starts.values())[1:], None], strict=True))
            return [{heading: row[start:end] for (heading, start), end in spans} for row in below]
    return None


def _from_row(row: Mapping[str, str]) -> _Instance:
    def first(column: str) -> str:
        return re.split("[,;]", row.get(column, ""))[0].strip()

    return _Instance(first("name"), [*map(first, _ADDRESSES)], first("status"))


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
        yield _Instance(str(value["name"]), [public, network.get("networkIP")], value.get("status"))
