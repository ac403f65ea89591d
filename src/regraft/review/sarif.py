"""A report as SARIF 2.1.0, which code hosts and editors show beside the code."""

import json
import os
from collections import Counter
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from regraft import canonical
from regraft.lenses.leads import Lead
from regraft.review.report import NO_LENS, Report

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
ROOT = "SRCROOT"
LEVELS = {"critical": "error", "high": "error", "medium": "warning", "low": "note", "info": "note"}


def document(report: Report) -> dict[str, Any]:
    found = report.found
    rules = {_rule_id(lead): _rule(lead) for lead in found.leads}
    seen: Counter[str] = Counter()
    gaps = [
        {
            "level": "note" if gap.reason == NO_LENS else "warning",
            "message": _message(
                f"Not covered{f' by {gap.lens}' if gap.lens else ''}: {gap.reason}"
            ),
            "locations": [_location(gap.path)],
        }
        for gap in found.not_covered
    ]
    driver = {"name": "regraft", "version": version("regraft"), "rules": list(rules.values())}
    whole = not (report.failed or found.exhausted)
    run = {
        "tool": {"driver": driver},
        "originalUriBaseIds": {ROOT: {"uri": f"{report.root.as_uri().removesuffix('/')}/"}},
        "invocations": [{"executionSuccessful": whole, "toolExecutionNotifications": gaps}],
        "results": [_result(lead, seen) for lead in found.leads],
        "properties": {"version": report.version, "lenses": report.lenses},
    }
    return {"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}


def is_own(data: bytes) -> bool:
    return [run["tool"]["driver"]["name"] for run in json.loads(data)["runs"]] == ["regraft"]


def _rule_id(lead: Lead) -> str:
    return lead.cwe or lead.lenses[0]


def _rule(lead: Lead) -> dict[str, Any]:
    if not lead.cwe:
        return {"id": _rule_id(lead), "shortDescription": {"text": f"The {lead.lenses[0]} lens"}}
    return {
        "id": lead.cwe,
        "shortDescription": {"text": lead.cwe},
        "helpUri": f"https://cwe.mitre.org/data/definitions/{lead.cwe.removeprefix('CWE-')}.html",
        "properties": {"tags": ["security", f"external/cwe/{lead.cwe.lower()}"]},
    }


def _result(lead: Lead, seen: Counter[str]) -> dict[str, Any]:
    # By the line's text, so that a lead stays the same one when code above it moves.
    mark = canonical.digest([lead.path, _rule_id(lead), lead.code])[:32]
    seen[mark] += 1
    said = [f"{lead.title} ({lead.status}).", lead.analysis]
    said += [f"Verifier: {lead.verification}"] if lead.verification else []
    result = {
        "ruleId": _rule_id(lead),
        "level": LEVELS[lead.severity],
        "message": _message(" ".join(filter(None, said))),
        "locations": [_location(lead.path, region={"startLine": lead.line})],
        "partialFingerprints": {"regraftLead/v1": f"{mark}:{seen[mark]}"},
        "properties": {"status": lead.status, "severity": lead.severity, "lenses": lead.lenses},
        "suppressions": [],
    }
    if lead.status == "refuted":
        why = {"kind": "external", "justification": "The verifier refuted it."}
        result |= {"level": "note", "suppressions": [why]}
    return result


def _location(path: str, **more: Any) -> dict[str, Any]:
    artifact = {"uri": quote(os.fsencode(path)), "uriBaseId": ROOT}
    return {"physicalLocation": {"artifactLocation": artifact, **more}}


def _message(text: str) -> dict[str, str]:
    """In a message, braces are placeholders and `[text](target)` is a link."""
    return {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")}
