import re

import pytest

from hostagent import Failure
from hostagent.base.toml import parse_toml
from hostagent.controller.experiment.backend import Attempt
from hostagent.controller.experiment.backends.slurm import _as_seen
from hostagent.controller.experiment.experiment import revised
from hostagent.controller.experiment.jobs import plan_jobs
from hostagent.controller.experiment.results import parse_result
from hostagent.controller.experiment.spec import Spec
from hostagent.controller.experiment.validation import refuse_misleading


def test_rows_are_crossed_with_the_matrix_under_names_that_last():
    def names(**more):
        written = {
            "command": "true",
            "machines": [{"instance_type": "a.b"}, {"instance_type": "a-b"}],
            "matrix": {"x": ["é " * 90, "É " * 90]},
        }
        return [job.name for job in plan_jobs(Spec.read(written | more))]

    assert len(set(names())) == 4 and all(re.fullmatch(r"[A-Za-z0-9_-]{1,105}", name) for name in names())
    assert set(names()) < set(names(matrix={"x": [0, "é " * 90, "É " * 90]}))
    assert not set(names()) & set(names(command="false"))


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"matrix": {}}, "matrix is empty"),
        ({"matrix": {"a": []}}, "`a` is empty"),
        ({"matrix": {"a": 4}}, "not a list"),
        ({"matrix": {"a": [1, "1"]}}, "twice"),
        ({"matrix": {"a": [[1]]}}, "A variable takes"),
        ({"matrix": {"a b": [1]}}, "cannot be a variable's name"),
        ({"matrix": {"path": ["x"]}}, "would replace the variable PATH"),
        ({"matrix": {"a": [1]}, "env": {"A": 2}}, "A is set twice"),
        ({"matrix": {f"a{n}": list(range(100)) for n in range(9)}}, "the limit is 100,000"),
        ({"machines": [{"a": 1, "b": 2}, {"a": True, "b": 2}, {"b": 2, "a": 1}]}, "row 3 repeats an earlier row"),
        ({"machines": []}, "`machines` is empty"),
        ({"machines": [{"processor": "gpus"}]}, "Did you mean `gpu`"),
        ({"resources": {"memory": 15000}}, 'such as "15000M"'),
        ({"backend": "slurn"}, "Did you mean `slurm`"),
        ({"name": "../x"}, "letters, digits"),
        ({"command": []}, "no usable `command`"),
        ({"matrx": {}}, "Did you mean `matrix`"),
    ],
)
def test_bad_input_names_its_cause(written, message):
    with pytest.raises(Failure, match=re.escape(message)):
        Spec.read({"command": "true"} | written)


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        (b'\xef\xbb\xbfa, b\r\n1.5, "x, y"\r\n\r\na,b\r\n007,\r\n', [{"a": 1.5, "b": "x, y"}, {"a": "007", "b": None}]),
        (b"a;b\nx, y ;.5", [{"a": "x, y", "b": 0.5}]),
        (b"a\tb\n\t2", [{"a": None, "b": 2}]),
        (b",a\n0,-1e3\n", [{"column_1": 0, "a": -1000.0}]),
        (b'{"a": {"b": 1}, "c": [1], "d": NaN}\n{"a": 2}', [{"a.b": 1, "c": "[1]", "d": "NaN"}, {"a": 2}]),
        (b' [{"a": 1}, {"a": 2}]', [{"a": 1}, {"a": 2}]),
    ],
)
def test_results_as_jobs_write_them(data, rows):
    assert parse_result(data) == rows


@pytest.mark.parametrize(
    "data",
    [b"", b"done", b"Title,,\na,b,c\n1,2,3", b"1,2\n3,4", b"a,a\n1,2", b'{"a": ', b"[1]", b"a\n\xff", b'a\n"open'],
)
def test_a_result_that_cannot_be_read_says_so(data):
    with pytest.raises(Failure, match="its result"):
        parse_result(data)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"machines": [{"instance-type": "g5.xlarge"}]}, "Write `instance_type`"),
        ({"machines": [{"Processor": "gpu"}]}, "Write `processor`"),
        ({"backend": "aws-batch", "matrix": {"instance_type": ["a.b", "c.d"]}}, "Move it to `machines`"),
        ({"machines": [{"label": "a", "price_per_hour": n} for n in (1, 2)]}, "row 2 differs from row 1 only in"),
        ({"matrix": {"lineno": [1]}}, "the shell sets LINENO"),
        ({"env": {"RANDOM": 1}}, "the shell sets RANDOM"),
    ],
)
def test_a_table_that_would_mislead_is_refused(written, message):
    with pytest.raises(Failure, match=re.escape(message)):
        refuse_misleading(Spec.read({"command": "true"} | written))


def test_a_slurm_job_has_not_ended_until_its_files_can_be_seen():
    running = Attempt("job", 1, "running")
    assert _as_seen(running, ("COMPLETED", "None"), {}).state == "running"
    assert _as_seen(running, ("COMPLETED", "None"), {"job-a1": {"state": "succeeded"}}).state == "succeeded"


@pytest.mark.parametrize(
    ("data", "rows"),
    [
        (b"speed (MiB/s,median);n\n1,5;2", [{"speed (MiB/s,median)": "1,5", "n": 2}]),
        (b"latency, ms\tn\n1.5\t2", [{"latency, ms": 1.5, "n": 2}]),
        (b'"a;b;c",n\n+1.5,12.', [{"a;b;c": 1.5, "n": 12.0}]),
    ],
)
def test_a_headings_own_punctuation_does_not_part_the_columns(data, rows):
    assert parse_result(data) == rows


def test_a_quantity_in_a_matrix_keeps_the_name_and_the_type_that_it_was_stored_with():
    def job(written):
        (job,) = plan_jobs(
            Spec.read(revised(None, parse_toml(f'command = "x"\nmatrix.lr = [{written}]'), {})["experiment"])
        )
        return job

    assert job("1e-4") == job("0.0001") and job("1e-4").cell == {"lr": 0.0001}


def test_a_very_wide_result_is_read():
    (row,) = parse_result(f"{','.join(f'c{n}' for n in range(20_000))}\n{'1,' * 19_999}1".encode())
    assert len(row) == 20_000
