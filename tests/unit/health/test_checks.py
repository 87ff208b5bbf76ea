import pytest

from hostagent.base.registry import use_extensions
from hostagent.health.running import examine
from hostagent.system.facts import Facts


@pytest.mark.parametrize(
    ("body", "statuses"),
    [
        ("yield self.ok('a'); yield self.warn('b')", ["ok", "warn"]),
        ("yield self.ok('a'); raise Failure('b')", ["ok", "fail"]),
        ("yield self.ok('a'); 1 / 0", ["ok", "unknown"]),
        ("yield self.ok('a'); open('/nowhere')", ["ok", "fail"]),
        ("yield self.ok('a'); import os; os._exit(1)", ["ok", "unknown"]),
        ("yield 'fine'", ["unknown"]),
        ("return self.ok('a')", ["unknown"]),
        ("return []", ["unknown"]),
    ],
)
def test_a_fault_in_a_check_is_unknown_and_no_verdict(write, body, statuses):
    code = f"from hostagent import Check, Failure\nclass Mine(Check):\n  def findings(self):\n    {body}"
    use_extensions(write("", {"checks/mine.py": code}))
    assert [finding.status for finding in examine(Facts(), ["mine"], "/")] == statuses


def test_a_check_that_cannot_be_loaded_holds_up_no_other(write):
    use_extensions(write("", {"checks/mine.py": "from hostagent import Check\nimport nothing"}))
    assert [each.status != "unknown" for each in examine(Facts(), ["memlock", "mine"], "/")] == [True, False]
