"""Run a program whose own errors name no fix."""

from collections.abc import Sequence

from hostagent import CommandFailed, Failure, Host


def run_or_advise(host: Host, argv: Sequence[str], fix: str, timeout: float = 300) -> None:
    try:
        host.run(argv, timeout=timeout)
    except CommandFailed as failure:
        raise Failure(failure.cause, fix) from None
