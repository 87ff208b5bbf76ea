"""What a `tree` of 10,000 unchanged files adds to a whole command. Needs root, to boot a host."""

import random
import statistics
from functools import partial
from pathlib import Path

from hostagent.controller.fleet.throwaway.host import PORT, ThrowawayHost
from hostagent.controller.fleet.throwaway.image import base_image

from .converged import provision
from .timing import interleaved, seconds_of

_FILES, _ROUNDS = 10_000, 7
_OTHER_STEP = '[[step]]\nrole = "directory"\npath = "/srv"\n'


def _configuration(folder: Path, size: int) -> Path:
    for number in range(_FILES):
        (path := folder / f"{size}/{number // 1000}/{number // 50}/{number}").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(random.randbytes(size))
    tree = f'[[step]]\nrole = "tree"\npath = "/srv/{size}"\nsource = "{size}"\ndelete = true\n'
    (config := folder / f"{size}.toml").write_text(_OTHER_STEP + tree)
    return config


def main() -> None:
    with ThrowawayHost(base_image("bookworm")) as host:
        (plain := host.folder / "plain.toml").write_text(_OTHER_STEP)
        without = partial(seconds_of, *provision(host, PORT, plain))
        without()
        for size in 1024, 10 * 1024:
            run = partial(seconds_of, *provision(host, PORT, _configuration(host.folder, size)))
            first = run()
            ours, floor = map(statistics.median, interleaved({"tree": run, "without": without}, _ROUNDS).values())
            (host.folder / f"{size}/0/0/0").write_text("edited")
            print(
                f"{_FILES:,} files of {size // 1024} KiB: unchanged adds {ours - floor:.2f} s to {floor:.2f} s; "
                f"the first copy takes {first:.1f} s, and one edited file {run():.1f} s"
            )


if __name__ == "__main__":
    main()
