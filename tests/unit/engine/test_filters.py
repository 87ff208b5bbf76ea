import json
import subprocess
import sys
from pathlib import Path

import pytest

from hostagent import Failure
from hostagent.agent.engine.scope import Scope

VARIABLES = {"a": {"x": {"p": 1, "l": [1, 2]}, "k": "é"}, "b": {"x": {"q": 2, "l": [2, 3]}}}
MERGES = "replace", "keep", "append", "prepend", "append_rp", "prepend_rp"
EXPRESSIONS = [
    r"'bot-07' | regex_replace('^(\w+)-0*(\d+)$', '\2.\1')",
    r"'A a aa' | regex_replace('\ba\b', 'x', ignorecase=true, count=1)",
    r"['v1.22' | regex_search('[0-9.]+'), 'v1.22' | regex_search('(\d)\.(?P<m>\d+)', '\1', '\g<m>')]",
    r"['x' | regex_search('y'), 'a1b22' | regex_findall('\d+')]",
    """'{"a": [1, null]}' | from_json""",
    "[a | to_json, a | to_nice_json, a | to_nice_json(indent=2)]",
    "['/a/b.c' | basename, '/a/b/' | basename, '/a/b.c' | dirname, 'b' | dirname]",
    "['Yes', 'on', 1, true, 'no', '0', 'False', 0] | map('bool') | list",
    "['é\u20ac' | b64encode, 'w6k=' | b64decode]",
    "[a | combine(b), [a, b] | combine, a | combine(b, {'z': 1})]",
    *(f"a | combine(b, recursive=true, list_merge='{merge}')" for merge in MERGES),
    "['12.10' is version('12.9', '>'), '1.0' is version('1.0.0', 'lt'), 12 is version('12', operator='==')]",
    "['6.1.0-18-amd64' is version('6.1.0-9', '>='), '2.0' is version('2.0', 'ne')]",
    "['ab' is match('b'), 'ab' is search('b'), 0 | ternary('y', 'n'), b | dict2items, 'x' | comment, 'a/b' | split('/')]",
]


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
def test_each_gives_what_ansible_gives(tmp_path):
    wanted = {f"e{number}": "{{ " + text + " }}" for number, text in enumerate(EXPRESSIONS)}
    play = {"hosts": "localhost", "gather_facts": False, "vars": VARIABLES, "tasks": [{"debug": {"msg": wanted}}]}
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    argv = [Path(sys.executable).with_name("ansible-playbook"), "play.yml"]
    environment = {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
    said = subprocess.run(argv, cwd=tmp_path, env=environment, input="", capture_output=True, text=True, check=True)
    theirs = json.JSONDecoder().raw_decode(said.stdout.partition("=> ")[2])[0]["msg"]
    scope = Scope({}).with_variables(VARIABLES)
    assert {name: scope.render("{% ansible %}" + text) for name, text in wanted.items()} == theirs


@pytest.mark.parametrize(
    ("expression", "said"),
    [
        ("'a' | regex_replace('(')", "missing \\)"),
        ("'ture' | bool", "not true or false"),
        ("'{' | from_json", "cannot be rendered"),
        ("'!' | b64decode", "cannot be rendered"),
        ("{} | combine(3)", "takes tables"),
        ("'1' is version('2', '=>')", "no operator"),
        ("'' is version('2')", "is empty"),
        *((f"vars.typo | {name}", "`typo` is not defined") for name in ("to_json", "bool", "basename", "combine")),
    ],
)
def test_a_mistake_is_an_error(expression, said):
    with pytest.raises(Failure, match=said):
        Scope({}).render("{{ " + expression + " }}")


TEMPLATE_VARIABLES = {"flags": None, "cache": {"size": 4}, "on": True, "ports": [80, 443], "name": "bot", "half": 0.5}
TEMPLATES = [
    "flags: {{ flags }}\n",
    "{{ flags }}{{ flags | default('x') }}{{ flags | default('x', true) }}\n",
    "{{ cache.remote.port | default(8080) }} {{ cache['remote']['port'] | d(1) }} {{ nothing.a[0].b | default('n') }}\n",
    "{{ cache.remote.port is defined }} {{ cache.size is defined }} {{ flags is none }}\n",
    "{{ on }} {{ ports }} {{ cache }} {{ half }} {{ [flags, on] }} {{ 'a' ~ flags }}\n",
    "{% for port in ports %}\nlisten {{ port }};\n{% endfor %}\nend\n",
    "  {% if on %}\n  indented\n  {% endif %}\nend\n",
    "#jinja2: lstrip_blocks: True\n  {% if on %}\n  indented\n  {% endif %}\nend\n",
    "#jinja2:trim_blocks: False\n{% if on %}\nkept\n{% endif %}\nend\n",
    "{# a comment #}\nafter {{ name }}\n\n\n",
    "no line end {{ name }}",
    "{% if on %}ends in a tag{% endif %}\n",
    "{% for port in ports %}\n{{ port }}\n{% endfor %}\n",
    "{% macro m(x) %}<{{ x }}>{% endmacro %}\n{{ m(flags) }}{% set block %}{{ flags }}{% endset %}[{{ block }}]\n",
    "{{ name if flags }}|{{ flags | ternary('y', 'n', 'null') }}|{{ name | regex_search('z') }}\n",
    "{{ ports | join(',') }} {{ ports | map('string') | list }} {{ ports | map('int') }} {{ cache.keys() | list }}\n",
    "{% for key, value in cache.items() %}{{ key }}={{ value }}{% endfor %} {{ name | quote }} {{ flags | quote }}\n",
    "{{ flags | to_json }} {{ flags | string }} {{ on | lower }} {{ 7 / 2 }} {{ '%03d' | format(7) }}\n",
    "crlf {{ name }}\r\n{% if on %}\r\nnext\r\n{% endif %}\r\n",
]


def test_each_template_gives_what_ansible_writes(tmp_path):
    for number, text in enumerate(TEMPLATES):
        (tmp_path / f"{number}.j2").write_bytes(text.encode())
    shown = {"debug": {"msg": [f"{{{{ lookup('template', '{number}.j2') }}}}" for number in range(len(TEMPLATES))]}}
    play = {"hosts": "localhost", "gather_facts": False, "vars": TEMPLATE_VARIABLES, "tasks": [shown]}
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    argv, environment = (
        [Path(sys.executable).with_name("ansible-playbook"), "play.yml"],
        {"HOME": str(tmp_path), "LC_ALL": "C.UTF-8"},
    )
    said = subprocess.run(argv, cwd=tmp_path, env=environment, input="", capture_output=True, text=True)
    assert said.returncode == 0, said.stdout + said.stderr
    theirs = json.JSONDecoder().raw_decode(said.stdout.rpartition("=> ")[2])[0]["msg"]
    scope = Scope({}).with_variables(TEMPLATE_VARIABLES)
    ours = [scope.render_text("{% ansible %}\n" + text) for text in TEMPLATES]
    for text, one, other in zip(TEMPLATES, ours, theirs, strict=True):
        assert one == other, text
