"""Turns the timings of a run into ratios, tables and a plot."""

import json
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks.cases import Case


class Row(NamedTuple):
    case: Case
    seconds: float
    peers: dict[str, float]
    """The seconds of each peer that was right."""
    wrong: list[str]
    share: float
    """Of the memory's bandwidth. A case that fits in a cache can exceed 1."""

    @property
    def fastest(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest] / self.seconds


def read_rows(cases: Sequence[Case], files: Iterable[Path], bandwidth: float) -> list[Row]:
    """A row for each case that phikit ran, from the best median of each library's attempts."""
    runs: dict[str, dict[str, dict]] = defaultdict(dict)
    for file in files:
        # The file of a peer that could run no case is empty.
        for run in json.loads(file.read_text() or "{}").get("benchmarks", ()):
            info, seconds = run["extra_info"], run["stats"]["median"]
            best = runs[info["case"]].setdefault(info["library"], {**info, "seconds": seconds})
            best["seconds"] = min(best["seconds"], seconds)
    rows = []
    for case in cases:
        if ours := runs[case.name].pop("phikit", None):
            peers = {name: run["seconds"] for name, run in runs[case.name].items() if run["right"]}
            wrong = sorted(runs[case.name].keys() - peers)
            share = ours["bytes"] / ours["seconds"] / bandwidth
            rows.append(Row(case, ours["seconds"], peers, wrong, share))
    return rows


def _table(header: Sequence[str], lines: Iterable[Sequence[object]]) -> str:
    cells = [header, ["---"] * len(header), *lines]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in cells)


def _ratios(rows: Iterable[Row], peers: Sequence[str] = ()) -> list[float]:
    """To the fastest of these peers on each case, or of all."""
    times = [
        [t / row.seconds for p, t in row.peers.items() if p in peers or not peers] for row in rows
    ]
    return [min(each) for each in times if each]


def _summed_up(ratios: Sequence[float]) -> str:
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})" if ratios else ""


def _by_regime(rows: Sequence[Row], peers: Sequence[str] = ()) -> list[str]:
    regimes = ([row for row in rows if row.case.is_small == small] for small in (False, True))
    return [_summed_up(_ratios(regime, peers)) for regime in (*regimes, rows)]


def _grouped(rows: Sequence[Row], title: str, key: Callable[[Row], str]) -> str:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return _table(
        [title, "large", "small", "both"], ([k, *_by_regime(v)] for k, v in groups.items())
    )


def summary(rows: Sequence[Row], peer_groups: Sequence[Sequence[str]]) -> str:
    peers = sorted({peer for row in rows for peer in row.peers})
    overall = [["the fastest on each case", *_by_regime(rows)]]
    groups = [*peer_groups, *([peer] for peer in peers)]
    overall += [[" or ".join(group), *_by_regime(rows, group)] for group in groups]
    losses = sorted((row for row in rows if row.peers and row.ratio < 0.95), key=lambda r: r.ratio)
    return "\n".join(
        [
            f"{len(rows)} cases. Peer's time over phikit's: geometric mean (worst case).\n",
            _table(["peer", "large", "small", "both"], overall),
            *(
                _grouped(rows, field, lambda row, field=field: getattr(row.case, field))
                for field in ("op", "dtype", "layout", "size", "holder")
            ),
            f"{len(losses)} cases under 0.95x:\n",
            details(losses),
        ]
    )


def details(rows: Iterable[Row]) -> str:
    header = ["case", "first operand", "phikit, µs", "fastest peer", "ratio", "of memory", "wrong"]
    lines = (
        [
            row.case.name,
            "x".join(map(str, row.case.views[0].base)),
            f"{row.seconds * 1e6:.2f}",
            *((row.fastest, f"{row.ratio:.2f}") if row.peers else ("none is right", "")),
            "" if row.case.is_small else f"{row.share:.0%}",
            ", ".join(row.wrong),
        ]
        for row in rows
    )
    return _table(header, lines)


def plot(rows: Sequence[Row], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = [row for row in rows if row.peers]
    ops = list(dict.fromkeys(row.case.op for row in rows))
    figure = Figure(figsize=(11, max(5.5, len(ops) / 6)), layout="constrained")
    by_op, by_share = figure.subplots(1, 2)
    for is_small, label, shift in ((False, "large", -0.15), (True, "small", 0.15)):
        chosen = [row for row in rows if row.case.is_small == is_small]
        places = [ops.index(row.case.op) + shift for row in chosen]
        by_op.scatter([row.ratio for row in chosen], places, s=14, alpha=0.7, label=label)
    by_op.set_yticks(range(len(ops)), ops)
    by_op.invert_yaxis()
    by_op.legend()
    beyond = [row for row in rows if row.case.size == "beyond-cache"]
    by_share.scatter([row.ratio for row in beyond], [100 * row.share for row in beyond], s=14)
    by_share.set(ylabel="% of measured memory bandwidth, cases beyond the cache", ylim=(0, None))
    for axes in (by_op, by_share):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("speed over the fastest peer on that case")
        axes.axvline(1, color="black", linewidth=0.8)
    figure.suptitle(title)
    figure.savefig(path, dpi=90)
