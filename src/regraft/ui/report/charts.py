"""The report's charts. Each is drawn in light and in dark, narrow enough for a phone.

They are images, so the page needs no script. None holds text from a user or a model.
"""

import base64
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from regraft.gates.comparison import Estimate, LaneScore
from regraft.ui.report.pairs import EvidenceGrowth, SpendCurve

WIDTH = 4.3  # inches
MAX_RUNS = 12


@dataclass(frozen=True)
class Colours:
    text: str
    faint: str
    baseline: str
    candidate: str


LIGHT = Colours("#3d4650", "#dfe3e8", "#8a94a0", "#1766c2")
DARK = Colours("#c3ccd6", "#323a45", "#8591a0", "#6cb2ff")


@dataclass(frozen=True)
class Chart:
    light: str  # an SVG image, as a data: URL
    dark: str


def effects(rows: Sequence[tuple[str, Estimate]]) -> Chart:
    """Draws each named gain with its interval, the first on top."""

    def draw(axes: Axes, colours: Colours) -> None:
        for place, (_, estimate) in enumerate(rows):
            ends = [100 * end for end in estimate.interval]
            axes.plot(ends, [place] * 2, color=colours.candidate, linewidth=7, alpha=0.35)
            axes.plot(100 * estimate.effect, place, "o", color=colours.candidate, markersize=9)
        axes.axvline(0, color=colours.text, linewidth=1)
        _name_rows(axes, [name for name, _ in rows])
        axes.xaxis.set_major_formatter(_signed)
        axes.set_xlabel("gain on held-out cases, in points")
        axes.margins(x=0.1)

    return _chart(draw, 0.95 + 0.3 * len(rows))


def lanes(scores: Sequence[LaneScore]) -> Chart:
    """Draws the baseline's and the candidate's mean score in each lane."""

    def draw(axes: Axes, colours: Colours) -> None:
        for name, shift in (("baseline", -0.19), ("candidate", 0.19)):
            values = [getattr(score, name) for score in scores]
            places = [place + shift for place in range(len(scores))]
            bars = axes.barh(places, values, 0.34, color=getattr(colours, name), label=name)
            axes.bar_label(bars, fmt="{:.0%}", padding=3)
        _name_rows(axes, [f"{score.lane}\n(n = {score.cases:,})" for score in scores])
        axes.set_xlim(0, 1.17)
        axes.set_xticks([0, 0.5, 1])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)

    return _chart(draw, 0.75 + 0.55 * len(scores))


def narrowing(growth: EvidenceGrowth) -> Chart:
    """Draws the gain and its interval as held-out cases were added."""

    def draw(axes: Axes, colours: Colours) -> None:
        cases = [estimate.cases for estimate in growth.estimates]
        low, high = ([100 * one.interval[end] for one in growth.estimates] for end in (0, 1))
        gains = [100 * estimate.effect for estimate in growth.estimates]
        axes.vlines(cases, low, high, color=colours.candidate, linewidth=6, alpha=0.35)
        axes.plot(cases, gains, "o-", color=colours.candidate)
        axes.axhline(0, color=colours.text, linewidth=1)
        axes.yaxis.set_major_formatter(_signed)
        axes.set_ylabel("gain, in points")
        _by_cases(axes, cases[-1])

    return _chart(draw)


def odds(growth: EvidenceGrowth) -> Chart:
    """Draws the sequential test's odds against chance as held-out cases were added."""

    def draw(axes: Axes, colours: Colours) -> None:
        cases, goal = [estimate.cases for estimate in growth.estimates], 1 / (growth.level or 1)
        axes.plot([0, *cases], [1, *growth.odds], "o-", color=colours.candidate, clip_on=False)
        axes.axhline(goal, color=colours.text, linewidth=1, linestyle="--")
        axes.text(0, goal * 1.15, f" proven at {goal:,.0f} to 1")
        axes.set_yscale("log")
        axes.set_ylim(min(0.5, min(growth.odds) / 2) or None, 3 * goal)
        axes.yaxis.set_major_locator(LogLocator(numticks=6))
        axes.yaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(_plain)
        axes.set_ylabel("odds against chance")
        _by_cases(axes, cases[-1])

    return _chart(draw)


def spend(curve: SpendCurve) -> Chart:
    """Draws what the run had spent, over time."""

    def draw(axes: Axes, colours: Colours) -> None:
        size, unit = (60, "minutes") if curve.seconds[-1] > 180 else (1, "seconds")
        times = [seconds / size for seconds in curve.seconds]
        axes.plot(times, curve.spent, color=colours.candidate)
        axes.fill_between(times, curve.spent, color=colours.candidate, alpha=0.15, linewidth=0)
        axes.yaxis.set_major_formatter(_plain)
        axes.set(xlabel=f"{unit} of work", ylabel=curve.unit, xlim=(0, None), ylim=(0, None))

    return _chart(draw)


_signed = FuncFormatter(lambda value, _: f"{value:+g}" if value else "0")
_plain = FuncFormatter(lambda value, _: f"{value:,.10g}")


def _name_rows(axes: Axes, names: list[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)


def _by_cases(axes: Axes, most: int) -> None:
    axes.set(xlabel="held-out cases tested", xlim=(0, 1.06 * most))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))


def _chart(draw: Callable[[Axes, Colours], None], height: float = 2.5) -> Chart:
    return Chart(light=_picture(draw, LIGHT, height), dark=_picture(draw, DARK, height))


def _picture(draw: Callable[[Axes, Colours], None], colours: Colours, height: float) -> str:
    inked = ("text.color", "axes.labelcolor", "xtick.color", "ytick.color")
    settings = {
        **dict.fromkeys(inked, colours.text),
        **{f"axes.spines.{side}": False for side in ("top", "right", "left", "bottom")},
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": colours.faint,
        "xtick.major.size": 0,
        "ytick.major.size": 0,
        "font.size": 10.5,
        "lines.solid_capstyle": "butt",
        "svg.fonttype": "none",
        "svg.hashsalt": "regraft",
    }
    # Start from the defaults, so that a user's own matplotlibrc changes nothing.
    with style.context(["default", settings]):
        figure = Figure(figsize=(WIDTH, height), layout="constrained")
        draw(figure.add_subplot(), colours)
        picture = io.BytesIO()
        bare = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(picture, format="svg", transparent=True, metadata=bare)
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
