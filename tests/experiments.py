"""Drive an experiment in a folder, and what every back end must pass."""

import csv
import json
import textwrap
import time
from pathlib import Path

from kit import cli

ODD = """it's a "$HOME" `id` \\ {{ x }}; *"""
# Fails at size 2 until `mended` exists. Each start is counted in `started`.
SCRIPT = """
echo "$SIZE" >>"$WORK/started"; echo "working on $SIZE"
[ "$SIZE" != 2 ] || [ -e "$WORK/mended" ] || { echo "out of luck" >&2; exit 3; }
python3 -c 'import json, os; print(json.dumps({"speed": 10 * int(os.environ["SIZE"]), "note": os.environ["NOTE"]}))' >"$HOSTAGENT_RESULT"
"""


class Lab:
    def __init__(self, folder, start=cli.start, env=None):
        self.folder, self._start, self.env = Path(folder), start, env

    def write(self, text, command=SCRIPT, work=None):
        variables = f"env = {{ NOTE = {json.dumps(ODD)}, WORK = {json.dumps(str(work or self.folder))} }}"
        head = f'[experiment]\nname = "trial"\ncommand = {json.dumps(command)}\n{variables}\n'
        (self.folder / "hostagent.toml").write_text(head + textwrap.dedent(text))
        return self

    def start(self, verb, *arguments):
        return self._start(f"experiment.{verb}", "--json", *arguments, cwd=self.folder, env=self.env)

    def run(self, verb, *arguments, code=0):
        return cli.finish(self.start(verb, *arguments), code, timeout=150)

    def __call__(self, verb, *arguments, code=0):
        return self.run(verb, *arguments, code=code).json

    def wait_for(self, **counts):
        deadline = time.monotonic() + 90
        while (seen := self("status", code=None).get("counts")) != counts:
            assert time.monotonic() < deadline, seen
            time.sleep(0.2)

    @property
    def journal(self):
        return self.folder / ".hostagent/experiments/trial/jobs.jsonl"

    def forget_answers(self):
        """As if the command had died after the back end took the jobs, and before that was saved."""
        lines = self.journal.read_text().splitlines(keepends=True)
        self.journal.write_text("".join(line for line in lines if '"submitting"' in line) + '{"job": "cut sh')

    def check_life(self, *, started, mend, flags=()):
        """With matrix = { size = [1, 2, 3] }. `started()` gives the text of the file `started`."""
        first = self("run", *flags, code=1)
        assert [(job["status"], job["exit_code"]) for job in first["jobs"]] == [
            ("succeeded", 0),
            ("failed", 3),
            ("succeeded", 0),
        ]
        (log,) = self("logs", "--failed")["jobs"]
        assert log["log"].splitlines() == ["working on 2", "out of luck"]
        self.forget_answers()
        assert self("run", *flags, code=1)["counts"] == {"succeeded": 2, "failed": 1}
        assert sorted(started().split()) == ["1", "2", "3"]
        mend()
        assert [job["attempt"] for job in self("run", "--retry-failed", *flags)["jobs"]] == [1, 2, 1]
        assert sorted(started().split()) == ["1", "2", "2", "3"]
        assert self("cleanup")["removed"]
        assert self("cleanup")["removed"] == []
        with open(self.folder / self("report")["csv"], newline="") as file:
            rows = [(row["size"], row["speed"], row["note"], row["job_status"]) for row in csv.DictReader(file)]
        assert rows == [(str(size), str(10 * size), ODD, "succeeded") for size in (1, 2, 3)]
        assert len(self("logs")["jobs"]) == 3
