from regraft.engine.plan import Plan
from regraft.engine.proposers.reflect import setting


def test_a_key_in_the_command_does_not_reach_the_proposer():
    key = "ghp_" + "a1B2" * 9
    harness = {"kind": "command", "command": ["sh", "main.sh", key]}
    plan = Plan(objective="", editable=["main.sh"], harness=harness, grader={"kind": "json"})
    (said,) = setting(plan, {})
    assert "sh main.sh" in said and key not in said
