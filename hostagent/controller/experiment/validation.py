"""Tables that could run, and whose report would then mislead.

`plan` and `run` refuse them. The other commands do not, so that whatever has run can be stopped and cleaned up.
"""

from hostagent.base.errors import Failure
from hostagent.base.values import parameters

from .jobs import digest, placement
from .spec import Machine, Spec, variable

_SET_BY_THE_SHELL = (
    *("BASH", "BASHPID", "EPOCHREALTIME", "EPOCHSECONDS", "IFS", "LINENO", "OLDPWD", "OPTERR", "OPTIND"),
    *("PPID", "PWD", "RANDOM", "SECONDS", "SHLVL", "SRANDOM", "_"),
)


def refuse_misleading(spec: Spec) -> None:
    if spec.backend == "aws-batch" and "INSTANCE_TYPE" in map(variable, spec.matrix):
        fix = 'Move it to `machines`, as in machines = [{ instance_type = "m6i.xlarge" }].'
        raise Failure("`instance_type` in the matrix would not choose the instance.", fix)
    row_keys = {key: None for machine in spec.machines for key in machine.row}
    known = {variable(key): key for key in parameters(Machine) if key != "row"}
    for key in row_keys:
        if (meant := known.get(variable(key), key)) != key:
            raise Failure(f"`{key}` in `machines` would only set a variable.", f"Write `{meant}`.")
    for name in (*spec.env, *map(variable, [*spec.matrix, *row_keys])) if isinstance(spec.command, str) else ():
        if name in _SET_BY_THE_SHELL:
            raise Failure(f"the shell sets {name} itself, so the job would not get its value.", "Give it another name.")
    numbers: dict[str, int] = {}
    for number, machine in enumerate(spec.machines, 1):
        if (first := numbers.setdefault(digest(placement(machine), 16), number)) != number:
            cause = f"machine row {number} differs from row {first} only in its price, so they are the same jobs."
            raise Failure(cause, "Remove one, or give each a `label`.")
