"""The `report` command: its files, and bad input."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
from html import unescape

import pytest

from hostagent.base.terminal import Terminal
from hostagent.controller.report.fleet import FleetReport
from hostagent.controller.report.spreadsheet import csv_text
from hostagent.controller.report.terminal.fleet import show_fleet
from kit.browser import chromium
from kit.cli import ROOT, hostagent
from kit.simulated_fleet import Fault, Simulation, write_verdict
from tests.result_files import FAULTS, MARKUP, SAMPLE, sweep


def test_bad_files_are_named_and_skipped(tmp_path):
    good, first = json.dumps(SAMPLE), SAMPLE["results"][0]
    bad = {
        "cut": good[:200],
        "empty": "",
        "list": "[]",
        "deep": "[" * 100_000,
        "newer": json.dumps(SAMPLE | {"schema": 2}),
        "time": json.dumps(SAMPLE | {"started": "yesterday"}),
        "year": json.dumps(SAMPLE | {"started": "0001-01-01T00:00:00Z"}),
        "nameless": json.dumps(SAMPLE | {"host": {}}),
        **{
            f"result-{n}": json.dumps(SAMPLE | {"results": [first, first | change]})
            for n, change in enumerate(
                [
                    *({"mib_per_s": v} for v in ("fast", None, -1, float("nan"))),
                    {"ci95": [1]},
                    {"dir": []},
                    {"case": 1},
                    {"iops": "=1"},
                    {"parts": [1, 2]},
                ]
            )
        },
    }
    for name, text in {**bad, "good": good, "copy": good}.items():
        (tmp_path / f"{name}.json").write_text(text)
    os.mkfifo(tmp_path / "pipe.json")
    run = hostagent("report", tmp_path, "--json")
    assert {each["file"] for each in run.json["skipped"]} == {f"{tmp_path}/{name}.json" for name in [*bad, "pipe"]}
    assert all(f"{name}.json" in run.stderr for name in bad) and "from a newer hostagent" in run.stderr
    assert [(host["host"], host["runs"]) for host in run.json["hosts"]] == [("bot-01", 1)]
    assert "from a newer hostagent" in hostagent("report", tmp_path / "newer.json", "--json", code=1).json["error"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("nowhere", "there is no nowhere"),
        (".", "holds no results"),
        (". --csv a.json", "cannot be written"),
        (f"{ROOT}/tests/samples/result-1.json --show bot-1", "Did you mean `bot-01`?"),
    ],
)
def test_bad_arguments(tmp_path, arguments, said):
    assert said in hostagent("report", *arguments.split(), code=1, cwd=tmp_path).stderr


def test_the_csv_has_every_result_and_no_formula(tmp_path):
    Simulation(3, 2, prefix="=cmd|x", faults={0: Fault(0.5, kernel=MARKUP)}).write(tmp_path)
    hostagent("report", tmp_path, "--csv", tmp_path / "new/all.csv", code=2)
    with open(tmp_path / "new/all.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 18 and [row["flags"] for row in rows[:6]] == [""] * 3 + ["outlier"] * 3
    assert rows[0]["host"] == "'=cmd|x-0000" and rows[0]["kernel"].startswith("'=1+1")
    written = json.loads((tmp_path / "=cmd|x-0000/000001.json").read_text())["results"][0]
    assert float(rows[0]["mib_per_s"]) == written["mib_per_s"]
    assert csv_text(["a"], [[-1.5, "-1", " @x", "\t=x", 'a,"b"\n', None]]) == 'a\n-1.5,\'-1,\' @x,\'\t=x,"a,""b""\n",\n'


def test_a_host_that_never_gave_a_result_is_flagged_by_its_standing(tmp_path):
    shutil.copy(ROOT / "tests/samples/standing-1.json", tmp_path / ".standing.json")
    shown = hostagent("report", tmp_path, "--html", tmp_path / "page.html", "--csv", tmp_path / "all.csv", code=2)
    assert "gpu-3 fails the benchmark.\n    benchmark: the newest run failed: it was killed." in shown.stdout


def test_an_unfit_host_with_no_results_makes_the_exit_code_2(tmp_path):
    write_verdict(tmp_path / "gpu-1")
    assert hostagent("report", tmp_path, "--html", tmp_path / "page.html").stdout.count("1 of 1 host is fit.") == 1
    write_verdict(tmp_path / "gpu-2", {"name": "gpus", "status": "fail", "detail": "7 GPUs, expected 8"})
    run = hostagent("report", tmp_path, "--json", "--csv", tmp_path / "all.csv", code=2)
    assert run.json["states"] == {"unfit": ["gpu-2"], "flagged": [], "unknown": [], "out": [], "fit": ["gpu-1"]}
    assert [each["health"]["verdict"] for each in run.json["verdicts"]] == ["fit", "unfit"]


def test_a_large_fleet_gets_a_summary_and_each_host_can_be_seen(tmp_path):
    """So many files are read by several processes."""
    fleet = Simulation(100, 41, faults={70: Fault(0.3, runs=3, kernel="7.0")})
    (fleet.write(tmp_path) / "bot-0099/000002.json").write_text("{")
    run = hostagent("report", tmp_path, code=2)
    assert len(run.stdout.splitlines()) < 25 and "--show all" in run.stdout and "bot-0099/000002.json" in run.stderr
    assert "4,099 runs of 100 hosts" in run.stdout and "99 of 100 hosts are fit. 1 flagged." in run.stdout

    report = FleetReport(tmp_path)

    def text(selector):
        show_fleet(Terminal(stream := io.StringIO()), report, report.chosen(selector))
        return stream.getvalue()

    def listed(selector):
        return re.findall(r"^(bot-\d+) +(?:fit|flagged) ", text(selector), re.M)

    assert sorted(listed("all")) == list(map(fleet.name, range(100)))
    assert listed("bot-[0001:0002], *98,flagged") == ["bot-0070", "bot-0001", "bot-0002", "bot-0098"]
    assert "2026-10-29: kernel 7.0 (was 6.1.0-28-amd64)" in text("bot-0070")


PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const shown = selector => all(selector).filter(each => each.checkVisibility());
const hosts = all(".table").find(box => box.querySelector("a"));
const visible = () => [...hosts.querySelectorAll("tbody tr")].filter(row => row.offsetHeight).map(row => row.cells[0].textContent);
const seen = { atFirst: visible().length, text: document.body.innerText, ran: window.ran ?? null, errors };
seen.firstScreen = all("h1, .cause").map(each => each.getBoundingClientRect().bottom < innerHeight);
seen.map = Object.fromEntries(["unfit", "flagged", "fit"].map(state => [state, all(`.map .${state}`).length]));
seen.panels = [shown(".panels h3").map(each => each.textContent)];
all(".map a").find(cell => cell.title.startsWith("bot-0007")).click();
seen.panels.push(shown(".panels h3").map(each => each.textContent));
seen.marks = shown(".panels .change text").map(each => each.textContent);
seen.dots = all("figure svg > circle").every(dot => /bot-|img/.test(dot.textContent));
hosts.querySelectorAll("th")[4].click();
seen.slowest = visible()[0];
hosts.querySelector(".more").click();
seen.all = visible().length;
hosts.querySelector("input").value = "bot-005";
hosts.querySelector("input").dispatchEvent(new Event("input"));
seen.filtered = visible().length;
seen.plots = shown("figure svg").map(plot => plot.getBoundingClientRect().height > 100);
seen.shades = new Set(all(".heat td[style]").map(cell => cell.style.background)).size;
seen.foreign = all("img, iframe, [src]").length + performance.getEntriesByType("resource").length;
seen.overflows = document.documentElement.scrollWidth > innerWidth;
document.body.innerHTML = "<pre id=seen></pre>";
document.getElementById("seen").textContent = JSON.stringify(seen);
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
@pytest.mark.parametrize("window", ["1280,900", "500,1400"])
def test_the_page_in_a_browser(tmp_path, window):
    folder = Simulation(60, 8, faults=FAULTS).write(tmp_path / "results")
    write_verdict(
        folder / "bot-0001",
        {"name": "xid", "status": "fail", "detail": MARKUP, "fix": f"`{MARKUP}`"},
        checked="2026-09-29T00:00:00Z",
    )
    (folder / "sweep.json").write_text(json.dumps(sweep()))
    odd = SAMPLE["host"] | {"hostname": MARKUP, "cpu_model": MARKUP, MARKUP: MARKUP}
    odd = SAMPLE | {
        "host": odd,
        "notes": [MARKUP],
        "results": [SAMPLE["results"][0] | {"case": MARKUP, "engine": MARKUP}],
    }
    (folder / "odd.json").write_text(json.dumps(odd))
    later = {"started": "2026-12-26T00:00:00Z", "host": odd["host"] | {"kernel": MARKUP}}
    (folder / "odd-2.json").write_text(json.dumps(odd | later))
    page = tmp_path / "page.html"
    said = hostagent("report", folder, "--html", page, "--json", code=2)
    written = page.read_text("utf-8")
    assert not re.search(r"https?://", written) and "\x1b" not in said.stderr + written
    listen = "<script>const errors = []; onerror = message => errors.push(message)</script>"
    page.write_text(written.replace("<title>", f"{listen}<title>", 1).replace("</body>", PROBE), "utf-8")
    browser = chromium(page, tmp_path / "profile", window, "--dump-dom")
    shown = subprocess.run(browser, capture_output=True, text=True, timeout=300).stdout
    seen = json.loads(unescape(re.search(r'<pre id="seen">(.*)</pre>', shown, re.S)[1]))
    text = seen.pop("text")
    assert "PCIe width 8 (others: 16)" in text and '<img src=x onerror="window.ran=1">' in text
    sentences = [line for it in said.json["causes"][1:] for line in (it["title"], *it["evidence"], it["advice"])]
    assert len(sentences) > 8 and all(line in text and line in said.stderr for line in sentences)
    assert seen == {
        "firstScreen": [True] * 4,
        "map": {"unfit": 1, "flagged": 2, "fit": 57},
        "panels": [["bot-0001 unfit"], ["bot-0007 flagged"]],
        "marks": ["kernel 6.12.9 +1"] * 3,
        "dots": True,
        "atFirst": 50,
        "slowest": "bot-0003",
        "all": 60,
        "filtered": 10,
        "plots": [True] * 13,
        "shades": 5,
        "ran": None,
        "errors": [],
        "foreign": 0,
        "overflows": False,
    }


def test_a_dry_run_writes_nothing(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(SAMPLE))
    said = hostagent("--dry", "report", "r.json", "--html", "r.html", "--csv", "r.csv", cwd=tmp_path, code=None)
    assert "Would write r.html" in said.stdout and os.listdir(tmp_path) == ["r.json"]
