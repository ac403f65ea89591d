"""Holds many edits of one set of files, and builds the files for any combination of them.

Each file is one sequence of all the lines that any edit has added, each marked with the edit that
added it and those that removed it. A combination is read off that sequence, so edits that add lines
at the same place merge, in the order that they were made.

`best` finds the combination with the highest estimated value.
"""

from codecs import BOM_UTF8 as BOM
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from regraft import files
from regraft.engine.edits.lines import hunks
from regraft.files import File, Tree

Edits = frozenset[int]  # a combination, as indexes into `EditSet.edits`
BASE = -1  # in place of an edit, for a line of the base version


@dataclass(slots=True, eq=False)
class MarkedLine:
    text: bytes
    added_by: int
    removed_by: set[int] = field(default_factory=set)

    def shows(self, edits: Edits) -> bool:
        """Returns whether the line is in the file under this combination of edits."""
        return (self.added_by == BASE or self.added_by in edits) and edits.isdisjoint(
            self.removed_by
        )


@dataclass
class Edit:
    """One proposal's change to its parent."""

    needs: Edits  # itself, and the edits whose lines it changes
    clashes: set[int]  # the edits that it cannot be combined with
    claims: set[Hashable]  # what it removes, adds or creates; edits that share a claim clash
    modes: dict[str, bool]  # the executable bits that it sets, by path
    summary: str  # its removed and added lines
    reshapes: bool  # it adds or removes a file
    parent: Edits
    rewritten: float  # the share of its files' text that it took out


class EditSet:
    """The edits of one base version."""

    def __init__(self, base: Tree) -> None:
        self.base = base
        self.edits: list[Edit] = []
        self._lines: dict[str, list[MarkedLine]] = {}

    def add(self, parent: Edits, edited: Tree) -> Edits:
        """Adds the edit that turns `parent` into `edited`. Returns the combination for `edited`."""
        number, before = len(self.edits), self.render(parent)
        needs, claims, modes, summary = {number}, set[Hashable](), {}, []
        taken = had = 0
        for path in files.changed(before, edited):
            had += sum(map(len, self._split(before, path)))
            if path not in before:
                claims.add(path)
            elif path not in self.base:
                needs.update(e for e in parent if path in self.edits[e].claims)
            if path in edited and (
                path not in before or edited[path].executable != before[path].executable
            ):
                modes[path] = edited[path].executable
            for removed, added in self._splice(path, parent, self._split(edited, path), number):
                claims.update(removed)
                taken += sum(len(line.text) for line in removed)
                needs.update(line.added_by for line in removed if line.added_by != BASE)
                # Two edits that add the same passage would say it twice.
                if any(text.strip() for text in added):
                    claims.add((path, *added))
                summary += [b"- " + line.text for line in removed]
                summary += [b"+ " + text for text in added]
        clashes = {
            other
            for other, edit in enumerate(self.edits)
            if other not in parent and not claims.isdisjoint(edit.claims)
        }
        for other in clashes:
            self.edits[other].clashes.add(number)
        closure = frozenset(needs).union(*(self.edits[e].needs for e in needs - {number}))
        text = b"\n".join(summary).decode(errors="replace")
        reshapes, share = before.keys() != edited.keys(), taken / (had or 1)
        self.edits.append(Edit(closure, clashes, claims, modes, text, reshapes, parent, share))
        return parent | {number}

    def fits(self, edits: Edits, added: Edits) -> bool:
        """Returns whether none of the `added` edits clashes with any of `edits`."""
        return all(edits.isdisjoint(self.edits[edit].clashes) for edit in added)

    def render(self, edits: Edits) -> Tree:
        """Returns the files with these edits applied."""
        tree = dict(self.base)
        modes = {path: mode for e in sorted(edits) for path, mode in self.edits[e].modes.items()}
        for path, lines in self._lines.items():
            old = tree.pop(path, File(b""))
            if shown := [line.text for line in lines if line.shows(edits)]:
                tree[path] = File(self._join(path, shown), modes.get(path, old.executable))
        return tree

    def _splice(
        self, path: str, parent: Edits, new: list[bytes], number: int
    ) -> list[tuple[list[MarkedLine], list[bytes]]]:
        """Marks an edit's lines in one file. Returns the removed and added lines of each hunk."""
        if path not in self._lines:
            self._lines[path] = [MarkedLine(text, BASE) for text in self._split(self.base, path)]
        lines = self._lines[path]
        places = [at for at, line in enumerate(lines) if line.shows(parent)]
        old = [lines[at] for at in places]
        places.append(len(lines))
        changes = []
        # From the end, so that the places still to come do not move.
        for start, end, first, last in reversed(list(hunks([line.text for line in old], new))):
            added = new[first:last]
            for line in old[start:end]:
                line.removed_by.add(number)
            at = places[end - 1] + 1 if end > start else places[start]
            lines[at:at] = [MarkedLine(text, number) for text in added]
            changes.append((old[start:end], added))
        return changes[::-1]

    def _split(self, tree: Tree, path: str) -> list[bytes]:
        """Splits a file so that a line is the same whether or not it is the first or the last."""
        if path not in tree:
            return []
        data = tree[path].data + self._last_end(path)
        return (BOM + b"\n" + data[len(BOM) :] if data.startswith(BOM) else data).split(b"\n")

    def _join(self, path: str, lines: list[bytes]) -> bytes:
        data = b"\n".join(lines).removesuffix(self._last_end(path))
        return BOM + data[len(BOM) + 1 :] if data.startswith(BOM + b"\n") else data

    def _last_end(self, path: str) -> bytes:
        data = self.base.get(path, File(b"")).data
        return b"\r" if data[: data.rfind(b"\n") + 1].endswith(b"\r\n") else b""


class Values:
    """The value of each edit, and what each listed pair adds when both are present."""

    def __init__(self, weights: Sequence[float], pairs: Sequence[tuple[int, int]]) -> None:
        self.alone = weights[: len(weights) - len(pairs)]
        self.pairs = dict(zip(pairs, weights[len(self.alone) :], strict=True))

    def of(self, edits: Edits) -> float:
        together = sum(w for (a, b), w in self.pairs.items() if a in edits and b in edits)
        return sum(map(self.alone.__getitem__, edits)) + together


def best(edit_set: EditSet, values: Values, banned: Collection[int] = ()) -> Edits:
    """Returns a combination of high value, with no clashes and no `banned` edit.

    It is greedy: the most valuable edits come first, each with the edits that it needs.
    """
    allies = {edit for pair, weight in values.pairs.items() if weight > 0 for edit in pair}
    paired = {edit for pair in values.pairs for edit in pair}
    bundles = [
        edit_set.edits[edit].needs
        for edit, weight in enumerate(values.alone)
        if weight > 0 or edit in allies
    ]
    # Edits that help only together are considered together.
    bundles += [
        edit_set.edits[a].needs | edit_set.edits[b].needs
        for (a, b), weight in values.pairs.items()
        if weight > 0
    ]
    chosen: Edits = frozenset()
    alone = values.alone.__getitem__
    for bundle in sorted(bundles, key=values.of, reverse=True):
        merged = chosen | bundle
        if not bundle.isdisjoint(banned) or not edit_set.fits(merged, bundle):
            continue
        if bundle.isdisjoint(paired):
            added = sum(map(alone, bundle - chosen))
        else:
            added = values.of(merged) - values.of(chosen)
        if added > 0:
            chosen = merged
    return chosen
