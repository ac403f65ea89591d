"""Reads the canonical source: AWorld's typed format for tasks, their runs, and verdicts on them.

It calls no model. Whatever is unknown, dangling or contradictory is refused, and not repaired.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from regraft import canonical
from regraft.cases.answers import ANY_OF
from regraft.cases.reader import TO_CHECK
from regraft.engine.configs import MAX_BYTES
from regraft.engine.validation import validated
from regraft.errors import InputError
from regraft.redaction import redact_value
from regraft.settings import Settings
from regraft.targets.config.promptfoo import sources
from regraft.targets.mining import ratings
from regraft.targets.mining.ratings import Found, Rating, Side

FAMILY = "aworld.self_evolve.canonical_semantic_source."
Keys = tuple[str, ...]

# What only regraft or its operator decides.
_RESERVED = frozenset(
    {"approved", "authority", "human_approval", "human_claim_authority", "trust_level"}
    | {"historical_judge_authority", "qualification", "qualification_report", "disposition"}
    | {"verdict", "verification_origin", "verification_status", "resolution_status"}
    | {"case_id", "claim_id", "entity_id", "conflict_id", "signal_id", "plan_id"}
    | {"lane", "split", "guard", "command", "verify", "verification_command", "workspace"}
)
_NEEDED = {
    "task_input": ("input",),
    "execution_trajectory": ("trace_key",),
    "execution_result": ("result",),
    "metric_observation": ("metric_name", "scope", "value"),
    "human_comparison": ("relation", "scope"),
    "llm_judge_assessment": ("rubric_id", "scope"),
    "explicit_relation": ("relation",),
}
# The list that a field refers to, by the last word of its name before `_key` or `_keys`.
_LISTS = {
    "entity": "entities",
    "execution": "entities",
    "claim": "claims",
    "conflict": "conflicts",
    "case": "cases",
    "signal": "signals",
    "plan": "plans",
    "trace": "traces",
    "part": "parts",
}


class _Item(Settings):
    @model_validator(mode="before")
    @classmethod
    def _check_reserved(cls, data: Any) -> Any:
        given = data if isinstance(data, dict) else {}
        tables = (given, given.get("payload"), given.get("attributes"))
        if claimed := sorted(
            {k for one in tables if isinstance(one, dict) for k in one} & _RESERVED
        ):
            raise ValueError(f"a source may not set {claimed[0]}, so remove it")
        return data


class Entity(_Item):
    entity_key: str
    kind: Literal["task", "harness", "execution", "result", "artifact", "rubric", "reviewer"]
    canonical_name: str = Field(min_length=1)
    aliases: Keys = ()
    attributes: dict[str, Any] = Field(default_factory=dict)


class Claim(_Item):
    claim_key: str
    kind: str
    subject_entity_keys: Keys = Field(min_length=1)
    object_entity_keys: Keys = ()
    payload: dict[str, Any]
    citation_part_keys: Keys = Field(min_length=1)

    @model_validator(mode="after")
    def _check_payload(self) -> Self:
        payload, compared = self.payload, list(self.object_entity_keys)
        if self.kind not in _NEEDED:
            raise ValueError(f"kind must be one of {', '.join(_NEEDED)}")
        needed = list(_NEEDED[self.kind])
        if self.kind == "human_comparison":
            more = {"preferred_over": ["preferred_entity_id"], "ranked": ["ranking"]}
            if (relation := str(payload.get("relation"))) not in (*more, "equivalent"):
                raise ValueError("relation must be preferred_over, ranked or equivalent")
            needed += more.get(relation, [])
        if self.kind == "llm_judge_assessment" and "preferred_entity_id" not in payload:
            needed.append("score")
        if missing := [name for name in needed if payload.get(name) is None]:
            raise ValueError(f"its payload needs {missing[0]}, so add it")
        if "preferred_entity_id" in payload and payload["preferred_entity_id"] not in compared:
            raise ValueError("preferred_entity_id must be one of object_entity_keys")
        ranking = payload.get("ranking", compared)
        if not isinstance(ranking, list) or sorted(ranking, key=str) != sorted(compared):
            raise ValueError("ranking must list each of object_entity_keys once")
        score = payload.get("score", 0)
        if not isinstance(score, int | float) or not -math.inf < score < math.inf:
            raise ValueError("score must be a number")
        return self


class Conflict(_Item):
    conflict_key: str
    kind: str
    claim_keys: Keys = Field(min_length=2)
    comparison_unit: str


class SourceCase(_Item):
    case_key: str
    task_entity_key: str
    execution_entity_keys: Keys = ()
    input_claim_keys: Keys = ()
    trajectory_claim_keys: Keys = ()
    result_claim_keys: Keys = ()
    comparison_claim_keys: Keys = ()
    conflict_keys: Keys = ()


class Difference(_Item):
    preferred_observations: Keys
    non_preferred_observations: Keys
    result_difference: Keys
    source_claim_keys: Keys


class Signal(_Item):
    signal_key: str
    case_key: str
    kind: str
    compared_execution_keys: Keys
    supporting_claim_keys: Keys = Field(min_length=1)
    behavior_delta: Difference
    preferred_execution_keys: Keys = ()
    opposing_claim_keys: Keys = ()
    metric_delta: dict[str, float] = Field(default_factory=dict)
    desired_behavior: Keys = ()
    avoid_behavior: Keys = ()
    capability_requirement: Keys = ()
    conflict_keys: Keys = ()


class CasePlan(_Item):
    plan_key: str
    case_key: str
    training_signal_keys: Keys = ()
    replay_seed_execution_key: str | None = None
    expected_output_claim_key: str | None = None
    rubric_groups: dict[str, Keys] = Field(default_factory=dict)


class Trace(_Item):
    trace_key: str
    trajectory: dict[str, Any]


class Part(_Item):
    schema_version: Literal["aworld.self_evolve.canonical_semantic_source.v1"]
    bundle_key: str
    part_key: str
    entities: tuple[Entity, ...] = ()
    claims: tuple[Claim, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    cases: tuple[SourceCase, ...] = ()
    signals: tuple[Signal, ...] = ()
    plans: tuple[CasePlan, ...] = ()
    traces: tuple[Trace, ...] = ()


def is_part(path: Path) -> bool:
    """Returns whether the file says that it is a canonical source, validly or not."""
    try:
        with path.open("rb") as file:
            return path.suffix.lower() in sources.DATA and FAMILY.encode() in file.read(MAX_BYTES)
    except OSError:
        return False


def read(files: Mapping[str, Path]) -> Found:
    """Returns the cases of the source whose parts are these files. Raises InputError."""
    if others := [name for name, path in files.items() if not is_part(path)]:
        part = next(name for name in files if name not in others)
        raise InputError(
            f"{part} is a canonical source and {others[0]} is not, and the two kinds cannot be"
            " mixed; name the source's files alone, or move them out of the folder"
        )
    return _Bundle(files).found()


class _Bundle:
    """The parts of one source, with every key checked."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        parts = {name: validated(Part, sources.data(path), name) for name, path in files.items()}
        if len({part.bundle_key for part in parts.values()}) > 1:
            raise InputError(
                f"{', '.join(parts)} differ in bundle_key; ingest each source by itself"
            )
        self._digests = {name: canonical.sha256(path.read_bytes()) for name, path in files.items()}
        self._lists: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        self._files: dict[tuple[str, str], str] = {}
        for name, part in parts.items():
            for word, items in _LISTS.items():
                for item in (
                    [part] if word == "part" else getattr(part, items) * (word != "execution")
                ):
                    if (key := getattr(item, f"{word}_key")) in self._lists[items]:
                        raise InputError(f"{name}: {word}_key {key!r} is used twice; rename one")
                    self._lists[items][key], self._files[items, key] = item, name
        for (items, key), name in self._files.items():
            for field, within, wanted in _references(self._lists[items][key]):
                if not isinstance(wanted, str) or wanted not in self._lists[within]:
                    raise InputError(
                        f"{name}: {field} of {key!r} names {wanted!r}, which is not among the"
                        f" {within}; add it, or name the part that has it too"
                    )
        self._claims: dict[str, Claim] = self._lists["claims"]
        self._conflicts: list[Conflict] = list(self._lists["conflicts"].values())
        self._check_contradictions()

    def _check_contradictions(self) -> None:
        slots: defaultdict[str, list[Claim]] = defaultdict(list)
        for claim in self._claims.values():
            about = [sorted(claim.subject_entity_keys), sorted(claim.object_entity_keys)]
            measure = [claim.payload.get(name) for name in ("metric_name", "rubric_id")]
            slots[canonical.dumps([claim.kind, about, measure])].append(claim)
        for one, other in (pair for same in slots.values() for pair in combinations(same, 2)):
            keys = {one.claim_key, other.claim_key}
            is_declared = any(keys <= set(conflict.claim_keys) for conflict in self._conflicts)
            if one.payload != other.payload and not is_declared:
                raise InputError(
                    f"{self._source(other)} contradicts {one.claim_key!r}; correct one, or list"
                    " both in an item of conflicts"
                )

    def _source(self, claim: Claim) -> str:
        return f"{self._files['claims', claim.claim_key]}, claim {claim.claim_key}"

    def found(self) -> Found:
        found, by_id = Found(), dict[str, str]()
        for key, case in self._lists["cases"].items():
            claims = self._claims_of(case)
            task = self._lists["entities"][case.task_entity_key].canonical_name
            input = next((c.payload["input"] for c in claims if c.kind == "task_input"), task)
            if (other := by_id.setdefault(ratings.case_id(input), key)) != key:
                raise InputError(f"the cases {other!r} and {key!r} have one input; join them")
            verdicts, own = list(self._verdicts(input, claims)), {c.claim_key for c in claims}
            declared = [
                self._claims[name]
                for conflict in self._conflicts
                if conflict.conflict_key in case.conflict_keys or own & set(conflict.claim_keys)
                for name in conflict.claim_keys
            ]
            sides = [
                Side(input=input, expected=c.payload, source=self._source(c)) for c in declared
            ]
            if sides := sides or [one.side() for one in ratings.disagreement(verdicts)]:
                found.conflicts.append(redact_value(sides))
            else:
                found.rows.append(self._row(case, input, claims, ratings.best(verdicts)))
        return found

    def _claims_of(self, case: SourceCase) -> list[Claim]:
        """Returns the claims that the case lists, and any others about its task or its runs."""
        listed = {key for _, within, key in _references(case) if within == "claims"}
        own = {case.task_entity_key, *case.execution_entity_keys}
        first = sorted(self._claims.values(), key=lambda claim: claim.claim_key not in listed)
        return [
            claim
            for claim in first
            if claim.claim_key in listed
            or own >= set(claim.object_entity_keys or claim.subject_entity_keys)
        ]

    def _verdicts(self, input: Any, claims: list[Claim]) -> Iterator[Rating]:
        """Yields the preferences between runs, with each run's key in place of its answer."""
        scores: defaultdict[str, list[tuple[float, Rating]]] = defaultdict(list)
        for claim in claims:
            if claim.kind not in ("human_comparison", "llm_judge_assessment"):
                continue
            by = self._lists["entities"][claim.subject_entity_keys[0]].canonical_name
            base, payload = Rating(input, self._source(claim), "", by=by), claim.payload
            runs = {key: replace(base, better=key) for key in claim.object_entity_keys}
            if preferred := payload.get("preferred_entity_id"):
                yield from ratings.of_ranking((key != preferred, runs[key]) for key in runs)
            elif "ranking" in payload:
                yield from ratings.of_ranking(enumerate(runs[key] for key in payload["ranking"]))
            elif "score" in payload:  # comparable only under one judge and one rubric
                scale = canonical.dumps([by, payload.get("rubric_id")])
                scores[scale] += [(-payload["score"], one) for one in runs.values()]
        for scored in scores.values():
            yield from ratings.of_ranking(scored)

    def _row(
        self, case: SourceCase, input: Any, claims: list[Claim], preferred: list[str]
    ) -> dict[str, Any]:
        signals, plans = (
            [one for one in self._lists[items].values() if one.case_key == case.case_key]
            for items in ("signals", "plans")
        )
        signals = [signal for signal in signals if not signal.conflict_keys]
        # A result such as {"success": true} describes a run, and is no answer to give again.
        answers = [
            claim.payload["result"]
            for claim in claims
            if claim.kind == "execution_result" and claim.subject_entity_keys[0] in preferred
            if isinstance(claim.payload["result"], str)
        ]
        for key in filter(None, (plan.expected_output_claim_key for plan in plans)):
            answers = [self._claims[key].payload.get("result", self._claims[key].payload)]
        checks = [f"It does this: {one}" for signal in signals for one in signal.desired_behavior]
        checks += [f"It heeds this warning: {one}" for s in signals for one in s.avoid_behavior]
        name = self._files["cases", case.case_key]
        row = {
            "id": ratings.case_id(input),
            "input": input,
            "expected": {ANY_OF: answers} if answers[1:] else next(iter(answers), None),
            TO_CHECK: checks,
            "source": f"{name}, case {case.case_key}",
            "digest": self._digests[name],
        }
        if redact_value(row) != row:
            raise InputError(f"{row['source']} holds a secret; remove it")
        return ratings.filled(row)


def _references(item: _Item) -> Iterator[tuple[str, str, Any]]:
    """Yields the field, the list and the key of each reference in an item."""
    for name, value in item:
        word, _, ending = name.rpartition("_")
        within = _LISTS.get(word.rpartition("_")[2])
        if isinstance(value, Difference):
            yield from _references(value)
        elif name == "payload" and "trace_key" in value:
            yield "trace_key", "traces", value["trace_key"]
        elif name == "rubric_groups":
            yield from ((name, "entities", key) for keys in value.values() for key in keys)
        elif within and ending in ("key", "keys") and value is not None:
            yield from ((name, within, key) for key in (value if ending == "keys" else [value]))
