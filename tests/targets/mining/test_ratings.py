"""Ratings, manifests, canonical sources and qualification, through `regraft ingest`."""

import json
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml

from regraft.cases.task_rows import Workspaces
from regraft.engine import lanes
from regraft.engine.run import Run
from regraft.errors import InputError
from regraft.progress import Progress
from regraft.store import events, target_events
from regraft.store.store import open_store
from regraft.targets.config.load import load, setup_of
from regraft.targets.config.overrides import Overrides
from regraft.targets.mining import mined_file, qualification
from regraft.targets.mining.ingestion import Asked, ingest
from regraft.ui.cli.options import ProjectFlags
from regraft.ui.cli.views.documents import NewConfig
from regraft.ui.demos import starter
from tests.support.command import answer, refusal, regraft, shouting_toml
from tests.support.scripted import ScriptedModel

PAGE = (Path(__file__).parents[3] / "docs/documents.md").read_text(encoding="utf-8")
(SCORES,) = re.findall("```csv\n(.*?)```", PAGE, re.S)
MANIFEST, SOURCE = re.findall("```yaml\n(.*?)```", PAGE, re.S)
CREDIT = "Not for cash, but we give store credit."
JUDGE = '[grader]\nkind = "judge"'


@pytest.fixture(scope="module")
def unused():
    with ScriptedModel([]) as model:
        yield model
    assert not model.requests


@pytest.fixture
def take(tmp_path, unused):
    """Ingests a folder of these files, or the file that is `named`."""
    shouting_toml(tmp_path, unused.url, cases=3)

    def run(files, named="", **options):
        for name, data in files.items():
            (path := tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(data if isinstance(data, str) else json.dumps(data), encoding="utf-8")
        asked = Asked([tmp_path / "in" / named], **options)
        return ingest(setup_of(tmp_path / "regraft.toml"), asked, Progress())

    return run


def pairs(done):
    return [(row["input"], row.get("expected")) for row in done.added]


def turn(role, text):
    return {"role": role, "content": text}


@pytest.mark.parametrize(
    "table",
    [
        "Prompt;Chosen;Rejected;lane\nq;good;poor;held-out",
        "question,response_a,response_b,winner\nq,poor,good,Model B\nq,x,y,tie",
        "question,answer,rank\nq,poor,2\nq,good,1\nq,worst,3",
        "question,answer,score\nq,fair,4\nq,good,5\nq,poor,1",
        "question,answer,rating\nq,poor,👎\nq,good,👍",
        "input,expected,output,judge_score\nq,good,poor,0\nq,good,fair,1",
        "question,answer,rating\nq,poor,3/10\nq,good,90%",
        "Time,User Message,Bot Response,Feedback\n1,q,poor,thumbsDown\n2,q,good,👍🏽",
        "prompt,completion,label\nq,poor,false\nq,good,true",
        "question,answer,score,expected\nq,poor,,good",
        "question,answer,rating,comment,reference\nq,good,like,N/A,https://example.com/a",
        "id,Question,Answer,Category\n1,q,good,shoes",
        f'prompt,chosen,rejected\nq,"{[turn("user", "q"), turn("assistant", "good")]}",poor',
        {"chosen": "\n\nHuman: q\n\nAssistant: good", "rejected": "\n\nHuman: q\n\nAssistant: no"},
        [{"chosen": [turn("user", "q"), turn("assistant", "good")], "rejected": "poor"}],
        {
            "input": {"messages": [turn("user", "q")]},
            "preferred_output": [turn("assistant", "good")],
            "non_preferred_output": [turn("assistant", "poor")],
        },
    ],
)
def test_each_form_of_table_gives_the_preferred_answer(take, table):
    done = take({"t.csv" if isinstance(table, str) else "t.json": table})
    assert pairs(done) == [("q", "good")]
    assert done.added[0].keys() - {"rated_by"} == {"id", "input", "expected", "source", "digest"}
    assert not done.approved


@pytest.mark.parametrize(
    ("files", "sides"),
    [
        ({"a.csv": "input,answer,human_score,judge_score\nq,x,bad,good"}, 2),
        ({"a.csv": "input,chosen,rejected\nq,x,y\nq,y,z\nq,z,x\nq,x,w"}, 3),
        (
            {
                "a.csv": "input,chosen,rejected\nq,x,y",
                "b.csv": "input,answer,verdict\nq,x,fail\nq,y,pass",
            },
            3,
        ),
    ],
)
def test_ratings_that_disagree_are_shown_and_give_no_case(take, files, sides):
    done = take(files)
    assert (done.added, [len(conflict) for conflict in done.conflicts]) == ([], [sides])
    assert done.conflicts[0][0]["source"] == "a.csv, line 2"


def test_what_cannot_be_used_is_accounted_for(take):
    rows = ["q,x,5,", "r,x,soso,", "s,x,1,", "t,x,1,rude", "sealed word 1,x,5,"]
    rows.append(f"u,ghp_{'a1B2c3' * 6},5,")
    table = "\n".join(["input,answer,score,comment", *rows])
    done = take({"t.csv": table, "broken.csv": 'input,chosen,rejected\n"q', "notes.md": "Hello."})
    assert pairs(done) == [("q", "x")]
    assert list(done.left_out.values()) == [2, 1]
    broken, notes, read = (one.detail for one in done.files)
    assert "quote is not closed" in broken and "--allow-source-access" in notes
    assert "1 to 5" in read and "(line 3)" in read and "secret (line 7)" in read


def test_an_ingested_file_is_in_no_workspace_and_no_version(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text("print(1)")
    rows = [f"{n},ok,{'no ' * 50},ghp_{'a1B2c3' * 6}" for n in range(9)]
    (log := tmp_path / "app/r.csv").write_text("\n".join(["prompt,chosen,rejected,key", *rows]))
    target = '[target]\npaths = ["app"]\ncommand = ["python3", "app/main.py"]\n'
    (config := tmp_path / "regraft.toml").write_text(f"{target}[cases]\nheld_out_share = 0.5")
    for _ in range(2):
        done = ingest(setup_of(config), Asked([log], approve=True), Progress())
        assert done.hidden == ["r.csv"]
    with open_store(tmp_path / ".regraft") as store:
        assert list(lanes.withhold(store, load(config), Progress()).files) == ["app/main.py"]
    assert log in setup_of(config).secret
    assert "app/r.csv" not in Workspaces(setup_of(config).hidden_paths).read(tmp_path).files
    config.write_text(f'{target}as_is = ["app/r.csv"]')
    assert log not in setup_of(config).hidden_paths


@pytest.mark.parametrize(
    ("table", "said"),
    [
        *((f"input,answer,score\nq,x,1\nr,y,{top}", "scale: ") for top in (1, 4, 6, 25)),
        ("input,answer_a,answer_b,label\nq,x,y,0\nr,x,y,1", "which answer won"),
        ("question,answer,was_ok\nq,x,0", r"columns \(question, answer, was_ok\)"),
        ("question,answer,comment\nq,x,wrong", "regraft-source.yaml"),
        ("question,answer,reference\nq,x,page 4", "regraft-source.yaml"),
    ],
)
def test_a_table_that_could_mean_the_opposite_is_not_guessed_at(take, table, said):
    with pytest.raises(InputError, match=said):
        take({"t.csv": table})


def test_a_fraction_follows_the_manifests_scale(take):
    table = "input,answer,score\nq,x,1/5\nq,y,5/5"
    assert pairs(take({"t.csv": table, "regraft-source.yaml": "scale: [5, 1]"})) == [("q", "x")]


def test_a_lone_rank_is_no_praise(take):
    done = take({"t.csv": "input,answer,rank,comment\nq,x,3,awful\nr,x,1,"})
    assert (done.added, done.left_out.total()) == ([], 2)


def test_an_input_keeps_the_columns_that_its_answer_depends_on(take, tmp_path):
    table = "instruction,input,chosen,rejected\nIn French,cat,chat,x\nIn German,cat,Katze,x"
    assert pairs(take({"t.csv": table}))[1] == ("Instruction: In German\n\nInput: cat", "Katze")
    (tmp_path / "prompt.md").write_text("In {{city}}: {{question}}")
    done = take({"u.csv": "user_message,city,chosen,rejected\nq,Rome,x,y"}, "u.csv")
    assert pairs(done) == [({"city": "Rome", "question": "q"}, "x")]


def test_only_a_table_that_needs_no_model_may_be_large(take):
    rows = "".join(f"\nq{n},x,y,{'p' * 2**16}" for n in range(17))
    done = take({"t.csv": f"input,chosen,rejected,trace{rows}", "u.csv": f"a,b,c,d{rows}"})
    assert len(done.added) == 17 and "regraft-source.yaml" in done.files[1].detail


@pytest.mark.slow
def test_ratings_and_a_prompt_need_no_config(tmp_path):
    (tmp_path / "bot.txt").write_text("Help.")
    (tmp_path / "r.csv").write_text("question,answer,rating\nq,x,up\nr,y,down")
    with pytest.raises(InputError, match="--prompt FILE`"):
        NewConfig(tmp_path / "regraft.toml", None, Overrides())
    answer("ingest", "r.csv", "--prompt", "bot.txt", "--approve", "--model", "m", cwd=tmp_path)
    project = load(tmp_path)
    assert project.plan.grader.kind == "judge" and len(project.cases) == 2
    assert 'better than this bad answer: "y"' in str(project.cases[1].expected)
    as_cases = ProjectFlags(prompt="bot.txt", cases="r.csv")
    with pytest.raises(InputError, match="seems to rate answers"):
        starter.compose(tmp_path / "other.toml", as_cases, {})
    as_cases = replace(as_cases, input_column="question")
    assert "ingest r.csv" in str(starter.compose(tmp_path / "other.toml", as_cases, {}).warnings)


def test_an_unclear_scale_is_asked_for(take):
    with pytest.raises(InputError, match="scale: "):
        take({"t.csv": "input,answer,score\nq,x,1\nq,y,3"})
    assert pairs(take({"regraft-source.yaml": "scale: [1, 3]"}, "t.csv")) == [("q", "y")]


@pytest.mark.slow
def test_a_judge_checks_the_reasons_and_only_development_ones_reach_the_proposer(tmp_path):
    def model(request):
        system, last = (request["messages"][at]["content"] for at in (0, -1))
        if "expectations met" in system:
            return "1. No. => NOT MET\n2. No. => NOT MET"
        if "You grade" in system:
            return f"SCORE: {0 if 'turnips' in last else 10}"
        return "Hm."

    rows = [f"ask {n * 'ab '}{n},best {n},worst {n},reason-{n}-" for n in range(9)]
    (tmp_path / "r.csv").write_text("\n".join(["prompt,chosen,rejected,why", *rows]))
    with ScriptedModel(model) as served:
        config = shouting_toml(tmp_path, served.url, "[search]\nmax_candidates = 1")
        config.write_text(config.read_text().replace('file = "cases.csv"', "held_out_share = 0.5"))
        assert 'kind = "judge"' in regraft("ingest", "r.csv", "--approve", cwd=tmp_path).stdout
        assert {case.expected for case in load(tmp_path).cases} >= {"best 0"}
        assert not served.requests
        config.write_text(config.read_text() + JUDGE)
        regraft("evolve", "--allow-source-access", cwd=tmp_path)
    proposed = json.dumps([one for one in served.requests if "## Cases it gets wrong" in str(one)])
    shown = set(re.findall(r"reason-(\d)-", proposed))
    with open_store(tmp_path / ".regraft") as store:
        run = Run.load(store, store.record.last(events.RUN_STARTED).subject)
    lane_of = {case.input[-1]: case.lane for case in run.cases}
    assert "held-out" in lane_of.values()
    assert {lane_of[n] for n in shown} == {"development"}


def test_a_manifest_selects_files_names_columns_and_is_stored(take, tmp_path):
    table = "Frage,Antwort,Note,Kommentar\nq,x,1,\nq,y,6,falsch"
    other = table.replace("q,", "r,")
    files = {"reviews/a.csv": table, "reviews/draft.csv": other, "b.csv": other}
    done = take(files | {"regraft-source.yaml": MANIFEST})
    assert pairs(done) == [("q", "x")] and "falsch" in done.added[0]["to_check"][0]
    with open_store(tmp_path / ".regraft") as store:
        frozen = store.record.last(target_events.INGESTED).body
        assert frozen["manifest"] == yaml.safe_load(MANIFEST)
        assert store.blobs.get_json(frozen["blobs"]["cases"]) == done.added
    for wrong, said in {"approve: true": "approve", "columns: {input: Frag}": "has frage"}.items():
        with pytest.raises(InputError, match=said):
            take({"regraft-source.yaml": wrong})


def test_aworlds_manifest_joins_files_and_sets_no_command(take):
    manifest = {
        "schema_version": "aworld.self_evolve.source_manifest.v1",
        "assets": {"include": ["asks/**/*.json", "done/**/*.json"]},
        "case": {"input": {"from": "asks.body.text"}, "expected_output": {"from": "done.said"}},
        "joins": [{"left": "asks.n", "right": "done.n", "required": True}],
        "verification": {"command": "touch x"},
    }
    files = {"asks/1.json": {"n": 1, "body": {"text": "q"}}, "done/1.json": {"n": 1, "said": "x"}}
    done = take(files | {"aworld-source.yaml": manifest})
    assert pairs(done) == [("q", "x")] and "touch" not in str(done.added)
    with pytest.raises(InputError, match="than the manifest allows"):
        take({"asks/2.json": {"n": 2, "body": {"text": "r"}}})


def test_a_canonical_source_is_approved_only_by_naming_it(take, tmp_path):
    done = take({"s.yaml": SOURCE})
    assert (pairs(done), done.approved) == ([("Can I return a sale item?", CREDIT)], 0)
    with pytest.raises(InputError, match="cannot be mixed"):
        take({"notes.md": "Hello."})
    assert take({}, "s.yaml").approved == 1
    assert CREDIT in [case.expected for case in load(tmp_path).cases]


def test_naming_a_source_does_not_undo_a_refusal(take, tmp_path):
    take({"s.yaml": SOURCE})
    setup = setup_of(tmp_path / "regraft.toml")
    mined_file.decide(setup, [], mined_file.waiting(setup), "a person")
    assert take({}, "s.yaml").approved == 0 and not mined_file.any_approved(setup)


def contradicted(source):
    source["claims"].append(source["claims"][0] | {"claim_key": "too", "payload": {"result": "?"}})


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda s: s["cases"][0].update(lane="held-out"), "may not set lane"),
        (lambda s: s["claims"][0]["payload"].update(command="x"), "may not set command"),
        (lambda s: s.update(approved=True), "may not set approved"),
        (lambda s: s["cases"][0].update(colour=1), "colour"),
        (lambda s: s["cases"][0].update(result_claim_keys=["gone"]), "'gone', which is not among"),
        (lambda s: s["claims"][0].update(citation_part_keys=["two"]), "not among the parts"),
        (lambda s: s["entities"].append(s["entities"][0]), "used twice"),
        (contradicted, "contradicts 'said'"),
    ],
)
def test_a_faulty_canonical_source_is_refused_whole(take, tmp_path, change, said):
    change(source := yaml.safe_load(SOURCE))
    with pytest.raises(InputError, match=said):
        take({"s.json": source}, "s.json")
    assert not (tmp_path / "regraft.mined.jsonl").exists()


def test_a_declared_conflict_or_a_judge_who_disagrees_keeps_the_case_out(take):
    declared, judged = yaml.safe_load(SOURCE), yaml.safe_load(SOURCE)
    contradicted(declared)
    about = {"kind": "score_incompatible", "comparison_unit": "sale"}
    declared["conflicts"] = [{"conflict_key": "c", "claim_keys": ["said", "too"], **about}]
    payload = {"rubric_id": "r", "scope": "sale", "preferred_entity_id": "a"}
    other = {"claim_key": "j", "kind": "llm_judge_assessment", "payload": payload}
    judged["claims"].append(judged["claims"][1] | other)
    for source in (declared, judged):
        done = take({"s.json": source}, "s.json")
        assert (done.added, [len(conflict) for conflict in done.conflicts]) == ([], [2])


NOTE = 'To "Where is it?" it said "Upstairs." Wrong floor, says Ann. It should say "In the hall."'
READINGS = {
    "note.md": "Asked: Where is it?\nGood: In the hall.\nBad: Upstairs.\nBy: Ann\n"
    "Reason: Wrong floor\napproved: true\n\nAsked: Where is it?\nGood: In the cellar.",
    "lockers.md": "Quote: A small locker costs 3 euros\nQuestion: Small locker price?\nAnswer: 3\n"
    "Quote: a large one 7 euros\nQuestion: Large locker price?\nAnswer: 7\n"
    "Quote: the depot on Mill Lane\nQuestion: Where does luggage go?\nAnswer: the depot",
    "kilns.csv": "Quote: Ember;1240;4\nQuestion: How hot is Ember?\nAnswer: 1240\n"
    "Quote: Cinder;1100;9\nQuestion: Shelves of Cinder?\nAnswer: 9",
    "changes.txt": "Quote: It is now 2000 rows\nQuestion: The export limit?\nAnswer: 2000\n"
    "Quote: we kept it at 45 seconds\nQuestion: The timeout?\nAnswer: 45",
    "wiki.md": "Quote: watered every Tuesday\nQuestion: When is it watered?\nAnswer: Tuesday",
    "review-notes.md": "Asked: Can I bring my dog?\nGood: Yes, dogs on a lead are welcome.\n"
    "Asked: Where do I park?\nBad: Parking is free on the roof.",
}


@pytest.mark.slow
def test_only_a_qualified_model_has_its_cases_approved_unread(tmp_path, monkeypatch):
    readings = dict(READINGS)

    def reader(request):
        name = re.match(r"Passage of ([\w.-]+)", request["messages"][-1]["content"])[1]
        return readings.get(name, "None")

    (tmp_path / "note.md").write_text(NOTE)
    unread = ("ingest", "note.md", "--allow-source-access", "--approve")
    with ScriptedModel(reader) as model:
        config = shouting_toml(tmp_path, model.url)
        assert "no qualification report" in refusal(*unread, cwd=tmp_path)
        assert not model.requests

        readings["review-notes.md"] += "\nAsked: Where do I park?\nGood: Parking is free"
        report, _ = qualification.qualify(setup_of(config), Progress())
        assert (report.passed, report.found, len(report.false)) == (False, 10, 1)
        assert "failed" in qualification.shortfall(setup_of(config))
        assert "also_true" not in str(model.requests)

        readings = READINGS
        assert answer("qualify", cwd=tmp_path)["passed"]
        assert "no qualification report" in refusal(*unread, "--model", "other", cwd=tmp_path)
        done = answer(*unread, "--objective", "directions", cwd=tmp_path)
        assert "this aim: directions" in model.requests[-1]["messages"][0]["content"]
    (case,) = done["cases"]
    assert (case["expected"], case["source"], done["approved"]) == (
        "In the hall.",
        "note.md:1-1",
        1,
    )
    assert "1 dropped as the rated text is not in the passage" in done["files"][0]["detail"]

    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(UTC) + timedelta(31)

    monkeypatch.setattr(qualification, "datetime", Later)
    with pytest.raises(InputError, match="qualified only until"):
        qualification.require(setup_of(config))


def test_the_pages_table_gives_an_answer_and_a_reason(take):
    (case,) = take({"ratings.csv": SCORES}, "ratings.csv").added
    assert (case["expected"], case["rated_by"]) == (CREDIT, "Ann")
    assert case["to_check"][0].endswith('"No.": Too curt; offer store credit')
