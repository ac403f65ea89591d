"""Tests how well a model reads documents, on a labelled corpus, and keeps the report.

The model gets the documents as `ingest` would send them, and never the labels. Only this module
writes a report, from its own scoring, into the store's record.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from importlib import resources
from typing import Any

import yaml

from regraft import canonical
from regraft.errors import Fault, InputError
from regraft.models.profile import ModelProfile
from regraft.progress import Progress
from regraft.store import target_events
from regraft.store.events import Event
from regraft.store.ledger import Spend
from regraft.store.store import DATABASE, open_store
from regraft.targets.config.setup import Setup
from regraft.targets.mining import documents, passages
from regraft.targets.mining.claims import PassageClaim
from regraft.targets.mining.ratings import Rating

VALID_DAYS = 30
LEAST_TRUE, LEAST_FOUND = 0.95, 0.7  # shares of the model's claims, and of the labels
# Settings that do not change what a model replies.
_INCIDENTAL = {"api_key_env", "prices", "timeout_seconds", "chose_usual_limit"}


@dataclass(frozen=True)
class Report:
    """One model's result on the corpus."""

    model: str
    issued: str
    expires: str
    passed: bool
    claims: int
    false: Sequence[str]  # the claims that match no label
    labels: int
    found: int

    @classmethod
    def of(cls, event: Event[target_events.Qualified]) -> "Report":
        return cls(issued=event.at, **event.body)

    @property
    def has_expired(self) -> bool:
        return datetime.now(UTC) >= datetime.fromisoformat(self.expires)


def corpus() -> list[dict[str, Any]]:
    text = resources.files(__package__).joinpath("corpus.yaml").read_text(encoding="utf-8")
    return list(yaml.safe_load(text))


def _subject(model: ModelProfile) -> str:
    """Returns a digest of all that a report holds for: the model, its requests and the test."""
    settings = model.model_dump(mode="json", exclude=_INCIDENTAL)
    requests = [[turn.role, turn.text] for turn in documents.opening(model)]
    return canonical.digest([settings, requests, corpus(), LEAST_TRUE, LEAST_FOUND])


def qualify(setup: Setup, progress: Progress) -> tuple[Report, Spend]:
    """Has the project's model read the corpus, and stores the report, whether it passes or not."""
    labelled = {one["name"]: one for one in corpus()}
    texts = {name: passages.of_text(name, "", one["text"]) for name, one in labelled.items()}
    with documents.drafting_session(setup, "the corpus", progress) as (store, gateway, account):
        assert setup.model
        drafted = documents.draft_cases(texts, gateway, setup.model, progress)
        if drafted.unread:
            raise Fault("the model did not read the whole corpus, so there is no report; try again")
        false, found = list[str](), set[str]()
        claims: list[PassageClaim | Rating] = [*drafted.claims, *drafted.ratings]
        for claim in claims:
            matched = set(_matching(claim, labelled[claim.source.rpartition(":")[0]]))
            found |= matched
            if not matched:
                said = claim.side()["expected"] if isinstance(claim, Rating) else claim.expected
                false.append(f"{claim.source}: {claim.input} -> {said}")
        needed = {
            canonical.dumps(label)
            for one in labelled.values()
            for label in (*one.get("facts", ()), *one.get("ratings", ()))
        }
        is_true = len(claims) - len(false) >= LEAST_TRUE * len(claims)
        event = store.record.append(
            target_events.QUALIFIED,
            _subject(setup.model),
            model=setup.model.name,
            expires=(datetime.now(UTC) + timedelta(VALID_DAYS)).isoformat(timespec="seconds"),
            passed=is_true and len(found & needed) >= LEAST_FOUND * len(needed),
            claims=len(claims),
            false=false,
            labels=len(needed),
            found=len(found & needed),
        )
        return Report.of(event), account.spent()


def _matching(claim: PassageClaim | Rating, document: dict[str, Any]) -> Iterator[str]:
    """Yields the document's labels that the claim states."""

    def has(pattern: str | None, text: str | None) -> bool:
        if pattern is None or text is None:
            return pattern is text
        return bool(re.search(rf"(?i)\b(?:{pattern})", text))

    if isinstance(claim, Rating):
        said = {"asked": claim.input, "good": claim.better, "bad": claim.worse}
        for label in document.get("ratings", ()):
            if all(has(label.get(name), text) for name, text in said.items()):
                yield canonical.dumps(label)
        return
    for label in (*document.get("facts", ()), *document.get("also_true", ())):
        # A fact may be asked about from either end.
        if any(has(a, claim.input) and has(b, claim.expected) for a, b in (label, label[::-1])):
            yield canonical.dumps(label)


def last_report(setup: Setup) -> Report | None:
    """Returns the newest report on exactly this model, these requests and this corpus."""
    if not (setup.model and (setup.store / DATABASE).is_file()):
        return None
    with open_store(setup.store) as store:
        event = store.record.last(target_events.QUALIFIED, subject=_subject(setup.model))
    return Report.of(event) if event else None


def shortfall(setup: Setup) -> str | None:
    """Returns why the project's model is not qualified today, or None if it is."""
    if not (report := last_report(setup)):
        return "has no qualification report"
    if not report.passed:
        return f"failed its qualification on {report.issued[:10]}"
    return f"was qualified only until {report.expires[:10]}" if report.has_expired else None


def require(setup: Setup) -> None:
    """Raises InputError unless cases that the model draws may be approved unread."""
    if setup.model and (why := shortfall(setup)):
        raise InputError(
            f"{setup.model.name} {why}, so its cases cannot be approved unread; leave out"
            " --approve and review them, or name a model that passes `regraft qualify`"
        )
