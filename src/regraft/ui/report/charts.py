"""The report's charts. Each is drawn in light and in dark, narrow enough for a phone.

They are images, so the page needs no script. None holds text from a user or a model.
"""

import base64
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pygal import XY
from pygal.etree import etree
from pygal.style import Style

from regraft.gates.comparison import Estimate, LaneScore
from regraft.ui.report.candidates import TradeOff
from regraft.ui.report.pairs import EvidenceGrowth, SpendCurve

WIDTH = 310  # in the picture's own units, which the page scales
MAX_RUNS = 12
MOST_TICKS = 7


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


Point = tuple[float, float]


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Mapping[float, str]
    title: str = ""


class Mark(NamedTuple):
    """A line through some points. `look` is its CSS, and `label` stands beside its last point."""

    points: Sequence[Point]
    look: str = ""
    dots: float = 0  # their radius
    label: str = ""
    filled: bool = False


_PALE = "stroke-width: 7; stroke-opacity: .35"
_RULE = "stroke-width: 1; stroke: var(--text)"
_STYLE = Style(
    font_family="DejaVu Sans, Verdana, sans-serif",
    label_font_size=10.5,
    title_font_size=10.5,
    value_label_font_size=10.5,
    value_font_size=0,  # or a label would stand below its point
)
_CSS = """
text { fill: var(--text); stroke: none }
.title, .axis.x text { text-anchor: middle }
.axis.y text { text-anchor: end }
.text-overlay text { transform: translate(3px, .35em) }
.background, .nofill, .axis path { fill: none }
.guides path { stroke: var(--faint); stroke-width: .8 }
.series { fill: var(--candidate); stroke: var(--candidate); stroke-width: 1.5 }
.dot { stroke: none }
"""


def effects(rows: Sequence[tuple[str, Estimate]]) -> Chart:
    """Draws each named gain with its interval, the first on top."""
    names = _rows([name for name, _ in rows])
    marks = [Mark([(0, names.low), (0, names.high)], _RULE)]
    for place, (_, estimate) in zip(names.ticks, rows, strict=True):
        marks.append(Mark([(100 * end, place) for end in estimate.interval], _PALE))
        marks.append(Mark([(100 * estimate.effect, place)], dots=5))
    gains = _gains([estimate for _, estimate in rows], "gain on held-out cases, in points")
    return _chart(gains, names, marks, 68 + 22 * len(rows), rows=True)


def lanes(scores: Sequence[LaneScore]) -> Chart:
    """Draws the baseline's and the candidate's mean score in each lane."""
    names = _rows([score.lane for score in scores])
    ticks, marks = dict[float, str](), []
    for place, score in zip(names.ticks, scores, strict=True):
        ticks |= {place + 0.16: score.lane, place - 0.16: f"(n = {score.cases:,})"}
    for name, shift, legend in (("baseline", 0.19, 0.0), ("candidate", -0.19, 0.5)):
        colour = f"stroke: var(--{name})"
        key = [(legend, names.high + 0.25), (legend + 0.1, names.high + 0.25)]
        marks.append(Mark(key, f"{colour}; stroke-width: 7", label=name))
        for place, score in zip(names.ticks, scores, strict=True):
            value = getattr(score, name)
            bar = [(0, place + shift), (value, place + shift)]
            marks.append(Mark(bar, f"{colour}; stroke-width: 14", label=f"{value:.1%}"))
    shares = Axis(0, 1.26, {0: "0%", 0.5: "50%", 1: "100%"})
    names = names._replace(ticks=ticks)
    return _chart(shares, names, marks, 48 + 42 * len(scores), rows=True, top=22)


def narrowing(growth: EvidenceGrowth) -> Chart:
    """Draws the gain and its interval as held-out cases were added."""
    cases, steps = _cases(growth), growth.estimates
    marks = [
        Mark([(0, 0), (cases.high, 0)], _RULE),
        *(Mark([(one.cases, 100 * end) for end in one.interval], _PALE) for one in steps),
        Mark([(one.cases, 100 * one.effect) for one in steps], dots=3.5),
    ]
    return _chart(cases, _gains(steps, "gain, in points"), marks)


def odds(growth: EvidenceGrowth) -> Chart:
    """Draws the sequential test's odds against chance as held-out cases were added."""
    cases, goal = _cases(growth), 1 / (growth.level or 1)
    # The axis is logarithmic, so odds of nothing lie at its foot.
    least = min(filter(None, (1, *growth.odds))) / 2
    powers = [math.log10(max(one, least)) for one in growth.odds]
    low, high = math.log10(least), max(math.log10(3 * goal), *powers)
    ticks = _ticks(low, high, lambda power: _plain(10**power), whole=True)
    level = math.log10(goal)
    seen = (estimate.cases for estimate in growth.estimates)
    marks = [
        Mark([(0, level), (cases.high, level)], f"{_RULE}; stroke-dasharray: 4 2"),
        Mark([(0, level + (high - low) / 16)], label=f"proven at {goal:,.0f} to 1"),
        Mark([(0, 0), *zip(seen, powers, strict=True)], dots=3.5),
    ]
    return _chart(cases, Axis(low, high, ticks, "odds against chance"), marks)


def spend(curve: SpendCurve) -> Chart:
    """Draws what the run had spent, over time."""
    size, unit = (60, "minutes") if curve.seconds[-1] > 180 else (1, "seconds")
    times = [seconds / size for seconds in curve.seconds]
    points = list(zip(times, curve.spent, strict=True))
    marks = [Mark(points, "stroke: none; fill-opacity: .15", filled=True), Mark(points)]
    return _chart(
        _from_zero(max(times), f"{unit} of work"), _from_zero(max(curve.spent), curve.unit), marks
    )


def trade_off(spots: TradeOff) -> Chart:
    """Draws each candidate's gain against what one use of it costs."""
    costs, gains = zip(*spots.others, *filter(None, [spots.baseline, spots.chosen]), strict=True)
    x = _from_zero(max(costs), spots.unit, ticks=4)
    margin = (max(gains) - min(gains)) / 12 or 1
    low, high = min(gains) - margin, max(gains) + margin
    # The padding keeps the axis's title clear of its figures.
    y = Axis(low, high, _ticks(low, high, lambda gain: f" {_signed(gain)}"), spots.gain_unit)
    kinds = (
        ("others", spots.others, "fill-opacity: .5", 3, 0.76),
        ("baseline", [spots.baseline], "fill: var(--baseline)", 5, 0.02),
        ("chosen", [spots.chosen] if spots.chosen else [], "", 5, 0.41),
    )
    marks = [Mark([(0, 0), (x.high, 0)], _RULE)]
    for name, points, look, radius, place in kinds:
        if points:
            key = (place * x.high, high + (high - low) / 12)
            marks.append(Mark([*points, key], f"stroke: none; {look}", dots=radius))
            marks.append(Mark([(key[0] + x.high / 50, key[1])], label=name))
    return _chart(x, y, marks, 200, top=22)


def _signed(value: float) -> str:
    return f"{value:+,g}" if value else "0"


def _plain(value: float) -> str:
    """Formats a tick. A few millionths of a dollar are still written out."""
    return f"{value:.10f}".rstrip("0") if 1e-7 < value < 1e-4 else f"{value:,.10g}"


def _rows(names: Sequence[str]) -> Axis:
    return Axis(0.5, len(names) + 0.5, {len(names) - at: name for at, name in enumerate(names)})


def _gains(estimates: Iterable[Estimate], title: str) -> Axis:
    ends = [0, *(100 * end for one in estimates for end in (*one.interval, one.effect))]
    margin = (max(ends) - min(ends)) / 12 or 1
    low, high = min(ends) - margin, max(ends) + margin
    return Axis(low, high, _ticks(low, high, _signed), title)


def _cases(growth: EvidenceGrowth) -> Axis:
    return _from_zero(growth.estimates[-1].cases, "held-out cases tested", whole=True)


def _from_zero(most: float, title: str, *, whole: bool = False, ticks: int = MOST_TICKS) -> Axis:
    high = 1.06 * most or 1
    return Axis(0, high, _ticks(0, high, _plain, whole=whole, most=ticks), title)


def _ticks(
    low: float,
    high: float,
    name: Callable[[float], str],
    *,
    whole: bool = False,
    most: int = MOST_TICKS,
) -> dict[float, str]:
    """Returns round values and their names. pygal's own would go up in eights and sixteens."""
    least = max((high - low) / most, whole)
    unit = 10 ** math.floor(math.log10(least))
    step = next(unit * times for times in (1, 2, 5, 10) if unit * times >= least)
    places = range(math.ceil(low / step), math.floor(high / step) + 1)
    return {place * step: name(place * step) for place in places}


def _chart(
    x: Axis, y: Axis, marks: Sequence[Mark], height: int = 180, *, rows: bool = False, top: int = 6
) -> Chart:
    """Draws the marks. With `rows`, the ticks of `y` name rows, and have no grid lines."""

    def picture(colours: Colours) -> str:
        variables = "".join(f"--{name}: {colour};" for name, colour in vars(colours).items())
        looks = "".join(f".series.serie-{n} {{ {mark.look} }}" for n, mark in enumerate(marks))
        chart = XY(
            width=WIDTH,
            height=height,
            explicit_size=True,
            margin=4,
            margin_top=top,
            margin_right=8,
            spacing=6,
            style=_STYLE,
            css=[f"inline:svg {{ {variables} }} {_CSS} {looks}"],
            js=[],
            no_prefix=True,
            show_legend=False,
            show_y_guides=not rows,
            print_labels=True,
            truncate_label=-1,
            xrange=(x.low, x.high),
            range=(y.low, y.high),
            x_labels=[{"value": at, "label": name} for at, name in x.ticks.items()],
            y_labels=[{"value": at, "label": name or " "} for at, name in y.ticks.items()],
            x_title=x.title,
            y_title=y.title,
        )
        for mark in marks:
            points = [*mark.points[:-1], {"value": mark.points[-1], "label": mark.label}]
            chart.add("", points, dots_size=mark.dots, fill=mark.filled)
        svg = chart.render_tree()
        # Only the drawing is kept: no script, no tooltip, and no comment with today's date.
        unseen = ("script", "title", "desc", etree.Comment)
        for parent in list(svg.iter()):
            parent[:] = [one for one in parent if one.tag not in unseen]
        return f"data:image/svg+xml;base64,{base64.b64encode(etree.tostring(svg)).decode()}"

    return Chart(light=picture(LIGHT), dark=picture(DARK))
