"use strict";
// The arithmetic of curves. A curve is {x, y}, with x ascending.

// Linear between the points, and level beyond them.
function valueAt(xs, ys, x) {
  let low = 0;
  let high = xs.length - 1;
  if (x <= xs[low]) return ys[low];
  if (x >= xs[high]) return ys[high];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (xs[middle] <= x) low = middle;
    else high = middle;
  }
  return ys[low] + ((ys[high] - ys[low]) * (x - xs[low])) / (xs[high] - xs[low]);
}

function totalAt(run, name, round) {
  const total = run.totals[name];
  return total ? valueAt(total.round, total.value, round) : 0;
}

// When the run first reached each of some rounds. Rounds that were played again do not count.
function milestones(run) {
  const reached = [{ round: 0, end: 0 }];
  for (const stretch of run.timeline) {
    if (stretch.round > reached.at(-1).round) reached.push(stretch);
  }
  return reached;
}

// Between milestones, and after the last, time passes as the rounds' own seconds say.
function wallClock(run) {
  const reached = milestones(run);
  const busy = reached.map(({ round }) => totalAt(run, "seconds", round));
  const ends = reached.map(({ end }) => end);
  return (round) => {
    const seconds = totalAt(run, "seconds", round);
    return valueAt(busy, ends, seconds) + Math.max(0, seconds - busy.at(-1));
  };
}

function simulatedClock(run) {
  if (run.totals.simulated_seconds) return (round) => totalAt(run, "simulated_seconds", round);
  return run.round_ticks ? (round) => round * run.round_ticks : null;
}

// `scale` gives a run's function from a round to a place on the axis, or null if it has none.
const AXES = {
  round: { label: "Rounds", title: "Round", scale: () => (round) => round },
  wall: { label: "Wall time", title: "Wall time (s)", scale: wallClock },
  simulated: {
    label: "Simulated time",
    title: "Simulated time (s, or ticks in gossip)",
    scale: simulatedClock,
  },
  bytes: {
    label: "Bytes",
    title: "Bytes sent",
    scale: (run) => (round) => totalAt(run, "bytes_sent", round),
  },
};

// With `low` and `high` where it has a spread: over gossip's nodes, or else over a point's rounds.
function figureCurve(run, name, axis) {
  const figure = run.figures[name];
  const scale = AXES[axis].scale(run);
  if (!figure || !scale) return null;
  const low = run.figures[name + "_min"]?.value ?? figure.low;
  const high = run.figures[name + "_max"]?.value ?? figure.high;
  return { x: figure.round.map(scale), y: figure.value, low, high };
}

// How much of `name` is done in a second, over about forty windows of wall time.
function rateCurve(run, name) {
  const clock = wallClock(run);
  const known = run.timeline.length ? milestones(run).map(({ round }) => round) : null;
  const rounds = known ?? run.totals.seconds?.round ?? [];
  const amount = (round) => (name === "round" ? round : totalAt(run, name, round));
  const window = clock(rounds.at(-1)) / 40;
  const curve = { x: [], y: [] };
  let from = 0;
  for (const round of rounds) {
    const seconds = clock(round) - clock(from);
    if (seconds <= 0 || seconds < window * 0.999) continue;
    curve.x.push(clock(round));
    curve.y.push((amount(round) - amount(from)) / seconds);
    from = round;
  }
  return curve.x.length ? curve : null;
}

// The mean and one sample deviation, as far as the longest curve goes. At each place only the
// curves that reach it count.
function overSeeds(curves) {
  if (curves.length === 1) return curves[0];
  const longest = curves.reduce((a, b) => (b.x.at(-1) > a.x.at(-1) ? b : a));
  const band = { x: longest.x, y: [], low: [], high: [] };
  longest.x.forEach((x, i) => {
    const reaching = curves.filter((curve) => i === 0 || curve.x.at(-1) >= x);
    const values = reaching.map((curve) => valueAt(curve.x, curve.y, x));
    const mean = values.reduce((sum, value) => sum + value) / values.length;
    const squares = values.reduce((sum, value) => sum + (value - mean) ** 2, 0);
    const deviation = Math.sqrt(squares / Math.max(1, values.length - 1));
    band.y.push(mean);
    band.low.push(mean - deviation);
    band.high.push(mean + deviation);
  });
  return band;
}

// Places for a graph's nodes: they start on a circle, repel each other, and edges pull.
function layOut(numbers, edges) {
  const count = numbers.length;
  const order = [...numbers].sort((a, b) => a - b);
  const places = numbers.map((number) => {
    const angle = (2 * Math.PI * order.indexOf(number)) / count;
    return { x: Math.cos(angle), y: Math.sin(angle), dx: 0, dy: 0 };
  });
  const spacing = 2 / Math.sqrt(count);
  const push = (a, b, strength) => {
    const [dx, dy] = [a.x - b.x, a.y - b.y];
    const factor = strength(Math.sqrt(dx * dx + dy * dy) + 1e-6);
    a.dx += dx * factor;
    a.dy += dy * factor;
    b.dx -= dx * factor;
    b.dy -= dy * factor;
  };
  const repel = (distance) => (spacing / distance) ** 2;
  const pull = (distance) => -distance / spacing;
  for (let heat = 0.1; heat > 0.001; heat *= 0.96) {
    // A pull to the middle keeps separate parts in view.
    for (const place of places) Object.assign(place, { dx: -place.x / 2, dy: -place.y / 2 });
    for (let a = 0; a < count; a++) for (let b = 0; b < a; b++) push(places[a], places[b], repel);
    for (const [a, b] of edges) push(places[a], places[b], pull);
    for (const place of places) {
      const step = Math.min(1, heat / (Math.hypot(place.dx, place.dy) + 1e-9));
      place.x += place.dx * step;
      place.y += place.dy * step;
    }
  }
  return places;
}
