"""The `hostagent` command."""

import sys

import invoke

from ..agent.version import __version__
from ..report.terminal import Terminal
from . import namespace
from ._command import Call, fail

_FLAG_HELP = (
    "Give a flag once, with several values as a,b. "
    "`hostagent --list` shows the commands, and `hostagent --help COMMAND` their flags."
)


class _Program(invoke.Program):
    def parse_tasks(self) -> None:
        try:
            super().parse_tasks()
        except invoke.exceptions.ParseError as error:
            call = Call("--json" in (self.argv or []), False, Terminal(sys.stderr))
            if "pod.env" in (self.argv or []) and not call.as_json:
                print("false")  # its output goes to `eval`
            message = f"{error} {_FLAG_HELP}"
            raise invoke.Exit(code=fail(call, message, {})) from None

    def update_config(self, merge: bool = True) -> None:
        if self.args.config.value:  # Invoke's own --config, which names a file of another kind
            raise invoke.Exit("hostagent: --config comes after the command: hostagent provision --config FILE")
        super().update_config(merge)


def main() -> None:
    program = _Program(name="hostagent", binary="hostagent", namespace=namespace, version=__version__)
    program.run([sys.argv[0], "--write-pyc", *sys.argv[1:]])  # start-up is most of a run that changes nothing
