import pytest
from hypothesis import given
from hypothesis import strategies as st

from regraft.agent.supervisor.screen_feed import ShownChange
from regraft.ui.tui import markdown
from regraft.ui.tui.drawing import draw
from regraft.ui.tui.inbox import MAX_STREAMED, Inbox
from regraft.ui.tui.transcript import MAX_ITEMS, Transcript
from regraft.wording import safe

HOSTILE = [
    "\x1b[2J\x1b]8;;https://example.org\x1b\\here\x1b]8;;\x1b\\\x9b2J\x07\r",
    "&#27;[2J &#x9b; &#x202e; &#13; \u202e \ud800",
    "[link](file:///etc/passwd) <https://example.org> ![a&#x202e;](b) [![c](d)](e)",
    "[@click=app.quit]press[/] [link=https://example.org]this[/link] [/nothing] :smile:",
    "| &#x202e; | [bold]b |\n|-|-|\n| [x](y) | `\x1b` |",
    "```\x1b[2J\n\x1b[2J\n```",
]
PARTS = [
    "\n",
    "\n\n",
    "```",
    "~~~",
    "- ",
    "> ",
    "1. ",
    "|",
    "|-|",
    "[",
    "](x)",
    "![",
    "*",
    "`",
    "a",
]


def lines(transcript):
    return [line for item in transcript.items for line in item.lines(78)]


def shown(transcript):
    return "\n".join(line.plain for line in lines(transcript))


def transcript_of(*updates):
    transcript = Transcript()
    for one in updates:
        transcript.stream(one) if isinstance(one, str) else transcript.add_entry({"n": 1} | one)
    return transcript


@pytest.mark.parametrize("text", HOSTILE)
def test_no_text_reaches_the_screen_as_anything_but_text(text):
    transcript = Transcript()
    transcript.unfolded = True
    transcript.stream(text)
    transcript.add_entry(
        {"kind": "assistant", "n": 1, "calls": [{"name": text, "arguments": text}]}
    )
    transcript.add_entry({"kind": "started", "call": "1.0", "tool": text, "brief": text})
    transcript.add_entry({"kind": "result", "call": "1.0", "text": text})
    transcript.message(text)
    transcript.note(text)
    transcript.change(ShownChange(text, text))
    assert len(transcript.items) == 5
    assert safe(shown(transcript)) == shown(transcript)
    styles = [span.style for line in lines(transcript) for span in line.spans]
    assert not [one for one in styles if not isinstance(one, str) and (one.link or one.meta)]


def test_markup_html_and_addresses_are_shown_as_written():
    text = "[@click=app.quit]a[/] List<String> <!-- b --> [c](https://example.org)\nd"
    assert shown(transcript_of(text)) == (
        "● [@click=app.quit]a[/] List<String> <!-- b --> c (https://example.org)\n  d"
    )


@given(st.lists(st.sampled_from(PARTS), max_size=40).map("".join))
def test_a_reply_stays_out_of_the_margin(text):
    assert all(line.plain[:2].strip() in ("", "●") for line in lines(transcript_of(text)))
    assert all(line.cell_length <= 78 for line in lines(transcript_of(text)))


@pytest.mark.parametrize("step", [50, 100_000])
def test_a_long_reply_is_cut_into_pieces_that_lose_nothing(step):
    code = "".join(f"# line {n}\n\n" for n in range(1200))
    text = "".join(f"Paragraph {n}.\n\n" for n in range(200)) + f"```text\n{code}```\n\n**End**"
    transcript = transcript_of(*(text[at : at + step] for at in range(0, len(text), step)))
    assert len(transcript.items) > 3
    words = text.replace("```text", "").replace("```", "").replace("**", "").split()
    assert shown(transcript).split() == ["●", *words]


def test_a_table_that_would_take_long_to_draw_is_left_as_text():
    text = f"{'|a' * 100}|\n{'|-' * 100}|\n" + "b\n" * 100
    assert draw(markdown.Markdown(text), 78)[0].plain.startswith("|a|a|a")


@pytest.mark.parametrize("streamed", [[], ["Hel", "lo"]])
@pytest.mark.parametrize("kept", [[], [{"kind": "assistant", "text": "Hello", "calls": []}]])
def test_an_answer_shows_once_however_the_body_gives_it(streamed, kept):
    done = {"kind": "done", "text": "Hello"}
    assert shown(transcript_of(*streamed, *kept, done, done)) == "● Hello"


@pytest.mark.parametrize("odd", [None, 1, "x", [], [1], [{"arguments": "[1]"}], {"a": 1}])
def test_entries_of_any_shape_can_be_shown(odd):
    fields = dict.fromkeys(("text", "calls", "tool", "brief"), odd) | {"call": "1.0"}
    transcript = transcript_of(
        *(fields | {"kind": kind} for kind in ("assistant", "started", "result", "new"))
    )
    transcript.items[-1].unfolded = True
    assert "▾" in shown(transcript)


def test_a_call_that_never_started_shows_why():
    asked = {"kind": "assistant", "text": "", "calls": [{"name": "nope", "arguments": "{}"}]}
    result = {"kind": "result", "call": "1.0", "text": "Error: no such tool"}
    assert shown(transcript_of(asked, result)) == "▸ failed: nope Error: no such tool"


def test_a_call_that_was_stopped_says_so():
    transcript = transcript_of({"kind": "started", "call": "1.0", "tool": "shell", "brief": "make"})
    assert shown(transcript) == "◌ shell make"
    transcript.end_turn()
    assert shown(transcript) == "▸ unfinished: shell make"


def test_a_links_definition_is_shown_once_and_never_repeated():
    text = "[a] [a]\n\n[a]: https://example.org\n[unused]: secret"
    assert shown(transcript_of(text)).split() == ["●", *text.split()]


def test_a_long_rewrite_shows_its_new_lines_while_folded():
    transcript = Transcript()
    transcript.change(
        ShownChange("Title", "--- a/f\n+++ b/f\n@@ -1,20 +1 @@\n" + "-old\n" * 20 + "+new\n")
    )
    assert (
        shown(transcript)
        == "± Title\n  f\n" + "  -old\n" * 9 + "  +new\n  … 11 more lines (Ctrl-O)"
    )


def test_floods_are_bounded():
    transcript, inbox = Transcript(), Inbox()
    for n in range(2 * MAX_ITEMS):
        inbox.show_entry({"kind": "started", "call": str(n), "tool": "shell"})
    for _ in range(20):
        inbox.show_reply("x" * MAX_STREAMED)
    inbox.show_reply("\n\nthe end")
    inbox.deliver(transcript, 60)
    assert len(transcript.items) <= MAX_ITEMS
    assert "only on the record" in transcript.items[0].lines(78)[0].plain
    assert sum(item.kind != "call" for item in transcript.items) < 40
    assert transcript.items[-1].lines(78)[-1].plain == "  the end"
    transcript.message("line\n" * 100_000)
    assert len(transcript.items[-1].lines(78)) == 14


@pytest.mark.parametrize(
    ("kept", "words"), [("Hello, signed", "Hello, signed"), ("Bye", "Hello Bye"), ("Hel", "Hello")]
)
def test_an_answer_that_changed_after_it_was_streamed_is_shown(kept, words):
    entries = {"kind": "assistant", "text": kept, "calls": []}, {"kind": "done", "text": kept}
    assert shown(transcript_of("Hel", "lo", *entries)).split() == ["●", *words.split()]


def test_a_folded_note_keeps_its_last_line():
    transcript = Transcript()
    transcript.note("\n".join(["refused", *["  a frame"] * 20, "ImportError: jsonn"]))
    assert "ImportError: jsonn" in shown(transcript) and shown(transcript).count("frame") < 20
