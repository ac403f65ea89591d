"""Separates a reply's answer from the reasoning that a server left in its text.

A chat template often puts the opening tag in the prompt, so that only the closing one is in the
reply. A tag in a code block, in quotes or in the middle of a sentence is merely mentioned.
"""

import re
from collections import Counter

from regraft import canonical

# Each closing tag, with its opening tag.
_NATIVE = {
    "</think>": "<think>",
    "</seed:think>": "<seed:think>",
    "[/think]": "[think]",
    "◁/think▷": "◁think▷",
    "<|end_of_thought|>": "<|begin_of_thought|>",
    "<|end_thinking|>": "<|start_thinking|>",
    "<channel|>": "<|channel>thought",
    "<|channel|>final<|message|>": "<|channel|>analysis<|message|>",
}
# A prompt may ask for these tags as a format, and then they are part of the answer.
_ON_REQUEST = {f"</{name}>": f"<{name}>" for name in ("thinking", "thought", "reasoning")}
_FENCE = r"^[ \t]*(?P<fence>`{3,}|~{3,}|<{7}|>{7})"
_BLANKS = re.compile(r"\s*")
_QUOTES = ("``", '""', "''", "“”", "()", "**")
_INTRODUCED = re.compile(
    r"\b(the|an?|with|of|and|or|before|after|until|closing|literal|tags?|tokens?"
    r"|(use|emit|output|write|print|strip|remove|mention|add|include)s?) +\Z"
)
_NEAR = 40  # characters on each side of a tag that show whether it is only mentioned


def answer_of(text: str, asked: str) -> tuple[str, bool]:
    """Returns the reply to the prompt `asked` without its reasoning, and whether that ended."""
    asked, lower = asked.lower(), text.lower()
    pairs = _NATIVE | {
        end: start
        for end, start in _ON_REQUEST.items()
        if start not in asked and not _is_element(lower, start, end)
    }
    pairs = {end: start for end, start in pairs.items() if end in lower or start in lower}
    if not pairs or canonical.is_json(text):
        return text, True
    kept, resume, opened, mentioned = list[str](), 0, "", ""
    first = _after_blanks(text, 0)  # where the answer begins, as far as is known
    for tag, fenced in _tags(text, [*pairs, *pairs.values()]):
        name = tag[0].lower()
        first = _after_blanks(text, max(first, resume))
        if opened:
            if pairs.get(name) == opened and not _is_quoted(tag):
                opened, resume = "", tag.end()
        elif name not in pairs:
            leads = not kept and first == tag.start()
            if leads and not _begins_a_sentence(tag):
                opened = name
            elif leads or fenced or _is_mentioned(tag, asked) or (name in asked and not resume):
                # As a word of a sentence, it opens nothing that a later tag could close.
                mentioned = "" if fenced or re.match(r"[ `'\",]", _after(tag)) else name
            else:
                kept.append(text[resume : tag.start()])
                opened = name
        elif pairs[name] == mentioned:
            mentioned = ""
        elif not fenced and not _is_mentioned(tag, asked):
            kept, resume = [], tag.end()
    if opened and not kept:
        return "", False
    if opened:  # with no end, only a tag that leads the reply is surely reasoning
        kept.pop()
    answer = "".join([*kept, text[resume:]])
    return (answer.strip() if kept else answer.lstrip() if resume else answer), True


def _is_element(text: str, start: str, end: str) -> bool:
    """Returns whether the tag is part of the answer's own XML. Reasoning would come before that."""
    inside = start in text and not text.lstrip().startswith(start)
    return inside or text.partition(end)[2].lstrip().startswith("<")


def _tags(text: str, names: list[str]) -> list[tuple[re.Match[str], bool]]:
    """Returns each tag, and whether it is inside a code block or an edit block."""
    pattern = "|".join([_FENCE, *map(re.escape, names)])
    marks = list(re.finditer(pattern, text, re.IGNORECASE | re.MULTILINE | re.ASCII))
    ahead = Counter(_fence(mark) for mark in marks if mark["fence"])
    tags, block = [], ""
    for mark in marks:
        if mark["fence"]:
            ahead[_fence(mark)] -= 1
            block = "" if _fence(mark) == block else block or _fence(mark)
            continue
        # Reasoning may abandon a block. The fences that follow then pair up among themselves.
        if ahead[block] % 2 == 0:
            block = ""
        tags.append((mark, bool(block)))
        if not block and (fence := re.match(r" *(`{3,})", _after(mark))):
            block = fence[1]
    return tags


def _fence(mark: re.Match[str]) -> str:
    return mark["fence"].replace(">", "<")


def _before(tag: re.Match[str]) -> str:
    return tag.string[max(0, tag.start() - _NEAR) : tag.start()]


def _after(tag: re.Match[str]) -> str:
    return tag.string[tag.end() : tag.end() + _NEAR]


def _after_blanks(text: str, start: int) -> int:
    blanks = _BLANKS.match(text, start)
    return blanks.end() if blanks else start


def _is_quoted(tag: re.Match[str]) -> bool:
    opening = re.search(r"(?:\A|[\s(\[])(\S)\Z", _before(tag))
    return bool(opening) and _before(tag)[-1] + _after(tag)[:1] in _QUOTES


def _is_mentioned(tag: re.Match[str], asked: str) -> bool:
    """Returns whether the text talks about the tag, rather than using it to mark reasoning."""
    before, after = _before(tag).lower(), _after(tag).lower()
    is_a_word = re.search(r"[^\s.!?。`] +\Z", before) and not after.startswith("\n\n")
    if tag[0].lower() in asked:
        is_copied = before.strip() and before[-8:] + tag[0].lower() + after[:8] in asked
        if is_a_word or is_copied:
            return True
    leads_into_text = tag[0].lower() in _NATIVE | _ON_REQUEST and after[:1].isalnum()
    return bool(
        (is_a_word and _INTRODUCED.search(before) and not leads_into_text)
        or _is_quoted(tag)
        or re.match(r"[.,;:)](\s|\Z)", after)
        or (not after.strip() and (is_a_word or not before.strip()) and "\n" not in before)
        or ((is_a_word or not before) and _begins_a_sentence(tag))
    )


def _begins_a_sentence(tag: re.Match[str]) -> bool:
    return bool(re.match(r" (tags?|blocks?|and <|opens|closes|starts|ends|marks) ?", _after(tag)))
