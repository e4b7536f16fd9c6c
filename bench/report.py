"""Turns benchmark results into Markdown tables, and on request one HTML page with figures too.

    python3 bench/report.py --html report.html mine.json bench/results/*.json
    python3 bench/report.py --baseline before.json after.json

The exit status is 1 if a row has regressed from the baseline, and 2 if a file is unusable.
"""

from __future__ import annotations

import argparse
import html
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from reporting import figures, summaries, tables
from reporting.results import Run, UnusableError, read, read_all, write_whole
from reporting.tables import Table

STYLE = """
body { font: 15px/1.5 sans-serif; color: #222; max-width: 62em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: 0.15em 0.7em; text-align: left; border-bottom: 1px solid #ddd }
summary { cursor: pointer }
.number { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
svg { max-width: 100%; height: auto; margin: 0.5em 0 }
"""
LONGEST_OPEN_TABLE = 40  # Rows. The page folds a longer one away.
NOISE = f"{tables.WITHIN_NOISE} marks a difference that is within the noise."


@dataclass(frozen=True)
class Section:
    title: str
    remark: str = ""
    table: Table | None = None
    svgs: tuple[str, ...] = ()


def by_label(runs: list[Run]) -> dict[str, Run]:
    """A run goes by its card, and by its place among the files if that is not enough."""
    cards = [run.card for run in runs]
    return {
        run.card if cards.count(run.card) == 1 else f"{run.card}, run {i + 1}": run
        for i, run in enumerate(runs)
    }


def side_by_side(title: str, table: Table) -> Iterator[Section]:
    """The workloads, and apart from them the sweeps' many rows."""
    for swept, ending in ((False, ""), (True, ", on the sweeps")):
        rows = [row for row in table.rows if (row[0].split("/")[0] in figures.SWEEPS) == swept]
        yield Section(title + ending, f"In ms. {NOISE}", replace(table, rows=rows))


def comparisons(ours: dict[str, Run], peers: list[Run]) -> Iterator[Section]:
    for label, run in ours.items():
        for peer in (peer for peer in peers if peer.card == run.card):
            title = f"{label} against {peer.context['implementation']}"
            yield from side_by_side(title, tables.beside(run, peer, "Peer", 1))
            yield Section(f"{title}, off the tuned shapes", NOISE, summaries.grid(run, peer))
    labels = list(ours)
    for label in labels[1:]:
        table = tables.beside(ours[labels[0]], ours[label], "Other")
        yield from side_by_side(f"{labels[0]} against {label}", table)


def families(ours: dict[str, Run], peers: list[Run]) -> Iterator[Section]:
    for label, run in ours.items():
        peer = next((peer for peer in peers if peer.card == run.card), None)
        rungs = summaries.rungs(run, peer, peer.context["implementation"] if peer else "")
        yield Section(f"Each rung on {label}", "In ms.", rungs)
        yield Section(f"Normalizing q and k on {label}", "In ms.", summaries.normalization(run))
    remark = "A step's time, and its traffic as a share of a large copy's."
    yield Section("Decoding", remark, summaries.decoding(ours))


def sections(runs: list[Run]) -> Iterator[Section]:
    ours = by_label([run for run in runs if run.is_ours])
    yield Section("Machines", table=tables.machines(runs))
    rooflines = filter(None, (figures.roofline(label, run) for label, run in ours.items()))
    remark = "Useful work is the definition's. A file without its card's rates gets no ceilings."
    yield Section("Rooflines", remark, svgs=tuple(rooflines))

    peers = [run for run in runs if not run.is_ours]
    yield from comparisons(ours, peers)
    yield from families(ours, peers)
    for sweep, title in (("length", "Time against length"), ("crossover", "Chunked or parallel")):
        yield Section(title, svgs=tuple(figures.against_length(ours, sweep).values()))

    for label, run in ours.items():
        yield Section(f"Every row on {label}", table=tables.times(run))
        yield Section(f"Rows without a time on {label}", table=tables.failures(run))


def as_markdown(shown: list[Section]) -> str:
    parts = []
    for section in shown:
        if section.table:
            title = html.escape(tables.printable(section.title), quote=False)
            parts += [f"## {title}\n", section.remark + "\n" * bool(section.remark)]
            parts.append(section.table.as_markdown())
    return "\n".join(filter(None, parts))


def as_html(shown: list[Section]) -> str:
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width">',
        f"<title>chunkwise benchmark</title>\n<style>{STYLE}</style>",
        "<h1>chunkwise benchmark</h1>",
    ]
    for section in shown:
        parts += [f"<h2>{html.escape(section.title)}</h2>", f"<p>{section.remark}</p>"]
        if section.table and (count := len(section.table.rows)) > LONGEST_OPEN_TABLE:
            parts += [f"<details><summary>{count} rows</summary>", section.table.as_html()]
            parts.append("</details>")
        else:
            parts += [section.table.as_html()] if section.table else section.svgs
    return "\n".join([*parts, "</html>\n"])


def report(files: list[Path], page: Path | None, baseline: Path | None) -> int:
    runs = read_all(files)
    found = list(sections(runs))
    status = 0
    if baseline:
        old = read(baseline)
        if len(runs) > 1 or not old.rows.keys() & {*runs[0].rows, *runs[0].failures}:
            raise UnusableError(f"--baseline: expected one run that has rows of {baseline}")
        worse = tables.regressions(old, runs[0])
        changes = tables.beside(runs[0], old, "Baseline")
        found = [found[0], Section("Against the baseline", NOISE, changes)]
        found.append(Section("Regressions", table=worse))
        status = 1 if worse.rows else 0

    shown = [section for section in found if section.svgs or (section.table and section.table.rows)]
    if page:
        write_whole(page, as_html(shown))
    print(as_markdown(shown), end="")
    return status


def main() -> None:
    parser = argparse.ArgumentParser(description="Report on results of chunkwise_bench and fla.py.")
    parser.add_argument("files", type=Path, nargs="+", metavar="RESULTS", help="JSON files")
    parser.add_argument("--html", type=Path, help="also write a page that needs no other file")
    parser.add_argument("--baseline", type=Path, help="exit with 1 if a row is slower than in this")
    options = parser.parse_args()
    if options.html and options.html.suffix.lower() not in (".html", ".htm"):
        parser.error(f"--html: expected a name that ends in .html, got {options.html}")
    try:
        sys.exit(report(options.files, options.html, options.baseline))
    except UnusableError as failure:
        parser.error(tables.printable(str(failure)))


if __name__ == "__main__":
    main()
