"""What the `health` role needs beyond files and units."""

from hostagent.base.errors import Failure, nearest
from hostagent.base.paths import library_files, package_files
from hostagent.bench.measurement import NOISE
from hostagent.bench.storage.case import DEFAULT_SHAPES, shape_name
from hostagent.system import code_copy

from .gate import record
from .ladder import Impact
from .quick import check_names
from .remedies import REMEDIES
from .settings import CODE, FULL_UNIT, GPU_PROBES, Settings
from .stored_results import standings

FIGURES = (*(shape_name(*shape) for shape in DEFAULT_SHAPES), *GPU_PROBES)
_OF_THE_GATE = ("benchmark", "figures", "flapping", "idle", "gate", "repair")


def check_names_in(settings: Settings) -> None:
    built_in = [*check_names(), *FIGURES, NOISE, *_OF_THE_GATE]
    for key, names, known in (
        ("floor", settings.floor, FIGURES),
        ("ceiling", settings.ceiling, [NOISE]),
        ("ignore", settings.ignore, [*built_in, *settings.commands]),
        ("remedies", settings.remedies, [*check_names(), *FIGURES, "benchmark", *settings.commands]),
    ):
        for name in (name for name in names if name not in known):
            raise Failure(f"`{key}` names `{name}`, which `health` does not have.", nearest(name, known))
    for name in settings.repair:
        REMEDIES.known(name)


def remedies_that_go_down(settings: Settings) -> list[str]:
    return [name for name in settings.repair if REMEDIES.named(name).impact >= Impact.REBOOT]


def code_is_current() -> bool:
    return code_copy.is_current(CODE, package_files() | library_files())


def install_code() -> None:
    code_copy.install(CODE, package_files() | library_files())


def lacks_figures(settings: Settings) -> bool:
    """Whether a floor has no figure to judge, and no run is waiting."""
    unmeasured = settings.limits and not next(standings(settings)).newest
    return bool(unmeasured) and FULL_UNIT not in record.load().due
