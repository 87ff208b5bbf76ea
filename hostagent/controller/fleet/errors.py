"""Why no job ran on a host."""

from hostagent.base.errors import Failure


class Skipped(Failure):
    """The host was left alone."""


class Unreachable(Failure):
    """No job could be started on the host."""


class NotReady(Unreachable):
    """As a host is until it has booted, with no name or no user yet. Tried again only if it is known to be booting."""


class NotAnswering(NotReady):
    """This often passes within seconds, so it is always tried again."""


class NeedsOpenssh(Unreachable):
    """Fabric cannot log in, and `ssh` can."""
