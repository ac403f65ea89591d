"""Whether one request to a model goes on from another, as a provider's cache needs."""

from typing import Any


def difference(earlier: dict[str, Any], later: dict[str, Any]) -> str | None:
    """The first part in which `later` departs from `earlier`."""
    if _plain(earlier.get("tools")) != _plain(later.get("tools")):
        return "tools"
    before, after = _parts(earlier), _parts(later)
    if before[:1] != after[:1]:
        return "instructions"
    return "messages" if before != after[: len(before)] else None


def _parts(request: dict[str, Any]) -> list[Any]:
    system = [request["system"]] if "system" in request else []
    return [_plain(part) for part in (*system, *request.get("messages", ()))]


def _plain(value: Any) -> Any:
    """Without the cache's markers, which move."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items() if key != "cache_control"}
    return list(map(_plain, value)) if isinstance(value, list) else value
