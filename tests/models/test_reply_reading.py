"""What is left out of a reply: reasoning and echoed keys. And errors that mean no credit."""

import base64
import json
import re

import pytest

from regraft.errors import Outage
from regraft.models.messages import NoCredit
from regraft.models.reasoning import answer_of
from tests.models.test_providers import failure_of, reply_to
from tests.support.scripted import Answer, ScriptedModel
from tests.support.sessions import ask, gateway_in, profile_of, serving

KEY = "sk-proj-" + "Zq7/Vb2Lm9Xw4Tc8Hn3Rd6Fy1Kp5"
DRAFT, FINAL = "```\nDraft.\n```", "```\nFinal.\n```"


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("Let me weigh this.</think>billing", "billing"),
        ("Let me weigh this. </think> billing", "billing"),
        ("so it is billing\n</think>\n\nbilling", "billing"),
        ("so it is billing </think>\n\nbilling", "billing"),
        ("</think>\n\nbilling", "billing"),
        ("Hmm, maybe sales </think> billing", "billing"),
        ('so "billing"</think>"billing"', '"billing"'),
        ("<think>use `a`</think>`b`", "`b`"),
        ('I say "sales"</THINK>billing', "billing"),
        ("The answer is </think>billing", "billing"),
        (f"{DRAFT}\nMy answer: </think>\nNo change.", "No change."),
        (f"{DRAFT}\nThat is bad, so </think> no change is needed.", "no change is needed."),
        ("a</think>sales</think>billing", "billing"),
        ("<think>a</think>\n<think>b</think>\nbilling", "billing"),
        ("<think> a </think> billing", "billing"),
        ("<think>a</think>billing\n<think>Sure?</think>", "billing"),
        ("<think>End with `</think>` now.</think>billing", "billing"),
        ("I am in a <think> block.</think>billing", "billing"),
        ("<thinking>a</thinking>billing", "billing"),
        ("a.</reasoning>billing", "billing"),
        ("[THINK]a[/THINK]billing", "billing"),
        ("◁think▷a◁/think▷billing", "billing"),
        ("<|channel|>analysis<|message|>a<|end|><|channel|>final<|message|>billing", "billing"),
        ('a</think>{"team": "billing"}', '{"team": "billing"}'),
        (f"{DRAFT}\nNo.</think>{FINAL}", FINAL),
        (f"{DRAFT}</think>\n{FINAL}", FINAL),
        (f"```\nDraft, abandoned\n</think>\n{FINAL}", FINAL),
        (f"{DRAFT}\n</think>\nI have no change.", "I have no change."),
        ("a</think>```\nEnd on\n</think>\n```", "```\nEnd on\n</think>\n```"),
        ("<think>a</think>Strip the </think> tag.", "Strip the </think> tag."),
    ],
)
def test_reasoning_is_left_out(reply, answer):
    assert answer_of(reply, "") == (answer, True)


@pytest.mark.parametrize(
    "reply",
    [
        "Strip the </think> tag.",
        "It ends with </think>",
        "The tag is `</think>`, as said.",
        "Use <think>this</think> first.",
        "Use <think> and </think>.",
        "<think> tags hold reasoning.",
        "</think>",
        "<result><label>x</label><reasoning>ok</reasoning></result>",
        '{"text": "a</think>b"}',
        "Here:\n```\nReason so:\n<think>\nsteps\n</think>\nThen answer.\n```\n",
        "````md\nSay:\n```\nsteps</think>answer\n```\n````",
        "<<<<<<< SEARCH\nold\n=======\nnew\n</think>\n>>>>>>> REPLACE\n",
    ],
)
def test_a_mention_of_the_tag_stays(reply):
    assert answer_of(reply, "") == (reply, True)


def test_a_tag_that_is_copied_from_the_request_stays():
    assert answer_of("a</think>b", "Repeat: a</think>b") == ("a</think>b", True)


def test_a_format_that_the_prompt_asks_for_stays():
    reply = "<reasoning>a</reasoning><answer>b</answer>"
    assert answer_of(reply, "Write <reasoning>, then <answer>.") == (reply, True)


def leaks(text):
    secret = KEY.removeprefix("sk-proj-")
    return [secret[at : at + 4] for at in range(len(secret) - 3) if secret[at : at + 4] in text]


ECHOES = [KEY, KEY[:20], KEY[-10:], f"{KEY[:12]}****{KEY[-4:]}", f"...{KEY[-4:]}"]


@pytest.mark.parametrize("name", ["local", "anthropic:local"])
def test_an_echoed_key_is_masked_in_replies_and_errors(name, monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    said = " and ".join([*ECHOES, base64.b64encode(KEY.encode()).decode()])
    text = reply_to(name, f"{said} sk-proj-keys", api_key_env="MINE").text
    assert text == " and ".join(["[key]"] * 6) + " sk-proj-keys"
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in KEY)
    for error in (Answer(said, status=401), Answer(raw=f'{{"detail": "{escaped}"}}', status=500)):
        message = str(failure_of(name, error, api_key_env="MINE"))
        assert "[key]" in message
        assert not leaks(message)


@pytest.mark.parametrize("wire", ["chat", "messages", "responses"])
@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_key_that_is_streamed_in_pieces_is_masked(tmp_path, monkeypatch, wire, size):
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setattr(
        "tests.support.wires._halves",
        lambda t: [t[at : at + size] for at in range(0, len(t), size)],
    )
    with (
        gateway_in(tmp_path) as (gateway, _),
        ScriptedModel([f"It is {KEY}, so it says"]) as model,
        serving(gateway, profile_of(model, api_key_env="MINE")) as (session, http),
    ):
        stream = ask(http, wire, stream=True).text
    field = {"chat": '"content"', "messages": '"text_delta", "text"', "responses": '"delta"'}[wire]
    pieces = re.findall(rf'{field}: ("[^"]*")', stream)
    assert "".join(map(json.loads, pieces)) == "It is [key], so it says"
    assert not leaks(stream)
    assert session.report.trajectory.steps[-1].text == "It is [key], so it says"


SPEND_LIMITS = [
    Answer("You have reached your specified API usage limits. You will regain access", status=400),
    Answer("You have reached your specified workspace API usage limits.", status=400),
    Answer("This request would exceed your account's monthly spend limit.", status=429),
    Answer(raw={"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}, status=429),
    Answer("You exceeded your current quota, please check your plan", status=429),
    Answer("ExceededBudget: User=a over budget. Spend=10.2, Budget=10", status=400),
    Answer("Billing hard limit has been reached", status=400),
    Answer("Key limit exceeded (total limit).", status=403),
    Answer("Budget has been exceeded! Current cost: 5.1, Max budget: 5", status=400),
    Answer(raw={"error": {"code": 402, "message": "Add more"}}),
]


@pytest.mark.parametrize("limit", SPEND_LIMITS)
def test_a_spend_limit_is_no_ones_failure(tmp_path, limit):
    assert isinstance(failure_of("local", limit), NoCredit)
    with (
        gateway_in(tmp_path) as (gateway, _),
        ScriptedModel(["fine", limit, "fine"]) as model,
        serving(gateway, profile_of(model)) as (session, http),
    ):
        for _ in range(3):
            ask(http)
    assert isinstance(session.report.stopped_by, NoCredit)
    assert len(model.requests) == 2


def test_a_quota_under_429_is_tried_again():
    assert isinstance(failure_of("local", Answer("Allocated quota exceeded.", status=429)), Outage)


def test_a_quota_on_a_minute_is_an_outage():
    said = "You exceeded your current quota. Please retry in 12.5s."
    assert isinstance(failure_of("local", Answer(said, status=429)), Outage)
