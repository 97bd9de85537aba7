"""Three kinds of plot as inline SVG. Systems get a row or a panel each, so that many stay readable."""

import hashlib
import io
import math
import re
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from markupsafe import Markup

from demogen.report.templates import printable
from modeling_demogen.records import import_extra

_WIDTH = 11.0  # inches
_LABEL_LENGTH = 44
_STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "svg.fonttype": "none",
    "svg.hashsalt": "demogen",
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8c959f",
    "axes.axisbelow": True,
    "grid.color": "#e6e9ed",
    "legend.frameon": False,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8.5,
}
_COLOURS = ("#0969da", "#e16f24", "#1a7f37", "#8250df", "#cf222e", "#1b9aaa", "#bf3989", "#9a6700", "#1f2328")
_MARKERS = "osv^<>"
_PAPERS_MARKER = {"marker": "D", "ms": 5.5, "mfc": "none", "mew": 0.9}


class Dots(NamedTuple):
    """Values for one row. The paper's are hollow diamonds, in the colour of our series of that name."""

    series: str
    row: str
    values: Sequence[float]
    is_papers: bool = False


class Line(NamedTuple):
    series: str
    x: Sequence[float]
    y: Sequence[float]


def dot_plot(panels: Mapping[str, Sequence[Dots]], x_label: str, is_share: bool = True) -> Markup:
    """A dot for each value, such as one for each seed."""
    everything = [dots for panel in panels.values() for dots in panel]
    rows = list(dict.fromkeys(dots.row for dots in everything))
    series = list(dict.fromkeys(dots.series for dots in everything))
    lane = 0.55 / len(series)
    row_height = max(0.2, 0.08 * len(series), 0.5 / len(rows))
    with _figure(list(panels), 0.55 + row_height * len(rows), x_label, sharey=True) as (figure, axes, done):
        legend = {}
        for ax, panel in zip(axes, panels.values(), strict=True):
            for number, name in enumerate(series):
                for is_papers in (False, True):
                    chosen = [dots for dots in panel if (dots.series, dots.is_papers) == (name, is_papers)]
                    shift = (number - (len(series) - 1) / 2) * lane
                    points = [(x, rows.index(dots.row) + shift) for dots in chosen for x in dots.values]
                    if points:
                        look = {
                            "marker": _MARKERS[number % len(_MARKERS)],
                            "ms": 4.5,
                            "mew": 0,
                            "alpha": 0.75,
                        }
                        look = _PAPERS_MARKER if is_papers else look
                        [handle] = ax.plot(*zip(*points, strict=True), ls="", c=_colour(number), **look)
                        if not is_papers:
                            legend[name] = handle
            ax.set_ylim(len(rows) - 0.5, -0.5)
            ax.set_yticks(range(len(rows)), [_label(row) for row in rows])
            ax.tick_params(axis="y", length=0)
            if is_share:
                ax.set_xlim(-0.06, 1.06)
                ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
            else:
                ax.set_xlim(left=0)
        if any(dots.is_papers for dots in everything):
            [legend["the paper's figure"]] = axes[0].plot([], [], ls="", c="#59636e", **_PAPERS_MARKER)
        _legend(figure, legend)
    return done[0]


def line_plot(
    panels: Mapping[str, Sequence[Line]],
    x_label: str,
    y_label: str,
    is_share: bool = True,
    log_x: bool = False,
    log_y: bool = False,
) -> Markup:
    """Lines of one series share a colour in every panel."""
    series = list(dict.fromkeys(line.series for panel in panels.values() for line in panel))
    height = 1.7 if len(panels) > 2 else 2.4
    with _figure(list(panels), height, x_label, sharey=True) as (figure, axes, done):
        legend = {}
        for ax, panel in zip(axes, panels.values(), strict=True):
            for line in panel:
                number = series.index(line.series)
                look = {"c": _colour(number), "ls": ("-", "--", ":")[number // len(_COLOURS) % 3], "lw": 1.1}
                [legend[line.series]] = ax.plot(
                    line.x, line.y, marker="." if len(line.x) < 20 else "", **look
                )
            if log_x:
                ax.set_xscale("log", base=2)
                ax.xaxis.set_major_formatter("{x:g}")
            else:
                is_whole = all(isinstance(x, int) for line in panel for x in line.x)
                ax.locator_params(axis="x", nbins=4, integer=is_whole)
        if log_y:
            axes[0].set_yscale("log")
            axes[0].yaxis.set_major_formatter("{x:g}")
            low, high = axes[0].get_ylim()
            if high < 100 * low:  # powers of ten alone might leave the axis bare
                axes[0].yaxis.get_major_locator().set_params(subs=(1, 2, 5))
            axes[0].minorticks_off()
        if is_share:
            axes[0].set_ylim(-0.04, 1.04)
        figure.supylabel(y_label, fontsize=9)
        _legend(figure, {name: legend[name] for name in series})
    return done[0]


def heat_map(rows: Mapping[str, Sequence[float | None]], columns: Sequence[str], digits: int = 2) -> Markup:
    """Shares, each with its number."""
    with _figure([""], 0.45 + 0.24 * len(rows), "", width=min(_WIDTH, 3 + len(columns))) as (_, [ax], done):
        cells = [[math.nan if value is None else value for value in row] for row in rows.values()]
        ax.pcolormesh(cells, cmap="Blues", vmin=0, vmax=2, edgecolors="white", linewidth=1)
        for y, row in enumerate(cells):
            for x, value in enumerate(row):
                text = "-" if math.isnan(value) else f"{value:.{digits}f}"
                ax.text(x + 0.5, y + 0.5, text, ha="center", va="center", in_layout=False)
        ax.set_xticks([x + 0.5 for x in range(len(columns))], [textwrap.fill(name, 14) for name in columns])
        ax.set_yticks([y + 0.5 for y in range(len(rows))], [_label(row) for row in rows])
        ax.tick_params(length=0, labeltop=True, labelbottom=False)
        ax.invert_yaxis()
        ax.grid(False)
        ax.set_frame_on(False)
    return done[0]


@contextmanager
def _figure(
    titles: Sequence[str], panel_height: float, x_label: str, width: float = _WIDTH, sharey: bool = False
) -> Iterator[tuple[Any, list[Any], list[Markup]]]:
    """Yield a figure, its panels, and a list that holds its SVG once the block has ended."""
    matplotlib = import_extra("matplotlib", "report")
    rows = math.ceil(len(titles) / 5)
    columns = math.ceil(len(titles) / rows)
    if sharey:
        width = min(width, 3.5 + 2.5 * columns)
    # The defaults come first, so that a user's matplotlibrc (with usetex, say) changes nothing.
    defaults = {name: value for name, value in matplotlib.rcParamsDefault.items() if name != "backend"}
    with matplotlib.rc_context(defaults | _STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, with its own fonts
        size = (width, rows * panel_height + (0.6 if x_label else 0))
        figure = import_extra("matplotlib.figure", "report").Figure(size, layout="constrained")
        axes = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
        for ax, title in zip(axes, titles, strict=False):
            ax.set_title(textwrap.fill(_label(title), 26 if columns > 2 else _LABEL_LENGTH))
            ax.grid(True)
        for ax in axes[len(titles) :]:
            ax.remove()
        if x_label:
            figure.supxlabel(x_label, fontsize=9)
        done: list[Markup] = []
        yield figure, axes[: len(titles)], done
        done.append(_svg(figure))


def _svg(figure: Any) -> Markup:
    stream = io.StringIO()
    figure.savefig(stream, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = stream.getvalue()
    svg = re.sub(r'<g id="\w+"', "<g", svg[svg.index("<svg") :])
    # Ids are the whole page's, and this style sheet would be too.
    svg = re.sub(r"<style.*?</style>", "", svg, flags=re.DOTALL)
    prefix = "p" + hashlib.sha256(svg.encode()).hexdigest()[:8]
    svg = re.sub(r"<[^>]+>", lambda tag: re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{prefix}", tag[0]), svg)
    return Markup(re.sub(r"\s*\n\s*", " ", svg))  # matplotlib has escaped the text


def _legend(figure: Any, handles: Mapping[str, Any]) -> None:
    if len(handles) > 1:
        # The names go in afterwards, since matplotlib may drop one that starts with an underscore.
        longest = max(len(_label(name)) for name in handles)
        columns = max(1, min(len(handles), int(figure.get_figwidth() / (0.45 + 0.068 * longest))))
        legend = figure.legend(
            list(handles.values()),
            ["series"] * len(handles),
            loc="outside upper center",
            ncols=columns,
            handletextpad=0.4,
            handlelength=1.4,
            columnspacing=1.2,
        )
        for text, name in zip(legend.get_texts(), handles, strict=True):
            text.set_text(_label(name))


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _label(text: str) -> str:
    """Shortened in the middle, since a label ends with its warnings."""
    text = printable(" ".join(text.split()))
    half = _LABEL_LENGTH // 2
    return text if len(text) <= _LABEL_LENGTH else f"{text[: half - 1]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"
