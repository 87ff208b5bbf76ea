"""What a step is called."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .scope import Scope
from .templates import is_template

Step = Mapping[str, Any]
_LONGEST_SUBJECT = 60


def label(name: str, subject: str) -> str:
    subject = " ".join(subject.split())
    return f"{name} {subject if len(subject) <= _LONGEST_SUBJECT else subject[: _LONGEST_SUBJECT - 3] + '...'}".strip()


def item_suffix(item: object, number: int) -> str:
    return f" [{label('', str(item)) if isinstance(item, str | int | float) else number}]"


def rendered_id(step: Step, subject: str, scope: Scope, suffix: str) -> str:
    if "id" not in step:
        return label(step["role"], subject)
    return scope.render_text(step["id"]) if is_template(step["id"]) else step["id"] + suffix


def written_id(step: Step) -> str:
    """An id that needs no rendering."""
    return str(step.get("id") or label(step.get("role", "include"), step["subject"]))


def role_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """With each include replaced by its steps."""
    for step in steps:
        yield from role_steps(step["steps"]) if "steps" in step else [step]


def is_built_in(step: Step, role: str) -> bool:
    """As against a user's own role of that name."""
    return step.get("role") == role and not step.get("own")


def roles_in(steps: Sequence[Step]) -> set[str]:
    """Less the user's own roles that have a built-in one's name."""
    return {step["role"] for step in role_steps(steps) if not step.get("own")}
