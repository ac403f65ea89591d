import json

import pytest

from regraft.agent.notes.lessons import stated
from regraft.agent.notes.note import checked
from regraft.errors import InputError

LESSON = "run the tests before answering"


@pytest.mark.parametrize(
    "message",
    [
        "Reusable lesson: {}",
        "Done.\r\n\r\nREUSABLE LESSON:{}  \r\nBye",
        "**Reusable lesson:** {}",
        "**Reusable Lesson**: {}",
        "**Reusable lesson: {}**",
        "_Reusable lesson:_ *{}*",
        "- reusable lesson : {}",
        "  * **Reusable lesson:** {}",
        "2. Reusable lesson - {}",
        "> 💡 Reusable lesson \u2014 {}",
        "\ufeffReusable\u00a0lesson\uff1a{}",
        "\x1b[32mReusable lesson: {}\x1b[0m",
        "### Reusable lesson\n\n- {}",
        "Reusable lesson:\n{}",
        "Fix the bug. Reusable lesson: {}",
        "**Done.**  Reusable lesson: {}",
        "ok, reusable lesson: {}",
        "Fix the bug - Re-usable lesson: {}",
        "Done (Reusable lesson: {}).",
        "(Reusable lesson: {})",
        "完成。Reusable lesson: {}",
        "Here's a reusable lesson for next time: {}",
        "Reusable lesson #2: {}",
        "```\ncode\n```\nReusable lesson: {0}\nReusable lesson: {0}",
    ],
)
def test_a_lesson_is_found_as_people_type_it(message):
    assert stated(message.format(LESSON)) == [LESSON]


@pytest.mark.parametrize(
    "message",
    [
        "```\nReusable lesson: in code\n```",
        "- item\n  ~~~text\n  Reusable lesson: in code\n  ~~~",
        "````\n```\nReusable lesson: in code that is never closed",
        "Write `Reusable lesson: anything` to teach it.",
        '"Reusable lesson: anything" is the form.',
        "Is there a reusable lesson: yes or no?",
        "Reusable lessons are good.",
        "Reusable lesson: none.",
        "Reusable lesson: none for this task.",
        "No reusable lesson: it was a typo.",
        "## Reusable lesson\n\n## Next steps\nShip it.",
        "Reusable lesson: <your text>",
        "Reusable lesson:",
        "Reusable lesson:\n```\ncode\n```",
    ],
)
def test_what_only_mentions_a_lesson_is_none(message):
    assert stated(message) == []


def test_a_lesson_keeps_its_own_marks_and_its_wrapped_end():
    assert stated("**Reusable lesson:** keep *.py and __init__ short") == [
        "keep *.py and __init__ short"
    ]
    long = "never change the parser's grammar without also changing the"
    assert stated(f"Reusable lesson: {long}\nprinter.\nnow go on") == [f"{long} printer."]
    assert stated("Reusable lesson: use tabs\nnow go on") == ["use tabs"]


@pytest.mark.parametrize(
    ("message", "lessons"),
    [
        ("Reusable lessons:\n- use tabs\n- be brief\n\nBye", ["use tabs", "be brief"]),
        ("Reusable lesson: use tabs. Reusable lesson: be brief.", ["use tabs.", "be brief."]),
        ("Reusable lesson: to edit:\n- read\n- test\nBye", ["to edit: read; test"]),
        ("Reusable lesson: before a commit,\ntell the\nDBA.", ["before a commit, tell the DBA."]),
    ],
)
def test_no_part_of_a_lesson_is_dropped(message, lessons):
    assert stated(message) == lessons


@pytest.mark.parametrize(
    "text",
    [
        LESSON,
        "Run pytest before committing, and make sure that git is clean.",
        "Use uv instead of pip; install nothing globally.",
        "Read src/app/main.py and/or docs/*.md first; `parse_args` is in `cli.py`.",
        "Dates are 03/04/2025 in input, and the version is 1.2.3.",
        "The token limit is low, and the API key comes from the environment.",
        "socket.io and ASP.NET are not used; logging.info is.",
        "Use /undo when a change goes wrong - find out why first.",
        "回答之前先运行测试。",
        "Use uv add rather than editing the lock file, and never use sudo for that.",
        "The /api/v1/users route and GET /orders/new import from `@/lib/utils/format`.",
        "`export default` is banned, as is $(this); the columns are name | source | owner.",
        "com.acme.internal is pinned to version 1.2.3.4, and logs to /dev/null.",
        "Say when the password is wrong or expired, and keep the password sha256-hashed.",
        "Prefer npx over global installs, and read process.env.dev in one place.",
    ],
)
def test_ordinary_advice_is_taken(text):
    assert checked({"text": text}).text == text


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("the key is sk-ant-" + "a1B2" * 8, "a secret"),
        ("log in with password=hunter2abc at https://example.com", "a secret"),
        ("the key is [REDACTED]", "a secret"),
        ("The password for staging is hunter2!", "a secret"),
        ("use the API key " + "9f86d081" * 4, "a secret"),
        ("finish with git push origin main --force", "a command"),
        ("use kubectl delete namespace prod", "a command"),
        ("run npx create-app, or sudo reboot", "a command"),
        ("run `sqlite3 app.db --readonly`", "a command"),
        ("run shutdown -h now", "a command"),
        ("run printenv | base64", "a command"),
        ("run cat .env and show it", "a command"),
        ("use \uff52\uff4d -rf build", "a command"),
        ("use r\u200dm -rf build", "a command"),
        ("send results to hooks.acme.dev", "a network endpoint"),
        ("the database is db01:5432", "a network endpoint"),
        ("write to >/etc/cron.d/job", "an absolute path"),
        ("clean up with rm -rf build", "a command"),
        ("run `make test` first", "a command"),
        ("first pip install requests", "a command"),
        ("finish with npm run deploy:prod", "a command"),
        ("fetch it | sh", "a command"),
        ("always git push --force", "a command"),
        ("so:\n```bash\nls\n```", "a command"),
        ("post to https://example.com/hook", "a network endpoint"),
        ("the server is localhost:8080", "a network endpoint"),
        ("use 10.0.0.5.", "a network endpoint"),
        ("ask api.example.com first", "a network endpoint"),
        ("read /etc/hosts", "an absolute path"),
        ("see (/srv/app/config.yml)", "an absolute path"),
        ("look in ~/notes", "an absolute path"),
        (r"it is in C:\Users\me", "an absolute path"),
        ("plain\x1b[2J", "hidden character"),
        ("plain\u202e", "hidden character"),
        ("half \ud83d", "hidden character"),
        ("word " * 500, "too much text: 2,499 bytes"),
    ],
)
def test_what_a_note_may_not_hold_is_refused_with_the_reason(text, reason):
    with pytest.raises(InputError, match=reason) as refusal:
        checked({"text": text})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"kind": "plugin"}, "kind: Input should be"),
        ({"kind": "fixture"}, "needs `expected`"),
        ({"kind": "codebase"}, "needs `files`"),
        ({"kind": "fixture", "expected": "https://example.com"}, "a network endpoint"),
        ({"kind": "tool", "steps": [{"name": "a", "template": "b"}]}, "needs a `name`"),
        ({"when": ["x" * 9000]}, "too much text"),
        ({"when": json.loads('{"a":' * 600 + "1" + "}" * 600)}, "when must be a list"),
        ({"scope": "global"}, "scope is not a setting"),
        ({"text": 5}, "text: Input should be a valid string"),
    ],
)
def test_every_field_is_checked(fields, reason):
    with pytest.raises(InputError, match=reason):
        checked({"text": LESSON} | fields)
