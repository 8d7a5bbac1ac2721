import re
import shlex

import numpy as np
import pytest

from tidegate import Client
from tidegate.cli import run_command
from tidegate.demo import story
from tidegate.demo.folder import prepare

DAYS = """\
2013-01-01 842 11.548926 4
2013-02-08 930 14.855895 472
2013-03-10 908 10.733112 5
2013-11-03 902 2.142222 2
2013-12-31 776 6.996053 16"""


def test_the_story_and_the_commands_that_it_offers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run_command(["demo"]) == 0
    out, log = capsys.readouterr()
    told = "\n".join(" ".join(line.split()) for line in out.splitlines())
    assert log == ""
    assert "365 days hold 336,776 flights" in told
    assert DAYS in told
    assert re.search(r"2013-02-08 472 \d+ \d+ a blizzard", told)
    collected, missed = re.search(r"add up to (\d+) .* miss (\d+) ", told, re.DOTALL).groups()
    assert int(collected) + int(missed) == 776 > int(collected)
    assert "The day now has 776 flights" in told
    assert "Set delay: 7h13m (25,980 s)" in told
    assert re.search(r'An incident opens: .* carrier="AA" was 21 .*\nIts cause is AA', told)
    estimates = re.findall(r"^(?:15m|\dh) (\d+) (\d+) (\d+) to (\d+)$", told, re.MULTILINE)
    final = int(re.search(r"7h15m (\d+) published", told)[1])
    seen, _, lower, upper = np.array(estimates, int).T
    assert len(seen) == 4 and seen[0] < final / 10 and (np.diff(seen) > 0).all()
    assert (lower <= final).all() and (final <= upper).all()
    assert upper[-1] - lower[-1] < upper[0] - lower[0]
    report = tmp_path / "tidegate-demo" / "report.html"
    assert str(report) in told
    assert "flights_live" in report.read_text() and "lasted 5 days" in report.read_text()

    monkeypatch.chdir(report.parent)
    offered = re.findall(r"^tidegate (.*)", told, re.MULTILINE)
    assert offered
    for command in offered:
        assert run_command(shlex.split(command)) == 0
        assert len(capsys.readouterr().out.splitlines()) > 3, command


@pytest.mark.slow
def test_a_second_run_tells_the_same_story(tmp_path, capsys):
    story.run_demo(tmp_path)
    first = capsys.readouterr().out
    story.run_demo(tmp_path)
    assert capsys.readouterr().out == first
    assert len(Client(tmp_path / "tidegate.yaml").incidents()) == 1


def test_its_folder_may_be_prepared_twice_and_hold_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert prepare(tmp_path) == prepare(tmp_path) == tmp_path / "tidegate.yaml"
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_the_settings_of_an_earlier_demo_are_brought_up_to_date(tmp_path):
    whole = prepare(tmp_path).read_text()
    (tmp_path / "tidegate.yaml").write_text(whole.partition("    allow_empty:")[0])
    assert prepare(tmp_path).read_text() == whole


@pytest.mark.parametrize("name", ["tidegate.yaml", "flights.parquet", "report.html", ".tidegate"])
def test_it_replaces_nothing_that_it_did_not_write(tmp_path, capsys, name):
    (tmp_path / name).write_text("mine")
    assert run_command(["demo", "--folder", str(tmp_path)]) == 2
    assert f"{name} is not as the demo writes it" in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "mine")]
