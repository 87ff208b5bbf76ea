"""`secrets` in templates: each is read when a step first uses it, and masked from then on."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from stat import S_ISLNK, S_ISREG
from typing import Any, BinaryIO

from hostagent.base.errors import Failure, Missing, failures_at
from hostagent.base.retry import retry
from hostagent.cloud import object_store, open_url, secret_store
from hostagent.system import commands
from hostagent.system.facts import Facts
from hostagent.system.files import Files

from ..host_config import HostConfig
from ..scope import host_scope
from .masking import Mask

_LARGEST = 1 << 20
_MOST_LINKS = 40
_COMMAND_SECONDS = 120


def check_reference(reference: object) -> str:
    # What was written is not shown: it may be the password itself.
    text = reference.strip() if isinstance(reference, str) else ""
    if not (
        re.fullmatch(r"file:/.+|env:\w+|vault:.+|(host-)?cmd:(?s:.+)", text) or object_store(text) or secret_store(text)
    ):
        kinds = "file:/PATH, env:NAME, cmd:COMMAND, host-cmd:COMMAND, gs://BUCKET/NAME, s3://BUCKET/NAME, "
        kinds += "gcp-secret:NAME or aws-ssm:NAME"
        raise Failure("that does not say where a secret is kept.", f"Write {kinds}; never the value itself.")
    return text


def command_failure(outcome: str, errors: str) -> str:
    """Never with its standard output, which may be the secret."""
    said = "".join(f"\n{line[:300]}" for line in errors.strip().splitlines()[-5:])
    return f"its command {outcome}{':' + said if said else '.'}"


def _output(command: str) -> bytes:
    try:
        output = commands.run(command, timeout=_COMMAND_SECONDS).stdout
    except commands.CommandFailed as failure:
        code = failure.result.code
        outcome = f"exited {code}" if code > 0 else f"was killed, or took more than {_COMMAND_SECONDS} s"
        raise Missing(command_failure(outcome, failure.result.stderr), "Try it as root on the host.") from None
    # What could not be decoded must not pass for text.
    return output.encode().replace("\ufffd".encode(), b"\xff")


def _open(path: str) -> BinaryIO:
    """Root's links are followed. A user's leads only to that user's file, since the step may show them the secret."""
    files, hop = Files(), path
    for _ in range(_MOST_LINKS):
        found, folder = files.stat(hop), os.path.realpath(os.path.dirname(hop))
        if not found or S_ISREG(found.st_mode):
            return files.open(hop)
        if not S_ISLNK(found.st_mode):
            return open(hop, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW))
        if user := os.geteuid() == 0 and (found.st_uid or os.stat(folder).st_uid):
            file = files.open(os.path.realpath(hop))
            if os.fstat(file.fileno()).st_uid == user:
                return file
            file.close()
            cause = f"{hop} is a link that user {user} could have put there, to a file that is not theirs."
            raise Failure(cause, "Remove the link, or write the real path.")
        hop = os.path.join(folder, os.readlink(hop))
    raise Failure(f"the links from {path} go round in a circle.", "Write the real path.")


def read_file(path: str) -> bytes:
    with _open(path) as file:
        return file.read(_LARGEST + 1)


class Secrets(Mapping[str, str]):
    def __init__(
        self, config: HostConfig, render: Callable[[str], str], mask: Mask, tell: Callable[[str], None]
    ) -> None:
        self._references, self._given = config.secrets, config.given_secrets
        self._values: dict[str, str] = {}
        self._tried: set[str] = set()
        self._render, self._mask, self._tell = render, mask, tell

    def __contains__(self, name: object) -> bool:
        return name in self._references

    def __iter__(self) -> Iterator[str]:
        return iter(self._references)

    def __len__(self) -> int:
        return len(self._references)

    def __getitem__(self, name: str) -> str:
        if name not in self._values:
            with failures_at(f"the secret `{name}`"):
                self._values[name] = self._read(check_reference(self._render(self._references[name])))
        self._mask.add(self._values[name])
        return self._values[name]

    def filtered(self, value: object, result: Any) -> Any:
        """What a filter made of a secret is one too."""
        return self._mask.add_part(result) if self._mask.knows(value) else result

    def files(self) -> list[str]:
        """Where the `file:` secrets are kept."""
        paths = []
        for reference in (each for each in self._references.values() if each.strip().startswith(("file:", "{"))):
            with suppress(Failure):
                kind, _, place = self._render(reference).strip().partition(":")
                paths += [place] * (kind == "file")
        return paths

    def mask_files(self) -> None:
        """A command may print such a file, although no step has used its secret."""
        used = self._mask.used
        for path in self.files():
            with suppress(Failure, OSError):
                self._mask.add(read_file(path).decode("utf-8-sig", errors="replace").strip())
        self._mask.used = used

    def mask_the_rest(self) -> None:
        """One quiet try at each secret that is not read yet. A step that needs one reads it afresh, and complains."""
        used, waiting = self._mask.used, self._references.keys() - self._values.keys() - self._tried
        self._tried |= waiting
        for name in waiting:
            with suppress(Failure, OSError):
                data = self._fetch(check_reference(self._render(self._references[name])), tries=1)
                self._mask.add(data.decode("utf-8-sig", errors="replace").strip())
        self._mask.used = used

    def _read(self, reference: str) -> str:
        if reference.startswith("vault:") and reference in self._given:
            return self._given[reference]  # a variable's value, of which even the last line end counts
        data = self._fetch(reference)
        if len(data) > _LARGEST:
            raise Failure(f"{reference} is larger than 1 MiB.", "Fetch it with a `download` step.")
        try:
            # Editors and `echo` add a line end, which is never part of a password.
            value = re.sub(r"[\r\n]\s*\Z", "", data.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise Failure(f"{reference} is not UTF-8 text.", "Store it as UTF-8, or in base64.") from None
        if "\0" in value:
            raise Failure(f"{reference} is not UTF-8 text: it holds a zero byte.", "Store it as UTF-8, or in base64.")
        if not value.strip():
            raise Failure(f"{reference} is empty.", "Store the value there.")
        if value != value.strip():
            self._tell(f"{reference} starts or ends with white space, which counts as part of the secret")
        return value

    def _fetch(self, reference: str, tries: int = 5) -> bytes:
        kind, _, place = reference.partition(":")
        if kind == "env":
            if place not in self._given:
                raise Failure(f"{place} was not set where the command was typed.", "Set it, or use another kind.")
            return self._given[place].encode(errors="surrogateescape")
        if kind in ("cmd", "vault"):
            if reference not in self._given:
                cause = "its command runs before any host is reached, so it cannot use facts or captured variables."
                raise Failure(cause, "Use the host's own variables, or host-cmd:.")
            return self._given[reference].encode(errors="surrogateescape")
        if kind == "host-cmd":
            return _output(place)
        if kind == "file":
            try:
                return read_file(place)
            except FileNotFoundError:
                raise Missing(f"the host has no file {place}.", "Put the secret there.") from None
        return retry(partial(_from_cloud, reference), tries, self._tell)


def secret_files(config: HostConfig) -> list[str]:
    """Where this machine would keep the `file:` secrets."""
    return Secrets(config, host_scope(config, facts=Facts()).render_text, Mask(), lambda _: None).files()


def _from_cloud(reference: str) -> bytes:
    if cloud := secret_store(reference):
        return cloud.secret(reference.partition(":")[2])
    with open_url(reference) as body:
        return body.read(_LARGEST + 1)
