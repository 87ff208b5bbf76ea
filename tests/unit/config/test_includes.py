import pytest

from hostagent import Failure
from hostagent.controller.config.inventory import Target
from hostagent.controller.config.load import Config
from hostagent.testing import step

OTHERS = {"t/a.j2": "a", "t/os/debian": "d", "t/os/rocky": "{% include 'a.j2' %}", "common.j2": "c", "t/bad.j2": "{{"}


@pytest.fixture
def sent(write):
    def sent(text):
        config = Config(write(step("file", path="/x", template="t/main"), {"t/main": text, **OTHERS}))
        return sorted(name.removeprefix("files/") for name in config.for_hosts([Target("h")]).files)

    return sent


@pytest.mark.parametrize(
    ("text", "files"),
    [
        ("{% include 'os/' + facts.os.id %}", ["t/a.j2", "t/main", "t/os/debian", "t/os/rocky"]),
        ("{% extends '../common.j2' %}", ["common.j2", "t/main"]),
        ("{% include ['none', 'a.j2'] %}{% include 'none' ignore missing %}", ["t/a.j2", "t/main"]),
    ],
)
def test_what_a_template_may_include_travels(sent, text, files):
    assert sent(text) == files


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{% if facts.gpus %}{% include 'none' %}{% endif %}", "it includes none, which"),
        ("{% include 'bad.j2' %}", "bad.j2: bad template"),
        ("{% include facts.hostname %}", "could name any file"),
        ("{% include '/etc/passwd' %}", "outside the configuration's folder"),
        ("{% include 'main' %}", "cannot be rendered"),
    ],
)
def test_a_bad_include_is_refused_before_any_host(sent, text, said):
    with pytest.raises(Failure, match=said):
        sent(text)


def test_a_source_named_after_the_host_is_found_for_each(write):
    hosts, files = '[hosts]\n"bot-[1:2]" = {}\n', {"f/bot-1": "", "f/bot-2": "", "f/other": ""}
    config = Config(write(hosts + step("file", path="/x", source="f/{{ inventory_hostname }}"), files))
    assert sorted(config.for_hosts(config.inventory.select(["all"])).files) == ["files/f/bot-1", "files/f/bot-2"]
    assert len(config.for_hosts([Target("unlisted")]).files) == 3
