// Each figure's mathematics against another route to it: the recurrence, the kernels' source, and a
// simulation of the barriers.
"use strict";

const assert = require("node:assert/strict");
const fs = require("node:fs");
const test = require("node:test");
const { FIGURES, ROOT, firstSettings, range, svg } = require("./load.js");

const { solve, lanes, pipeline } = FIGURES;
const source = (file) => fs.readFileSync(`${ROOT}/cuda/${file}`, "utf8");
const dot = (a, b) => a.reduce((sum, x, i) => sum + x * b[i], 0);

function assertClose(X, Y) {
  assert.equal(X.flat().length, Y.flat().length);
  X.flat().forEach((x, i) => assert.ok(Math.abs(x - Y.flat()[i]) < 1e-12, `${X} is not ${Y}`));
}

// Every combination of the controls' values, or of every `stride`th value and the last.
function everySetting({ controls }, stride = 1) {
  return Object.entries(controls).reduce(
    (settings, [name, { min, max, step }]) => {
      const count = Math.round((max - min) / step) + 1;
      const picked = range(count || 0).filter((i) => i % stride === 0 || i === count - 1);
      const values = step ? picked.map((i) => Number((min + i * step).toFixed(2))) : [false, true];
      return settings.flatMap((others) => values.map((value) => ({ ...others, [name]: value })));
    },
    [{}],
  );
}

// The delta rule token by token, (D1) and (D2), from an empty state. S is kept by columns.
function corrections(K, V, beta) {
  const S = V[0].map(() => K[0].map(() => 0));
  return K.map((k, t) => {
    const u = V[t].map((v, j) => beta * (v - dot(S[j], k)));
    u.forEach((uj, j) => k.forEach((ki, i) => (S[j][i] += ki * uj)));
    return u;
  });
}

test("the solve gives the corrections of the recurrence", () => {
  for (const { cosine, beta } of everySetting(solve)) {
    const { A, T, V, U } = solve.solve({ cosine, beta });
    const I = V.map((_, i) => V.map((_, j) => Number(i === j)));
    const K = I.map((own) => [Math.sqrt(cosine), ...own.map((x) => x * Math.sqrt(1 - cosine))]);
    assertClose(
      A,
      K.map((a, i) => K.map((b, j) => (j < i ? dot(a, b) : 0))),
    );
    assertClose(U, corrections(K, V, beta));
    assertClose(
      T.map((row) => row.map((x) => beta * x)),
      corrections(K, I, beta),
    );
    const overlap = beta * cosine;
    assertClose([T[1][0], T[5][0]], [-overlap, -overlap * (1 - overlap) ** 4]); // The caption.
  }
});

// A C++ expression of integers as a function. BigInt divides as C++ does.
function fromSource(file, pattern, ...names) {
  const expression = source(file).match(pattern)[1].replaceAll("()", "").replace(/\d+/g, "$&n");
  const evaluate = new Function(...names, `return ${expression};`);
  return (...values) => Number(evaluate(...values.map(BigInt)));
}

test("each element is in the lane where the kernels have it", () => {
  const names = ["warp_in_group", "lane", "i"];
  const rowOf = fromSource("tile/registers.cuh", /int row_of\(int i\) { return (.*); }/, ...names);
  const columnOf = fromSource(
    "tile/registers.cuh",
    /int column_of\(int i\) { return (.*); }/,
    ...names,
  );
  for (const lane of range(32)) {
    for (const element of range(32)) {
      const holder = lanes.holder(rowOf(0, lane, element), columnOf(0, lane, element));
      assert.deepEqual(holder, { lane, element });
    }
  }
});

test("the swizzle is the kernels', and removes an eightfold bank conflict", () => {
  const placeOf = fromSource("tile/shared.cuh", /return tile\.rows\[row\]\[(.*)\];/, "row", "c");
  for (const { row, column, swizzled } of everySetting(lanes)) {
    if (swizzled) assert.equal(lanes.placeOf(row, column >> 3, true), placeOf(row, column >> 3));

    // The hardware's 128-byte swizzle flips bits 4 to 6 of an address by its bits 7 to 9.
    const reads = range(32).fill(0);
    for (const word of range(32)) {
      const plain = 128 * ((row & 8) + (word >> 2)) + 2 * (column & 56) + 4 * (word & 3);
      const address = swizzled ? plain ^ ((plain >> 3) & 0x70) : plain;
      reads[(address / 4) % 32] += 1;
    }
    assert.deepEqual(
      lanes.readsOfBanks({ row, column, swizzled }).flatMap((n) => [n, n, n, n]),
      reads,
    );
    assert.equal(Math.max(...reads), swizzled ? 1 : 8);
  }
});

// The mbarriers of cuda/tile/pipeline.cuh. A wait is for the parity of a barrier's phase.
function barrierPipeline(slots, producers) {
  const [full, empty] = [range(slots).fill(0), range(slots).fill(0)];
  const hasPassed = (phases, item) => Math.floor(phases) % 2 !== Math.floor(item / slots) % 2;
  return {
    fill: (item) => (full[item % slots] += 1 / producers),
    release: (item) => (empty[item % slots] += 1),
    isFull: (item) => () => hasPassed(full[item % slots], item),
    isFree: (item) => () => item < slots || hasPassed(empty[item % slots], item - slots),
  };
}

// Runs the roles' loops tick by tick. A role yields what it waits for.
function simulate(settings, chunks) {
  const lengths = pipeline.lengthsOf(settings);
  const steps = range(chunks).map(() => ({}));
  const inputs = barrierPipeline(settings.stages, 1);
  const factors = barrierPipeline(settings.slots, 1);
  let now = 0;
  const work = (step, c) => {
    const { end } = (steps[c][step] = { start: now, end: now + lengths[step] });
    return () => now >= end;
  };
  const roles = [
    function* loads(c) {
      yield inputs.isFree(c);
      yield () => c < settings.stages || now >= steps[c - settings.stages].store?.end;
      yield work("load", c);
      inputs.fill(c);
    },
    function* solver(c) {
      yield inputs.isFull(c);
      yield factors.isFree(c);
      yield work("invert", c);
      yield work("score", c);
      factors.fill(c);
    },
    function* carriers(c) {
      yield inputs.isFull(c);
      yield work("read", c);
      yield factors.isFull(c);
      yield work("update", c);
      factors.release(c);
      inputs.release(c);
    },
    function* stores(c) {
      yield inputs.isFree(c + settings.stages);
      yield work("store", c);
    },
  ].map(function* (role) {
    for (const c of range(chunks)) yield* role(c);
  });

  const waits = roles.map((role) => role.next().value);
  while (waits.some(Boolean)) {
    const ready = waits.findIndex((wait) => wait?.());
    if (ready >= 0) waits[ready] = roles[ready].next().value;
    else assert.ok(++now < 50 * chunks, "the roles are deadlocked");
  }
  return steps;
}

test("the timeline is what the roles' barriers allow", () => {
  for (const settings of everySetting(pipeline, 3)) {
    for (const [stages, slots] of [
      [settings.stages, settings.slots],
      [2, 3],
      [3, 2],
    ]) {
      const varied = { ...settings, stages, slots };
      assert.deepEqual(pipeline.schedule(varied, 10), simulate(varied, 10));
    }
  }
});

test("the pace is the slowest role's, or with one stage that of a chunk alone", () => {
  const first = firstSettings(pipeline);
  assert.equal(pipeline.period(first), first.carriers);
  assert.equal(pipeline.period({ ...first, stages: 4, load: 9 }), 9);
  assert.equal(pipeline.period({ ...first, stages: 1 }), simulate(first, 1)[0].store.end);
});

test("the timeline starts with the kernel's stages and slots", () => {
  const budget = /if \(outputs\) return {\d+, \d+, (\d+), (\d+),/;
  const [, stages, slots] = source("delta_rule/hopper/forward_memory.cuh")
    .match(budget)
    .map(Number);
  assert.deepEqual(
    [pipeline.controls.stages.value, pipeline.controls.slots.value],
    [stages, slots],
  );
});

test("every figure can be drawn at the ends of its controls, and fits a phone", () => {
  for (const figure of Object.values(FIGURES)) {
    for (const settings of everySetting(figure, 100)) {
      const panels = figure.panels(settings, 310);
      assert.ok(panels.every((panel) => panel.width <= 310));
      assert.doesNotMatch(panels.map(svg) + figure.caption(settings), /NaN|undefined|Infinity/);
    }
  }
});
