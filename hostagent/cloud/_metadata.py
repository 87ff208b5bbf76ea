"""What the clouds' metadata servers have in common."""

from hostagent.base.errors import Failure
from hostagent.base.retry import Transient
from hostagent.base.sysfs import read_line

ADDRESS = "169.254.169.254"


class SwitchedOff(Failure):
    """The instance's settings forbid that request."""


class Unauthorised(Transient):
    """The session's token may have expired."""


def dmi(name: str) -> str:
    return read_line(f"/sys/class/dmi/id/{name}")


def ask(method: str, url: str, headers: dict[str, str], value: str | None = None) -> str | None:
    """None if there is no such entry."""
    from hostagent.base.web import Refused, request

    try:
        with request(url, headers, method=method, data=None if value is None else value.encode(), direct=True) as body:
            return body.read().decode(errors="replace")
    except Refused as refusal:
        if refusal.status == 404:
            return None
        if refusal.status == 401:
            raise Unauthorised(refusal.cause, "Check the instance's metadata options.") from None
        raise SwitchedOff(refusal.cause, "Switch that on in the instance's metadata options.") from None
