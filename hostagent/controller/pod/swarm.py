"""Spread pieces of the data among the hosts, so that every host's link carries some of it."""

from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

from hostagent.base.errors import Failure

# After this many failures a host neither gives to its peers nor, if it was the receiver, takes from them.
_PATIENCE = 3


@dataclass(frozen=True)
class Transfer:
    sender: str
    receiver: str
    piece: int


class Swarm:
    """Each host sends one piece at a time and receives one, rarest first."""

    def __init__(self, main: str, lacking: Mapping[str, set[int]]) -> None:
        self._main = main
        self._lacking = {main: set(), **{host: set(pieces) for host, pieces in lacking.items()}}
        self._pieces: set[int] = set().union(*lacking.values())
        self._active: set[Transfer] = set()
        self._connected: set[tuple[str, str]] = set()
        self._given_up: set[str] = set()
        # Why one host could not give to another.
        self.broken: dict[tuple[str, str], str] = {}

    def _usable(self, sender: str, receiver: str) -> bool:
        if sender == self._main or (sender, receiver) in self._connected:
            return (sender, receiver) not in self.broken
        return (
            (sender, receiver) not in self.broken
            and sum(pair[0] == sender for pair in self.broken) < _PATIENCE
            and sum(pair[1] == receiver for pair in self.broken) < _PATIENCE
        )

    def _rank(self, sender: str, receiver: str, copies: int) -> tuple[int, ...]:
        """Lowest first. A host with nothing cannot yet help, and a new pair of hosts costs a login."""
        lacks = len(self._lacking[receiver])
        is_new_pair = (sender, receiver) not in self._connected
        return copies * (sender == self._main), lacks < len(self._pieces), is_new_pair, copies, -lacks

    def start(self, most: int) -> list[Transfer]:
        """The transfers that can begin now."""
        started = []
        copies = {piece: sum(piece not in pieces for pieces in self._lacking.values()) for piece in self._pieces}
        for transfer in self._active:
            copies[transfer.piece] += 1
        senders = self._lacking.keys() - {transfer.sender for transfer in self._active} - self._given_up
        receivers = self._lacking.keys() - {transfer.receiver for transfer in self._active} - self._given_up
        # The main host chooses first, because only it can bring in a new piece.
        for sender in (host for host in self._lacking if host in senders):
            choices = [
                (self._rank(sender, receiver, copies[piece]), receiver, piece)
                for receiver in receivers
                if (wanted := self._lacking[receiver] - self._lacking[sender]) and self._usable(sender, receiver)
                for piece in wanted
            ]
            if choices and len(self._active) < most:
                _, receiver, piece = min(choices)
                receivers.remove(receiver)
                copies[piece] += 1
                started.append(Transfer(sender, receiver, piece))
                self._active.add(started[-1])
        return started

    def end(self, transfer: Transfer, failure: str | None) -> None:
        self._active.remove(transfer)
        if failure is None:
            self._lacking[transfer.receiver].remove(transfer.piece)
            self._connected.add((transfer.sender, transfer.receiver))
        elif transfer.sender == self._main:
            self._given_up.add(transfer.receiver)  # the last pass tries once more, and reports the cause
        else:
            self.broken[transfer.sender, transfer.receiver] = failure

    def run(self, carry: Callable[[Transfer], None], most: int) -> None:
        def attempt(transfer: Transfer) -> str | None:
            try:
                carry(transfer)
            except Failure as failure:
                return failure.cause
            return None

        pool = ThreadPoolExecutor(most)
        running: dict[Future[str | None], Transfer] = {}
        try:
            while running := running | {pool.submit(attempt, transfer): transfer for transfer in self.start(most)}:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    self.end(running.pop(future), future.result())
        finally:
            pool.shutdown(wait=False)
