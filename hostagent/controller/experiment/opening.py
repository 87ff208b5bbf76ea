"""From a configuration file and what earlier runs stored, to an experiment."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hostagent.base.errors import Failure
from hostagent.base.toml import table
from hostagent.controller.config.load import read_inventory
from hostagent.controller.config.steps import file_label
from hostagent.controller.fleet.options import Options
from hostagent.controller.fleet.shell import Shells

from .experiment import Experiment, revised
from .scripts import with_scripts
from .spec import read_name
from .state import State
from .validation import refuse_misleading


@contextlib.contextmanager
def open_experiment(
    path: Path,
    document: Mapping[str, Any],
    folder: Path,
    flags: Mapping[str, Any] | None,
    options: Options,
    tell: Callable[[str], None],
    must_have_run: bool = True,
) -> Iterator[Experiment]:
    """With `flags`, as the file and they say. Without, as it was last run from `folder`."""
    if "experiment" not in document:
        raise Failure(f"{file_label(path)} has no [experiment].", "`hostagent init --preset which-machine` writes one.")
    written = dict(table(document["experiment"], "[experiment]"))
    state = State(folder / ".hostagent/experiments" / read_name(written))
    if not (saved := state.load()) and not flags and must_have_run:
        raise Failure(f"{state.folder.name} has not been run from {folder}.", "Start it with experiment.run.")
    if flags:
        given = {key: value for key, value in flags.items() if value is not None}
        if image := given.pop("image", None):
            given["aws"] = table(written.get("aws", {}), "[experiment.aws]") | {"image": image}
        saved = with_scripts(revised(saved, written, given), folder)
    saved = (saved or {"experiment": written}) | {"config_folder": str(folder)}
    if options.ssh_config:
        saved["ssh_config"] = "none" if options.ssh_config == "none" else os.path.abspath(options.ssh_config)
    with Shells(replace(options, ssh_config=saved.get("ssh_config"))) as shells:
        experiment = Experiment(state, saved, read_inventory(path, document), shells, tell)
        if flags:
            refuse_misleading(experiment.spec)
        yield experiment
