"""The description of each config key, which editors show from the JSON Schema."""

from pydantic import BaseModel

from regraft.cases.reader import CaseFormat
from regraft.engine import plan
from regraft.gates.benchmark import Benchmark
from regraft.gates.measurement import Measurement
from regraft.gates.proven import Proven
from regraft.gates.remeasure import Remeasure
from regraft.gates.replays import Capability, Contract
from regraft.gates.reproduction import Reproduction
from regraft.gates.thresholds import Thresholds
from regraft.models.profile import ModelProfile, Prices
from regraft.sandbox.job import Limits
from regraft.targets.agents import settings as agents
from regraft.targets.config import json_form, tables
from regraft.targets.config.tables import AgentTable
from regraft.targets.prompt.target import Step

_IGNORE_CASE = "Ignore letter case."
_PYTHON = "The Python that runs the code, if not that of the project's virtual environment."
_KEEP_SOLVED = "Refuse a candidate that loses what the baseline solves."
_CONTROL_LOSS = "How far the score on negative controls may fall, as a fraction."
_SLICE_LOSS = "How far the score of one slice may fall, as a fraction."
_COST = "The most that cost per success may be, as a multiple of the baseline's."
_LATENCY = "The most that the 95th percentile of time may be, as a multiple of the baseline's."

_DESCRIPTIONS: dict[type[BaseModel], dict[str, str]] = {
    tables.TomlForm: {
        "objective": "What a good version does. The proposer reads it.",
        "store": "The store's folder.",
        "mode": "With shadow or online, an agent's hook queues its logs. Shadow never promotes.",
        "seed": "For the split into lanes, and for the search.",
        "allow_source_access": "Consent to sending a proposer the source and development cases.",
        "auto_promote": "Consent to promoting a candidate that passes.",
        "target": "The files to improve, and how they are run.",
        "agent": "The agent that does each task, with the target among its files.",
        "contract": "What an agent's skill must be able to do, whatever else it gains.",
        "cases": "Where the cases are, and how they are read.",
        "grader": "What turns an output into a score.",
        "model": "The model that proposes. It also runs a prompt or an agent that names no other.",
        "search": "How candidates are found.",
        "policy": "The gates that a candidate must pass: a policy's name, or a table with it.",
        "measurement": "A stricter check that the gain was measured fairly.",
        "budget": "The most that one run may spend, with its canaries.",
        "limits": "What one trial may use. An agent's defaults are higher.",
    },
    Reproduction: {
        "name": "One task, which the baseline must fail and the candidate pass, in every trial.",
        "failures": "How many trials the baseline must fail.",
        "passes": "How many trials the candidate must pass.",
    },
    Remeasure: {
        "name": "Fresh trials of both versions on one problem, with a test if scores are noisy.",
        "error_rate": "How often one run may take noise for a gain.",
        "max_repeats": "The most fresh trials of each version.",
    },
    tables.TargetTable: {
        "root": "The source root, from the config's folder.",
        "paths": "The files and folders that make up a version.",
        "editable": "The paths, or parts such as FILE#Heading, that a proposal may change.",
        "protected": "The paths, globs or parts that a proposal may not change.",
        "as_is": "Paths kept unchanged, even if ignored or seeming to hold secrets or answers.",
        "max_bytes": "The largest size that a version may have.",
        "skill": "A skill's folder, for an agent. It need not exist yet.",
        "prompt": "A file or part with the prompt: a text, a list of messages or a whole request.",
        "system": "The system prompt's file or part. The prompt is then the user's turn.",
        "tools": "A JSON or YAML file of the tools that the model may call.",
        "response_schema": "A file with the JSON schema that the model is told to follow.",
        "tests": "A pytest suite's files, folders or node ids. Each test is a case.",
        "pytest_options": "Further arguments for pytest, such as -m and a mark.",
        "environment": "Variables to set for the tests.",
        "program": "The file that the evaluator scores, for one problem with no cases.",
        "evaluator": "A Python file with evaluate(program_path), or a script for ShinkaEvolve.",
        "evaluator_files": "Files and folders that the evaluator needs, and does not name.",
        "evaluator_config": "OpenEvolve's config, if it is not config.yaml beside the evaluator.",
        "metric": "The metric that is the score; else combined_score, or the mean of all.",
        "lower_is_better": "Whether a lower score is a better one.",
        "python": "The Python that runs the evaluator, if not that of the project.",
        "template": "How variables are filled. replace fills only those that have a column.",
        "constants": "The values of variables that are the same in every case.",
        "steps": "Model calls before the prompt's own. Each reply is a variable of the later ones.",
        "examples": "A JSON Lines file of inputs and outputs, sent as earlier turns.",
        "model": "The model that the prompt or the agent runs on, if not the proposer's.",
        "command": "The program to run on each case, and its arguments.",
        "build": "A command that runs first, once for each version.",
        "io": "json: one line of JSON in, and one JSON value out. text: plain text both ways.",
        "sandbox": "Where the command runs. docker and podman need an image. Or plugin:NAME.",
        "image": "A container image to run in, such as python:3.12-slim.",
        "runtime": "The container's runtime, such as runsc for gVisor.",
        "plugin": "The plug-in that runs the files, for a kind of target that is not built in.",
        "options": "The plug-in's own settings.",
    },
    Step: {
        "name": "The variable that holds this step's reply.",
        "prompt": "Its prompt, as for the target.",
        "system": "Its system prompt.",
    },
    CaseFormat: {
        "system_contains": "Keeps only the conversations whose system message has this text.",
        "images": "The columns whose cells name image files, if they are not recognized.",
        "input_column": "The column of inputs. Several, with commas, make each input an object.",
        "expected_column": "The column of answers.",
        "cells": "json parses a CSV file's cells, and is the default for a JSON program or grader.",
        "negative_controls": "Answers that make a case with no lane a negative control.",
    },
    tables.Cases: {
        "file": "The case file: CSV, TSV, JSON or JSON Lines.",
        "mined": "The file that `regraft mine` and `regraft ingest` write cases to.",
        "held_out_share": "Hold out this share of the cases with no lane, and keep them sealed.",
        "regression": "Case files of sealed guards, which no candidate may lose.",
    },
    ModelProfile: {
        "name": "Such as anthropic:claude-haiku-5-5, openai:gpt-6-luna or embedded:1.7b.",
        "base_url": "The model's server, up to and including /v1.",
        "api": "The API to call, if not the model's usual one.",
        "reasoning_effort": "How much the model thinks, such as none, low or high.",
        "extra_body": "More fields for each request, as the server names them.",
        "headers": "More headers for each request. ${NAME} stands for a variable's value.",
        "api_key_env": "The name of the environment variable that holds the key.",
        "prices": "USD per million tokens, for a model with no known price.",
        "max_output_tokens": "The cap on each reply, and so on what is reserved for it.",
        "small": "Give it brief requests, and never a higher limit. True for embedded models.",
        "temperature": "The server's own if left out. Some hosted models reject it.",
        "timeout_seconds": "The limit on each attempt at a call.",
    },
    Prices: {
        "input": "USD per million input tokens.",
        "output": "USD per million output tokens.",
        "cache_read": "USD per million tokens read from a cache. As input, if left out.",
        "cache_write": "USD per million tokens written to a cache. As input, if left out.",
    },
    Limits: {
        "timeout_seconds": "The time for the build and the command together.",
        "memory_mb": "The memory that all its processes may use together.",
        "processes": "The most processes and threads.",
        "disk_mb": "The total size of the files that it may write.",
        "output_bytes": "The size of each of stdout and stderr.",
        "cpus": "How many cores it may use.",
    },
    plan.BaseGrader: {
        "weight": "In a mix: this part's weight in the mean.",
        "required": "In a mix: the whole scores 0 unless this part scores 1.",
    },
    plan.JsonGrader: {"kind": "json: the output and the answer are equal JSON values."},
    plan.ExactGrader: {
        "kind": "exact: the whole output is the answer, as text, a number or JSON.",
        "literal": "Compare character by character, where the spelling is the task.",
        "ignore_case": _IGNORE_CASE,
    },
    plan.RegexGrader: {
        "kind": "regex: the answer, an RE2 pattern, is found in the output.",
        "ignore_case": _IGNORE_CASE,
    },
    plan.NumberGrader: {"kind": "number: the whole output is a number near the answer."},
    plan.FinalNumberGrader: {"kind": "final_number: the output's final number is near the answer."},
    plan.Numeric: {
        "tolerance": "How far the output may be from the answer.",
        "relative_tolerance": "How far it may be, as a fraction of the answer.",
    },
    plan.ContainsGrader: {
        "kind": "contains: the answer is in the output, as whole words.",
        "ignore_case": _IGNORE_CASE,
        "labels": "An output that names a wrong one fails. By default, the cases' labels.",
    },
    plan.ChoiceGrader: {"kind": "choice: the output chooses the answer's letter, from A to J."},
    plan.F1Grader: {"kind": "f1: the overlap of the output's words with the answer's."},
    plan.FieldsGrader: {
        "kind": "json_fields: the share of the answer's fields that the output has right.",
        "fields": "The fields that count, such as address.city. By default, all.",
        "text_fields": "Fields of free text, which are scored by F1.",
        "allow_extra": "Ignore the fields that the answer does not have.",
        "ignore_case": _IGNORE_CASE,
        "ignore_order": "Ignore the order of a list's items.",
    },
    plan.SchemaGrader: {
        "kind": "json_schema: the output is JSON that fits a schema.",
        "file": "The schema, as JSON or YAML.",
    },
    plan.ToolGrader: {
        "kind": "tool_call: the expected tools are called, with the expected arguments.",
        "arguments": "Compare the arguments too, where the answer has them.",
        "ignore_case": "Ignore letter case in the arguments.",
    },
    plan.Sandboxed: {
        "files": "The files that the grader's sandbox holds.",
        "limits": "What the grader may use.",
    },
    plan.CommandGrader: {
        "kind": "command: a program in a sandbox of its own prints the score.",
        "command": "It reads input, expected and output as JSON, and prints a score from 0 to 1.",
    },
    plan.PythonGrader: {
        "kind": "python: a function in a sandbox of its own returns the score.",
        "function": "Such as grade.py:score. It takes any of output, expected and input.",
        "python": _PYTHON,
    },
    plan.Judging: {
        "model": "The judge's model, if not the proposer's.",
        "max_characters": "How much of one trial the judge reads.",
    },
    plan.JudgeGrader: {
        "kind": "judge: a model scores it, and is checked for what would fool it.",
        "rubric": "What the judge is asked, or the path of a text file that says it.",
    },
    plan.AssertionsGrader: {
        "kind": "assertions: each case's own assertions, which may run code or ask a judge.",
        "python": _PYTHON,
    },
    plan.MixGrader: {
        "kind": "mix: the weighted mean of several graders.",
        "parts": "The graders, each with its weight.",
    },
    plan.PluginGrader: {
        "kind": "plugin: an installed package scores it.",
        "name": "The plug-in's name, as `regraft doctor` lists it.",
        "options": "The plug-in's own settings.",
    },
    plan.Search: {
        "proposers": "Asked in turn: reflect, examples, command or plugin:NAME.",
        "max_candidates": "The most proposals in a run. If left out, the budget decides.",
        "max_changed_bytes": "The most that one proposal or merge may change.",
        "repair_replies": "Give the model one more try after a malformed reply.",
        "reading_turns": "How often the model may ask for what did not fit in its request.",
        "brief": "Show the model only the editable files, three failures and the objective.",
        "examples": "How many examples one proposal of the examples proposer adds.",
        "archive": "How many good candidates of earlier runs are raced again.",
        "command": "For the command proposer: a coding agent. An argument {task} becomes its task.",
        "command_timeout_seconds": "The time that the coding agent has for one proposal.",
        "options": "Each plug-in proposer's own settings, under its name.",
    },
    plan.Limit: {
        "model_usd": "The most to spend on models. If it is set, each needs a known price.",
        "compute_usd": "The most to spend on sandbox time.",
        "tokens": "The most tokens, input and output together.",
        "calls": "The most model calls. Each of an agent's turns is one.",
        "trials": "The most trials. Retries count.",
        "seconds": "The most wall-clock time.",
    },
    plan.Budget: {"compute_usd_per_second": "The price of sandbox time."},
    tables.Budget: {
        "campaign": "The most that all the runs of a campaign may spend.",
        "day": "The most that the store's commands may spend in a day, by UTC.",
    },
    Proven: {
        "name": "proven: a sequential paired test on held-out cases must pass.",
        "error_budget": "The chance of any false promotion, over the life of the held-out cases.",
        "only_untested": "Test only on held-out cases that no verdict has used.",
        "repeats": "Trials of each version on each case. If left out, the noise decides.",
        "keep_solved": _KEEP_SOLVED,
        "maximum_control_loss": _CONTROL_LOSS,
        "maximum_slice_loss": _SLICE_LOSS,
        "maximum_cost_multiplier": _COST,
        "maximum_latency_multiplier": _LATENCY,
        "goal": "A higher score; or, at a score that is as good, less of one of the others.",
        "margin": "Where the goal is to save: how far the score may fall, as a fraction.",
    },
    Thresholds: {
        "name": "thresholds: fixed lifts must be met. The evidence is measured, not proven.",
        "repeats": "Trials of each version on each case.",
        "canaries": "How many times the whole verdict is repeated before a promotion.",
        "strict": "Allow for no noise, and require negative controls.",
        "keep_solved": _KEEP_SOLVED,
        "minimum_cases": "The fewest cases that each lane must have.",
        "minimum_development_lift": "The least gain on development cases, as a fraction.",
        "minimum_held_out_lift": "The least gain on held-out cases, as a fraction.",
        "maximum_control_loss": _CONTROL_LOSS,
        "maximum_cost_multiplier": _COST,
    },
    Benchmark: {
        "name": "benchmark: another runner's results must pass their gates.",
        "repeats": "The fewest paired repeats that each case must have.",
        "minimum_gain": "The least gain, as a fraction.",
        "maximum_slice_loss": _SLICE_LOSS,
        "smallest_slice": "A slice with fewer cases is not gated.",
        "maximum_cost_multiplier": _COST,
        "maximum_latency_multiplier": _LATENCY,
    },
    plan.PluginRules: {
        "keep_solved": _KEEP_SOLVED,
        "maximum_control_loss": _CONTROL_LOSS,
        "name": "plugin:NAME: a plug-in's gates must pass. The evidence is measured, not proven.",
        "repeats": "Trials of each version on each case.",
        "options": "The plug-in's own settings.",
    },
    Measurement: {
        "mode": "shadow records the finding, advisory also shows it, required makes it a gate.",
        "minimum_effect": "What the lower end of the gain's interval must reach, as a fraction.",
        "minimum_cases": "The fewest held-out cases that must be measured with known usage.",
        "primary_metric": "What must gain: the score, the share of cases solved, or a saving.",
        "confidence_level": "The confidence of the gain's interval, as a fraction.",
    },
    Contract: {
        "capabilities": "What the skill must be able to do, each with the cases that show it.",
        "invariants": "What must stay true. The proposer reads it, but nothing checks it.",
        "stable_cycles": "How many times in a row each of those cases must be solved.",
    },
    Capability: {"name": "What it must be able to do.", "cases": "The ids of cases that show it."},
    AgentTable: {
        "preset": "Which agent it is. With command, it is a program of your own.",
        "command": "What to run; for a known agent, its program and further arguments.",
        "programs": "Programs of this machine that tasks need, by name or absolute path.",
        "environment": "Extra environment variables, which override the preset's.",
        "services": "Local servers that tasks need.",
        "max_calls": "Model calls in one trial. An agent that asks for more scores 0.",
        "recordings": "HAR files that answer the agent's HTTP requests.",
        "ignored_hosts": "Hosts that tasks can do without. Requests to them fail.",
        "workspace": 'The folder of a task that names none, or "none" for an empty one.',
        "image": "The container image in which a task runs that names none.",
    },
    agents.Service: {
        "name": "What messages call the service.",
        "command": "Starts it in each trial, with its port in PORT.",
        "port": "Its port, on the job's own loopback.",
        "probes": "Exchanges that must pass before the agent starts.",
        "provides": "The outside dependencies that it stands in for.",
        "start_seconds": "How long its probes may take to pass.",
    },
    agents.Probe: {
        "kind": "The protocol of the exchange.",
        "path": "The path to ask for, with http or websocket.",
        "status": "The status that an http answer must have.",
        "send": "The text to send, with tcp or websocket.",
        "contains": "Text that the answer must hold.",
    },
    json_form.JsonForm: {
        "json_schema": "Where an editor finds this schema. regraft ignores it.",
        "schema_version": "The version of this config format.",
        "cases": "A list of cases, or the path of a case file.",
        "backend": "Where the command runs. docker and podman need an image. smolvm is refused.",
        "image_archive": "For the smolvm backend, and refused with it.",
        "kind": "What the target is. Only source may change code; the others change data files.",
        "policy": "The gates that a candidate must pass.",
        "max_model_turns": "Per proposal: one to answer, one to fix a bad reply, the rest to read.",
        "timeout_ms": "The time for a trial's build and command together.",
        "promotion_policy": "The limits that a candidate must meet.",
    },
    json_form.InlineCases: {"cases": "The cases."},
    json_form.InlineCase: {
        "id": "The case's name.",
        "lane": "Proposers see only development cases.",
        "input": "The JSON value that the command reads.",
        "expected": "The JSON value that it should print.",
        "guard": "No candidate may lose this case if the baseline solves it.",
        "slice": "A group of cases that must not get worse as a whole.",
    },
    json_form.PromotionPolicy: {"maximum_negative_control_fp_delta": _CONTROL_LOSS},
}

# The keys of evolution.json that share a description with a key of regraft.toml.
_SHARED: dict[str, tuple[type[BaseModel], str]] = {
    **{name: (tables.TargetTable, name) for name in ("command", "image", "runtime")},
    **{name: (tables.TomlForm, name) for name in ("objective", "auto_promote")},
    **{name: (ModelProfile, name) for name in ("prices", "max_output_tokens")},
    **{name: (Limits, name) for name in ("memory_mb", "cpus")},
    **{name: (Thresholds, name) for name in Thresholds.model_fields},
    "source_root": (tables.TargetTable, "root"),
    "source_paths": (tables.TargetTable, "paths"),
    "editable_paths": (tables.TargetTable, "editable"),
    "protected_paths": (tables.TargetTable, "protected"),
    "as_is_paths": (tables.TargetTable, "as_is"),
    "build_command": (tables.TargetTable, "build"),
    "max_source_bytes": (tables.TargetTable, "max_bytes"),
    "store_path": (tables.TomlForm, "store"),
    "allow_model_source_access": (tables.TomlForm, "allow_source_access"),
    "model": (ModelProfile, "name"),
    "canary_trials": (Thresholds, "canaries"),
    "max_iterations": (plan.Search, "max_candidates"),
    "max_changed_bytes": (plan.Search, "max_changed_bytes"),
    "max_alternative_parents": (plan.Search, "archive"),
    "compute_usd_per_second": (plan.Budget, "compute_usd_per_second"),
    "max_model_cost_usd": (plan.Limit, "model_usd"),
    "max_evaluation_cost_usd": (plan.Limit, "compute_usd"),
    "campaign_budget": (tables.Budget, "campaign"),
    "daily_budget": (tables.Budget, "day"),
    "max_output_bytes": (Limits, "output_bytes"),
}


def meaning(model: type[BaseModel], name: str) -> str:
    """Returns the description of a model's key, or "" if it has none."""
    for kind in model.__mro__:
        if name in _DESCRIPTIONS.get(kind, ()):
            return _DESCRIPTIONS[kind][name]
    return (
        meaning(*_SHARED[name])
        if issubclass(model, json_form.CamelCase) and name in _SHARED
        else ""
    )
