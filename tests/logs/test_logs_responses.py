"""What a logged result may be taken for."""

import json

import pytest

from regraft import logs
from regraft.logs.responses import exchange_in
from regraft.redaction import redact
from regraft.trajectory import ToolCall
from tests.support import reports

URL, BODY = "https://a.example/x", '{"a": 1}'
METER = (
    "  % Total    % Received\n      Dload  Upload\n\r  0   0 --:--:--  0\r100  47 --:--:--  15\n"
)
CODEX = "Chunk ID: e7\nWall time: 0.1 seconds\nProcess exited with code 0\nOutput:\n"


def drawn(command, result=BODY, tool="Bash", failed=False):
    return exchange_in(ToolCall("1", tool, {"command": command}, result, failed), "any")


@pytest.mark.parametrize(
    ("command", "asked"),
    [
        (f"cd app && curl -fsSL '{URL}?a=1&b=2' 2>&1", f"GET {URL}?a=1&b=2"),
        (f'curl -s -H "Authorization: $(gh auth token)" \\\n  {URL}', f"GET {URL}"),
        (f"curl -sXPUT {URL} --json '{{\"$ref\": 1}}'", f'PUT {URL} {{"$ref": 1}}'),
        (f"curl -s {URL} -d a=1 -d b=2", f"POST {URL} a=1&b=2"),
        (f"wget -q -O - {URL}", f"GET {URL}"),
        ("GH_PAGER= gh pr list --jq '.[] | .title'", "gh pr list --jq '.[] | .title'"),
        ("gh pr view '#4' --jq .author.login # who's it by", "gh pr view '#4' --jq .author.login"),
        ("gh pr edit 4 -t 'Fix the password form'", "gh pr edit 4 -t 'Fix the password form'"),
        ('gh pr comment 4 -b "See \\`a\\`"', "gh pr comment 4 -b 'See `a`'"),
        ("printf 'GET k\\r\\n' | nc -q 1 localhost 6379", "localhost:6379 GET k"),
        ("echo hi | websocat -n1 ws://127.0.0.1:9222/a", "ws://127.0.0.1:9222/a hi"),
    ],
)
def test_a_plain_command_gives_its_request(command, asked):
    assert (str(found := drawn(command)), found.response) == (asked, BODY)


@pytest.mark.parametrize(
    "command",
    [
        *(f"curl -s {URL}{rest}" for rest in (" | jq .a", "; echo", "\nls", " > f", " -o f")),
        *(f"curl -s {URL}{rest}" for rest in (" -w %{http_code}", " -v", " -i", " -d @f", "/$ID")),
        *(f"curl -s {URL}{rest}" for rest in (f" {URL}", " -H 'Range: bytes=0-9'", " -d 'open")),
        f"wget -q {URL}",
        "curl -s http://localhost/x",
        "curl -s http://a..example/x",
        "curl -s http://a.example:port/x",
        "gh pr checkout 12",
        "aws s3 mv s3://a/b .",
        "time gh pr list",
        "AWS_PROFILE=prod aws s3 ls",
        "env GH_REPO=a/b gh pr list",
        'gh pr view "$N"',
        "psql shop <<EOF\nselect 1\nEOF",
        "git push",
        "echo hi | nc db.example 5432",
    ],
)
def test_a_command_whose_output_or_request_is_unsure_gives_none(command):
    assert drawn(command) is None


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("Bash", METER + BODY),
        ("exec_command", CODEX + BODY),
        ("shell", json.dumps({"output": BODY, "metadata": {"exit_code": 0}})),
        ("bash", f"<returncode>0</returncode>\n<output>\n{BODY}</output>"),
        (
            "execute_bash",
            f"{BODY}\n[Current working directory: /a]\n[Command finished with exit code 0]",
        ),
    ],
)
def test_an_agents_wrapping_is_taken_off(tool, result):
    assert drawn(f"curl {URL}", result, tool).response == BODY


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("Bash", "<persisted-output>\nOutput too large (164.9KB)."),
        ("Bash", "a [1,200 characters left out] z"),
        ("Bash", f"{METER[:-16]}{BODY}\n --:--:--  15\n"),
        ("Bash", "(Bash completed with no output)"),
        ("exec_command", f"{CODEX}a…32224 tokens truncated…z"),
        ("exec_command", "Wall time: 1 seconds\nProcess running with session ID 4\nOutput:\na"),
        ("bash_command", f"$ curl {URL}\n{BODY}\n$"),
    ],
)
def test_a_part_or_a_mixture_is_no_response(tool, result):
    assert drawn(f"curl {URL}", result, tool) is None


def test_a_summary_a_refusal_or_a_browsers_view_is_no_response():
    view = ToolCall("1", "mcp__playwright__browser_snapshot", {}, "A page")
    assert exchange_in(view, "any").response is None
    assert exchange_in(ToolCall("1", "WebFetch", {"url": URL}, "The page says"), "any") is None
    assert drawn("gh pr list", "The user doesn't want to proceed", failed=True) is None


def test_the_last_head_gives_the_status():
    heads = "HTTP/1.1 301 Moved\r\nLocation: /y\r\n\r\nHTTP/2 404 \r\nSet-Cookie: a\r\n\r\n"
    found = drawn(f"curl -siL {URL}", heads + BODY)
    assert (found.status, found.headers, found.response) == (404, {}, BODY)


@pytest.mark.parametrize(
    ("log_format", "result", "response"),
    [
        ("claude-code", '["a", "b"]', '["a", "b"]'),
        ("aworld", '["a", "b"]', "a\nb"),
        ("codex", "Wall time: 0.1 seconds\nOutput:\na", "a"),
        ("codex", '[{"type": "text", "text": "a"}]', "a"),
        ("claude-code", "A screenshot:\n[image]", None),
        ("claude-code", "Error: result (260,096 characters) exceeds maximum", None),
    ],
)
def test_an_mcp_result_is_served_as_its_server_gave_it(log_format, result, response):
    found = exchange_in(ToolCall("1", "mcp__t__get", {"id": 1}, result), log_format)
    assert (str(found), found.response) == ('t get {"id": 1}', response)


def test_a_long_response_is_read_whole(tmp_path):
    calls = map(reports.bash, (f"curl -s {URL}", "cat notes"))
    path = reports.claude_log(tmp_path / "a.jsonl", tmp_path, "Go.", *calls)
    path.write_text(path.read_text().replace("fine", "word " * 5000))
    (log,) = logs.read([path], pytest.fail)
    fetched, read = log.calls()
    assert exchange_in(fetched, log.format).response == "word " * 5000
    assert len(read.result) <= 8000


@pytest.mark.parametrize(
    "command",
    [
        "aws configure get aws_secret_access_key",
        "aws ecr get-login-password",
        "aws ssm get-parameter --name /db --with-decryption",
        "gcloud secrets versions access latest --secret=db",
        "az storage account keys list -n shop",
        "kubectl -n prod get secrets/db -o yaml",
        "docker login -u me -p Tr0ub4dor3",
        "ssh shop 'cat app/.env'",
        "curl -s https://vault.example/v1/secret/data/db",
    ],
)
def test_what_a_request_for_a_secret_printed_is_not_kept(command):
    assert drawn(command, "Tr0ub4dor3") is None


def test_a_tools_secret_and_a_password_for_redis_are_not_kept():
    call = ToolCall("1", "mcp__vault__read_secret", {"path": "db"}, "Tr0ub4dor3")
    assert exchange_in(call, "any").response is None
    assert redact("redis-cli -h db -a Tr0ub4dor3 ping") == "redis-cli -h db -a [REDACTED] ping"
