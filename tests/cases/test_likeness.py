import pytest

import regraft
from regraft import Case
from regraft.cases.likeness import grouped, match_earlier
from regraft.cases.split import split
from regraft.store.store import open_store

TOPICS = ["invoice", "parcel", "password", "refund", "warranty", "discount", "address", "receipt"]
ASKED = [
    f"{how} my {topic}" for how in ("where is", "i lost", "change", "resend") for topic in TOPICS
]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Where is my order?", "where is my order"),
        ("hi", "Hi! "),
        ("I can't log in", "I can\u2019t  log\u00a0in..."),
        ("caf\u00e9 closed", "cafe\u0301 closed \U0001f620"),
        ("e-mail order #5", "\uff25mail order 5."),
        ("zero\u200bwidth", "zerowidth"),
        ("\u6ce8\u6587\u306f\u3069\u3053\uff1f", "\u6ce8\u6587\u306f\u3069\u3053"),
        ({"Text": "Hello.", "n": 5}, {"n": "5", "text": "hello"}),
        ("2 * 3", "2*3"),
        ("where is my order", "> (Where is my order) :)"),
        ("where is order 7", "Hi, where is order 7, please"),
        ({"id": 1, "q": "where is my order"}, {"id": 2, "q": "where is my order"}),
    ],
)
def test_cases_that_differ_in_typing_are_one_group(one, other):
    a, b = grouped([Case("a", one, "x"), Case("b", other, "X.")])
    assert a.group == b.group is not None


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("what is 2+3", "what is 2-3"),
        ("what is 2*3", "what is 2/3"),
        ("please calculate 2+3", "please calculate 23"),
        ("1.5", "15"),
        ("1 23", "12 3"),
        (-3, 3),
        ("(()", "())"),
        ("!", "?"),
        ([[1], [2]], [[1, 2]]),
        ("ticket 1: late", "ticket 2: late"),
    ],
)
def test_marks_that_carry_meaning_keep_cases_apart(one, other):
    assert [case.group for case in grouped([Case("a", one, 0), Case("b", other, 0)])] == [None] * 2


def test_another_answer_keeps_cases_apart():
    cases = [Case("a", "Abc", True), Case("b", "abc", False)]
    assert [case.group for case in grouped(cases)] == [None, None]


def test_given_groups_join_through_a_near_duplicate():
    cases = [
        Case("a", "one", lane="development", group="g"),
        Case("b", "two", group="g"),
        Case("c", "Two?", group="h"),
        Case("d", "three", lane="held-out", group="h"),
    ]
    assert {(case.lane, case.group) for case in split(cases)} == {("development", "g")}


def test_a_memoriser_is_not_proven_on_retyped_copies():
    forms = ("{}", "{}?", "{}.", "{} ", "{}!")
    cases = [
        Case(f"{n}-{at}", f.format(q), n) for n, q in enumerate(ASKED) for at, f in enumerate(forms)
    ]

    def plain(text):
        return text.strip("?.! ")

    def propose(files, feedback):
        return {"p": files["p"] + "".join(f"{plain(f.input)[::-1]}\n" for f in feedback.failures)}

    result = regraft.evolve(
        {"p": ""}, cases, lambda files, case: plain(case.input)[::-1] in files["p"], propose
    )
    assert result.best and not result.recommended


@pytest.mark.parametrize(
    "retype",
    [str.upper, "{}?".format, "Question: {}, please".format, lambda q: {"text": q, "to": "shop"}],
)
def test_retyped_cases_keep_their_lanes_and_their_error_budget(tmp_path, retype):
    def run(typed, text):
        cases = [Case(str(n), typed(q), q.split()[-1]) for n, q in enumerate(ASKED)]
        seen = set()

        def propose(files, feedback):
            seen.update(failure.id for failure in feedback.failures)
            return {"p": text}

        regraft.evolve(
            {"p": "no"}, cases, lambda files, _: files["p"] != "no", propose, store=tmp_path
        )
        with open_store(tmp_path) as store:
            test = store.record.last("tested").body
            return test["design"]["level"], test["design"]["cases"]

    level, held_out = run(str, "yes")
    assert run(retype, "yes again") == (level / 2, held_out)


def test_new_cases_of_the_same_template_are_new():
    old, new = (
        [Case(str(n), f"ticket {n}: my {TOPICS[n % 8]} is wrong", n % 8) for n in numbers]
        for numbers in (range(40), range(40, 80))
    )
    assert match_earlier(new, old, {case.key for case in new}) == {}
