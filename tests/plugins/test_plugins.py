"""The package in outside/, and faulty ones, installed beside the real command."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import tomllib
from contextlib import closing

import pytest

from regraft.engine import plan
from regraft.errors import InputError
from regraft.targets.config.load import load
from tests.support.command import FIXED, answer, doubling_toml, edited_copy, refusal, regraft
from tests.support.parts import need
from tests.support.plugins import OUTSIDE

GRADER = '[grader]\nkind = "plugin"\nname = "{}"\n'
SEARCH = '[search]\nproposers = ["plugin:{}"]\nmax_candidates = 1\n'
SWAP = SEARCH.format("swap") + 'options.swap = { old = "-ge 10", new = "-ge 99999" }\n'
EVOLVE = ("evolve", "--allow-source-access")


def replace_in(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def sandboxed(folder, name, extra=""):
    need(shutil.which("bwrap"), "bubblewrap")
    config = doubling_toml(folder, extra)
    replace_in(config, "[cases]", f'sandbox = "{name}"\n[cases]')
    return config


def rows(folder, query):
    with closing(sqlite3.connect(folder / ".regraft/regraft.db")) as db:
        return db.execute(query).fetchall()


def test_a_run_on_plug_ins_alone_promotes(tmp_path, here):
    config = sandboxed(tmp_path, "plugin:jail", GRADER.format("close") + SWAP)
    replace_in(config, "cases.csv", "cases.toml")
    lanes = {n: "development" if n < 20 else "held-out" for n in (1, 11, 12, *range(7000, 7012))}
    cases = (f'[[case]]\nInput = {n}\nexpected = {2 * n}\nlane = "{lanes[n]}"\n' for n in lanes)
    (tmp_path / "cases.toml").write_text("".join(cases))
    found = answer(*EVOLVE, "--auto-promote", **here)
    assert (found["outcome"], found["evidence"]) == ("promoted", "proven")
    assert found["estimate"]["effect"] == 1


@pytest.mark.parametrize(
    ("extra", "said"),
    [
        ('[search]\nproposers = ["swap"]', "'swap' is not one of reflect, examples, command or"),
        ("[search.options.swap]\nold = 1", 'add "plugin:swap" to proposers'),
        (GRADER.format("close") + 'version = "9"', "grader.version is not a setting"),
        (GRADER.format("close") + "options.day = 2026-01-01", "grader.options: .*as text"),
        (GRADER.format("close") + "options.x = nan", "grader.options: .*as text"),
        (GRADER.format("absent"), "grader.name: no grader plug-in named 'absent' is installed"),
    ],
)
def test_mistakes_in_a_config_are_named(tmp_path, extra, said):
    with pytest.raises(InputError, match=said):
        load(doubling_toml(tmp_path, extra))


def test_options_come_back_from_a_stored_plan():
    search = plan.Search(proposers=("plugin:swap",), options={"swap": {"old": [1, "a"]}})
    assert plan.Search.model_validate_json(search.model_dump_json()) == search


@pytest.mark.slow
def test_the_example_fits_the_protocols(tmp_path):
    uses = "import orchard\nfrom regraft import plugins\n" + "".join(
        f"{name.lower()}: plugins.{kind} = orchard.{name}({given})\n"
        for kind, name, given in [
            ("Target", "Chain", ""),
            ("Policy", "Wins", ""),
            ("Grader", "Close", ""),
            ("Proposer", "Swap", "'a', 'b'"),
            ("CaseReader", "TomlCases", ""),
            ("LogReader", "Dialogue", ""),
            ("Sandbox", "Jail", ""),
            ("Grader", "Jail", ""),
        ]
    ).replace("jail: plugins.Grader", "wrong: plugins.Grader")
    (tmp_path / "uses.py").write_text(uses)
    shutil.copy(OUTSIDE / "orchard.py", tmp_path)
    command = [sys.executable, "-m", "mypy", "--strict", "uses.py"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "uses.py:10: error" in said and "Found 1 error" in said


@pytest.mark.slow
def test_a_plug_in_that_nobody_names_is_never_loaded_and_shadows_nothing(tmp_path, site, here):
    taken = {"graders": "json", "proposers": "reflect", "case_readers": "csv"}
    taken |= {"sandboxes": "bubblewrap", "log_readers": "atif"}
    points = {f"regraft.{group}": {name: "greedy:It"} for group, name in taken.items()}
    site.install("greedy", f"open({str(tmp_path / 'loaded')!r}, 'w')", points)
    doubling_toml(tmp_path)
    found = answer("evolve", "--candidate", edited_copy(tmp_path, FIXED), **here)
    log = {"schema_version": "ATIF-v1.6", "steps": [{"source": "user", "message": "Hi"}]}
    (tmp_path / "log.json").write_text(json.dumps(log))
    assert answer("trajectories", "log.json", **here)["trajectories"][0]["format"] == "atif"
    assert found["outcome"] == "awaiting_approval" and not (tmp_path / "loaded").exists()


@pytest.mark.slow
def test_doctor_lists_each_with_what_is_wrong(site, here):
    need(shutil.which("bwrap"), "bubblewrap")
    points = {"regraft.graders": {"close": "odd:A", "gone": "odd:B"}}
    site.install("odd", "import nowhere", points | {"regraft.case_readers": {"csv": "odd:C"}})
    found = {c["name"]: (c["works"], c["detail"]) for c in answer("doctor", **here)["checks"]}
    assert found["proposer plug-in swap"] == (True, "orchard 1.0")
    assert found["sandbox plug-in jail"] == (True, "orchard 1.0; ran a test job")
    for name, said in {
        "grader plug-in close": "odd and orchard each have",
        "grader plug-in gone": "No module named 'nowhere'",
        "case reader plug-in csv": "never used",
    }.items():
        assert not found[name][0] and said in found[name][1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "source", "code", "said"),
    [
        (GRADER.format("close") + "options.at_least = 2", "pass", 1, "must be above 0"),
        (GRADER.format("close") + "options.most = 2", "pass", 1, "argument 'most'"),
        (GRADER.format("odd"), "pass", 2, "(odd 1.0) has no method grade"),
        (GRADER.format("odd"), "raise SystemExit(0)", 2, "cannot be loaded"),
        (SEARCH.format("swap"), "pass", 1, "missing a required argument: 'old'"),
        (SEARCH.format("swop"), "pass", 1, "or name one of swap"),
    ],
)
def test_one_that_cannot_work_is_refused_before_a_run(
    tmp_path, site, here, extra, source, code, said
):
    site.odd("graders", source)
    doubling_toml(tmp_path, extra)
    assert said in refusal(*EVOLVE, code=code, **here)
    assert not (tmp_path / ".regraft").exists()


@pytest.mark.slow
@pytest.mark.parametrize("body", ["1 / 0", "exit(0)", "7", "float('nan')", "'1'", "None"])
def test_a_graders_fault_is_never_a_score(tmp_path, site, here, body):
    site.odd("graders", f"def grade(self, *given): print('noise'); return {body}")
    doubling_toml(tmp_path, GRADER.format("odd") + SWAP)
    assert "the grader plug-in odd (odd 1.0) failed with" in refusal(*EVOLVE, code=2, **here)
    scores = rows(tmp_path, "select score from trials")
    assert len(scores) >= 5 and set(scores) == {(None,)}


@pytest.mark.slow
def test_a_graders_error_retires_the_held_out_case_that_it_may_quote(tmp_path, site, here):
    source = "def grade(self, n, expected, output): assert n < 7000, n; return expected == output"
    site.odd("graders", source)
    doubling_toml(tmp_path, GRADER.format("odd") + SWAP)
    assert "AssertionError: 70" in refusal(*EVOLVE, code=2, **here)
    assert "an error showed it" in regraft("log", "--all", "--json", **here).stdout


@pytest.mark.slow
def test_an_upgrade_or_other_options_make_another_grader(tmp_path, site, here):
    config = doubling_toml(tmp_path, SWAP + GRADER.format("close"), held_out=20)

    def graders():
        version = answer(*EVOLVE, **here)["candidate"]
        return version, len(rows(tmp_path, "select distinct grader from series"))

    version, count = graders()
    assert count == graders()[1] == 1
    site.orchard("1.1")
    assert "measured with orchard 1.0" in refusal("promote", version, **here)
    assert graders()[1] == 2
    replace_in(config, 'name = "close"', 'name = "close"\noptions.at_least = 1')
    assert graders()[1] == 3


@pytest.mark.slow
def test_a_proposer_needs_consent_and_sees_no_held_out_case(tmp_path, site, here):
    edit = f"Proposal({{'double.sh': {FIXED!r}}})"
    site.odd("proposers", f"def propose(self, *given): print(given[:2]); return {edit}")
    doubling_toml(tmp_path, SEARCH.format("odd").replace("= 1", "= 3"))
    assert "--allow-source-access" in refusal("evolve", **here)
    done = regraft(*EVOLVE, "--json", **here)
    assert json.loads(done.stdout)["outcome"] == "awaiting_approval"
    assert "id='n11'" in done.stderr and "n70" not in done.stderr and "=70" not in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ("Proposal({'notes.txt': 'Mine.'})", 0, "notes.txt is not editable"),
        ("None", 0, "it proposed nothing"),
        ("{'double.sh': ''}", 2, "not a regraft.plugins.Proposal"),
        ("Proposal({'double.sh': b''})", 2, "must map paths to text"),
    ],
)
def test_a_proposal_is_held_to_the_usual_bounds(tmp_path, site, here, body, code, said):
    site.odd("proposers", f"def propose(self, *given): return {body}")
    doubling_toml(tmp_path, SEARCH.format("odd"))
    assert said in regraft(*EVOLVE, code=code, **here).stderr


@pytest.mark.slow
def test_a_version_keeps_its_sandbox_and_fails_closed_without_it(tmp_path, site, here):
    config = sandboxed(tmp_path, "plugin:jail")
    replace_in(config, '["sh", "double.sh"]', '["sh", "a b"]\nbuild = ["cp", "double.sh", "a b"]')
    evolve = ("evolve", "--candidate", edited_copy(tmp_path, FIXED), "--auto-promote")
    run = ("exec", config, "--run-id", "a", "--input", "21")
    assert answer(*evolve, **here)["outcome"] == "promoted"
    assert answer(*run, **here)["output"] == 42
    site.remove("orchard")
    replace_in(config, "plugin:jail", "auto")
    for words in (run, evolve):
        assert "no sandbox plug-in named 'jail'" in refusal(*words, **here)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("Exit(job.stdin + job.secret[0].read_bytes())", "let a test job read a secret"),
        ("Exit(b'', b'no room', 'exited with code 1')", "failed a test job: no room"),
        ("Exit('ok')", "gave no regraft.plugins.Exit"),
        ("Exit(b'ok') if job.stdin == b'ok' else 1 / 0", "failed with ZeroDivisionError"),
    ],
)
def test_a_sandbox_that_fails_scores_nothing(tmp_path, site, here, body, said):
    site.odd("sandboxes", f"def run(self, job): return {body}")
    sandboxed(tmp_path, "plugin:odd", SWAP)
    assert said in refusal(*EVOLVE, code=2, **here)
    assert not rows(tmp_path, "select 1 from trials where score is not null")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "code", "said"),
    [
        ("[{'input': 1, 'expected': n} for n in (1, 2)]", 1, "item 2"),
        ("[{'input': float('nan'), 'expected': 1}]", 1, "item 1: NaN is not a finite number"),
        ("iter(lambda: {'input': 1}, None)", 1, "more than 100,000 rows"),
        ("[]", 1, "found no rows"),
        ("[{'input': path}]", 2, "not JSON serializable"),
        ("(1 / 0 for _ in 'a')", 2, "failed with ZeroDivisionError"),
    ],
)
def test_a_readers_rows_are_held_to_a_files_rules(tmp_path, site, here, body, code, said):
    site.odd("case_readers", f"def read(self, path): return {body}", "ods")
    (tmp_path / "Cases.ODS").write_bytes(b"\0")
    assert said in refusal("cases", "Cases.ODS", code=code, **here)


@pytest.mark.slow
def test_a_class_needs_no_signature(tmp_path, site, here):
    source = "class It(dict):\n    def read(self, path): return [{'input': 1, 'expected': 2}]\n"
    site.install("odd", source, {"regraft.case_readers": {"ods": "odd:It"}})
    (tmp_path / "cases.ods").touch()
    assert answer("cases", "cases.ods", **here)["cases"][0]["expected"] == 2


@pytest.mark.slow
def test_a_reader_may_refuse_a_file(tmp_path, here):
    (tmp_path / "cases.toml").write_text("[case")
    assert "refuses cases.toml: write each case as" in refusal("cases", "cases.toml", **here)
    assert "no such file" in refusal("cases", "absent.toml", **here)


@pytest.mark.slow
def test_a_plug_ins_logs_are_redacted_and_a_broken_one_stops_no_other(tmp_path, site, here):
    site.odd("log_readers", "import nowhere", "broken")
    key = "sk-ant-api03-" + "aB3x" * 20
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/a.txt").write_text(f"# dialogue\nuser: Use {key}\nagent: Done.\nwho: ?\n")
    (tmp_path / "logs/b.txt").write_text("Shopping list\n")
    done = regraft("trajectories", "logs", "--export", "out", "--json", **here)
    (found,) = json.loads(done.stdout)["trajectories"]
    assert (found["format"], found["skipped"]) == ("plugin:dialogue", {"malformed": 1})
    assert done.stderr.count("cannot be loaded") == 1 and "b.txt: not a log" in done.stderr
    (written,) = (path.read_text() for path in (tmp_path / "out").iterdir())
    assert "Done." in written and key not in written


@pytest.mark.slow
def test_the_pages_example_grades_a_run(tmp_path, site, here):
    page = (OUTSIDE.parents[2] / "docs/plugins.md").read_text()
    source, project, grader, *_ = re.findall(r"```\w+\n(.*?)```", page, re.S)
    site.install("my_package", source, tomllib.loads(project)["project"]["entry-points"])
    doubling_toml(tmp_path, SWAP + grader)
    assert answer(*EVOLVE, **here)["outcome"] == "awaiting_approval"
