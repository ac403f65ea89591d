import json
from pathlib import Path

import jsonschema
import pytest

from tests.support.command import answer
from tests.support.parts import need
from tests.support.reviews import (
    FAULTY,
    finding,
    findings,
    is_verifier,
    repository,
    reviewer,
    using,
)
from tests.support.scripted import ScriptedModel

SCHEMA = Path(__file__).parents[3] / ".tools/sarif/sarif-2.1.0.schema.json"


def written(folder, files):
    def script(request):
        said = findings(finding(2, title="See {0} [here](x)"), finding(1, cwe=None, severity="low"))
        return reviewer(request) if is_verifier(request) else said

    code = repository(folder / "my code", files)
    with ScriptedModel(script) as model:
        answer("review", code, *using(model), "--lens", "injection", "--sarif", folder / "a.sarif")
    return json.loads((folder / "a.sarif").read_text())


FILES = {"a b/é#.py": FAULTY, "safe.py": "x = 1\nexecute(x)  # safe\n", "logo.png": b"\0"}


def test_it_places_each_lead_and_marks_the_refuted_and_the_uncovered(tmp_path):
    [run] = written(tmp_path, FILES)["runs"]
    plain, query, _, refuted = run["results"]
    place = query["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "a%20b/%C3%A9%23.py"
    assert (place["region"], query["level"], plain["level"]) == ({"startLine": 2}, "error", "note")
    assert query["message"]["text"].startswith("See {{0}} [here] (x) (confirmed).")
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == ["injection", "CWE-89"]
    assert refuted["suppressions"] and not query["suppressions"]
    [gap] = run["invocations"][0]["toolExecutionNotifications"]
    assert "binary" in gap["message"]["text"]


@pytest.mark.slow
@pytest.mark.parametrize("files", [FILES, {"logo.png": b"\0"}])
def test_it_is_valid(tmp_path, files):
    need(SCHEMA.exists(), "the SARIF schema (make setup-sarif)")
    schema, log = json.loads(SCHEMA.read_text()), written(tmp_path, files)
    jsonschema.validate(log, schema)
    del log["runs"][0]["tool"]["driver"]["name"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(log, schema)
