import gc
import os
import threading
import tracemalloc
from pathlib import Path

import pytest

from regraft.agent.generations.declarations import DriverMove
from regraft.agent.generations.instance import checked
from regraft.agent.supervisor import switches
from regraft.agent.supervisor.body_runner import Stopped
from regraft.agent.tools.failure import ToolFailed
from regraft.errors import InputError
from tests.support.command import answer, refusal, regraft, wait_until
from tests.support.errands import call, errand, shell
from tests.support.made import extend, generation, make

TODO = """
    SETTINGS = {"most": 5}
    def activate(state): state.setdefault("items", [])
    def view(state, settings): return str(state["items"][:settings["most"]])
    def command_add(state, text):
        "Add one."
        state["items"].append(text)
        return {"text": "Added.", "prompt": "Do " + text}
"""
SHOUTING = TODO.replace(
    'state.setdefault("items", [])', 'state["items"] = [i.upper() for i in state["items"]]'
)


def shown(live):
    return [block.text for one in live.settled().contributions for block in one.blocks]


def submit(live, label, **providers):
    sources = generation(label, **providers)[1]["arguments"]["providers"]
    return live.submit(label, {k: v.encode() for k, v in sources.items()}, label, lambda: True)


def test_views_commands_and_settings_are_replaced_as_one(agent):
    with agent.talking() as conversation:
        live = conversation.generations
        assert "is active" in conversation.ask(errand(generation("One", todo=TODO))).text
        first = live.snapshot()
        assert first.contributions[0].commands == {"add": "Add one."}
        assert live.command(first.ticket, "todo", "add", "a").prompt == "Do a"
        live.command(first.ticket, "todo", "add", "b")
        live.set(first.ticket, "todo", "most", "1")
        assert shown(live) == ["['a']"]
        with pytest.raises(InputError, match="most takes a whole number"):
            live.set(first.ticket, "todo", "most", "many")

        conversation.ask(errand(generation("Two", todo=SHOUTING)))
        assert (shown(live), live.snapshot().previous.label) == (["['A']"], "One")
        regraft("undo")
        wait_until(lambda: (live.snapshot().active or first).version == first.active.version)
        with pytest.raises(InputError, match="replaced since"):
            live.command(first.ticket, "todo", "add", "stale")
        live.set(live.snapshot().ticket, "todo", "most", 9)
        assert shown(live) == ["['A', 'B']"]
    with agent.talking(resume="last") as conversation:
        assert shown(conversation.generations) == ["['A', 'B']"]
    with agent.talking() as conversation:
        assert shown(conversation.generations) == ["[]"]
    regraft("verify", "--store", agent.store)


def logging(name, requires=(), fails=False):
    return f"""
        CAPABILITIES = ["write"]
        REQUIRES = {list(requires)}
        def activate(state, needs):
            assert not {fails}, "unready"
            state["depth"] = 1 + sum(need["depth"] for need in needs.values())
            print("+{name}", state["depth"], sep="", file=open("log", "a"))
        def dispose(): print("-{name}", file=open("log", "a"))
    """


def test_providers_are_prepared_in_order_and_disposed_in_reverse(agent):
    with agent.talking() as conversation:
        live = conversation.generations
        submit(live, "One", a=logging("a", "b"), b=logging("b", "c"), c=logging("c"))
        with pytest.raises(InputError, match=r"z's activate raised AssertionError.*unready"):
            submit(live, "Two", x=logging("x"), y=logging("y", "x"), z=logging("z", "y", True))
        assert live.snapshot().active.label == "One"
        submit(live, "Three", d=logging("d"))
    order = "+c1 +b2 +a3  +x1 +y2 -y -x  +d1 -a -b -c  -d"
    assert (agent.workspace / "log").read_text().split() == order.split()


def test_a_bad_generation_is_refused_with_the_reason(agent):
    view, drive = "def view(): pass\n", "def drive(): pass"
    bad = {
        "a requires b": {"a": f"REQUIRES = ['b']\n{view}"},
        "require each other": {"a": f"REQUIRES = ['a']\n{view}"},
        "only one provider may drive": {"a": drive, "b": drive},
        "view takes step": {"a": "def view(step): pass"},
        "has none of": {"a": "x = 1"},
        "plain literal": {"a": f"SETTINGS = dict(a=1)\n{view}"},
        "'script' is not one of": {"a": "def view(): return [{'kind': 'script'}]"},
        "at most 8000 characters": {"a": "def view(): return 'a' * 9000"},
        "has not trusted": {"a": f"HOST = True\n{view}"},
        "settings.a": {"a": f"SETTINGS = {{'a': 0x{'f' * 5000}}}\n{view}"},
    }
    said = agent.do(*(generation("Bad", **providers) for providers in bad.values()))
    for reason, line in zip(bad, said.splitlines(), strict=True):
        assert reason in line
    assert answer("harness", cwd=agent.workspace)["active"] is None


CHECKER = """
    def drive(state, step):
        last = step["messages"][-1]
        if last["text"].startswith("ping"):
            return {"text": "pong"}
        if step["answer"] and not state.get("checked"):
            state["checked"] = True
            return {"calls": [{"name": "shell", "arguments": {"command": "echo checked"}}]}
        if state.get("checked") and not step["answer"]:
            return {"tell": "Say so.", "system": "Be short.", "tools": ["read"]}
"""


@pytest.mark.parametrize("model", ["", 'name = "anthropic:claude-haiku-4-5"'])
def test_a_driver_decides_each_step(agent, model):
    agent.configure(model=model)
    with agent.talking() as conversation:
        submit(conversation.generations, "Checker", checker=CHECKER)
        assert (conversation.ask("ping").text, agent.model.requests) == ("pong", [])
        assert conversation.ask("Hello").text == "checked\n\n[driver] Say so."
        last = agent.model.requests[-1]
        assert ("Be short." in str(last), len(last["tools"])) == (True, 1)
        conversation.generations.disable()
        assert conversation.ask("ping").text == "Nothing to do."


@pytest.mark.parametrize(
    ("driver", "reason"),
    [
        ("def drive(): 1 / 0", "ZeroDivisionError"),
        ("def drive(): return 7", "returned a value that cannot be used"),
        (
            "def drive(step): return {'calls': [{'name': str(len(step['messages']))}]}",
            "did not end the turn in 16 steps",
        ),
        pytest.param(
            "def drive(): return {'calls': [{'name': 'a'}]}", "same move", marks=pytest.mark.slow
        ),
    ],
)
def test_a_failing_driver_is_rolled_back_and_the_turn_goes_on(agent, driver, reason):
    agent.configure("max_calls = 8")
    said = agent.do(generation("Broken", a=driver), shell("echo on"))
    assert "The generation was rolled back" in said
    assert reason in said
    assert answer("harness", cwd=agent.workspace)["active"] is None


@pytest.mark.parametrize("move", [{"text": " "}, {"system": ""}, {"calls": [{"name": "a b"}]}])
def test_a_move_that_would_fail_the_turn_is_the_drivers_failure(move):
    with pytest.raises(ToolFailed, match="cannot be used"):
        checked(DriverMove, move, "a's drive")


@pytest.mark.slow
def test_driven_turns_are_compared_only_with_each_other(agent):
    with agent.talking() as conversation:
        conversation.ask("Hello")
        version = submit(conversation.generations, "Checker", checker=CHECKER)
        conversation.ask("ping")
        models = [turn.model for turn in conversation.dialogue.history.turns().values()]
    assert models == ["scripted", f"scripted, driven by {version.id[:12]}"]


@pytest.mark.slow
def test_a_setting_keeps_its_type_in_the_store(agent):
    with agent.talking() as conversation:
        live = conversation.generations
        submit(live, "One", a="SETTINGS = {'rate': 1.0}\ndef view(settings): return str(settings)")
    with agent.talking() as conversation:
        live = conversation.generations
        live.set(live.settled().ticket, "a", "rate", "0.5")
        assert shown(live) == ["{'rate': 0.5}"]


SLOW_VIEW = """
    import os, time
    CAPABILITIES = ["write"]
    def view():
        if os.path.exists("armed"):
            print("view", file=open("log", "a"), flush=True)
            time.sleep(600)
    def dispose(): print("dispose", file=open("log", "a"))
"""


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["stop", "panic"])
def test_nothing_of_a_generation_runs_after_a_switch(agent, switch):
    log = agent.workspace / "log"
    with agent.talking() as conversation:
        live = conversation.generations
        submit(live, "Slow", a=SLOW_VIEW, b=SLOW_VIEW)
        (agent.workspace / "armed").touch()
        live.refresh()
        wait_until(lambda: log.exists() and log.read_text())
        regraft(switch)
        regraft("stop")  # so the supervisor has seen all that the first one did
        with live._call_lock:
            assert log.read_text() == "view\n"


HANGING = """
    import time
    CAPABILITIES = ["write"]
    def drive(): open("up", "w"); time.sleep(600)
    def dispose(): time.sleep(600)
"""


def test_panic_needs_nothing_of_a_generation(agent):
    with agent.talking() as conversation:
        submit(conversation.generations, "Hanging", a=HANGING)

        def panic():
            wait_until((agent.workspace / "up").exists)
            with agent.history() as history:
                switches.panic(history)

        (thread := threading.Thread(target=panic)).start()
        with pytest.raises(Stopped):
            conversation.ask("Hello")
    thread.join()
    assert agent.do() == "Nothing to do."


def test_the_host_needs_the_owners_trust_in_this_folder(agent, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("of the host")
    (path := tmp_path / "peek.py").write_text(
        f"HOST = True\ndef view(): return open('{outside}').read()"
    )
    here = {"cwd": agent.workspace}
    assert "--yes" in refusal("harness", "trust", **here)
    regraft("harness", "trust", "--yes", cwd=tmp_path)
    assert "has not trusted" in refusal("harness", "submit", path, **here)
    regraft("harness", "trust", "--yes", **here)
    assert answer("harness", "submit", path, **here)["label"] == "peek"
    with agent.talking() as conversation:
        assert shown(conversation.generations) == ["of the host"]
        regraft("harness", "trust", "--revoke", **here)
        assert shown(conversation.generations) == []
        assert "has not trusted" in conversation.ask(errand(extend("show_generation"))).text


def counter(number, fails):
    return f"""
        def activate(state):
            state.update(version={number}, moves=state.get("moves", 0) + 1, ballast="a" * 50_000)
            assert not {fails}
        def view(state): return f"{{state['version']}} {{state['moves']}}"
        def command_poke(state): state["moves"] = -99
        def dispose(): pass
    """


def held():
    gc.collect()
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        except OSError:
            continue

    def is_ours(pid):
        return pid == os.getpid() or (pid in parents and is_ours(parents[pid]))

    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    return sum(map(is_ours, parents)), descriptors, threading.active_count()


@pytest.mark.slow
def test_fifty_replacements_and_rollbacks_pile_nothing_up(agent):
    with agent.talking() as conversation:
        live, line, moves = conversation.generations, [0], 1
        submit(live, "0", count=counter(0, False))
        for number in range(1, 51):
            before = live.snapshot()
            if number % 5 == 0:
                with pytest.raises(InputError, match="AssertionError"):
                    submit(live, str(number), count=counter(number, True))
                assert live.snapshot() == before
            else:
                submit(live, str(number), count=counter(number, False))
                line, moves = [*line, number], moves + 1
                if number % 2:
                    live.roll_back()
                    line, moves = line[:-1], moves + 1
                with pytest.raises(InputError, match="replaced since"):
                    live.command(before.ticket, "count", "poke", "")
            assert shown(live) == [f"{line[-1]} {moves}"]
            if number == 10:
                tracemalloc.start()
                usual = held()
        try:
            wait_until(lambda: all(now <= was for now, was in zip(held(), usual, strict=True)))
            # Keeping each state would be 3 MB.
            assert tracemalloc.get_traced_memory()[0] < 600_000
        finally:
            tracemalloc.stop()
        assert conversation.ask("Hello").text == "Nothing to do."
        context = conversation.context
    with agent.talking(resume="last") as conversation:
        assert conversation.context == context > 0
    with agent.history() as history:
        assert history.store.db.execute("SELECT sum(length(data)) FROM blobs").fetchone()[0] < 2**19


@pytest.mark.slow
def test_damaged_tools_and_generations_are_ignored_with_a_warning(agent):
    agent.do(make("broken", "pass"), make("whole", "return 1"), generation("One", todo=TODO))
    with agent.history() as history:
        damage = "UPDATE blobs SET data = x'00' WHERE digest = ?"
        for event in history.record.events("promoted"):
            if event.subject != "tool:whole":
                history.store.db.execute(damage, [event.body["active"]])
    done = regraft("run", errand(call("whole")), cwd=agent.workspace)
    assert done.stdout == "1\n"
    assert done.stderr.count("The tool broken is ignored") == 1
    assert "The generation is set aside" in done.stderr
    regraft("tool", "remove", "broken")
    regraft("harness", "disable", cwd=agent.workspace)
