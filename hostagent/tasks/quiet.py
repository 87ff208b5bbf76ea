"""quiet."""

from dataclasses import dataclass

from hostagent.quiet import HELP

from ._command import Call, command, flag


@dataclass(frozen=True)
class QuietFlags:
    run: str | None = flag(HELP["run"])
    cpus: str | None = flag(HELP["cpus"])
    out: str | None = flag(HELP["out"])


@command()
def quiet(call: Call, flags: QuietFlags) -> int:
    """Run your benchmark on CPUs of its own. Exits with its code, or with 2 if it was disturbed."""
    from hostagent.quiet.command import run_quietly

    code = run_quietly(flags.run, flags.cpus, flags.out, as_json=call.as_json, dry=call.dry)
    if call.dry:
        call.answer()
    return code
