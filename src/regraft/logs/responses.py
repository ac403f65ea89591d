"""Finds the exchange in a logged tool call, if its result is the whole response and nothing else.

What was piped, cut short, summarised or mixed with other output is never taken for a response.
"""

import json
import re
import shlex
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from regraft.logs.exchanges import Exchange
from regraft.logs.lines import IMAGE, as_json, as_record, as_records, texts
from regraft.logs.needs import PROGRAMS, without_wrappers
from regraft.logs.tools import LONGEST_LINE, command_of
from regraft.trajectory import ToolCall

_COMPUTED = "\0"  # in place of what the shell would expand
_OPERATORS = "();<>|&\n"
_EXPANDED = re.compile(r"""'[^']*'|\\.|"(?:\\.|[^"\\])*"|[$`]|[ \t]#[^\n]*""", re.DOTALL)
_HARMLESS = re.compile(r"\A(?:#.*\n)*(?:cd [^;&|\n]+&&)?|\s2>(?:&1|\s?/dev/null)\Z")
# These leave files behind, which their output does not bring back.
_WRITES_FILES = re.compile(
    r"scp|(docker|podman)( \S+)? (run|build|compose|cp|exec|save)\b|helm (pull|create|dep)"
    r"|.*\b(checkout|clone|download|cp|mv|sync|get-object|get-credentials)( |$)"
)
# Masking knows a secret by its shape or by the name beside it, and these may print one bare.
_ASKS_FOR_SECRET = re.compile(
    r"secret|password|credential|token(?!s)|keyvault|decrypt|connection-string|list-?keys|\.env\b"
    r"|\A(?:keys|login)\Z",
    re.IGNORECASE,
)
# A stand-in sees only the arguments, so any other variable could make it answer another question.
_SAME_ANSWER = re.compile(r"(?:\w*(?:PAGER|COLOR|TOKEN|PASSWORD|_PWD)|TERM|CI)=")
# How agents, and regraft's own reader, say that they have cut a result.
_CUT = re.compile(
    r"\[[\d,]+ characters left out\]|…\d+ (?:chars|tokens) truncated…|\[omitted \d+ "
    r"|\[\d+ (?:lines|characters) truncated\]|\A<persisted-output>|<response clipped>"
    r"|\AError: result \([\d,]+ characters\) exceeds|(?i:output truncated|observation truncated)"
    r"|Truncated tool output|Warning: truncated output|\[Old tool result content cleared\]"
    r"|<system-reminder>|\ACommand (?:running in background|timed out|did not complete)"
    r"|\nShell cwd was reset to |\ufffd"
)
_WRAPPED = re.compile(
    r"(?:Chunk ID: .*\n)?(?:Wall time: .*\nProcess exited with code 0|Exit code: 0\nWall time: .*)"
    r"\n(?:Original token count: \d+\n)?Output:\n(?P<codex>(?s:.*))"
    r"|<returncode>0</returncode>\n<output>\n(?P<mini>(?s:.*))</output>\s*"
    r"|(?P<openhands>(?s:.*?))(?:\n\[(?:The command completed|Current working|Python interp).*\])*"
    r"\n\[Command finished with exit code 0\]"
)
_BARE_SHELLS = ("Bash", "bash", "shell")  # their result is the output; a terminal's is its screen
_NO_OUTPUT = "(Bash completed with no output)"
_METER = re.compile(r"\A *% Total .*\n *Dload .*\n(?:\r[ \d.:kMG-]+)+\n")
_HEAD = re.compile(r"HTTP/[\d.]+ (\d{3})(.*)\n((?:[\w-]+:.*\n)*)\r?\n")

# Only with these options does curl print the body alone, and send what the line spells out.
_CURL_FLAGS = frozenset(
    {"-s", "-S", "-L", "-f", "-k", "-g", "-i", "--silent", "--show-error", "--location", "--fail"}
    | {"--fail-with-body", "--insecure", "--compressed", "--globoff", "--include"}
    | {"--no-progress-meter"}
)
_CURL_DATA = ("-d", "--data", "--data-raw", "--data-binary", "--json")
_CURL_VALUES = frozenset(
    {*_CURL_DATA, "-X", "--request", "-H", "--header", "-u", "--user", "-A", "--user-agent"}
    | {"-m", "--max-time", "--connect-timeout", "--url"}
)


def exchange_in(call: ToolCall, log_format: str) -> Exchange | None:
    """Returns the call's exchange. An MCP call always has one, though maybe with no response."""
    result = None if call.failed or _CUT.search(call.result or "") else call.result
    fields: dict[str, Any] | None = None
    with suppress(ValueError, ValidationError):
        if command := command_of(call):
            output = None if result is None else _output(call.name, result)
            fields = None if output is None else _of_command(command, output)
        elif call.name.startswith("mcp__"):
            _, server, tool = call.name.split("__", 2)
            fields = {"kind": "mcp", "to": server, "action": tool, "sent": call.arguments or {}}
            # What a browser shows depends on all that was done in it, and not on the one request.
            is_view = "browser" in call.name.lower()
            if result is not None and not (is_view or _ASKS_FOR_SECRET.search(tool)):
                fields["response"] = _tool_text(result, log_format)
        return Exchange(**fields) if fields else None
    return None


def _tool_text(result: str, log_format: str) -> str | None:
    """Returns what an MCP tool said, without what its agent wrapped that in."""
    if log_format == "codex":
        result = re.sub(r"\AWall time: .*\nOutput:\n?", "", result)
        parts = as_records(as_json(result))
        if parts and all(part.get("type") in ("text", "image") for part in parts):
            result = "\n".join(texts(parts)) if len(texts(parts)) == len(parts) else IMAGE
    elif log_format == "aworld" and isinstance(said := as_json(result), list):
        result = "\n".join(said) if all(isinstance(part, str) for part in said) else result
    return None if result.endswith(IMAGE) else result


def _output(tool: str, result: str) -> str | None:
    """Returns what a command printed, or None if the result does not set that apart."""
    if found := _WRAPPED.fullmatch(result):
        return found[found.lastgroup or 0]
    told = as_record(as_json(result))
    if tool != "Bash" and isinstance(told.get("output"), str):
        code = told.get("returncode", as_record(told.get("metadata")).get("exit_code"))
        if code is not None:
            return str(told["output"]) if code == 0 else None
    if tool not in _BARE_SHELLS or result.startswith(("Exit code", "<returncode>")):
        return None
    return "" if result == _NO_OUTPUT else result


def _of_command(command: str, output: str) -> dict[str, Any] | None:
    words = _words(command)
    wrappers = words[: len(words) - len(without_wrappers(words))]
    if "time" in wrappers:  # it adds its own lines
        return None
    operators = [at for at, word in enumerate(words) if word and not word.strip(_OPERATORS)]
    if [words[at] for at in operators] == ["|"]:
        return _of_socket(words[: operators[0]], words[operators[0] + 1 :], output)
    if operators or not (words := without_wrappers(words)):
        return None
    if words[0] in ("curl", "wget"):
        fields = (_of_curl if words[0] == "curl" else _of_wget)(words[1:], output)
        if not fields or _COMPUTED in fields["to"] + fields.get("sent", ""):
            return None
        is_secret = bool(_ASKS_FOR_SECRET.search(urlsplit(fields["to"]).path))
        return fields if fields["response"] and not is_secret else None
    # To gh, an argument with spaces is prose, such as a title. To the others it may be a command.
    is_secret = any(_ASKS_FOR_SECRET.search(w) for w in words if " " not in w or words[0] != "gh")
    if is_secret or any("=" in word and not _SAME_ANSWER.match(word) for word in wrappers):
        return None
    line = " ".join(words)
    if words[0] in PROGRAMS and _COMPUTED not in line and not _WRITES_FILES.match(line):
        return {"kind": "program", "to": words[0], "sent": words[1:], "response": output}
    return None


def _words(command: str) -> list[str]:
    """Splits a shell line into words and operators. Raises ValueError if a quote is left open."""

    def marked(found: re.Match[str]) -> str:
        if found[0][0] in "'\\":
            return found[0]
        if found[0][0] in " \t":  # a comment
            return ""
        # Within double quotes, shlex would keep the backslash of an escaped $ or `.
        return re.sub(r"\\([$`])|(\\.)|[$`]", lambda one: one[1] or one[2] or _COMPUTED, found[0])

    line = _HARMLESS.sub("", command[:LONGEST_LINE].replace("\\\n", " ")).strip()
    lexer = shlex.shlex(_EXPANDED.sub(marked, line), posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    return list(lexer) if len(command) <= LONGEST_LINE else []


def _of_curl(words: list[str], output: str) -> dict[str, Any] | None:
    given: list[tuple[str, str]] = []
    while words:
        word, *words = words
        if re.fullmatch(r"-\w.+", word, re.DOTALL):  # joined, as in -sSL or -XPOST
            word, rest = word[:2], word[2:]
            words.insert(0, rest if word in _CURL_VALUES else f"-{rest}")
        if word in _CURL_VALUES and words:
            given.append((word, words.pop(0)))
        elif word.startswith("-") and word not in _CURL_FLAGS:
            return None
        else:
            given.append((word, "") if word in _CURL_FLAGS else ("--url", word))

    def values(*names: str) -> list[str]:
        return [value for name, value in given if name in names]

    urls, data, output = values("--url"), values(*_CURL_DATA), _METER.sub("", output)
    is_part = any(header.lower().startswith("range:") for header in values("-H", "--header"))
    is_mixed = "--:--" in output or "% Total" in output or re.search(r"(?m)^curl: \(", output)
    if len(urls) != 1 or is_part or is_mixed or any(part.startswith("@") for part in data):
        return None
    method = (values("-X", "--request") or ["POST" if data else "GET"])[-1]
    url = urls[0] if "://" in urls[0] else f"http://{urls[0]}"
    fields: dict[str, Any] = {"kind": "http", "to": url, "action": method, "sent": "&".join(data)}
    # A proxy and each redirect add a head before the last one.
    while values("-i", "--include") and (head := _HEAD.match(output)):
        pairs = (line.partition(":") for line in head[3].splitlines())
        headers = {n.lower(): v.strip() for n, _, v in pairs if _is_worth_keeping(n)}
        fields |= {"status": int(head[1]), "headers": headers}
        output = output[head.end() :]
    if values("-i", "--include") and "status" not in fields:
        return None
    return fields | {"response": output}


def _is_worth_keeping(header: str) -> bool:
    return header.lower() in ("content-type", "location", "link", "retry-after")


def _of_wget(words: list[str], output: str) -> dict[str, Any] | None:
    options = "".join(word.lstrip("-") or "-" for word in words if word.startswith("-"))
    urls = [word for word in words if not word.startswith("-")]
    if options not in ("qO-", "O-q") or len(urls) != 1:
        return None
    return {"kind": "http", "to": urls[0], "action": "GET", "response": output}


def _of_socket(writer: list[str], client: list[str], output: str) -> dict[str, Any] | None:
    """Reads `echo TEXT | nc HOST PORT`, and the same with printf or websocat."""
    client = without_wrappers(client)
    if len(writer) != 2 or _COMPUTED in writer[1] or not (client and output):
        return None
    if writer[0] == "echo" and "\\" not in writer[1]:
        sent = f"{writer[1]}\n"
    elif writer[0] == "printf" and not re.search(r"%|\\(?![rnt])", writer[1]):
        sent = re.sub(r"\\[rnt]", lambda escape: json.loads(f'"{escape[0]}"'), writer[1])
    else:
        return None
    if found := re.fullmatch(r"n(?:c|cat)(?: -N| -[qw] ?\d+)* (\S+) (\d+)", " ".join(client)):
        return {"kind": "tcp", "to": f"{found[1]}:{found[2]}", "sent": sent, "response": output}
    if found := re.fullmatch(r"websocat(?: -[n1tE]+)* (ws://\S+)", " ".join(client)):
        return {"kind": "websocket", "to": found[1], "sent": sent.rstrip("\n"), "response": output}
    return None
