"""Graphcore's V-IPU controller, as `vipu-admin` describes it."""

import re

from hostagent.base.errors import Failure, nearest
from hostagent.controller.fleet.shell import Shell

from .network import Network, resolve


def parse_server(text: str) -> tuple[str, str | None]:
    """The host and port in the output of `vipu-admin --server-version`."""
    match = re.search(r"^\s*host:\s*(?:\[([^\]]+)\]|([^\s:]+))(?::([0-9]+))?\s*$", text, re.MULTILINE | re.IGNORECASE)
    if not match:
        raise Failure("`vipu-admin --server-version` printed no `host:` line.", "Check that it reaches its server.")
    return match[1] or match[2], match[3]


def parse_partitions(text: str) -> dict[str, str]:
    """Each partition's state. The columns of `vipu-admin list partitions` vary, so they are found by their heading."""
    rows = [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if "|" in line]
    for number, row in enumerate(rows):
        if "partition" in (headings := [cell.lower() for cell in row]):
            records = [dict(zip(headings, cells, strict=False)) for cells in rows[number + 1 :]]
            return {it["partition"]: it.get("state", "") for it in records if it.get("partition", "").strip("-=+ ")}
    if rows:
        raise Failure("`vipu-admin list partitions` printed a table with no `Partition` column.", "Check its version.")
    return {}


def _ask(main: Shell, arguments: str) -> str:
    done = main.run(f"vipu-admin {arguments}", timeout=60)
    if done.code == 127:
        raise Failure(f"vipu-admin is not installed on {main.name}.", "Add it to PATH, or leave out the partition.")
    if done.code:
        raise Failure(f"`vipu-admin {arguments}` failed: {done.complaint()}", "Check that it reaches its server.")
    return done.text


def variables(main: Shell, partition: str, network: Network, notes: list[str]) -> dict[str, str]:
    host, port = parse_server(_ask(main, "--server-version"))
    partitions = parse_partitions(_ask(main, "list partitions"))
    if partition not in partitions:
        raise Failure(f"there is no partition `{partition}`.", nearest(partition, partitions))
    (addresses,) = resolve(main, [host])
    if not addresses:
        raise Failure(f"the V-IPU server {host} does not resolve.", "Add it to DNS or /etc/hosts.")
    if (state := partitions[partition]).upper() not in ("", "ACTIVE"):
        notes.append(f"the partition {partition} is {state}.")
    on_main = addresses[0].is_loopback or addresses[0].is_unspecified
    return {
        "VIPU_PARTITION_NAME": partition,
        "IPUOF_VIPU_API_PARTITION_ID": partition,
        "IPUOF_VIPU_API_HOST": host,
        **({"IPUOF_VIPU_API_PORT": port} if port else {}),
        "VIPU_SERVER_IP": str(network.interface.address.ip if on_main else addresses[0]),
    }
