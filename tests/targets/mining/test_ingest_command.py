"""`regraft ingest`, from a folder of documents to cases that a run counts."""

import json

import pytest

from tests.support.command import answer, refusal, regraft, shouting_toml
from tests.support.scripted import ScriptedModel

ALLOWED = "--allow-source-access"


def reader(request):
    days = "30" if "30 days" in request["messages"][-1]["content"] else "14"
    return (
        f"Quote: Refunds are paid within {days} days\n"
        f"Question: When are refunds paid?\nAnswer: within {days} days\n"
    )


@pytest.fixture
def model(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/returns.md").write_text("# Returns\n\nRefunds are paid within 14 days.\n")
    with ScriptedModel(reader) as model:
        shouting_toml(tmp_path, model.url)
        yield model


def test_documents_become_cases_that_count_once_approved(tmp_path, model):
    assert ALLOWED in refusal("ingest", "notes", cwd=tmp_path)
    assert not model.requests
    done = answer("ingest", "notes", ALLOWED, cwd=tmp_path)
    (case,) = done["cases"]
    assert (case["expected"], case["source"]) == ("within 14 days", "returns.md:3-3")
    assert json.loads((tmp_path / "regraft.mined.jsonl").read_text()) == case
    assert answer("status", cwd=tmp_path)["spend"]["tokens"] == done["spend"]["tokens"] == 120

    (tmp_path / "notes/returns.md").write_text("Refunds are paid within 30 days.\n")
    again = regraft("ingest", "notes", ALLOWED, cwd=tmp_path).stdout
    assert "In conflict, so not added: When are refunds paid?" in again
    assert again.endswith("Review the 1 waiting case:\n  regraft approve\n")

    def forecast():
        done = regraft("evolve", "--dry-run", cwd=tmp_path)
        return done.stdout + done.stderr

    assert (
        "1 mined case awaits" in forecast()
        and "13 development (to learn from), 27 held" in forecast()
    )
    regraft("approve", case["id"], cwd=tmp_path)
    assert "await" not in forecast() and "13 development (to learn from), 27 held" not in forecast()
    regraft("verify", cwd=tmp_path)


def test_a_projects_own_cases_are_not_documents(tmp_path, model):
    (tmp_path / "x.toml").write_text('[target]\nprompt = "p.md"\n[cases]\nfile = "x.csv"\n')
    for name in ("x.csv", "notes/y.mined.jsonl"):
        (tmp_path / name).write_text("sealed")
    for _ in range(2):
        files = answer("ingest", ".", ALLOWED, cwd=tmp_path)["files"]
    own = [one["file"] for one in files if one["kind"] == "regraft's own"]
    assert own == [
        "cases.csv",
        "notes/y.mined.jsonl",
        "regraft.mined.jsonl",
        "regraft.toml",
        "x.csv",
        "x.toml",
    ]
    assert "sealed" not in json.dumps(model.requests)


@pytest.mark.parametrize("saved", ['[{"input": "a"}]', '{"cases": [{"input": "a"}]}', "input\na"])
def test_a_mined_file_in_another_form_is_refused_before_any_call(tmp_path, model, saved):
    (tmp_path / "regraft.mined.jsonl").write_text(saved)
    assert "JSON" in refusal("ingest", "notes", ALLOWED, cwd=tmp_path)
    assert (tmp_path / "regraft.mined.jsonl").read_text() == saved
    assert not model.requests


def test_the_mined_file_may_be_in_a_new_folder_or_emptied(tmp_path, model):
    config = tmp_path / "regraft.toml"
    config.write_text(config.read_text().replace("[cases]", '[cases]\nmined = "new/drawn.jsonl"'))
    regraft("ingest", "notes", ALLOWED, cwd=tmp_path)
    assert "within 14 days" in (tmp_path / "new/drawn.jsonl").read_text()
    (tmp_path / "new/drawn.jsonl").write_text("\n")
    regraft("evolve", "--dry-run", cwd=tmp_path)
    assert "regraft ingest FOLDER" in regraft("approve", cwd=tmp_path).stdout


def test_an_empty_folder_is_said_to_be_empty(tmp_path, model):
    (tmp_path / "empty").mkdir()
    assert "holds no file" in regraft("ingest", "empty", ALLOWED, cwd=tmp_path).stdout


def test_with_no_key_a_local_model_is_suggested(tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    (tmp_path / "regraft.toml").write_text('[target]\nprompt = "p.md"\n[model]\nname = "gpt-4o"\n')
    (tmp_path / "notes.md").write_text("Refunds are paid within 14 days.")
    assert "--model embedded:360m" in refusal("ingest", ".", ALLOWED, cwd=tmp_path)
