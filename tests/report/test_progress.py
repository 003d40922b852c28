"""A slow phase is shown, and a quick one is not."""

import threading

from glotfit.progress import Phase, phase, track
from glotfit.report.terminal import screen as screens


def test_a_phase_is_shown_while_one_call_holds_up_the_work(monkeypatch):
    monkeypatch.setattr(screens, "PHASE_DELAY_SECONDS", 0.01)
    screen, lines, shown = screens.Screen(), [], threading.Event()
    monkeypatch.setattr(screen.console, "print", lambda line, style: (lines.append(line), shown.set()))
    with screen.watching(), phase("Reading \x1b[2Ja.csv"):
        assert shown.wait(60)
    assert lines[0].startswith("Reading \\x1b[2Ja.csv (")


def test_a_quick_phase_is_not_shown(monkeypatch, capsys):
    monkeypatch.setattr(screens, "PHASE_DELAY_SECONDS", 3600)
    with screens.Screen().watching():
        assert list(track("abc", "Reading")) == ["a", "b", "c"]
    assert capsys.readouterr().err == ""


def test_a_phase_says_how_far_it_is():
    assert Phase("Scoring", 4000, done=1000).status(30) == "Scoring: 1,000 of 4,000 rows, 0:01:30 left"
    assert Phase("Reading", done=1000).status(30) == "Reading: 1,000 rows in 30 s"
