"""The paths that a store's runs and installs recorded, as they are now."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from regraft import canonical
from regraft.config import targets
from regraft.store import lineage, moves
from regraft.store.moves import Move, Site
from regraft.store.record import Event
from regraft.store.store import Store


class Places:
    """For one command's use: it looks for the configs once."""

    def __init__(self, store: Store) -> None:
        self._store, self._now = store, store.path.resolve()

    @cached_property
    def configs(self) -> dict[str, Path]:
        return targets.configs(self._store)

    def source_root(self, started: Event) -> Path:
        """Of a run that has a source. Where a copy left it behind, its config still names it."""
        root = Path(started.body["source"][0])
        return self.move(started).follow(root) or root

    def secret(self, started: Event) -> tuple[Path, ...]:
        """A copy keeps its trials out of the original's answers too."""
        move, then = self.move(started), list(map(Path, started.body["secret"]))
        now = [*filter(None, map(move.follow, then)), *[self._now] * bool(then)]
        config = move.project and self.configs.get(lineage.target_of(started))
        return tuple(dict.fromkeys([*then, *now, *filter(None, [config])]))

    def move(self, event: Event) -> Move:
        """For the start of a run or of an install."""
        site = moves.recorded_site(event)
        if site is None:
            site = self._inferred(event) if "after" in event.body else Site(self._now)
        unmoved = site.store == self._now and self._now.is_relative_to(site.project)
        config = None if unmoved else self.configs.get(lineage.target_of(event))
        return Move(self._store, event, site, config and config.parent)

    def _inferred(self, install: Event) -> Site:
        """The site of an install by the first release, which recorded only the files' paths.

        Its run's site may be out of date, and a Python caller's run has none.
        """
        runs = (e for e in self._store.record.events("run_started") if e.seq < install.seq)
        sites = [site for event in runs if (site := moves.recorded_site(event))]
        paths = [Path(path) for path in {**install.body["after"], **install.body["before"]}]
        site = sites[-1] if sites else Site(self._now)
        if not paths or (site.config and paths[0].is_relative_to(site.project)):
            return site
        for store in chain(
            self._stores_before_move(install, site), self._stores_beside(install, paths[0])
        ):
            config = site.config and moves.carried(site.config, site.store, store)
            if not site.config or (config and paths[0].is_relative_to(config.parent)):
                return Site(store, config)
        return site

    def _stores_beside(self, install: Event, path: Path) -> Iterator[Path]:
        """Those with this install on record, in the folders above the installed file."""
        places = (folder / tail for folder in path.parents for _, tail in self._splits())
        return (one for one in places if moves.has_event(one, self._store, install))

    def _stores_before_move(self, install: Event, site: Site) -> Iterator[Path]:
        """By an installed file that is gone from its place, and lies near this store now."""
        if site.config and site.store == self._now:
            return
        events = self._store.record.events(install.kind)
        recorded = {Path(path) for event in events for path in event.body["after"]}
        for name, entry in install.body["after"].items():
            path = Path(name)
            for folder in () if os.path.lexists(path) else path.parents:
                for head, tail in self._splits():
                    moved = head / path.relative_to(folder)
                    # Another install's file has the same bytes, and is no sign of a move.
                    if (
                        recorded.isdisjoint([moved, moves.carried(moved, self._now, site.store)])
                        and moved.is_file()
                        and canonical.sha256(moved.read_bytes()) == entry["blob"]
                    ):
                        yield folder / tail

    def _splits(self) -> list[tuple[Path, Path]]:
        """Each folder that could be the project's, with the store's path within it."""
        return [(folder, self._now.relative_to(folder)) for folder in self._now.parents[:3]]
