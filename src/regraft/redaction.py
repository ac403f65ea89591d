"""Masks secrets in text before it is stored or sent.

Redacted tasks are replayed, so code, hashes and prose must come through unchanged. That rules out
guessing by entropy: a secret is a value that this process knows, or has a known shape, or is
assigned to a name such as `password`. RE2 does the scanning, in one pass and in linear time.
"""

import math
import os
import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any

import re2

MASK = "[REDACTED]"
ANY_MASK = r"\[REDACTED\w*\]"  # a caller may number its masks
MAX_DEPTH = 100  # of a JSON value; what lies deeper is masked whole

_CONTAINERS = (dict, list, tuple)
_NAME = (
    r"(?i:passw(?:or)?d|passphrase|_pass|_pwd?|client-key-data|secret|token|credentials?"
    r"|(?:api|access|secret|private|auth|account|signing|encryption|master|license|subscription)"
    r"[_.-]?key)|[A-Z]_KEY"
)
_BREAK = r"(?:\s|\\[nr])+"  # between the lines of a key, which may be inside a JSON string
_START = r"(?:\b|\\[nrt]|\[[\d;]*m|%[0-9A-F]{2}|_)"  # also after a colour, or in a URL or name
_ENDING = r"(?:_(?:BASE|base|PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|OLD|NEW))?"
_GAP = rf"{_BREAK}(?:\d+(?:\t|\xe2\x86\x92)[ \t]*)?"  # a tool may have numbered the lines
_LINE = r"(?m)^[ \t]*(?:\d+(?:\t|\xe2\x86\x92)[ \t]*)?"  # the start of one, likewise
_SPACE = r"(?:\s*\d+(?:\t|\xe2\x86\x92))*\s*"  # any white space, likewise
_LOGIN = r"""[^\s/?#'"`\\<>{}$\[\]]"""

# Secrets that are recognized by their shape. In each pattern, the group is the secret.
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
    rf"{_START}(SG\.[\w-]{{16,}}\.[\w-]{{16,}}|(?:hv[sb]\.|dp\.(?:st|pt|sa)\.)[\w.-]{{30,}}"
    r"|(?:do[opr]_v1_|shp(?:at|ca|pa|ss)_|sbp_|dapi|key-|SK|lsv2_(?:pt|sk)_)[0-9a-f]{32}[\w-]*"
    r"|(?:lin_api_|ntn_|glsa_|csk-|sk_|tvly-(?:dev-|prod-)?|AGE-SECRET-KEY-1)[A-Za-z0-9]{30,}\w*"
    r"|(?:sq0(?:atp|csp)-|dckr_pat_|sb_secret_|glrt-|gldt-)[\w-]{20,}"
    r"|(?:nvapi-|pcsk_|PMAK-|ATATT3|sntry[su]_|xkeysib-)[\w=+-]{40,}|django-insecure-[^\s'\"]{20,})",
    r"(?:\b|bot)(\d{8,10}:AA[\w-]{32,})",  # Telegram
    r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{30,})",
    rf"{_START}(eyJ[\w-]{{8,}}\.eyJ[\w-]{{4,}}\.[\w-]*)",
    r"hooks\.slack\.com/services/(T\w+/B\w+/\w+)",
    rf"://(?:{_LOGIN}*?):({_LOGIN}(?:{_LOGIN}|[$#])*)@[\w\[]",
    r"://([A-Za-z0-9]{24,})@\w",
    rf"""\bcurl [^\n|]*?(?:-u|--user) ['"]?[\w.@-]+:({_LOGIN}+|{ANY_MASK})""",
    rf"""\b(?:mysql\w*|mariadb) [^\n|;&]*?-u[^\n|;&]*? -p['"]?({_LOGIN}+|{ANY_MASK})""",
    rf"""\bredis-cli (?:[^\n|;&]*? )??(?:-a|--pass) ['"]?({_LOGIN}+|{ANY_MASK})""",
    rf"""\bsshpass -p ?['"]?({_LOGIN}+)""",
    r"(?:[?&]|&amp;|\\u0026)(?i:sig|(?:x-amz-|x-goog-)?signature)=([\w%+/=-]{16,})",
    # In a netrc file. Without a dot in the host it could be prose on machine learning.
    rf"""{_START}(?:machine (?:[\w-]+(?:\.[\w-]+)+|localhost){_GAP}(?:login [^\s\\]+{_GAP})?"""
    rf"""|default{_GAP}login [\w.@-]+{_GAP})"""
    r"""password +"?([^\s'"`\\$<{%][^\s'"`\\]*)""",
    r"""\b(?i:cookie): ((?:[\w.-]+=[^\s;'"\\]*; ?)*[\w.-]+=[\w%.+/=-]{16,}"""
    r"""(?:; ?[\w.-]+=[^\s;'"\\]*)*)""",
    r"""(?i:authorization)[\\'"\]]* ?[:=] ?[\\'"]*(?i:bearer|basic|token) ([\w.~+/=-]{8,})""",
    r"\bBearer ([\w.~+/=-]{12,}\d[\w.~+/=-]*|[\w.~+/=-]*\d[\w.~+/=-]{12,})",
)
_QUOTED = rf"""(?:[bru]|\(\s{_SPACE})?(?:(?:""|\\)?"((?:[^"\\\n]|\\[^"\n])*)\\?"|'([^'\n]*)')"""
_VALUE = rf"""(?:{_QUOTED}|([^\s'"`\\,;&=(){{}}\[\]<>]+=*[(\[]?))"""
_TYPE = r"(?:: ?(?:&?str|[Ss]tring|bytes|SecretStr|Final|Optional\[str\]|str \| None)| string)?"
_BARE = 5  # the group of a value without quotes
# Assignments to a secret-like name. The groups are the name, the separator and the value.
_ASSIGNMENTS = (
    # A whole line of a settings file, whose value has characters that would end a word in code.
    rf"{_LINE}(\w*(?:PASSWORD|SECRET|SECRET_KEY))(=)"
    r"([^\s'\"$]\S*[&(),;<>=]\S*[^\s,;)\\])\r?$",
    rf"""([\w-]*(?:{_NAME})){_ENDING}"""
    rf"""((?:\\?['"]\]?)?{_TYPE}[ \t]*(?::=|=>|[:=])[ \t]*){_VALUE}""",
    rf"(--[\w-]*(?:{_NAME}))( +){_VALUE}",
    # A variable's default, and PHP's constants.
    rf"""(?:(?i:env)\w*(?:\.\w+)?|config|define)\(\s*['"](\w*(?:{_NAME})){_ENDING}['"]"""
    rf"""()(?:,\s*(?:default ?= ?)?|\) or ){_QUOTED}""",
    rf"""\benv\.(\w*(?:{_NAME})){_ENDING}( (?:\|\||\?\?) ){_QUOTED}""",
    rf"\$\{{(\w*(?:{_NAME})){_ENDING}(:-)([^\s{{}}]+)\}}",
    # A name and a value side by side: Kubernetes, .NET and Java settings, and a Dockerfile.
    rf"""\b(?:name|key)(?:: |=)"?([\w.:-]*(?:{_NAME}))("?\s{_SPACE}value(?:: |=)){_VALUE}""",
    rf"\bENV (\w*(?:{_NAME}))( +){_VALUE}",
    rf"""['"](--[\w-]*(?:{_NAME}))(\\?['"],\s*\\?['"])([^\s'"\\-][^\s'"\\]*)""",
    rf"<([\w:.-]*(?:{_NAME}))((?: [^<>]*)?>){_SPACE}(?:<!\[CDATA\[)?"
    rf"([^<>\s][^<>\n]*?)(?:\]\]>)?{_SPACE}</[\w:.-]*(?:{_NAME})>",
    rf'<([\w:.-]*(?:{_NAME}))( value=")([^"\n]*)"',
    # A whole line of YAML. A type or a variable would have a capital or an underscore.
    rf"{_LINE}[ \t-]*([\w.-]*(?i:password|secret|secret_key|api_?key))(: +)"
    r"([a-z][a-z!@-]{7,})\r?$",
)

_SECRET_VARIABLE = re.compile(
    r"API_?KEY|SECRET|PASSW|PASSPHRASE|CREDENTIAL|TOKEN(?![A-Z])|_(?:KEY|PASS|PWD|PAT)\Z"
)
_POINTS_TO_SECRET = re.compile(r"_(?:FILE|PATH|DIR|URL|ID|NAME|HELPER|APPLICATION_CREDENTIALS)\Z")
_REGEX = re.compile(r"\\[dwsb][+*{]|\[\^?(?:[a-zA-Z0-9]-[a-zA-Z0-9])+[^\]]{0,20}\]|\(\?[:P=]")
_PLACEHOLDER = re.compile(
    r"[$%]?[{<]|\$\(.*\)|%\(\w+\)|[$%]\w+(?:[%/:.$ -][\w%/:.$ -]*)?\Z|[$%]\W*\Z"
    r"|https?://[^@?]*\Z|.{0,40}(?:\{[\w.]*\}|<[\w -]+>|\*{4}|(?i:x{6})\Z)"
    r"|\.{0,2}/[\w./-]{0,30}\Z|~/|\[\w+\]\Z|(?i:your|x{3})|.{0,40}\.\.\.\Z|[*.]+\Z"
    r"|(?i:none|null|true|false|(?:string|boolean)\??|required|optional|include|same-origin)\Z"
    r"|[A-Z]+(?:_[A-Z]+)+\Z"
)
# Words that manuals and templates write in place of a secret, such as "your-key-here".
_STAND_IN = re.compile(
    r"[a-z_ -]{0,40}(?:your|change[_ -]?(?:me|this|it)|replace|insert|placeholder|example|dummy"
    r"|redacted|[_ -]here|not[_ -]?(?:needed|required|used|set))[a-z_ !-]{0,60}\Z"
    r"|(?:(?:my|the|a|some|test|fake|mock|sample|dev|db|new|old|user|api|access|auth|client|sk"
    r"|secret|pass(?:wd|word)?|pwd?|key|token|value|todo|empty|unused)[_ -]?){1,5}\Z",
    re.IGNORECASE,
)
_GENERATED = re.compile(r"(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{10}")
_SETTING = re.compile(r"""[^=:]{1,80}[=:]\s*['"]?(.*?)['"]?,?\Z""")
_PLAIN_SETTING = re.compile(
    r"(?i:true|false|null|yes|no|on|off|dev(?:elopment)?|prod(?:uction)?|staging|test|local|debug"
    r"|info|(?:https?://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)[:\d/]*|[\d.]{0,5}|\W*)\Z"
)
_MANIFEST = re.compile(r"(?:- )?(?:apiVersion|kind|name|namespace|type|app|tier|version): ")
_EXPRESSION = re.compile(r"[A-Za-z_]\w{0,30}(?:\??\.[A-Za-z_]\w{0,30})+!?\Z")
_VARIABLE = re.compile(
    r"(?i:[a-z_]{0,30}(?:password|token|secret|key)_?\d)\Z|\w*Key[A-Za-z]*\Z|0x0+\Z"
)
# A dotted or namespaced name, a format or a regular expression.
_NOT_GENERATED = re.compile(
    r"[a-z]{2,12}(?:[./:][a-z]+\d?[A-Za-z_-]*+){2,}\Z|[a-z]+:[a-z]+(?:-[a-z\d.]{1,6})+\Z"
    r"|.*(?:_%[sd]|\][*+])\Z"
)
_SENTENCE = re.compile(r"[A-Z][a-z]*,? [a-z]+ [a-z]")
_ANOTHER_PASS = re.compile(
    r"(?i:(?:first|second|last|next|one|two|single|multi|render|must|should|to|low|high)_pass)\Z"
)
_DIGIT = re.compile(r"\d")


def redact(text: str) -> str:
    return Redactor().text(text)


def redact_value(value: Any) -> Any:
    """Redacts the strings in a JSON value, and masks whole values under keys such as `password`."""
    return Redactor().value(value)


def holds_secret(text: str) -> bool:
    return redact(text) != text


def secrets_in(text: str, *, credential_file: bool = False) -> set[str]:
    """Returns those secrets in a file that are distinctive enough to be masked in any text.

    For a `credential_file`, that includes each line that sets a value, whatever its name.
    """
    found: set[str] = set()

    def keep(secret: str) -> str:
        found.update(re.split(r"\\n|\s+", secret) if "PRIVATE KEY" in secret else [secret])
        return MASK

    _mask_patterns(text := text.removeprefix("\ufeff"), keep)
    distinct = {secret for secret in found if _is_distinct(secret)}
    for line in map(str.strip, text.splitlines() if credential_file else ()):
        value = setting[1] if (setting := _SETTING.match(line)) else line
        if len(line) < 8 or line.startswith(("#", "[", "-----")) or _PLAIN_SETTING.match(value):
            continue
        if not _is_stand_in(value) and not _MANIFEST.match(line):
            distinct.add(line)
            if _GENERATED.search(value[:500]) and not re.search(r"\s|://", value):
                distinct.add(value)
    return distinct


class Redactor:
    """Redacts many texts, reading the secrets in the environment only once."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        """`known` are further secrets, to be masked wherever they appear."""
        own = {
            value.strip() for name, value in os.environ.items() if _is_secret_variable(name, value)
        }
        self._known = sorted(own.union(known), key=len, reverse=True)

    def text(self, text: str, *, keep_lines: bool = False) -> str:
        """Returns the redacted text. `keep_lines` keeps the line breaks of a multi-line secret."""
        if not keep_lines:
            return self.replace(text, lambda _: MASK)
        return self.replace(text, lambda secret: MASK + "\n" * secret.count("\n"))

    def replace(self, text: str, mask: Callable[[str], str]) -> str:
        """Replaces each secret with `mask(secret)`, which must match `ANY_MASK`."""
        return text if len(text) < 8 else _mask_patterns(self.replace_known(text, mask), mask)

    def replace_known(self, text: str, mask: Callable[[str], str]) -> str:
        """Like `replace`, but only for the known values. It matches no patterns."""
        for value in self._known:
            if value in text:
                text = text.replace(value, mask(value))
        return text

    def value(self, value: Any, then: Callable[[str], str] = str, depth: int = MAX_DEPTH) -> Any:
        """Redacts a JSON value, and applies `then` to each redacted string.

        NaN and infinity are not JSON, so they become null.
        """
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
    """Masks a command line's argument if the option before it has a secret-like name."""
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


def _is_secret_variable(name: str, value: str) -> bool:
    """Returns whether an environment variable holds a secret."""
    name, value = name.upper(), value.strip()
    # A word such as "postgres" would be masked all through the prose.
    long_enough = len(value) >= (16 if value.isalpha() else 8) and value not in MASK
    return (
        long_enough and bool(_SECRET_VARIABLE.search(name)) and not _POINTS_TO_SECRET.search(name)
    )


def _is_distinct(secret: str) -> bool:
    """Returns whether the secret is unlike any word or name, so it can be masked everywhere."""
    if (
        len(secret) < 8
        or re.search(ANY_MASK, secret)
        or _STAND_IN.match(secret.rstrip("0123456789"))
    ):
        return False
    if re.fullmatch(r"[A-Za-z_. -]+", secret):
        return len(secret) >= 16 and not re.fullmatch(r"[a-z]+(?:_[a-z]+)+", secret)
    return not re.fullmatch(r"\d{0,11}|\W*", secret)


def _is_stand_in(value: str) -> bool:
    # A generated key may happen to contain the characters that mark a template's variable.
    is_generated = len(value) >= 40 and len(re.findall(r"[a-z]\d|\d[a-z]", value[:200])) >= 3
    if is_generated and not re.search(r"[\s{</]", value):
        return False
    return bool(_PLACEHOLDER.match(value) or _STAND_IN.match(value))


def _is_secret(name: str, value: str, *, literal: bool) -> bool:
    """Returns whether a value that is assigned to a secret-like name is a secret.

    Unless the value is a `literal`, it may be code, such as a variable's name.
    """
    if len(value) < 4 or _is_stand_in(value) or name.lower().endswith(value.lower()):
        return False
    has_digit = bool(_DIGIT.search(value))
    is_password = "pass" in name.lower() or "pw" in name.lower()
    if not literal:
        is_code = _VARIABLE.match(value) or value.isdigit()
        return has_digit and not is_code and len(value) >= (6 if is_password else 12)
    if _ANOTHER_PASS.search(name[-30:]) or _REGEX.search(value[:200]):
        return False
    if is_password:  # unless it is a form's label, or a message
        return not (" " in value and ("pass" in value.lower() or _SENTENCE.match(value)))
    if " " in value or _NOT_GENERATED.match(value[:200]):
        return False
    # A lexer has tokens and a cache has keys, so under such names the value must look generated.
    if re.search(rf"(?:[Tt]oken|(?<!API)(?<!SECRET)(?<!ACCESS)_KEY){_ENDING}\Z", name[-30:]):
        is_mixed = has_digit or bool(re.search("[A-Za-z]{20}", value))
        return len(value) >= 8 and is_mixed
    return len(value) >= 6


def _mask_patterns(text: str, mask: Callable[[str], str]) -> str:
    any_of, patterns = _compiled()
    data = text.encode("utf-8", "surrogatepass")
    if not (found := any_of.Match(data)):
        return text
    for index in sorted(found):
        is_secret = _is_real if index < len(_SHAPES) else _assigns_secret
        data = _mask_matches(data, patterns[index], is_secret, mask)
    return data.decode("utf-8", "surrogatepass")


def _mask_matches(
    data: bytes, pattern: Any, is_secret: Callable[[Any], bool], mask: Callable[[str], str]
) -> bytes:
    kept, done, place = [], 0, 0
    while found := pattern.search(data, place):
        start, place = found.span(found.lastindex)
        if is_secret(found):
            secret = data[start:place].decode("utf-8", "surrogatepass")
            kept += [data[done:start], mask(secret).encode("utf-8", "surrogatepass")]
            done = place
        elif start > found.start():
            place = max(start, place - 200)  # the value may hold an assignment of its own
    return b"".join([*kept, data[done:]])


def _is_real(found: Any) -> bool:
    """Returns whether a match of a secret's shape is a real secret, and not a manual's example."""
    whole, value = (found[group].decode("latin-1") for group in (0, found.lastindex))
    is_example = re.fullmatch(rf"{ANY_MASK}|%s|\*+|.{{0,16}}(?i:x{{12}})[xX_-]*", value)
    return not (is_example or _STAND_IN.match(value) or whole.startswith(f"://{value}:{value}@"))


def _assigns_secret(found: Any) -> bool:
    name, between, value = (found[group].decode("latin-1") for group in (1, 2, found.lastindex))
    if between.isspace() and (name.startswith("--no-") or value.startswith("-")):
        return False  # an option that takes no value
    if "," in between and not between.endswith(">"):
        # This may as well be an option's definition, `option("--api-key", "api_key")`, as a command
        # line.
        return _is_secret(name, value, literal=False)
    if found.lastindex != _BARE:
        return _is_secret(name, value, literal=True)
    # `API_TOKEN=abc` and `--token=abc` are shell syntax, where a bare word is a literal.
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
