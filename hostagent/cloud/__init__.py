"""The clouds. Only a machine that is on one ever asks its metadata server."""

import base64
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, TypedDict
from urllib.parse import quote, unquote, urlsplit

from hostagent.base.errors import Failure
from hostagent.base.registry import Registry, name_of
from hostagent.base.retry import retry

if TYPE_CHECKING:  # TLS and HTTP are slow to import, and most runs make no request
    from hostagent.base.web import Body

_KEPT_IN_URLS = "%/:=&?~#+!$,;'@()*[]"


class Instance(TypedDict):
    provider: str
    id: str
    name: str
    type: str
    zone: str
    region: str


class Cloud:
    """Each method makes one try, and raises `Transient` where another may work."""

    # As `gs` in gs://BUCKET/NAME, and `gcp-secret` in gcp-secret:NAME.
    object_scheme: str | None = None
    secret_scheme: str | None = None
    # The most bytes that a startup script may have.
    script_limit = 16_384
    # Shell that publishes the failure in $line, for a startup script that finds no Python.
    shell_publisher = ""

    @property
    def name(self) -> str:
        return name_of(type(self))

    def is_configured(self) -> bool:
        """Whether the environment names this cloud. That counts before the hardware."""
        return False

    def is_detected(self) -> bool:
        """Whether this machine is on it, found without a request."""
        raise NotImplementedError

    def instance(self) -> Mapping[str, str] | None:
        """This machine's `id`, `name`, `type`, `zone` and `region`."""
        return None

    def settings(self, prefix: str) -> Mapping[str, str]:
        """This machine's tags or attributes. Only those whose names start with `prefix` are needed."""
        return {}

    def open_object(self, bucket: str, name: str) -> "Body":
        """Anything with `read(size)`, for a `with` block."""
        raise NotImplementedError

    def secret(self, name: str) -> bytes:
        raise NotImplementedError

    def publish(self, name: str, value: str) -> None:
        """Show a boot's `status` or `summary` to those who cannot log in."""

    def may_be_reclaimed(self) -> bool:
        """Whether the cloud could take this machine away, as it does with a spot instance."""
        return False

    def is_being_reclaimed(self) -> bool:
        return False

    def user_data(self, script: str) -> str:
        """What makes the cloud run the script at every boot."""
        return script


CLOUDS = Registry(Cloud)


_made: dict[type[Cloud], Cloud] = {}
_described: list[Instance] = []


def clouds() -> list[Cloud]:
    return [_made.setdefault(kind, kind()) for kind in CLOUDS.all()]


def this_cloud() -> Cloud | None:
    known = clouds()
    return next((each for each in known if each.is_configured()), None) or next(
        (each for each in known if each.is_detected()), None
    )


def describe_instance(tries: int = 4) -> Instance | None:
    """None off the clouds, or where asking is forbidden. No step can change the answer, so it is asked for once."""
    if not _described and (cloud := this_cloud()) and (found := retry(cloud.instance, tries, lambda _: None)):
        number, name, kind, zone, region = (found.get(key, "") for key in ("id", "name", "type", "zone", "region"))
        _described.append(Instance(provider=cloud.name, id=number, name=name, type=kind, zone=zone, region=region))
    return _described[0] if _described else None


def instance_settings(prefix: str) -> dict[str, str]:
    found = cloud.settings(prefix) if (cloud := this_cloud()) else {}
    return {name.removeprefix(prefix): value for name, value in found.items() if name.startswith(prefix)}


def object_store(url: str) -> Cloud | None:
    return next((each for each in clouds() if re.fullmatch(rf"{each.object_scheme}://[\w.-]+/.+", url)), None)


def secret_store(reference: str) -> Cloud | None:
    return next((each for each in clouds() if re.fullmatch(rf"{each.secret_scheme}:\S+", reference)), None)


def is_address(url: str) -> bool:
    return bool(re.fullmatch(r"https?://[^/\s]+(/.*)?", url) or object_store(url))


def open_url(url: str) -> "Body":
    """One try to read over HTTP, or from a bucket with the host's own identity."""
    from hostagent.base.web import request

    parts, headers = urlsplit(url), {}
    if parts.scheme not in ("http", "https"):
        if not (cloud := object_store(url)):
            raise Failure(f"no cloud has addresses like {parts.scheme}://.", "Use https://, gs:// or s3://.")
        return cloud.open_object(*url.split("/", 3)[2:])
    login, _, server = parts.netloc.rpartition("@")
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    return request(quote(parts._replace(netloc=server).geturl(), safe=_KEPT_IN_URLS), headers)
