import json
import os

import pytest

from regraft.engine.start import check_project
from regraft.errors import InputError
from regraft.models.gateway import can_raise_limit
from regraft.models.profile import ModelProfile
from regraft.targets.config.load import load, setup_of
from regraft.targets.config.overrides import Overrides
from tests.support.command import doubling_json, doubling_toml, shouting_toml


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (
            "[search]\nmax_candidate = 3",
            "search.max_candidate is not a setting here, did you mean max_candidates",
        ),
        ("[search]\nmax_candidates = 0", "search.max_candidates: .*greater than"),
        ("[search]\nproposers = 'reflect'", "search.proposers must be a list"),
        ("[search]\nseed = 1", "search.seed is not a setting here, so move it"),
        ("[policy]\nname = 'proved'", "policy: 'proved' is not one of"),
        ("[policy]\nerror_budget = 5", "policy.error_budget: "),
        ("[grader]\ntolerance = 1", "grader needs 'kind'"),
        ("[budget]\nmodel_usd = nan", "budget.model_usd: .*finite"),
        ("[limits\n", r"not valid TOML.*line \d+"),
        ("regression = ['none.csv']", "none.csv"),
    ],
)
def test_a_wrong_toml_names_the_field(tmp_path, extra, message):
    with pytest.raises(InputError, match=message):
        load(doubling_toml(tmp_path, extra))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"schemaVersion": 2}, "schemaVersion"),
        ({"repeats": 1}, "repeats"),
        ({"timeoutMs": 600_001}, "timeoutMs"),
        ({"promotionPolicy": {"minimumCases": 2}}, "promotionPolicy.minimumCases"),
        ({"editablePaths": ["other.sh"]}, "outside the source paths"),
        ({"sourcePaths": ["../evolution.json"]}, r"sourcePaths\[0\].*inside the source root"),
        ({"sourcePaths": ["double.sh", "gone"]}, "cannot read .*gone"),
        ({"sourceRoot": ".", "sourcePaths": ["."]}, "the config .* overlaps"),
        ({"storePath": "worker"}, "the store .* overlaps"),
        ({"maxSourceBytes": 10}, "more than 10 bytes"),
        ({"image": "--privileged"}, "not the name of an image"),
        ({"image": "node", "runtime": "./mine"}, "not the name of a runtime"),
        ({"image": "node", "backend": "landlock"}, "landlock cannot run an image"),
        ({"backend": "docker"}, "evolution.json: docker needs an image"),
        ({"runtime": "runsc"}, "a runtime needs an image"),
        ({"backend": "smolvm"}, "gVisor"),
        ({"cases": [{"id": "a", "lane": "dev", "input": 1, "expected": 1}]}, r"cases\[0\].lane"),
    ],
)
def test_a_wrong_json_names_the_field(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        load(doubling_json(tmp_path, **settings))


def test_the_json_form_keeps_its_defaults_and_reads_a_case_file(tmp_path):
    config = doubling_json(tmp_path, cases="cases.csv")
    (tmp_path / "cases.csv").write_text('input,expected\n"{""n"": 1}",2\n')
    settings = json.loads(config.read_text())
    for name in ("repeats", "canaryTrials", "promotionPolicy"):
        del settings[name]
    config.write_text("\ufeff" + json.dumps(settings))
    project = load(config)
    policy = project.plan.policy
    assert (policy.name, policy.strict, policy.repeats, policy.canaries) == (
        "thresholds",
        True,
        3,
        2,
    )
    assert (policy.minimum_cases, project.plan.search.max_candidates) == (10, 3)
    assert (project.cases[0].input, project.cases[0].expected) == ({"n": 1}, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda at: (at / "link").symlink_to(at.parent / "cases.csv"), "symbolic link"),
        (lambda at: (at / "hard").hardlink_to(at.parent / "cases.csv"), "hard link"),
        (lambda at: os.mkfifo(at / "pipe"), "not a regular file"),
        (lambda at: (at / ".ENV").touch(), "credential"),
        (lambda at: (at / "server.pem").touch(), "credential"),
    ],
)
def test_what_must_not_be_in_a_version_is_refused(tmp_path, make, message):
    config = doubling_toml(tmp_path)
    (tmp_path / "worker" / ".env.example").touch()
    (tmp_path / "worker" / ".git").mkdir()
    (tmp_path / "worker" / ".git" / "credentials").touch()
    assert list(load(config).files) == [".env.example", "double.sh", "notes.txt"]
    make(tmp_path / "worker")
    with pytest.raises(InputError, match=message):
        load(config)


def test_answers_linked_into_the_source_are_refused(tmp_path):
    config = doubling_toml(tmp_path)
    (tmp_path / "cases.csv").rename(tmp_path / "worker" / "data.csv")
    (tmp_path / "cases.csv").symlink_to("worker/data.csv")
    with pytest.raises(InputError, match=r"the case file .* overlaps"):
        load(config)


def test_a_key_does_not_follow_another_model(tmp_path):
    config = shouting_toml(
        tmp_path, "http://127.0.0.1:1/v1", 'api_key_env = "KEY"\ntemperature = 0'
    )
    model = load(config, Overrides(model="other")).plan.model
    assert (model.base_url, model.api_key_env, model.temperature) == (None, None, 0)


def test_only_a_limit_in_money_needs_a_price(tmp_path, monkeypatch):
    monkeypatch.setenv("PROXY_KEY", "none")  # without a key, a local server is free
    extra = "api_key_env = 'PROXY_KEY'\n[search]\nproposers = ['examples']"
    config = shouting_toml(tmp_path, "http://127.0.0.1:1/v1", extra)
    check_project(load(config))
    config.write_text(config.read_text() + "[budget]\nmodel_usd = 1")
    with pytest.raises(InputError, match="price of scripted is not known"):
        check_project(load(config))


@pytest.mark.parametrize(
    ("lies", "placed"), [(".claude/skills", ".claude/skills"), ("mine", ".agents/skills")]
)
def test_ones_own_agent_finds_a_skill_in_its_present_folder(tmp_path, lies, placed):
    (tmp_path / "regraft.toml").write_text(
        f'[target]\nskill = "{lies}/tidy"\n[model]\nname = "gpt-5"\n'
        '[agent]\npreset = "command"\ncommand = ["./agent"]\n'
    )
    assert setup_of(tmp_path).target.place == f"{placed}/tidy"


@pytest.mark.parametrize(("written", "grows"), [("", True), ("max_output_tokens = 4096", False)])
def test_a_limit_that_was_written_down_holds_even_if_it_is_the_default(tmp_path, written, grows):
    model = load(shouting_toml(tmp_path, "http://127.0.0.1:1/v1", written)).plan.target.model
    assert can_raise_limit(ModelProfile.model_validate(model.model_dump())) == grows


def test_a_rubric_may_be_a_file_which_no_candidate_can_read(tmp_path):
    config = shouting_toml(tmp_path, "http://localhost:1", '[grader]\nkind="judge"\nrubric="j.md"')
    with pytest.raises(InputError, match=r"j\.md .*correct grader\.rubric"):
        load(config)
    text = "---\nname: evaluator\n---\n\nIs it loud?\nIs it short?\n"
    (tmp_path / "j.md").write_text(text, encoding="utf-8-sig", newline="\r\n")
    project = load(config)
    assert project.plan.grader.rubric.startswith("Is it loud?\nIs it short?\n\nJudge as")
    assert tmp_path / "j.md" in [path for _, path in project.private]


@pytest.mark.parametrize("name", ["Grading rubric.md", "rubric.yaml", "../shared.md"])
def test_the_judge_is_never_asked_the_name_of_its_rubrics_file(tmp_path, name):
    (folder := tmp_path / "project").mkdir()
    (folder / name).write_text("Is it loud?")
    config = shouting_toml(folder, "http://localhost:1", f'[grader]\nkind="judge"\nrubric="{name}"')
    assert load(config).plan.grader.rubric.startswith("Is it loud?")
