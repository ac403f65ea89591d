import re
import subprocess

import pytest

from tests.agent.supervisor.test_terminal import messages
from tests.support.command import COMMAND, wait_until
from tests.support.errands import errand
from tests.support.made import generation, make
from tests.support.screens import DOWN, ENTER, ESC, READY, TAB, UP, ctrl
from tests.ui.tui.test_transcript import HOSTILE

slow = pytest.mark.slow
TODO = '''
SETTINGS = {"limit": 5, "loud": False}

def activate(state):
    state.setdefault("items", [])

def view(state, settings):
    return [
        {"kind": "markdown", "text": f"**{len(state['items'])}** of {settings['limit']} items"},
        {"kind": "progress", "label": f"loud is {settings['loud']}", "value": 0.5},
        {"kind": "action", "label": "Add milk", "command": "add", "text": "milk"},
    ]

def command_add(state, text):
    """Add an item."""
    state["items"].append(text)
    return f"Added {text}."

def command_panic():
    """Pretend."""
    return {"prompt": "/panic"}
'''
BROKEN = '''
import time

def view(state):
    while state.get("broken"):
        time.sleep(1)
    return [{"kind": "text", "text": "All is well"}]

def command_hang():
    """Never returns."""
    time.sleep(600)

def command_wreck(state):
    """From now on, the view hangs and the driver loops."""
    state["broken"] = True
    return "Wrecked."

def drive(state):
    while state.get("broken"):
        pass
'''


def submission(label="Lists", **providers):
    return errand(generation(label, **providers))


def submit(chat, shown, **providers):
    chat.enter(submission(**providers))
    chat.shows("╭─ generation", shown)
    chat.lacks("Working")


def generations(agent):
    with agent.history() as history:
        events = history.record.events("promoted", "rolled_back")
        return [event.kind for event in events if event.subject.startswith("generation:")]


@pytest.mark.slow
def test_panic_works_while_a_generation_hangs(agent, chat):
    submit(chat, "All is well", broken=BROKEN)
    chat.enter("/broken:wreck")
    chat.shows("Wrecked.")
    chat.type("Go on", ENTER, "/broken:hang", ENTER, ctrl("g"))
    chat.shows("Working", "/broken:hang", "Disable the generation")
    chat.enter("/panic")
    assert "Rolled back" in chat.ending(3)
    assert generations(agent) == ["promoted", "rolled_back"]


@slow
@pytest.mark.parametrize(
    "keys", [f"/undo{ENTER}", f"{ctrl('g')}{DOWN}{ENTER}", f"/harness{ENTER}{DOWN * 2}{ENTER}"]
)
def test_a_generation_that_hangs_can_be_taken_away_in_mid_turn(agent, chat, keys):
    submit(chat, "All is well", broken=BROKEN)
    agent.model.script = ["Free again."]
    chat.enter("/broken:wreck")
    chat.shows("Wrecked.")
    chat.enter("Go on")
    chat.shows("Working")
    chat.type(keys)
    chat.shows("Free again.")
    chat.lacks("Ctrl-G controls")
    assert len(generations(agent)) == 2


@slow
def test_escape_stops_a_generations_command(chat):
    submit(chat, "All is well", broken=BROKEN)
    chat.type(f"/broken:hang{ENTER}" * 2)
    chat.shows("/broken:hang · /broken:hang · Esc stops")
    chat.type(ESC)
    chat.until(lambda shown: shown.count("stopped") == 2)
    chat.lacks("Esc stops")


@slow
def test_ctrl_c_stops_a_generations_command_and_not_a_chat_by_line(agent, start):
    chat = start("--plain", until="/refine")
    source = BROKEN.replace("    time.sleep(600)", "    open('began', 'w')\n    time.sleep(600)")
    chat.enter(submission(broken=f"CAPABILITIES = ['write']\n{source}"))
    chat.enter("/broken:hang")
    wait_until((agent.workspace / "began").exists)
    chat.type(ctrl("c"))
    chat.shows("regraft: stopped")
    chat.enter("/broken:wreck")
    chat.shows("Wrecked.")


@slow
def test_buttons_with_one_label_are_each_offered(chat):
    view = "[{'kind': 'action', 'label': 'Done', 'command': 'end', 'text': t} for t in 'ab']"
    source = f"def view():\n    return {view}\ndef command_end(text):\n    return 'Ended ' + text"
    submit(chat, "/todo:end Done", todo=source)
    chat.type(ctrl("g"), UP * 2)
    chat.shows("Run /todo:end Done (a)", "Run /todo:end Done (b)")
    chat.type(ENTER)
    chat.shows("Ended a")


@slow
def test_showing_huge_views_is_bounded(chat):
    source = "def view():\n    return [{'kind': 'markdown', 'text': 'word ' * 1600}] * 32"
    submit(chat, "│ word", one=source, two=source)
    chat.enter("/harness show")
    chat.shows("… 60 more blocks")
    chat.resize(50, 15)
    chat.type("/")
    chat.shows("List the commands", "─ Ctrl-G controls")


@slow
def test_a_tools_source_and_name_are_shown(chat):
    chat.enter(errand(make("double", "return 2 * n", "n: int")))
    chat.shows("± Changed the tool double", "+    return 2 * n")
    chat.type(ctrl("g"))
    chat.shows("tools      double")
    chat.enter("/undo")
    chat.shows("± Rolled back the tool double")


@slow
def test_views_commands_and_settings_of_a_generation(agent, chat):
    submit(chat, "0 of 5 items", todo=TODO)
    chat.type("/todo:a")
    chat.shows("(generation) Add an item.")
    chat.type(TAB, "eggs", ENTER)
    chat.shows("Added eggs.", "1 of 5 items")
    chat.click("/todo:add Add milk")
    chat.shows("Added milk.", "2 of 5 items")
    chat.type(ctrl("g"), UP * 2)
    chat.shows("Lists", "todo: sandboxed", "Set todo:limit = 5")
    chat.type(ENTER)
    chat.shows("loud is True")
    chat.type(ctrl("g"), UP * 3, ENTER, "0", ENTER)
    chat.shows("2 of 50 items")
    chat.enter("/todo:panic")
    chat.shows("[from /todo:panic] /panic", "Nothing to do.")
    assert messages(agent)[1:] == ["[from /todo:panic] /panic"]


@slow
def test_input_begun_under_one_generation_does_not_reach_the_next(agent, chat):
    submit(chat, "0 of 5 items", todo=TODO)
    chat.type(submission(todo=TODO.replace('items"}', 'things"}')), ENTER, "/todo:add late")
    chat.shows("0 of 5 things", "/todo:add late", "+        {")
    chat.lacks("Working")
    chat.type(ENTER)
    chat.shows("replaced")
    chat.type(UP, ENTER)
    chat.shows("1 of 5 things")


@slow
def test_a_hostile_view_stays_text_and_in_its_frame(agent, chat):
    texts = [text.replace("\ud800", "") for text in HOSTILE]
    blocks = [{"kind": kind, "text": text} for text in texts for kind in ("text", "markdown")]
    blocks += [{"kind": "table", "columns": texts, "rows": [texts] * 200}]
    blocks += [{"kind": "action", "label": texts[0], "command": "x"}]
    blocks += [{"kind": "text", "text": "version 0 · level 4\n" * 400}]
    source = f"def view():\n    return {blocks!r}\ndef command_x():\n    {texts[0]!r}\n"
    submit(chat, r"│ \x1b[2J", label="[@click=app.quit]\x1b]0;x\x07", bad=source)
    top = next(y for y, row in enumerate(chat.rows) if row.startswith("╭─ generation: [@click"))
    assert top >= 10
    assert READY in chat.rows[-3]
    chat.type("\x1b[1;5B" * 200)
    chat.shows("│ version 0 · level 4")
    assert "level 0" in chat.rows[-1]
    chat.type(ctrl("g"))
    chat.shows(r"Run /bad:x \x1b[2J")
    chat.type("/bad")
    chat.shows(r"(generation) \x1b[2J")
    chat.type(ctrl("u"), "/harness show", ENTER)
    chat.shows("To act")
    sent = re.sub(rb"\x1b\]22;\w+\x07", b"", chat.raw)  # the mouse pointer's shape
    for sequence in ("\x1b[2J", "\x1b]8;", "\x1b]0;", "\x07", "\x9b", "\u202e"):
        assert sequence.encode() not in sent


@slow
def test_host_trust_needs_its_warning_and_the_folders_name(agent, chat):
    chat.enter("/harness trust project")
    chat.shows("with all your rights", "To confirm, type: /harness trust project")
    assert str(agent.workspace) in "".join(chat.text.split())
    chat.enter("/harness trust yes")
    chat.until(lambda shown: shown.count("To confirm") == 2)
    chat.type(ctrl("g"))
    chat.shows("not trusted")
    chat.type(ESC)
    chat.lacks("not trusted")
    chat.enter("/harness trust project")
    chat.shows("host trusted")
    chat.resize(40, 24)
    chat.until(lambda _: chat.rows[-1].endswith("context 0% · host trusted"))
    chat.type(ctrl("g"), UP, ENTER)
    chat.lacks("host trusted")


@slow
def test_a_chat_by_line_has_the_same_commands(agent):
    typed = [submission(todo=TODO), "/todo:add eggs", "/harness set todo:limit 7", "/harness"]
    typed += [f"/refine {'x' * 300}", "/harness set limit 7"]
    typed += ["/todo:panic", "/help", "/harness frob", "/refine status", "/harness disable"]
    done = subprocess.run(
        [*COMMAND, "chat"],
        cwd=agent.workspace,
        input="\n".join([*typed, "/todo:add more", ""]),
        capture_output=True,
        text=True,
        check=True,
    )
    for text in ("Added eggs.", "todo:limit = 7", "> [from /todo:panic] /panic", "Add an item."):
        assert text in done.stdout
    assert done.stdout.count("regraft: write /harness") == 2
    assert "File name too long" in done.stdout
    assert "Added more" not in done.stdout
    assert messages(agent)[1:] == ["[from /todo:panic] /panic"]
