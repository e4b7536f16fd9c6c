// A model of the Hopper forward kernel at head size 128: cuda/delta_rule/hopper/forward.cu. The
// roles wait for one another as they do there, but only between steps. The lengths are made up.
"use strict";

{
  const LANES = [
    ["loads", ["load"]],
    ["solver", ["invert", "score"]],
    ["carriers", ["read", "update"]],
    ["stores", ["store"]],
  ];
  const [LEFT, TOP, ROW, BAR] = [62, 24, 34, 26];

  function lengthsOf({ load, solver, carriers }) {
    const [invert, read] = [Math.ceil((2 * solver) / 3), Math.floor(carriers / 3)];
    return { load, invert, score: solver - invert, read, update: carriers - read, store: 1 };
  }

  // For each chunk, each step's start and end. A step starts when all that it needs has ended.
  function schedule(settings, chunks) {
    const { stages, slots } = settings;
    const lengths = lengthsOf(settings);
    const steps = [];
    const end = (chunk, step) => steps[chunk]?.[step].end ?? 0;
    for (const c of range(chunks)) {
      steps.push({});
      const run = (step, ...needs) => {
        const start = Math.max(...needs);
        steps[c][step] = { start, end: start + lengths[step] };
      };
      run("load", end(c - 1, "load"), end(c - stages, "store")); // V overwrites the stage's last O.
      run("invert", end(c - 1, "score"), end(c, "load"), end(c - slots, "update"));
      run("score", end(c, "invert"));
      run("read", end(c - 1, "update"), end(c, "load"));
      run("update", end(c, "read"), end(c, "score"));
      run("store", end(c, "update"));
    }
    return steps;
  }

  // The time from chunk to chunk once the pipeline is full. The pattern repeats within 12 chunks.
  function period(settings) {
    const steps = schedule(settings, 121);
    return (steps[120].store.end - steps[60].store.end) / 60;
  }

  function panels(settings, width) {
    const unit = width < 500 ? 7 : 13;
    const horizon = Math.floor((width - LEFT - 8) / unit);
    const bar = (y, chunk, { start, end }, isFirstStep) => {
      const length = unit * (Math.min(end, horizon) - start);
      const [full, pale] = chunk % 2 ? [BLUE, PALE_BLUE] : [ORANGE, PALE_ORANGE];
      const label = length > 6 * `${chunk}`.length ? chunk : "";
      return length > 0
        ? box(LEFT + unit * start, y, length, BAR, isFirstStep ? full : pale, label)
        : [];
    };
    const steps = schedule(settings, Math.ceil(horizon / 3));
    const lanes = LANES.map(([name, own], i) => [
      text(LEFT - 6, TOP + ROW * i + BAR / 2, name, { anchor: "end", size: 12 }),
      box(LEFT, TOP + ROW * i, unit * horizon, BAR, WHITE),
      steps.map((of, chunk) => own.map((step, k) => bar(TOP + ROW * i, chunk, of[step], k === 0))),
    ]);
    const ticks = range(Math.floor(horizon / 10) + 1).map((i) =>
      text(LEFT + 10 * unit * i, 12, 10 * i, { size: 11 }),
    );
    const key = [
      "A bar shows its chunk, and white is waiting.",
      "The solver makes T (dark), then P (pale).",
      "Carriers read the state (dark), then update it (pale).",
    ].map((words, i) => text(4, TOP + 4 * ROW + 8 + 17 * i, words, { anchor: "start", size: 12 }));
    const time = text(LEFT - 14, 12, "time", { anchor: "end", size: 12 });
    return [{ width, height: TOP + 4 * ROW + 52, shapes: [time, ticks, lanes, key] }];
  }

  function caption(settings) {
    const { load, solver, carriers, stages, slots } = settings;
    const time = period(settings);
    const busy = Object.entries({ loads: load, solver, carriers })
      .filter(([, length]) => length === time)
      .map(([name]) => `the ${name}`);
    const helps = (more) => period({ ...settings, ...more }) < time;
    const cure = helps({ stages: stages + 1 })
      ? "another input stage"
      : helps({ slots: slots + 1 })
        ? "another slot for T and P"
        : "another stage and another slot";
    const limit = busy.length
      ? `The pace is set by ${busy.join(" and ")}, so more buffers would not help.`
      : `Every role has to wait, and ${cure} would help.`;
    const alone = schedule(settings, 1)[0].store.end;
    return (
      `One chunk alone takes ${alone} units of time, and the full pipeline ends one every ` +
      `${rounded(time)}. ${limit} The lengths are made up.`
    );
  }

  FIGURES.pipeline = {
    title: "The roles of the Hopper forward kernel, over time",
    controls: {
      stages: { label: "Input stages", value: 3, min: 1, max: 4, step: 1 },
      slots: { label: "Slots for T and P", value: 2, min: 1, max: 4, step: 1 },
      load: { label: "Time to load", value: 4, min: 1, max: 9, step: 1 },
      solver: { label: "Solver's time", value: 5, min: 3, max: 9, step: 1 },
      carriers: { label: "Carriers' time", value: 6, min: 3, max: 9, step: 1 },
    },
    panels,
    caption,
    lengthsOf,
    schedule,
    period,
  };
}
