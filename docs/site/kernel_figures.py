"""The figures of docs/instructions.md, for a head of 128 x 128. draw_figures.py writes them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from shapes import (
    BLUE,
    ORANGE,
    PALE,
    PALE_BLUE,
    PALE_ORANGE,
    TIMES,
    TRANSPOSE,
    arrow,
    box,
    document,
    line,
    marked,
    text,
)


def outline(x: float, y: float, width: float, height: float) -> str:
    corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)]
    return line(corners, width=1.5)


def recurrent() -> str:
    top, side = 60, 256

    def shapes() -> Iterator[str]:
        yield text(168, 20, "A head's state: 128 columns") + text(168, 46, "a block for each 32")
        for b in range(4):
            yield box(40 + 64 * b, top, 64, side, PALE_ORANGE if b == 3 else PALE, f"block {b}")
        yield arrow((302, 188), (344, 188))
        yield text(446, 20, "A block: 32 columns") + text(446, 46, "a warp for each 4")
        for w in range(8):
            yield box(350 + 24 * w, top, 24, side, PALE_ORANGE if w == 7 else PALE, str(w))
        yield arrow((548, 188), (590, 188))
        yield text(680, 20, "A warp: 4 columns") + text(680, 46, "a lane has every 32nd row")
        for i in range(4):
            y = top + 64 * i
            yield box(596, y, 64, 64, PALE_ORANGE) + box(596, y + 10, 64, 3, ORANGE)
            yield text(668, y + 11, f"lane 5: row {5 + 32 * i}", ORANGE, "start")

    return document("The state on the recurrent rung", 790, 336, shapes())


def fragments() -> str:
    cell, top, followed = 20, 60, 5

    def square(left: int, y: int, fill: str, transposed: bool = False) -> Iterator[str]:
        for lane in range(32):
            down, across, height, width = lane // 4, 2 * (lane % 4), 1, 2
            if transposed:
                down, across, height, width = across, down, width, height
            place = left + cell * across, y + cell * down, cell * width, cell * height
            yield marked(*place, str(lane)) if lane == followed else box(*place, fill, str(lane))
        yield outline(left, y, 8 * cell, 8 * cell)

    def shapes() -> Iterator[str]:
        for x, title, share in (
            (100, "Accumulator, 16 x 8", "4 floats a lane"),
            (390, "Left factor, 16 x 16", "4 pairs a lane"),
            (680, "Right factor, 16 x 8", "2 pairs a lane"),
        ):
            yield text(x, 20, title) + text(x, 42, share)
        for y in (top, top + 8 * cell):
            for left in (20, 230, 230 + 8 * cell):
                yield from square(left, y, PALE_ORANGE)
            yield from square(600, y, PALE_BLUE, transposed=True)
        yield text(205, 220, "+=") + text(575, 220, TIMES)
        yield text(390, 402, "A box is two neighbouring entries, and its number is their lane.")

    return document("The fragments of mma.sync", 780, 424, shapes())


def portable() -> str:
    def by_warps(x: int, y: int, height: int, fill: str, named: bool = True) -> Iterator[str]:
        for w in range(4):
            yield box(x, y + height * w, 160, height, fill, f"warp {w}" if named else "")
        yield outline(x, y, 160, 4 * height)

    def shapes() -> Iterator[str]:
        for x, title, home in (
            (150, "Accumulator", "registers, float32"),
            (390, "Operand", "registers, 16 bits"),
            (630, "SharedTile", "shared memory, 16 bits"),
        ):
            yield text(x, 20, title) + text(x, 42, home)
        yield from by_warps(70, 60, 40, PALE_ORANGE)
        yield from by_warps(310, 60, 40, PALE_ORANGE)
        yield box(550, 60, 160, 160, PALE_BLUE, "read by every warp") + outline(550, 60, 160, 160)
        yield text(270, 140, "=") + text(510, 140, TIMES)
        yield line([(150, 220), (150, 244), (390, 244)], width=1.5) + arrow((390, 244), (390, 222))
        yield text(270, 260, "narrow: no entry changes its lane")

        yield text(390, 308, f"A head's state, transposed: S{TRANSPOSE} is four tiles")
        for p in range(2):
            yield text(310 + 160 * p, 334, f"key channels {64 * p} to {64 * p + 63}")
        for b in range(2):
            y = 348 + 88 * b
            yield text(218, y + 40, f"value channels {64 * b} to {64 * b + 63}", anchor="end")
            yield text(562, y + 40, f"the carrier of block {b}", anchor="start")
            for p in range(2):
                yield from by_warps(230 + 160 * p, y, 20, PALE_ORANGE)

    return document("Tiles and warps on the portable rung", 780, 534, shapes())


def inverse_blocks() -> str:
    cell, top = 16, 44
    done = 5  # The last row that is complete.

    def shapes() -> Iterator[str]:
        yield text(148, 20, "First: a diagonal block, 16 x 16")
        for i, j in product(range(16), repeat=2):
            if j <= i:
                fill = ORANGE if i == done else PALE_ORANGE if i < done else PALE
                gains = i > done and j <= done
                yield box(20 + cell * j, top + cell * i, cell, cell, PALE_BLUE if gains else fill)
        x, y = 20 + cell * (done + 1), top + cell * done + cell // 2
        yield arrow((x - 3 * cell, y + cell // 2), (x - 3 * cell, y + 9 * cell))
        yield text(x + 8, y, "a complete row", anchor="start")
        yield box(180, top, cell, cell, PALE_BLUE)
        yield text(204, top + 8, "gains a multiple of it", anchor="start")

        yield text(600, 20, "Then: the tile, 64 x 64")
        for i in range(4):
            y = top + 64 * i
            yield text(462, y + 32, f"warp {i}", anchor="end")
            for j in range(i + 1):
                words = ("first", "second", "third", "fourth")[i - j]
                yield box(472 + 64 * j, y, 64, 64, PALE_ORANGE if i == j else PALE, words)
            if i > 0:
                yield arrow((504 + 64 * i, y + 52), (496, y + 52))

    return document("The triangular inverse in blocks", 760, 320, shapes())


def hopper() -> str:
    def group(x: int, y: int, title: str, warps: list[str]) -> Iterator[str]:
        yield text(x + 95, y - 14, title)
        for w, words in enumerate(warps):
            yield box(x, y + 24 * w, 190, 24, PALE_ORANGE, words)
        yield outline(x, y, 190, 96)

    def pipeline(y: int, title: str, slots: int, words: str) -> Iterator[str]:
        yield text(390, y - 14, title)
        for slot in range(slots):
            yield box(300, y + 32 * slot, 180, 32, PALE_BLUE, words)

    def rows(name: str, first: int) -> list[str]:
        return [f"{name}, rows {r} to {r + 15}" for r in range(first, first + 64, 16)]

    def shapes() -> Iterator[str]:
        producer = ["copies", "gates", "idle", "idle"]
        yield from group(20, 40, "Producer: 32 registers", producer)
        yield from group(20, 230, "Solver: 96 registers", rows("T and P", 0))
        for c, y in enumerate((40, 230)):
            yield from group(570, y, f"Carrier {c}: 192 registers", rows(f"S{TRANSPOSE}", 64 * c))
        yield from pipeline(40, "inputs: 3 x 48 KB", 3, "Q, K, and V or O")
        yield from pipeline(246, "factors: 2 x 24 KB", 2, "T, P")
        yield arrow((212, 72), (298, 72)) + text(255, 58, "Q, K, V")
        yield arrow((298, 104), (212, 104)) + text(255, 118, "O")
        yield arrow((310, 138), (212, 236)) + text(246, 176, "Q, K", anchor="end")
        yield arrow((212, 278), (298, 278))
        yield line([(540, 88), (540, 278)], width=1.5)
        yield arrow((540, 88), (568, 88)) + arrow((540, 278), (568, 278))
        yield arrow((482, 100), (538, 100)) + arrow((538, 124), (482, 124)) + text(512, 138, "O")
        yield arrow((482, 262), (538, 262))
        yield box(200, 350, 17, 17, PALE_ORANGE) + text(225, 358, "a warp", anchor="start")
        yield box(380, 350, 17, 17, PALE_BLUE)
        yield text(405, 358, "a slot in shared memory", anchor="start")

    return document("A block on the Hopper rung", 780, 384, shapes())


def schedules() -> str:
    """The lengths are made up, and the same on both. The order keeps every wait in the code."""
    unit, left, chunks, followed = 21, 130, 4, 1
    lengths = {"load": 2, "solve": 3, "carry": 3, "O": 1}

    def bar(y: int, step: str, chunk: int, start: int) -> str:
        place = left + unit * start, y, unit * lengths[step], 26
        words = f"{step} {chunk}" if lengths[step] > 2 else str(chunk)
        if step in ("load", "O"):
            color, pale = BLUE, PALE_BLUE
        else:
            color, pale = ORANGE, PALE_ORANGE
        return marked(*place, words, color) if chunk == followed else box(*place, pale, words)

    def names(top: int, title: str, rows: list[str]) -> Iterator[str]:
        yield text(20, top - 18, title, anchor="start")
        for i, name in enumerate(rows):
            yield text(left - 10, top + 13 + 32 * i, name, anchor="end")

    def shapes() -> Iterator[str]:
        yield from names(40, "Portable: in turn", ["loads", "the warpgroup", "its stores"])
        for c in range(chunks):
            start = 2 + 7 * c
            yield bar(40, "load", c, max(0, start - 7)) + bar(104, "O", c, start + 6)
            yield bar(72, "solve", c, start) + bar(72, "carry", c, start + 3)
        rows = ["loads", "solver", "carrier 0", "carrier 1", "stores"]
        yield from names(186, "Hopper: side by side", rows)
        for c in range(chunks):
            start = 2 + 3 * c
            yield bar(186, "load", c, 2 * c if c < 3 else 3 * c)  # A fourth waits for a stage.
            yield bar(218, "solve", c, start) + bar(314, "O", c, start + 6)
            yield bar(250, "carry", c, start + 3) + bar(282, "carry", c, start + 3)
        yield arrow((left, 360), (760, 360)) + text(760, 378, "time", anchor="end")

    return document("Four chunks on the two schedules", 780, 394, shapes())


def backward_phases() -> str:
    left, width, gap = 90, 152, 20
    channels = ("0 to 63", "64 to 127")
    phases = (
        ("1: by matrix", [("P", "half a copy of E"), ("A", "half a copy of E")]),
        ("2: by value channel", [("U, Z, dV", f"channels {half}") for half in channels]),
        ("3: by matrix", [("D ⊙ dP", "half of the new E"), ("M", "half of the new E")]),
        ("4: by key channel", [("dQ, dK", f"channels {half}") for half in channels]),
    )
    shared = ("P, A, E", "U, dV", "D ⊙ dP, M", "dQ, dK")

    def shapes() -> Iterator[str]:
        yield text(left - 10, 70, "worker 0", anchor="end")
        yield text(left - 10, 134, "worker 1", anchor="end")
        yield text(left - 10, 203, "to shared", anchor="end")
        yield text(left - 10, 221, "memory", anchor="end")
        for i, (title, jobs) in enumerate(phases):
            x = left + (width + gap) * i
            middle = x + width / 2
            yield text(middle, 20, title)
            for worker, (result, part) in enumerate(jobs):
                y = 42 + 64 * worker
                yield box(x, y, width, 56, PALE_ORANGE)
                yield text(middle, y + 18, result) + text(middle, y + 38, part)
            yield arrow((middle, 164), (middle, 194)) + box(x, 196, width, 32, PALE_BLUE, shared[i])
            if i > 0:
                yield line([(x - gap / 2, 36), (x - gap / 2, 234)], width=3)
                yield text(x - gap / 2, 248, "barrier")

    return document("A chunk of the backward kernel", 780, 268, shapes())
