import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostagent import Failure
from hostagent.agent.engine import jinja
from hostagent.agent.engine.scope import Scope
from hostagent.agent.engine.templates import check_syntax, is_template, render
from hostagent.system.facts import Facts


def file_step(tmp_path, content, more=""):
    return f'[[step]]\nrole = "file"\npath = "{tmp_path}/it"\ncontent = "{content}"\n{more}\n'


@pytest.mark.parametrize("text", ["no", "Off", " false ", "0", "", "yes", "00", "none of these"])
def test_when_reads_text_as_people_mean_it(engine, tmp_path, text):
    engine(file_step(tmp_path, "a", f'when = "vars.x"\n[vars]\nx = "{text}"'))
    assert (tmp_path / "it").exists() == (text in ("yes", "00", "none of these"))


@pytest.mark.parametrize("typed", ["3.10", "0.00001", "1e3", "2.5", "-0.50"])
def test_a_number_stays_as_typed_and_stays_a_number(engine, tmp_path, typed):
    content = "{{ vars.v }} {{ item }} {{ vars.all }} {{ vars.v * 2 }} {{ vars.given }}"
    more = f"each = [{typed}]\n[vars]\nv = {typed}\nall = [{typed}]\ngiven = 1.10"
    engine(file_step(tmp_path, content, more), variables=[f"given={typed}"])
    assert (tmp_path / "it").read_text() == f"{typed} {typed} [{typed}] {float(typed) * 2} {typed}"


TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\ufdd0"))


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ vars.n }}", 4),
        ("{{ vars.n }}\n", "4\n"),
        ("{{ vars.keys }}", ["a"]),
        ("{{ vars.digits }}", "007"),
        ("${#list[@]} {{ vars.n }} #}", "${#list[@]} 4 #}"),
        ("{% raw %}{{ x }}{% endraw %}", "{{ x }}"),
        ("a\r\n{{ vars.n }}", "a\r\n4"),
    ],
)
def test_templates(template, value):
    assert Scope({}).with_variables({"n": 4, "keys": ["a"], "digits": "007"}).render(template) == value


def test_a_variable_that_needs_itself_is_an_error():
    with pytest.raises(Failure, match="in terms of itself"):
        Scope({}).with_variables({"a": "{{ vars.b }}", "b": "{{ vars.a }}"}).render("{{ vars.a }}")


@given(TEXT)
def test_quoted_text_reaches_the_shell_unchanged(text):
    command = Scope({"item": text}).render("printf %s {{ item | quote }}")
    assert subprocess.run(["sh", "-c", command], capture_output=True).stdout.decode() == text


PIECES = ["{{ vars.a }}", "{{vars.b.c}}", "{{ item }}", "{{ vars.b }}", "{{ facts.arch }}", "{{ item.real }}"]
PIECES += [
    "{{ vars.nothing }}",
    "{{ secrets.a }}",
    "{",
    "}",
    "{%",
    "{#",
    "#}",
    "\0",
    "\r",
    "\n",
    " ",
    "\ufdd0",
    "\x0b",
    "-",
]


@given(
    st.lists(st.sampled_from(PIECES), max_size=5).map("".join),
    st.sampled_from([1, True, 2.5, "\r\ufdd0", "", None, ["\ufdd0"], {"a": 1}]),
    st.booleans(),
)
def test_a_lookup_gives_what_jinja_would(text, value, typed):
    def attempt(function, *arguments, **named):
        try:
            return repr(function(*arguments, **named))
        except Failure as failure:
            return str(failure)

    names = {"vars": {"a": value, "b": {"c": "x"}}, "item": value, "facts": Facts()}
    if is_template(text):
        assert attempt(render, text, names, typed=typed) == attempt(jinja.render, text, names, typed)
        assert attempt(lambda: sorted(check_syntax(text))) == attempt(lambda: sorted(jinja.variables_of(text)))
