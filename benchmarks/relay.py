"""A TCP relay on loopback that delays each direction."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator


def _in_background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _forward(source: socket.socket, sink: socket.socket, delay: float) -> None:
    on_the_wire: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver() -> None:
        with contextlib.suppress(OSError):
            for due, data in iter(on_the_wire.get, (0, b"")):
                time.sleep(max(due - time.monotonic(), 0))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _in_background(deliver)
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            on_the_wire.put((time.monotonic() + delay, data))
    on_the_wire.put((0, b""))


@contextlib.contextmanager
def relay(target: tuple[str, int], round_trip: float) -> Iterator[int]:
    """Gives the port to use, on the target's own address."""

    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(target)
                _in_background(_forward, near, far, round_trip / 2)
                _in_background(_forward, far, near, round_trip / 2)

    with socket.create_server((target[0], 0)) as listener:
        _in_background(accept)
        yield listener.getsockname()[1]
