"""When an output is the expected answer, though it is spelt another way."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

from regraft import canonical
from regraft.cases.answers import structure

_FENCED = re.compile(r"(`{3,})(?:[a-z]*[ \t]*\n|json5?)?(.*)\1", re.DOTALL | re.IGNORECASE)
_NUMBER = re.compile(
    r"[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d{1,4})?", re.ASCII
)
_CODE = re.compile(r"\+|-?0\d")  # a telephone number or a postal code is no amount
_ENDS_IN_ZERO = re.compile(r"\.\d*[1-9]0+\Z")  # as a version or a price is written on purpose
# NFKC would also make x² into x2. These are the forms that differ only in their looks.
_LOOKALIKES: dict[int, str | None] = {
    **{
        code: unicodedata.normalize("NFKC", chr(code))
        for code in (0xA0, 0x2009, 0x2026, 0x202F, 0x3000, *range(0xFB00, 0xFB07))
    },
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFA0)},
    **dict.fromkeys((0x2018, 0x2019), "'"),
    **dict.fromkeys((0x201C, 0x201D), '"'),
    **dict.fromkeys((0x2010, 0x2011, 0x2212), "-"),
    **dict.fromkeys((0xAD, 0x200B, 0xFEFF)),
}


def plain(value: Any) -> str:
    return canonical.as_text(value).replace("\r\n", "\n").strip()


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def normal(text: str) -> str:
    return text if text.isascii() else composed(text.translate(_LOOKALIKES))


def number(value: Any) -> Decimal | None:
    text = normal(plain(value))
    return Decimal(text.replace(",", "")) if _NUMBER.fullmatch(text) else None


def json_in(text: str) -> Any:
    """The one JSON value that is the text, or its only code block. Raises ValueError."""
    fenced = _FENCED.fullmatch(text.strip())
    return canonical.loads(fenced[2] if fenced else text)


def same_json(got: Any, wanted: Any, fold: Callable[[str], str] = str) -> bool:
    return canonical.dumps(folded(got, fold)) == canonical.dumps(folded(wanted, fold))


def same_text(text: str, expected: Any, *, ignore_case: bool) -> bool:
    def fold(text: str) -> str:
        return normal(text).casefold() if ignore_case else normal(text)

    wanted = plain(expected)
    if fold(text).strip() == fold(wanted).strip():
        return True
    if isinstance(expected, bool) or wanted in ("TRUE", "FALSE"):  # as a spreadsheet saves them
        return text.lower() == wanted.lower()
    if (amount := number(wanted)) is not None:
        if isinstance(expected, str) and (kept := _ENDS_IN_ZERO.search(wanted)):
            return number(text) == amount and text.endswith(kept[0])
        return number(text) == amount and not (_CODE.match(text) or _CODE.match(wanted))
    if (fenced := _FENCED.fullmatch(wanted)) is not None:
        wanted = fenced[2].strip()
    if (value := structure(wanted)) is not None:
        with suppress(ValueError):
            return same_json(json_in(text), value, fold)
    return False


def folded(value: Any, fold: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {fold(key): folded(item, fold) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [folded(item, fold) for item in value]
    return fold(value) if isinstance(value, str) else value
