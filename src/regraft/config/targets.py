"""Which config each target of a store belongs to.

The first config that runs in a store has the target `main`, and each later one a target named after
its file. A target follows its config through a rename or a move. Only a config's store and source
are read for this, so it loads no settings, and a mistake elsewhere in the file does not matter.
"""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path, PurePosixPath

from regraft import canonical
from regraft.config.neighbours import MAX_BYTES
from regraft.errors import InputError
from regraft.files import within
from regraft.home import DEFAULT_STORE, expanded
from regraft.store import lineage, moves
from regraft.store.lineage import MAIN, SELF
from regraft.store.moves import Site
from regraft.store.record import Event
from regraft.store.store import Store

MOST_DEPTH = 4  # of a config within its project


@dataclass(frozen=True)
class _Config:
    path: Path
    store: Path
    root: Path
    paths: frozenset[str]
    digest: str


def configs(store: Store, *also: Path) -> dict[str, Path]:
    """The config of each target that still has one.

    They are looked for where they last were, in the current folder, and in the folders `also`.
    """
    runs = _last_runs(store)
    last = {path for _, site in runs.values() for path in _last_places(store, site)}
    bound = _match(store, runs, _naming(store, last), surely=True)
    if len(bound) == len(runs):
        return bound
    folders = {folder.resolve() for folder in (*(path.parent for path in last), Path.cwd(), *also)}
    found = _naming(store, {path for folder in folders for path in _files(folder)})
    return _match(store, runs, found, surely=False)


def _match(
    store: Store, runs: dict[str, tuple[Event, Site]], found: list[_Config], *, surely: bool
) -> dict[str, Path]:
    """Pairs each target with the likeliest config; `surely` takes only the strongest reason."""
    pairs = [
        (likeness, started.seq, str(config.path), target)
        for target, (started, site) in runs.items()
        for config in found
        if any(likeness := _likeness(store, started, site, config)[: 1 if surely else None])
    ]
    bound: dict[str, Path] = {}
    for *_, path, target in sorted(pairs, reverse=True):
        if target not in bound and Path(path) not in bound.values():
            bound[target] = Path(path)
    return bound


def of_config(store: Store, config: Path) -> str:
    """Its target, or the name that its first run will take."""
    config = config.parent.resolve() / config.name
    for target, path in configs(store, config.parent).items():
        if path == config:
            return target
    taken = lineage.project_targets(store.record)
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", config.stem).strip("-")[:60] or "target"
    names = (stem + f"-{number}" * (number > 1) for number in count(1))
    return next(n for n in names if n not in (*taken, SELF)) if MAIN in taken else MAIN


def named(store: Store, typed: str) -> str:
    """The target that a person means: by its name, or by its config's path or name."""
    known, path = lineage.project_targets(store.record), expanded(typed).absolute()
    if typed in known:
        return typed
    bound = configs(store, path.parent)
    meant = [t for t, config in bound.items() if config == path.parent.resolve() / path.name]
    meant = meant or [t for t, config in bound.items() if typed in (config.name, config.stem)]
    if len(meant) != 1:
        told = ", ".join(f"{t} ({bound[t].name})" if t in bound else t for t in known)
        raise InputError(f"this store has no target {typed!r}; it has {told or 'none yet'}")
    return meant[0]


def check_own(store: Store, target: str) -> None:
    """Refuse a command that is given in a copy of the project, on the original's target."""
    original, here = configs(store).get(target), Path.cwd()
    # Folders within one another are one project, such as one with a config for each language.
    if original is None or here.is_relative_to(original.parent) or original.is_relative_to(here):
        return
    theirs = _read(original)
    for depth in range(1, min(len(original.parts), MOST_DEPTH + 1)):
        ours = _read(here.joinpath(*original.parts[-depth:]))
        if theirs and ours and ours.store == theirs.store and _source(ours) == _source(theirs):
            raise InputError(
                f"this folder shares the store {ours.store} with {original.parent}, and the target"
                f" {target} is that folder's; give the command there, or copy the store and name"
                f" the copy in {original.name} and --store"
            )


def standing_for(store: Store, config: Path) -> str:
    """Its target. A config that has never run stands for the only one with the same source."""
    target, ours = of_config(store, config), _read(config)
    if target in lineage.project_targets(store.record) or not ours:
        return target
    same = [
        name
        for name, path in configs(store, config.parent).items()
        if (theirs := _read(path)) and (theirs.root, theirs.paths) == (ours.root, ours.paths)
    ]
    return same[0] if len(same) == 1 else target


def digest(config: Path) -> str | None:
    """Tells a renamed config from another on the same source."""
    found = _read(config)
    return found.digest if found else None


def _last_runs(store: Store) -> dict[str, tuple[Event, Site]]:
    """For each target, the newest run of a config whose baseline no rollback has retired."""
    standing = {
        target: {one.version for one in lineage.lineage(store.record, target)}
        for target in lineage.project_targets(store.record)
    }
    return {
        target: (started, site)
        for started in store.record.events("run_started")
        if started.body["baseline"] in standing.get(target := lineage.target_of(started), ())
        if (site := moves.recorded_site(started)) and site.config
    }


def _last_places(store: Store, site: Site) -> list[Path]:
    assert site.config
    moved = moves.carried(site.config, site.store, store.path.resolve())
    return [site.config, *filter(None, [moved])]


def _likeness(store: Store, started: Event, site: Site, config: _Config) -> tuple[bool, ...]:
    """The reasons to take this for the run's config, the strongest first."""
    root, paths = Path(started.body["source"][0]), _plain(started.body["source"][1])
    roots = (root, moves.carried(root, site.store, store.path.resolve()))
    same_root = config.root in roots or _source(config)[0] == os.path.relpath(root, site.project)
    overlaps = any(within(a, [b]) or within(b, [a]) for a in paths for b in config.paths)
    same_name = config.path in _last_places(store, site)
    same_source = same_root and config.paths == paths
    return (
        same_name and same_root and overlaps,
        same_source and config.digest == started.body.get("config_digest"),
        same_source,
        same_name,
    )


def _source(config: _Config) -> tuple[str, frozenset[str]]:
    return os.path.relpath(config.root, config.path.parent), config.paths


def _naming(store: Store, paths: set[Path]) -> list[_Config]:
    """Those of these files that are configs of this store."""
    found = map(_read, paths)
    return [config for config in found if config and config.store == store.path.resolve()]


def _files(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from (p for p in folder.iterdir() if p.suffix.lower() in (".toml", ".json"))


def _read(path: Path) -> _Config | None:
    """None for a file that is no config."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError):
        if not path.is_file() or path.stat().st_size > MAX_BYTES:
            return None
        text, folder = path.read_text(encoding="utf-8-sig"), path.parent
        if path.suffix.lower() == ".json":
            data = json.loads(text) if '"sourcePaths"' in text else {}
            store, root, paths = data["storePath"], folder / data["sourceRoot"], data["sourcePaths"]
        else:
            data = tomllib.loads(text)
            store, target = data.get("store", DEFAULT_STORE), data["target"]
            if not target.keys() & {"prompt", "command", "skill", "plugin", "paths"}:
                return None  # Cargo's files have a [target] too
            root = folder / target.get("root", ".") / expanded(target.get("skill") or ".")
            prompts = [target[key] for key in ("prompt", "examples") if key in target]
            paths = target.get("paths") or prompts or ["."]
        store = (folder / expanded(store)).resolve()
        return _Config(path, store, root.resolve(), _plain(paths), canonical.sha256(text.encode()))
    return None


def _plain(paths: list[str]) -> frozenset[str]:
    return frozenset(str(PurePosixPath(path)) for path in paths)
