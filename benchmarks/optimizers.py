"""Each optimizer's campaign in a world, and what it ends with."""

from dataclasses import dataclass

import regraft

GEPA_VALIDATION = 100


@dataclass(frozen=True)
class End:
    text: str  # what it tells its user to use
    evidence: str | None = None
    chance: float | None = None
    effect: float | None = None


def with_regraft(world, seed: int, folder: str) -> End:
    def propose(files, feedback):
        shown = [failure.input for failure in feedback.failures]
        return {"prompt.md": world.propose(files["prompt.md"], shown)}

    result = regraft.evolve(
        files={"prompt.md": world.start},
        cases=[regraft.Case(id=f"c{n}", input=n) for n in range(world.scenario.cases)],
        evaluate=lambda files, case: world.score(files["prompt.md"], case.input),
        propose=propose,
        max_candidates=world.scenario.proposals,
        max_trials=world.scenario.trials,
        seed=seed,
        store=folder,
    )
    if not (advice := result.recommended):
        return End(world.start)
    return End(advice.files["prompt.md"], advice.evidence, advice.chance, advice.effect)


def with_gepa(
    world, seed: int, folder: str | None, minibatch: int | None = None, validating: float = 1 / 3
) -> End:
    """Where cases are many, only a third validate, so that its trials reach every proposal."""
    import gepa

    class Adapter:
        def evaluate(self, batch, candidate, capture_traces=False):
            scores = [world.score(candidate["prompt"], case) for case in batch]
            return gepa.EvaluationBatch(scores, scores, list(batch) if capture_traces else None)

        def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
            results = zip(eval_batch.trajectories, eval_batch.scores, strict=True)
            return {"prompt": [{"case": case, "score": score} for case, score in results]}

        def propose_new_texts(self, candidate, reflective_dataset, components_to_update):
            shown = [one["case"] for one in reflective_dataset["prompt"] if one["score"] < 1]
            return {"prompt": world.propose(candidate["prompt"], shown)}

    class Silent:
        def log(self, message):
            pass

    cases = list(range(world.scenario.cases))
    validation = min(GEPA_VALIDATION, int(len(cases) * validating))
    result = gepa.optimize(
        seed_candidate={"prompt": world.start},
        trainset=cases[validation:],
        valset=cases[:validation],
        adapter=Adapter(),
        reflection_minibatch_size=minibatch,
        max_metric_calls=world.scenario.trials,
        stop_callbacks=[lambda state: world.proposals >= world.scenario.proposals],
        logger=Silent(),
        run_dir=folder,
        seed=seed,
    )
    return End(result.best_candidate["prompt"])
