"""bench."""

from ..report.benchmark import show_benchmark
from ._cases import NO_RESULTS, CaseFlags, list_cases, running
from ._command import FAILED, FINE, Call, command


@command(NO_RESULTS)
def bench(call: Call, flags: CaseFlags) -> int:
    """Measure storage to GPU. A comma list in a flag gives several cases."""
    from ..bench import results
    from ..bench.suite import passed, run_suite

    cases = flags.cases()
    if call.dry:
        list_cases(call, cases)
        return FINE
    output = flags.output()
    with running(call) as runner:
        document = run_suite(runner, cases)
    show_benchmark(call.terminal, document)
    if output:
        call.terminal.say(f"Saved as {results.save(document, output)}")
    call.answer(**document)
    return FINE if passed(document, every_engine="all" not in flags.axes().get("engine", ())) else FAILED
