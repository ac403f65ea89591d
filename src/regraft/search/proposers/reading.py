"""Lets a proposing model ask for what did not fit in its request."""

import re

from regraft import files
from regraft.canonical import clip
from regraft.errors import InputError
from regraft.files import Tree
from regraft.search.feedback import CHANGE_CHARACTERS, FIELD_CHARACTERS, Feedback

OFFER = (
    "Before you answer, you may read more. To do so, reply with nothing but lines of the form"
    " `READ: name`. These were cut short or left out: {names}."
)
MOST_NAMED, MOST_AT_ONCE = 200, 8
TURN_CHARACTERS = 100_000

_READ = re.compile(r"^[ \t>*`-]*READ:\**[ \t]*(.+?)[ \t`*]*$", re.MULTILINE)


def unread(feedback: Feedback, each: int, left_out: Tree) -> dict[str, str]:
    """By name. It offers no other case, since each that is read stops being evidence."""
    texts = {
        f"case {feedback.number(one)}": str(one)
        for one in (*feedback.failures, *feedback.successes)
        if any(len(text) > each for text in one.fields.values())
    }
    for number, attempt in enumerate(feedback.attempts, 1):
        if len(attempt.change) >= min(each, CHANGE_CHARACTERS):
            texts[f"change {number}"] = attempt.told(FIELD_CHARACTERS)
    for path in sorted(left_out):
        try:
            texts[path] = files.text(left_out, path)
        except InputError:
            continue
    return texts


def offer(texts: dict[str, str]) -> str:
    more = f", and {len(texts) - MOST_NAMED:,} more files" * (len(texts) > MOST_NAMED)
    return OFFER.format(names=", ".join(list(texts)[:MOST_NAMED]) + more)


def answer(reply: str, texts: dict[str, str], *, last: bool) -> str | None:
    """What it asked to read, or None if the reply is no such request."""
    names = list(dict.fromkeys(_READ.findall(reply)))[:MOST_AT_ONCE]
    if not names or "FILE:" in reply or re.search(r"^(```|~~~)", reply.strip("`\n "), re.MULTILINE):
        return None
    lower = {name.lower(): text for name, text in texts.items()}
    found = {name: texts.get(name) or lower.get(name.lower()) for name in names}
    each = TURN_CHARACTERS // (sum(map(bool, found.values())) or 1)
    said = [
        f"## {name}\n{clip(text, each)}"
        if text
        else f"## {name}\nThere is nothing more of that name."
        for name, text in found.items()
    ]
    return "\n\n".join([*said, "Now answer." if last else "Read on, or answer."])
