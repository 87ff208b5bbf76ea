"""Planning 10,000 jobs, beside planning one, which is all start-up."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

from .pod_sync import HOSTAGENT
from .timing import interleaved, ratio, seconds_of


def _config(folder: str, values: int) -> Path:
    matrix = ", ".join(f"{name} = {list(range(values))}" for name in ("a", "b", "c", "d"))
    path = Path(folder, f"{values}.toml")
    path.write_text(f'[experiment]\nbackend = "aws-batch"\ncommand = "true"\nmatrix = {{ {matrix} }}\n')
    return path


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        plan = partial(seconds_of, HOSTAGENT, "experiment.plan", "--json", "--config")
        many, one = interleaved({str(n): partial(plan, _config(folder, n)) for n in (10, 1)}, 5).values()
    medians = f"10,000 jobs {statistics.median(many):.2f} s, 1 job {statistics.median(one):.2f} s"
    print(f"{medians}, ratio {ratio(many, one)}")


if __name__ == "__main__":
    main()
