"""Validate the environment."""

from dataclasses import asdict

from hostagent.base.errors import Failure
from hostagent.health.running import examine
from hostagent.system.facts import Facts

from . import Doctor, Session


def run(job: Doctor, session: Session) -> None:
    findings = examine(Facts(), job.checks, job.folder)
    session.attach("checks", [asdict(finding) for finding in findings])
    if failed := [finding.name for finding in findings if not finding.passes]:
        raise Failure(f"failed: {', '.join(failed)}")
