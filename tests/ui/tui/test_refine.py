import json
import threading

import pytest

from tests.support.notes import offer, refine
from tests.support.screens import ESC
from tests.ui.tui.test_screen import busy

slow = pytest.mark.slow


@slow
def test_refine_works_in_mid_turn(agent, chat):
    chat.enter("Reusable lesson: Read a file's tests before you change it.")
    chat.shows("Nothing to do.")
    busy(agent, chat)
    chat.enter("/refine status")
    chat.until(lambda shown: "tests before" in shown.partition("/refine status\n")[2])
    chat.enter('/refine "it\'s not a log"')
    chat.shows("it's not a log is neither a command nor a log")
    chat.enter('/refine "open')
    chat.shows('a " is not closed', "Working")


@slow
def test_its_help_fits_a_narrow_screen(chat):
    chat.resize(50, 40)
    chat.enter("/refine verify --help")
    chat.shows("--cases PATH", "--base-url")
    assert "│" not in chat.text


@slow
def test_escape_stops_a_notes_trials(bubblewrap, agent, chat, tmp_path):
    asked, go_on = threading.Event(), threading.Event()

    def hang(_):
        asked.set()
        go_on.wait(120)
        return "Done."

    lanes = ["development"] * 2 + ["held-out"] * 12
    rows = [{"input": f"Task {n}", "verify": "true", "lane": lane} for n, lane in enumerate(lanes)]
    (cases := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    note, agent.model.script = offer(agent, "Be brief."), hang
    chat.enter(f"/refine verify {note} --cases {cases}")
    try:
        assert asked.wait(60)
        chat.shows("Esc stops")
        chat.type(ESC)
        chat.shows("stopped")
        chat.lacks("Esc stops")
    finally:
        go_on.set()
    assert refine(agent, "inspect", note)["verification"] is None
    agent.model.script = ["Still here."]
    chat.enter("Hello")
    chat.shows("Still here.")
