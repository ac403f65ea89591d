"""The kinds of event in a store's record, and the fields of each. This is the store's format.

Those of the built-in agent are in `agent_events.py`, and those of repair, review and mining in
`target_events.py`. Every later release must read these events, so a name never changes, and a field
that is added is `NotRequired`. `blobs` maps names to the digests of objects that `gc` must keep.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NotRequired, ParamSpec, Self, TypedDict, TypeGuard, TypeVar, cast


class Body(TypedDict):
    """A body with no fields. Every other body is a subtype of it."""


B = TypeVar("B", bound=Body)
B_co = TypeVar("B_co", bound=Body, covariant=True)
# A body's fields as keyword arguments, by which mypy checks the calls of `Record.append`.
Fields = ParamSpec("Fields")


@dataclass(frozen=True, slots=True)
class Event(Generic[B_co]):
    seq: int
    at: str
    kind: str
    subject: str
    body: B_co


AnyEvent = Event[Body]
"""An event of any kind. Narrow it with `EventKind.matches` to read a field."""


class EventKind(str, Generic[Fields, B_co]):
    """The stored name of a kind of event, with the type of its body."""

    body: Callable[Fields, B_co]
    known_by: str | None  # where two kinds share a name, a field that only this one has

    def __new__(cls, name: str, body: Callable[Fields, B_co], known_by: str | None = None) -> Self:
        kind = super().__new__(cls, name)
        kind.body, kind.known_by = body, known_by
        return kind

    def matches(self, event: AnyEvent) -> TypeGuard[Event[B_co]]:
        return event.kind == self and (self.known_by is None or self.known_by in event.body)


AnyKind = EventKind[..., Body]


class WithBlobs(TypedDict):
    blobs: dict[str, str]


def blobs_of(event: AnyEvent) -> dict[str, str]:
    """Returns the `blobs` field of an event of any kind, or {} if it has none."""
    return cast("WithBlobs", event.body).get("blobs", {})


class Timed(TypedDict):
    time: float  # in seconds since 1970


class WithReason(TypedDict):
    reason: str


class WithDigest(TypedDict):
    digest: str


class WithTarget(TypedDict):
    target: NotRequired[str]  # `main` if absent


class StoredSite(TypedDict):
    store: str
    config: str | None
    inode: list[int]


class WithSite(WithTarget):
    site: NotRequired[StoredSite]  # where the store and the config were


# The store itself


class Snapshot(WithTarget):
    parent: str | None


class Sealed(WithDigest):
    first: int
    last: int


class Trimmed(TypedDict):
    runs: list[str]
    versions: list[str]
    series: NotRequired[list[int]]  # of these runs' searches, those that lost their text


class Retaining(TypedDict):
    keep: int | None  # None turns it off


class Limited(TypedDict):
    caps: Mapping[str, float]


SNAPSHOT = EventKind("snapshot", Snapshot)
"""A version was stored. Subject: the version."""
SEALED = EventKind("sealed", Sealed)
"""A range of a table's rows was added to the hash chain. Subject: the table."""
TRIMMED = EventKind("trimmed", Trimmed)
"""`gc` removed versions, or the texts of runs' trials. Subject: `main`."""
RETAINING = EventKind("retaining", Retaining)
"""From now on, the store trims itself to so many whole runs of each target. Subject: `main`."""
LIMITED = EventKind("limited", Limited)
"""Spending limits were set. Subject: a campaign, or `day`."""
WROTE = EventKind("wrote", WithDigest)
"""A command is about to write an output file. Subject: the digest of its path."""


# Cases


class CaseBatch(WithBlobs):
    cases: int


class CasesOpened(TypedDict):
    keys: list[str]


class Unsealed(TypedDict):
    cases: int
    output: str


LANES = EventKind("lanes", CaseBatch)
"""Cases got the lanes in the blob `lanes`. Subject: the run, or the reason."""
RETYPED = EventKind("retyped", CaseBatch)
"""The cases in the blob `keys` were recognized as edits of earlier ones. Subject: `cases`."""
MARKED = EventKind("marked", WithBlobs)
"""A user held out the cases and groups in the blob `names`. Subject: `cases`."""
CASES_OPENED = EventKind("opened", CasesOpened, known_by="keys")
"""A search moved held-out cases to the development lane. Subject: the run."""
CASES_APPROVED = EventKind("cases_approved", CaseBatch)
"""Mined cases were approved. Subject: who approved them."""
CASES_DECLINED = EventKind("cases_declined", CaseBatch)
"""Mined cases were declined. Subject: who declined them."""
WORKSPACES_FROZEN = EventKind("workspaces_frozen", WithBlobs)
"""Files that cases need were stored. Subject: the run or the miss."""
UNSEALED = EventKind("unsealed", Unsealed)
"""A report is about to show held-out cases. Subject: the run, or empty."""


# Runs


class RunInputs(WithTarget, WithBlobs):
    """Its blobs are `plan`, `cases`, `grader`, the grader's files and, in newer stores, `spare`."""

    baseline: str
    judge_rules: NotRequired[int]
    secret: list[str]  # paths that no trial may read
    source: tuple[str, list[str]] | None  # the folder, and the paths within it


class RunStarted(RunInputs, WithSite):
    key: str  # the same for a command that resumes the run
    config_digest: NotRequired[str | None]


class Paced(TypedDict):
    trials: int | None  # None for no limit
    whole: NotRequired[int]  # the trials of the whole run


class Proposed(TypedDict):
    proposer: str
    parent: str
    version: str | None  # None if it was refused
    shown: NotRequired[list[str]]  # the keys of the cases that the proposer saw
    refused: str | None
    rationale: NotRequired[str]  # absent if it was refused


class Chosen(TypedDict):
    """A search's `SearchResult`, which says what the fields mean."""

    finalist: str | None
    outside: bool
    gain: float
    meets_goal: NotRequired[bool]
    lost: list[str]
    prospect: dict[str, Any]
    belief: NotRequired[dict[str, Any]]
    proposals: int
    tried: int
    rationales: list[str]
    refusals: list[str]
    attempts: list[list[str]]
    runners_up: list[tuple[str, float]]
    scores: NotRequired[list[dict[str, Any]]]
    cheaper: NotRequired[dict[str, Any] | None]
    perfect: bool
    exhausted: str | None


class JudgeCheck(TypedDict):
    key: str  # a digest of the judge, the cases and the versions
    found: dict[str, Any]


class StoredBudget(TypedDict):
    whole: float
    left: float
    misses: int


class StoredDesign(TypedDict):
    level: float
    cases: int
    repeats: int
    spread: float


class Tested(WithBlobs):
    budget: StoredBudget  # the error budget before this test
    charged: bool
    design: StoredDesign | None  # None under a policy that proves nothing
    for_likely: NotRequired[float]  # the error budget set aside in case it ends as `likely`


class StoredGate(WithReason):
    name: str
    passed: bool


class StoredVerdict(TypedDict):
    gates: list[StoredGate]
    lanes: list[dict[str, Any]]
    estimate: dict[str, Any] | None
    evidence: str | None
    undecided: bool
    cases_needed: int | None
    measurement: StoredGate | None
    chance: NotRequired[dict[str, Any] | None]
    likely: NotRequired[bool]
    terms: NotRequired[str | None]
    remeasured: NotRequired[dict[str, Any]]


class Judged(WithBlobs):
    """Its blobs are `trials`, and any imported results."""

    baseline: str
    candidate: str
    passed: bool
    verdict: StoredVerdict
    disclosed: str | None
    cautions: NotRequired[Sequence[str]]


class Canary(WithReason):
    version: str
    passed: bool


class RunFinished(WithReason, WithBlobs):
    outcome: str
    spend: dict[str, float | None]


class Audited(TypedDict):
    baseline: str
    candidate: str
    axis: str
    lanes: list[dict[str, Any]]
    estimate: dict[str, Any]
    measurement: StoredGate
    familiar: int


RUN_STARTED = EventKind("run_started", RunStarted)
"""A run began, and its inputs were stored. Subject: the run."""
PACED = EventKind("paced", Paced)
"""A search worked out how many trials it may still use. Subject: the run."""
PROPOSED = EventKind("proposed", Proposed)
"""A proposer answered. Subject: the run."""
CHOSEN = EventKind("chosen", Chosen)
"""A search ended, with or without a finalist. Subject: the run."""
JUDGE_LABELS = EventKind("judge_labels", JudgeCheck)
"""A judge was checked against cases' expected answers. Subject: the run."""
JUDGE_PROBED = EventKind("judge_probed", JudgeCheck)
"""A judge was checked for rewarding answers that do not do the task. Subject: the run."""
JUDGE_WAVERED = EventKind("judge_wavered", Body)
"""A judge gave one answer two different scores. Subject: the run."""
TESTED = EventKind("tested", Tested)
"""A test is about to use the held-out cases in the blob `cases`. Subject: the run."""
VERDICT = EventKind("verdict", Judged)
"""The gates judged a candidate. Subject: the run."""
CANARY = EventKind("canary", Canary)
"""A candidate's last trials before promotion ended. Subject: the run."""
RUN_FINISHED = EventKind("run_finished", RunFinished)
"""A run ended, with its whole result in the blob `outcome`. Subject: the run."""


class EvalStarted(TypedDict):
    blobs: NotRequired[dict[str, str]]  # for an agent, `cases`: each one's id, by its setup


EVAL_STARTED = EventKind("eval_started", EvalStarted)
"""`eval` began to score a version. Subject: the version."""
AUDIT_STARTED = EventKind("audit_started", Body)
"""An audit began. Subject: the audited version."""
AUDITED = EventKind("audited", Audited)
"""An audit ended. Subject: the audited version."""


# Campaigns


class CampaignStarted(WithTarget):
    anew: NotRequired[bool]


class Joined(TypedDict):
    campaign: str
    about: str  # a digest of what the project asks for
    limits: str  # a digest of its budgets


class CampaignStopped(WithReason):
    name: str
    next_step: str


CAMPAIGN_STARTED = EventKind("campaign_started", CampaignStarted)
"""A campaign began. Subject: the campaign."""
JOINED = EventKind("joined", Joined)
"""A run began or resumed within a campaign. Subject: the run."""
CAMPAIGN_STOPPED = EventKind("campaign_stopped", CampaignStopped)
"""A campaign stopped. Subject: the campaign."""
CAMPAIGN_RESUMED = EventKind("campaign_resumed", Body)
"""A stopped campaign went on. Subject: the campaign."""


# Releases


class ActivationDetails(TypedDict, total=False):
    summary: str
    terms: str | None
    label: str
    by: str  # who approved a note
    time: float
    seconds: float  # how long the agent's checks took


class ChangeDetails(ActivationDetails, total=False):
    run: str
    rooted: bool
    evidence: str | None
    retired: str
    reason: str
    rollback: int
    blobs: dict[str, str]
    free_mb: int


class Changed(ChangeDetails):
    """Read it as a `lineage.VersionChange`, which says what the fields mean."""

    active: str


class RollingBack(WithReason):
    time: NotRequired[float]  # only for the agent's body


ADOPTED = EventKind("adopted", Changed)
"""A version became active untested. Subject: the target."""
PROMOTED = EventKind("promoted", Changed)
"""A candidate became active. Subject: the target."""
ROLLING_BACK = EventKind("rolling_back", RollingBack)
"""A rollback that `redo` can reverse began. Subject: the target, or the agent's turn."""
ROLLED_BACK = EventKind("rolled_back", Changed)
"""The active version was retired, and the one before it became active. Subject: the target."""
REDONE = EventKind("redone", Timed)
"""`redo` is about to bring retired versions back. Subject: one of those versions."""
REMEMBERED = EventKind("remembered", WithBlobs)
"""The state of the agent's body changed to the blob `state`. Subject: `self`."""

# The events that change which version of a target is active.
CHANGES = (ADOPTED, PROMOTED, ROLLED_BACK)


# Installs and `exec`


class StoredFile(TypedDict):
    blob: str
    executable: bool
    real: NotRequired[str]  # the digest of the file on disk, if the blob has its secrets masked


class InstallPurpose(WithTarget, total=False):
    by: str  # the command, if it is neither `install` nor a rollback
    withdraws: int  # the `seq` of the install that it reverses


class InstallStarted(InstallPurpose, WithSite, WithBlobs):
    before: dict[str, StoredFile]  # by path
    after: dict[str, StoredFile]
    made: NotRequired[list[str]]  # new folders


class Installed(TypedDict):
    started: int  # the `seq` of its `install_started`


class InstallUndone(Installed, WithReason):
    pass


class Executing(TypedDict):
    version: str


class Pinned(Executing, WithTarget):
    run: str
    input: str  # a digest


class Executed(Executing):
    matched: bool | None  # None for an input with no known answer
    crashed: bool


INSTALL_STARTED = EventKind("install_started", InstallStarted)
"""Files outside the store are about to change. Subject: the version, or empty."""
INSTALLED = EventKind("installed", Installed)
"""Those files were changed and checked. Subject: the version, or empty."""
INSTALL_UNDONE = EventKind("install_undone", InstallUndone)
"""That change failed or was interrupted, and was undone. Subject: the version, or empty."""
PINNED = EventKind("pinned", Pinned)
"""`exec` bound a run id to a version and an input. Subject: the run id."""
EXECUTING = EventKind("executing", Executing)
"""`exec` is about to run a version. Subject: the run id."""
EXECUTED = EventKind("executed", Executed)
"""`exec` ran a version. Subject: the run id."""
