"""review.toml: the models and the budget of reviews. The repository under review has no say."""

from pathlib import Path
from typing import Any

from regraft.engine import plan
from regraft.engine.validation import validated
from regraft.home import home
from regraft.models.profile import ModelProfile, split_name
from regraft.settings import Settings
from regraft.targets.config import load
from regraft.targets.config.overrides import Overrides

# A small model should read the same file the same way twice, and not run on.
EMBEDDED = {"temperature": 0.0, "max_output_tokens": 512}


class ReviewTerms(Settings):
    model: ModelProfile | None = None
    verifier: ModelProfile | None = None
    budget: plan.Limit = plan.Limit()
    # Whoever names a model for reviews means it to see the code. REGRAFT_MODEL is for any job.
    source_access: bool = False


def path() -> Path:
    return home() / "review.toml"


def read(
    overrides: Overrides,
    verifier: str | None = None,
    timeout: float | None = None,
    **budget: float | None,
) -> ReviewTerms:
    data = load.parse(path())[1] if path().exists() else {}
    written = {key: _table(data, key) for key in ("model", "verifier")}
    model = overrides.profile(written["model"], f"{path()}: model")
    second = model
    if verifier or written["verifier"]:
        second = Overrides(verifier).profile(written["verifier"], f"{path()}: verifier")
    if second and model and not second.base_url and split_name(second)[0] == "compatible":
        server = model.model_dump(include={"base_url", "api_key_env"})
        second = second.model_copy(update=server)
    terms = validated(ReviewTerms, data | {"model": model, "verifier": second}, str(path()))
    limits = terms.budget.caps() | {key: cap for key, cap in budget.items() if cap is not None}
    named = bool(overrides.model or written["model"].get("name"))
    return ReviewTerms(
        model=model and _usual(model, timeout),
        verifier=second and _usual(second, timeout),
        budget=validated(plan.Limit, limits, "the budget"),
        source_access=terms.source_access or named,
    )


def _table(data: dict[str, Any], key: str) -> dict[str, Any]:
    written = data.get(key, {})
    return written if isinstance(written, dict) else {"name": written}


def _usual(model: ModelProfile, timeout: float | None) -> ModelProfile:
    usual = EMBEDDED if model.is_small else {}
    limit = {} if timeout is None else {"timeout_seconds": timeout}
    fields = usual | model.model_dump(exclude_unset=True) | limit
    return validated(ModelProfile, fields, "--timeout")
