"""Files as people really save them give the same result as clean ones, or a message that names the cause."""

import pytest

from hostagent import Failure
from hostagent.base.toml import read_toml
from hostagent.controller.config.host_list import read_host_list
from hostagent.controller.config.inventory import Inventory
from hostagent.controller.experiment.results import parse_result

CONFIG = '[[step]]\nrole = "line"\npath = "/etc/x"\nmarker = "é"\nblock = """\na\nb"""\n'


HOSTS = "name,internal_ip,status\nbot-1,10.0.0.1,RUNNING\nbot-2,10.0.0.2,TERMINATED\n"


RESULT = "model,latency\nbert,1.5\n"


SAVED = {
    "windows": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: f"\n\n{text}\n \n",
    "no last line end": str.rstrip,
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return tmp_path / "file"

    return save


READERS = {
    "configuration": (CONFIG, read_toml),
    "names": ("bot-1\nbot-2\n", lambda path: read_host_list(str(path), Inventory(), {})),
    "table of hosts": (HOSTS, lambda path: read_host_list(str(path), Inventory(), {})),
    "CSV result": (RESULT, lambda path: parse_result(path.read_bytes())),
    "JSON result": ('{\n"latency": 1.5\n}\n', lambda path: parse_result(path.read_bytes())),
}


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("way", SAVED)
def test_the_same_result(saved, kind, way):
    text, read = READERS[kind]
    assert read(saved(SAVED[way](text))) == read(saved(text))


@pytest.mark.parametrize("kind", READERS)
def test_utf_16_is_named(saved, kind):
    text, read = READERS[kind]
    with pytest.raises(Failure, match="not UTF-8"):
        read(saved(text, "utf-16"))


@pytest.mark.parametrize(
    "text",
    [
        HOSTS.replace("name,internal_ip,status", "NAME,Internal IP,Status"),
        HOSTS.replace(",", ";"),
        HOSTS.replace(",", "\t"),
    ],
)
def test_a_table_of_hosts_in_another_case_or_with_another_separator(saved, text):
    assert read_host_list(str(saved(text)), Inventory(), {}) == (
        ["10.0.0.1"],
        ["left out, as not running: bot-2 (terminated)"],
    )


@pytest.mark.parametrize(
    ("text", "said"), [(CONFIG.replace("\n", "\r"), "carriage return"), (CONFIG.replace('"', "\u201c"), "U.201C")]
)
def test_a_configuration_that_toml_forbids_says_why(saved, text, said):
    with pytest.raises(Failure, match=said):
        read_toml(saved(text))
