"""The kinds of store. A kind's file is named after the scheme of its addresses, and a path is a `folder`."""

from dataclasses import dataclass

from hostagent.base.registry import Registry

# Of one object, in bytes.
LARGEST = 4 << 20


@dataclass(frozen=True)
class Version:
    data: bytes
    # Changes whenever the data does.
    tag: str


class Store:
    """Each method makes one try, and raises `Transient` where another may work. A key is names joined by `/`."""

    def __init__(self, address: str) -> None:
        """Refuse a bad address, and make no request."""
        self.address = address.rstrip("/")

    def read(self, key: str) -> Version | None:
        """It need give no more than LARGEST + 1 bytes."""
        raise NotImplementedError

    def write(self, key: str, data: bytes, tag: str | None) -> bool:
        """Only if it still has that tag; with None, only if it is absent.

        Where a reply was lost, the change that gives False may be this very write.
        """
        raise NotImplementedError

    def put(self, key: str, data: bytes) -> None:
        """Whatever is there."""
        raise NotImplementedError

    def delete(self, key: str) -> None:
        """A key that is absent is no error."""
        raise NotImplementedError

    def written(self, prefix: str) -> dict[str, float]:
        """Each key that starts so, and when it was last written, by the clock of `now`."""
        raise NotImplementedError

    def now(self) -> float:
        """The Unix time by the store's own clock, since those of hosts differ."""
        raise NotImplementedError

    def list(self, prefix: str) -> list[str]:
        return sorted(self.written(prefix))

    def place(self, key: str) -> str:
        """As messages name it."""
        return f"{self.address}/{key}"


STORES = Registry(Store)
