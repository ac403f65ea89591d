"""What a repair's commit and pull request say. It is what was seen, and never a model's word."""

import re
from collections.abc import Iterable

from regraft import canonical
from regraft.canonical import clip
from regraft.files import Tree
from regraft.redaction import redact
from regraft.repair.attempt import Attempt, models_of
from regraft.repair.judging import Tests
from regraft.repair.reproducing import fenced
from regraft.repair.signatures import one_line
from regraft.trials.reports import STATUS
from regraft.wording import counted

SHOWN_NAMES, TITLE_CHARACTERS = 10, 70
# A commit's message has no fences: GitHub acts on a mention, a "fixes #1" or a "[skip ci]" in it.
_GITHUB_COMMANDS = re.compile(
    r"[#@](?=\w)|\bgh-(?=\d)|/(?=issues/|pull/)|skip-(?=checks)|\[(?=(?:skip|no|ci|actions) )",
    re.IGNORECASE,
)


def title(repair: str, signature: str) -> str:
    words = _inert(signature)
    return f"Repair {words[:TITLE_CHARACTERS]}{'...' * (len(words) > TITLE_CHARACTERS)} ({repair})"


def evidence(attempt: Attempt, tests: Tests, changed: Iterable[str], run: str) -> str:
    model, hidden = models_of(attempt.service)
    suite = attempt.run(None)
    writer = "The same model, in conversations of its own," if hidden == model else "A second model"
    digest = canonical.sha256(tests.frozen.encode())
    seen = f"This failure was seen in {attempt.failure.runs} runs:"
    parts = [
        _quoted(seen, [attempt.failure.signature]),
        _quoted("A model wrote a test that fails by assertion on the base:", [attempt.test_path]),
        f"It was frozen (SHA-256 {digest}), and the model then changed only:",
        _quoted("", changed).lstrip(),
        f"{writer} wrote two hidden tests, seeing neither that test nor the change. One failed on"
        " the base and one passed. All three pass now, offline in the"
        f" {attempt.target.sandbox} sandbox, and so does all of the suite that passed on the base"
        f" ({counted(sum(suite.passed.values()), 'test')}).",
    ]
    if suite.failed:
        names = [name for name in suite.failed if name != STATUS]
        shown = [_as_written(name, attempt.public_files) for name in names[:SHOWN_NAMES]]
        heading = f"{len(names) or 1:,} failed on the base already, and were not counted:"
        parts.append(_quoted(heading, shown or [STATUS]))
    facts = [f"base: {attempt.base}", f"record: {attempt.id}, {run}", f"model: {model.name}"]
    facts.append(f"hidden tests: {hidden.name}")
    caveat = "The evidence is `measured`: these tests pass, which does not prove the change right."
    return "\n\n".join([*parts, _quoted(caveat, facts)]) + "\n"


def _as_written(name: str, files: Tree) -> str:
    """A test can take its name from a secret, so only words that the source spells are kept."""

    def word(found: re.Match[str]) -> str:
        spelt = found[0].encode()
        is_public = any(found[0] in path or spelt in file.data for path, file in files.items())
        return found[0] if is_public else "..."

    return re.sub(r"[^\s.:/()]+", word, name.partition("[")[0][:300])


def _quoted(heading: str, lines: Iterable[str]) -> str:
    return fenced(heading, "\n".join(map(_inert, lines)))


def _inert(text: str) -> str:
    return _GITHUB_COMMANDS.sub(r"\g<0>·", one_line(clip(redact(text), 300)))
