"""Rewrites the pages' tables of times, and the rungs' roofline, from bench/results/.

    python3 bench/pages.py [--check]

It reads each CARD-chunkwise.json, and the peers' CARD-PEER.json beside it.
A table lies between the comments <!-- table: NAME --> and <!-- end of table -->. A peer's name
gives the H100's table against that peer, and `peers` that against the best one for each row.
"""

from __future__ import annotations

import argparse
import itertools
import re
import sys
from pathlib import Path
from typing import Any

from reporting import figures, summaries, tables
from reporting.cards import Card, by_card
from reporting.results import PASSES, Run, listed_workloads, read, write_whole
from reporting.tables import Table

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench" / "results"
PAGES = (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
ROOFLINE = ROOT / "docs" / "figures" / "rungs-roofline.svg"
MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end of table -->)", re.DOTALL)
HEADLINES = {
    "gated/qwen": "Gated delta rule",
    "kda/d128": "KDA",
    "delta/d128": "Delta rule",
    "iplr/d128": "IPLR",
    "retention/d128": "Retention",
    "simple_gla/d128": "Simple GLA",
    "gla/d128": "GLA",
    "gdn2/d128": "GDN-2",
    "dplr/rwkv7": "DPLR (RWKV-7)",
    "based/d16": "Based",
    "path/d64": "PaTH",
}
MEMORY = ["delta/d128", "iplr/d128", "retention/d128", "based/d16", "path/d64", "path/long"]
MEMORY += ["gla/d128", "kda/d128", "gdn2/d128", "dplr/rwkv7"]
MIB = 2**20

Workloads = dict[str, dict[str, Any]]


def shape_of(workload: dict[str, Any]) -> list[str]:
    B, T, H, K, V = (workload[size] for size in "BTHKV")
    packed = len(workload.get("lengths", ()))
    tokens = f"{T} in {packed}" if packed else f"{B} x {T}"
    grouped = workload.get("HV", workload.get("HQ", H))
    return [tokens, str(H) if grouped == H else f"{H}, {grouped}", f"{K} x {V}"]


def is_timed(workload: str, *runs: Run) -> bool:
    return all(f"{workload}/{each}" in run.rows for run in runs for each in PASSES)


def with_best_peer(card: Card, row: str, digits: int) -> str:
    """Our time, and in brackets the fastest peer's."""
    if (ours := card.ours[0].rows.get(row)) is None:
        return "none"
    best = card.best_peer(row)
    theirs = f"{best[0].short_name} {best[1].ms:.{digits}f}" if best else "none"
    return f"{ours.ms:.{digits}f} ({theirs})"


def headlines(workloads: Workloads, card: Card) -> Table:
    rows = [
        [
            title,
            *shape_of(workloads[name]),
            *(with_best_peer(card, f"{name}/{each}", 2) for each in PASSES),
        ]
        for name, title in HEADLINES.items()
        if is_timed(name, card.ours[0])
    ]
    return Table(["Operator", "Tokens", "Heads", "K x V", *PASSES.values()], rows, 4)


def time(workloads: Workloads, ours: Run, fla: Run) -> Table:
    table = tables.beside(ours, fla, fla.label, 1)
    rows = [[w, *shape_of(workloads[w]), *rest] for w, *rest in table.rows if w in workloads]
    return Table(["Workload", "Tokens", "Heads", "K x V", *table.heading[1:]], rows, 4)


def against(ours: Run, peer: Run) -> Table:
    """Without the serving rows, which have a table of their own."""
    table = tables.beside(ours, peer, peer.label, 1)
    return Table(table.heading, [row for row in table.rows if not row[0].startswith("serve/")])


def grid(ours: Run, fla: Run) -> Table:
    """Without the operators that FLA was not timed on, whose rows have no speed-up."""
    table = summaries.grid(ours, fla)
    return Table(table.heading, [row for row in table.rows if row[-1]], table.words)


def attention(workloads: Workloads, ours: Run, fla: Run) -> Table:
    rows = []
    for name in (n for n, w in workloads.items() if w["op"] == "path" and is_timed(n, ours, fla)):
        rows.append([name])
        for row in (f"{name}/{each}" for each in PASSES):
            plain = fla.rows[row].numbers["causal_attention_ms"]
            rows[-1] += [f"{plain:.3f}", f"{ours.rows[row].ms / plain:.1f}"]
    torch = f"PyTorch {fla.context['torch'].partition('+')[0]}"
    heading = [f"Forward, {torch}", "PaTH over it", f"Both, {torch}", "PaTH over it"]
    return Table(["Workload", *heading], rows)


def result_bytes(workload: dict[str, Any]) -> tuple[int, int]:
    """Of o, and of o with the gradients, for a workload with no grouped heads or raw inputs."""
    K, V = workload["K"], workload["V"]
    own = {"delta_rule": 2, "iplr": 4 * K, "path": 4 * K + 4}  # Bytes of its other gradients.
    own |= {"gla": 4 * K, "kda": 4 * K + 2, "gdn2": 6 * K + 2 * V, "dplr": 8 * K}
    rows = workload["B"] * workload["T"] * workload["H"]
    return rows * 2 * V, rows * (4 * K + 4 * V + own.get(workload["op"], 0))


def memory(workloads: Workloads, ours: Run, fla: Run) -> Table:
    rows = []
    for name in (name for name in MEMORY if is_timed(name, ours, fla)):
        rows.append([name])
        for each, results in zip(PASSES, result_bytes(workloads[name]), strict=True):
            own = ours.rows[f"{name}/{each}"].numbers["workspace_bytes"]
            theirs = fla.rows[f"{name}/{each}"].numbers["peak_bytes"] - results
            rows[-1] += [f"{own // MIB:.0f}", f"{theirs // MIB:.0f}"]
    return Table(["Workload", "Forward", fla.label, "Both", fla.label], rows)


def card_against_card(workloads: Workloads, cards: dict[str, Card]) -> Table:
    """Each timed workload's times on each card, if there are several."""
    columns = list(itertools.product(zip(PASSES, ("Forward", "Both"), strict=True), cards))
    rows = [
        [name, *(with_best_peer(cards[card], f"{name}/{p}", 3) for (p, _), card in columns)]
        for name in (workloads if len(cards) > 1 else ())
        if any(is_timed(name, card.ours[0]) for card in cards.values())
    ]
    return Table(["Workload", *(f"{title}, {card}" for (_, title), card in columns)], rows)


def make_tables(folder: Path) -> dict[str, Table]:
    workloads = listed_workloads()
    files = {file.stem: read(file) for file in sorted(folder.glob("*.json"))}
    runs = {
        name.removesuffix("-chunkwise").upper(): run
        for name, run in files.items()
        if name.endswith("-chunkwise")
    }
    peers_on = {card.name: card.peers for card in by_card(list(files.values()))}
    cards = {name: Card(run.card, [run], peers_on[run.card]) for name, run in runs.items()}
    ours, fla, card = runs["H100"], files["h100-fla"], cards["H100"]
    peers = {
        name.removeprefix("h100-"): run
        for name, run in files.items()
        if name.startswith("h100-") and not run.is_ours
    }
    beside_fla = (time, attention, memory)
    return {
        **{make.__name__: make(workloads, ours, fla) for make in beside_fla},
        **{name: against(ours, peer) for name, peer in peers.items()},
        "headlines": headlines(workloads, card),
        "peers": summaries.best_peers(card),
        "rungs": summaries.rungs(ours, fla),
        "roofline": tables.rungs_roofline(ours),
        "grid": grid(ours, fla),
        "normalization": summaries.normalization(ours),
        "decoding": summaries.decoding(runs),
        "serving": summaries.serving(card),
        "pools": summaries.other_serving(ours),
        "cards": card_against_card(workloads, cards),
        "rates": tables.machines(list(runs.values())),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Bring the docs' measured times up to date.")
    parser.add_argument("--check", action="store_true", help="only fail if one is out of date")
    check = parser.parse_args().check

    made = make_tables(RESULTS)

    def fresh(match: re.Match[str]) -> str:
        if match[2] not in made:
            sys.exit(f"a page asks for the table {match[2]}; there are only {', '.join(made)}")
        table = made[match[2]]
        text = table.as_markdown() if table.rows else f"{tables.UNMEASURED}\n"
        return f"{match[1]}\n{text}\n{match[3]}"

    files = {page: MARKED.sub(fresh, page.read_text(encoding="utf-8")) for page in PAGES}
    files[ROOFLINE] = figures.rungs_roofline(read(RESULTS / "h100-chunkwise.json"))
    for path, new in files.items():
        if path.exists() and path.read_text(encoding="utf-8") == new:
            continue
        if check:
            sys.exit(f"{path.relative_to(ROOT)} is out of date: run python3 bench/pages.py")
        write_whole(path, new)


if __name__ == "__main__":
    main()
