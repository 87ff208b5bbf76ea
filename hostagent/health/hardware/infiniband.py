"""InfiniBand and RoCE ports."""

from collections.abc import Iterator
from pathlib import Path

from hostagent.base.sysfs import read_line

from ..finding import Finding
from . import Hardware, count_in, or_fine

_ADAPTERS, _HOUR, _MOST_SYMBOL_ERRORS = Path("/sys/class/infiniband"), 3600, 120
_NAME, _FIX = "infiniband_links", "Reseat or change the cable, then run `hostagent resume --mended`."


_RATE_FIX = "Reseat or change the cable. If that rate is meant, give it as `expect.infiniband_rate`."


class Infiniband(Hardware):
    """infiniband_links: An InfiniBand or RoCE port is down or slow, or in an hour fell or had over 120 errors."""

    gives = (_NAME,)

    def findings(self) -> list[Finding]:
        ports = [port for port in sorted(_ADAPTERS.glob("*/ports/*")) if not self._manages_nvlink(port.parents[1])]
        active = list(filter(_is_active, ports))
        infiniband = [port for port in active if _is_infiniband(port)]
        self.found["infiniband"] = len(infiniband)
        self.found["infiniband_rate"] = {_name(port): _rate(port) for port in infiniband if _rate(port)}
        faults = [fault for port in ports for fault in self._faults(port)]
        faults += [fault for port in active for fault in self._slowness(port, active)]
        return or_fine(faults, _NAME, f"{len(active)} of {len(ports)} ports are active") if ports else []

    def _manages_nvlink(self, adapter: Path) -> bool:
        """A B200 host reaches its NVSwitches through such adapters. Reading this is slow, so it is kept."""
        key = f"{adapter.name} manages NVLink"
        if key not in self.memory:
            self.memory[key] = "SW_MNG" in read_line(adapter / "device/vpd")
        return bool(self.memory[key])

    def _faults(self, port: Path) -> Iterator[Finding]:
        name, downs = _name(port), count_in(port / "counters/link_downed")
        fell = self.rise(f"{name} downs", downs, _HOUR)
        errors = self.rise(f"{name} errors", count_in(port / "counters/symbol_error"), _HOUR)
        if not _is_active(port):
            had_carrier = any(map(count_in, port.parents[1].glob("device/net/*/carrier_up_count")))
            if downs or had_carrier or self.memory.get(f"{name} was up"):  # or it was never cabled
                yield Finding(_NAME, "fail", f"{name} is down", _FIX)
            return
        self.memory[f"{name} was up"] = True
        if fell:
            yield Finding(_NAME, "fail", f"{name} has gone down within the last hour", _FIX)
        elif errors > _MOST_SYMBOL_ERRORS:
            yield Finding(_NAME, "fail", f"{name} has had {errors:.0f} symbol errors within an hour", _FIX)

    def _slowness(self, port: Path, active: list[Path]) -> Iterator[Finding]:
        name, rate = _name(port), _rate(port)
        best = self.memory[f"{name} rate"] = max(rate, self.memory.get(f"{name} rate", 0))
        twins = [_rate(other) for other in active if other != port and _kind(other) == _kind(port)]
        faster = [each for each in twins if each > rate]
        if rate and rate < best:
            yield Finding(_NAME, "fail", f"{name} runs at {rate} Gb/s, and ran at {best}", _FIX)
        elif rate and faster and rate not in twins and "infiniband_rate" not in self.expect:
            # Beside one faster port, this one may belong to another network.
            detail = f"{name} runs at {rate} Gb/s, and its twins at {min(faster)}"
            yield Finding(_NAME, "fail" if len(faster) > 1 else "warn", detail, _RATE_FIX)


def _name(port: Path) -> str:
    return f"{port.parts[-3]} port {port.name}"


def _is_active(port: Path) -> bool:
    return read_line(port / "state").startswith("4:")


def _is_infiniband(port: Path) -> bool:
    return read_line(port / "link_layer") == "InfiniBand"


def _kind(port: Path) -> tuple[str, bool]:
    return read_line(port.parents[1] / "board_id"), _is_infiniband(port)


def _rate(port: Path) -> int:
    """In Gb/s, from text such as `400 Gb/sec (4X NDR)`."""
    return int(float(read_line(port / "rate").partition(" ")[0] or 0))
