"""Mask secrets in text before it is stored or sent.

Redacted tasks are replayed, so code, hashes and prose must come through unchanged. That rules out
guessing by entropy: a secret is a value that this process knows, or has a known shape, or is
assigned to a name that says what it is. RE2 does the scanning, in one pass and in linear time.
"""

import math
import os
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import re2

MASK = "[REDACTED]"
MAX_DEPTH = 100  # of a JSON value; what lies deeper is masked whole

_CONTAINERS = (dict, list, tuple)
_NAME = (
    r"(?i:passw(?:or)?d|passphrase|_pass|_pwd|secret|token|credentials?"
    r"|(?:api|access|secret|private|auth|account|signing|encryption|master)[_-]?key)|[A-Z]_KEY"
)
_BREAK = r"(?:\s|\\[nr])+"  # between the lines of a key, which may be inside a JSON string
_START = r"(?:\b|\\[nrt]|\[[\d;]*m|%[0-9A-F]{2})"  # also after a colour, or in an escaped URL
_ENDING = r"(?:_(?:BASE|base|PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|OLD|NEW))?"
_GAP = rf"{_BREAK}(?:\d+(?:\t|\xe2\x86\x92)[ \t]*)?"  # a tool may have numbered the lines
_LOGIN = r"""[^\s/?#'"`\\<>{}$\[\]]"""

# In each, the group is the secret.
_SHAPES = (
    # With no last line, as when a tool cut its output short, the key's body is still masked.
    rf"(-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:{_BREAK}[\w-]+: [\w,. -]+)*"
    rf"(?:{_BREAK}(?:\d+(?:\t|\xe2\x86\x92))?[A-Za-z0-9+/=]{{16,}})+"
    rf"(?:(?:{_BREAK}(?:\d+\xe2\x86\x92)?[A-Za-z0-9+/=]*)*-----END [A-Z ]*-----)?)",
    rf"{_START}(sk-(?:ant|proj|svcacct|admin|or)-[\w-]{{16,}}|sk-[\w-]*[A-Za-z0-9]{{20}}[\w-]*"
    r"|[sr]k_(?:live|test)_\w{16,}|(?:gsk_|xai-|pplx-|hf_|r8_|npm_|whsec_)[A-Za-z0-9]{30,}\w*"
    r"|gh[pousr]_[A-Za-z0-9]{20,}\w*|github_pat_\w{22,}|glpat-[\w-]{20,}|pypi-AgE[\w-]{30,}"
    r"|(?:xox[abeprs]|xapp)-\d[\w-]{9,}|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,})",
    rf"{_START}(eyJ[\w-]{{8,}}\.eyJ[\w-]{{4,}}\.[\w-]*)",
    r"hooks\.slack\.com/services/(T\w+/B\w+/\w+)",
    rf"://(?:{_LOGIN}*?):({_LOGIN}+)@[\w\[]",
    r"://([A-Za-z0-9]{24,})@\w",
    rf"""\bcurl [^\n|]*?(?:-u|--user) ['"]?[\w.@-]+:({_LOGIN}+|\[REDACTED\])""",
    rf"""\b(?:mysql\w*|mariadb) [^\n|;&]*?-u[^\n|;&]*? -p['"]?({_LOGIN}+|\[REDACTED\])""",
    rf"""\bsshpass -p ?['"]?({_LOGIN}+)""",
    r"(?:[?&]|&amp;|\\u0026)(?i:sig|(?:x-amz-|x-goog-)?signature)=([\w%+/=-]{16,})",
    # In a netrc file. Without a dot in the host it could be prose on machine learning.
    rf"""{_START}machine (?:[\w-]+(?:\.[\w-]+)+|localhost){_GAP}(?:login [^\s\\]+{_GAP})?"""
    r"""password +"?([^\s'"`\\$<{%][^\s'"`\\]*)""",
    r"""\b(?i:cookie): ((?:[\w.-]+=[^\s;'"\\]*; ?)*[\w.-]+=[\w%.+/=-]{16,}"""
    r"""(?:; ?[\w.-]+=[^\s;'"\\]*)*)""",
    r"""(?i:authorization)[\\'"\]]* ?[:=] ?[\\'"]*(?i:bearer|basic|token) ([\w.~+/=-]{8,})""",
    r"\bBearer ([\w.~+/=-]{12,}\d[\w.~+/=-]*|[\w.~+/=-]*\d[\w.~+/=-]{12,})",
)
_VALUE = r"""(?:\\?"((?:[^"\\\n]|\\[^"\n])*)\\?"|'([^'\n]*)'|([^\s'"`\\,;&=(){}\[\]<>]+=*[(\[]?))"""
_BARE = 5  # the group of a value without quotes
# In each, the groups are the name, what stands between, and the value.
_ASSIGNMENTS = (
    rf"""([\w-]*(?:{_NAME})){_ENDING}"""
    rf"""((?:\\?['"]\]?)?(?:: str)?[ \t]*(?::=|=>|[:=])[ \t]*){_VALUE}""",
    rf"(--[\w-]*(?:{_NAME}))( +){_VALUE}",
    rf"""['"](--[\w-]*(?:{_NAME}))(\\?['"],\s*\\?['"])([^\s'"\\-][^\s'"\\]*)""",
    rf"<([\w:.-]*(?:{_NAME}))((?: [^<>]*)?>)([^<>\n]+)</[\w:.-]*(?:{_NAME})>",
)

_SECRET_VARIABLE = re.compile(
    r"API_?KEY|SECRET|PASSW|PASSPHRASE|CREDENTIAL|TOKEN(?![A-Z])|_(?:KEY|PASS|PWD|PAT)\Z"
)
_POINTS_TO_ONE = re.compile(r"_(?:FILE|PATH|DIR|URL|ID|NAME|HELPER|APPLICATION_CREDENTIALS)\Z")
_PLACEHOLDER = re.compile(
    r"[$%{<]|\.{0,2}/[\w./-]{0,30}\Z|~/|\[\w+\]\Z|(?i:your|x{3})|.{0,40}\.\.\.\Z|[*.]+\Z"
    r"|(?i:none|null|true|false|string|required|optional|include|same-origin)\Z"
    r"|[A-Z]+(?:_[A-Z]+)+\Z"
)
_EXPRESSION = re.compile(r"[A-Za-z_]\w{0,30}(?:\??\.[A-Za-z_]\w{0,30})+!?\Z")
_VARIABLE = re.compile(r"(?i:[a-z_]{0,30}(?:password|token|secret|key)_?\d)\Z")
_DIGIT = re.compile(r"\d")


def redact(text: str) -> str:
    return Redactor().text(text)


def redact_value(value: Any) -> Any:
    """A JSON value with its texts redacted, and masked whole under keys such as `password`."""
    return Redactor().value(value)


def holds_secret(text: str) -> bool:
    return redact(text) != text


class Redactor:
    """Reads the environment once, for those with many texts to redact."""

    def __init__(self) -> None:
        known = {value.strip() for name, value in os.environ.items() if _is_known(name, value)}
        self._known = sorted(known, key=len, reverse=True)
        self._any, self._patterns = _compiled()

    def text(self, text: str, *, keep_lines: bool = False) -> str:
        """With `keep_lines`, what follows a secret of several lines keeps its line numbers."""
        if len(text) < 8:
            return text
        for value in self._known:
            text = text.replace(value, MASK + "\n" * (keep_lines * value.count("\n")))
        data = text.encode("utf-8", "surrogatepass")
        found = self._any.Match(data)
        if not found:
            return text
        for index in sorted(found):
            data = _masked(data, self._patterns[index], index < len(_SHAPES), keep_lines)
        return data.decode("utf-8", "surrogatepass")

    def value(self, value: Any, then: Callable[[str], str] = str, depth: int = MAX_DEPTH) -> Any:
        """`then` is applied to each redacted text. NaN and infinity, not being JSON, are null."""
        if isinstance(value, str):
            return then(self.text(value))
        if not isinstance(value, _CONTAINERS):
            return None if isinstance(value, float) and not math.isfinite(value) else value
        if depth == 0:
            return MASK
        if not isinstance(value, dict):
            items = map(_masked_after_option, (None, *value), value)
            return [self.value(item, then, depth - 1) for item in items]
        return {
            self.value(key, then): self.value(
                _masked_under_key(key, item) if isinstance(item, str) else item, then, depth - 1
            )
            for key, item in value.items()
        }


def _masked_after_option(previous: object, item: object) -> object:
    """In a list of arguments, an option names what follows it."""
    is_option = isinstance(previous, str) and re.fullmatch(r"--(?!no-)[\w-]+", previous)
    if is_option and isinstance(item, str) and not item.startswith("-"):
        return _masked_under_key(previous, item)
    return item


def _masked_under_key(key: object, text: str) -> str:
    name = str(key)[-40:]
    if not _is_secret_name(name):
        return text
    if not name.lower().endswith("authorization"):
        return MASK if _is_secret(name, text, literal=True) else text
    scheme, _, rest = text.partition(" ")
    is_login = (
        scheme.lower() in ("bearer", "basic", "token") and rest and not _PLACEHOLDER.match(rest)
    )
    return f"{scheme} {MASK}" if is_login else text


@lru_cache(maxsize=1024)
def _is_secret_name(name: str) -> bool:
    return bool(re.search(rf"(?:(?:{_NAME}){_ENDING}|(?i:authorization))\Z", name))


def _is_known(name: str, value: str) -> bool:
    name, value = name.upper(), value.strip()
    # A word such as "postgres" would be masked all through the prose.
    long_enough = len(value) >= (16 if value.isalpha() else 8) and value not in MASK
    return long_enough and bool(_SECRET_VARIABLE.search(name)) and not _POINTS_TO_ONE.search(name)


def _is_secret(name: str, value: str, *, literal: bool) -> bool:
    """Whether what is assigned to a secret-like name is one. If not `literal`, it may be code."""
    if len(value) < 4 or _PLACEHOLDER.match(value) or name.lower().endswith(value.lower()):
        return False
    has_digit = bool(_DIGIT.search(value))
    is_password = "pass" in name.lower() or "pwd" in name.lower()
    if not literal:
        is_code = _VARIABLE.match(value) or value.isdigit()
        return has_digit and not is_code and len(value) >= (6 if is_password else 12)
    if is_password:
        return not (" " in value and "pass" in value.lower())  # a form's label
    if " " in value:
        return False
    # A lexer has tokens and a cache has keys, so such names need a value that looks made up.
    if re.search(rf"(?:[Tt]oken|(?<!API)(?<!SECRET)(?<!ACCESS)_KEY){_ENDING}\Z", name[-30:]):
        return len(value) >= 8 and (has_digit or bool(re.search("[A-Za-z]{20}", value)))
    return len(value) >= 6


def _masked(data: bytes, pattern: Any, is_shape: bool, keep_lines: bool) -> bytes:
    kept, done, place = [], 0, 0
    while found := pattern.search(data, place):
        start, place = found.span(found.lastindex)
        if is_shape or _assigns_secret(found):
            kept += [data[done:start], MASK.encode()]
            if keep_lines:
                kept.append(b"\n" * data.count(b"\n", start, place))
            done = place
        else:
            place = max(start, place - 200)  # the value may hold an assignment of its own
    return b"".join([*kept, data[done:]])


def _assigns_secret(found: Any) -> bool:
    name, between, value = (found[group].decode("latin-1") for group in (1, 2, found.lastindex))
    if between.isspace() and (name.startswith("--no-") or value.startswith("-")):
        return False  # an option that takes no value
    if "," in between and not between.endswith(">"):
        # As like an option's definition, `option("--api-key", "api_key")`, as a command line.
        return _is_secret(name, value, literal=False)
    if found.lastindex != _BARE:
        return _is_secret(name, value, literal=True)
    # `API_TOKEN=abc` and `--token=abc` are a shell's, where a bare word is no variable.
    in_shell = between == "=" and (name.isupper() or name.startswith("--"))
    is_code = value.endswith(("(", "[")) or _EXPRESSION.match(value)
    return not is_code and _is_secret(name, value, literal=in_shell)


@cache
def _compiled() -> tuple[Any, list[Any]]:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = 64 << 20
    patterns = [pattern.encode() for pattern in (*_SHAPES, *_ASSIGNMENTS)]
    any_of = re2.Set.SearchSet(options)
    for pattern in patterns:
        any_of.Add(pattern)
    any_of.Compile()
    return any_of, [re2.compile(pattern, options) for pattern in patterns]
