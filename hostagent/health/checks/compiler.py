"""The C compiler, which builds the benchmark's core."""

import shlex
import tempfile
from pathlib import Path

from hostagent.base.errors import Failure
from hostagent.bench.storage.core.build import find_compiler
from hostagent.system import commands
from hostagent.system.distro import install_fix

from ..finding import Finding
from . import Check


class Compiler(Check):
    """Builds a shared library."""

    order = 1

    def findings(self) -> list[Finding]:
        program = shlex.split(find_compiler())
        with tempfile.TemporaryDirectory(prefix="hostagent-") as folder:
            Path(folder, "probe.c").write_text(
                "#include <pthread.h>\npthread_t probe(void) { return pthread_self(); }\n"
            )
            built = commands.run([*program, "-shared", "-fPIC", "-pthread", "probe.c"], cwd=folder, check=False)
        if not built.ok:
            raise Failure(f"{program[0]} cannot build a library: {built.tail(2)}", install_fix("compiler"))
        return [self.ok(commands.run([*program, "--version"]).stdout.partition("\n")[0] + " builds a library.")]
