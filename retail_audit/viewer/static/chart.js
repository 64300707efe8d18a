// An episode's chart: its lines, the position shaded, the trades marked, and a lane for each condition beneath.

const MARGIN = { left: 52, right: 12, top: 8, axis: 22 };
const LANE = { title: 18, height: 30, gap: 6 };

/** Round values between two ends, with the decimals that they need. */
function axisTicks(low, high) {
  const rough = (high - low) / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const values = [];
  for (let at = Math.ceil(low / step); at * step <= high; at++) values.push(at * step);
  return { values, decimals: clamp(-Math.floor(Math.log10(step)), 0, 12) };
}

/** The lines of an episode, and those of one laid over it that are not the same. */
function linesOf(episode, other) {
  const own = episode.plot.lines.map((line, at) => ({ ...line, look: at ? "second" : "first" }));
  const isNew = (line) => !own.some((one) => one.low === line.low && String(one.moves) === String(line.moves));
  const theirs = (other?.plot.lines ?? []).filter(isNew);
  return [...own, ...theirs.map((line) => ({ ...line, look: "other", name: `${line.name}: ${other.row.condition}` }))];
}

/** The stretches of x over which the level stays the same. Unshaded levels belong to a point, and not a stretch. */
function stretchesOf({ moments, plot }) {
  const stretches = [];
  for (const { x, level } of moments.filter((moment) => moment.level != null)) {
    const last = stretches.at(-1);
    if (!plot.shaded) stretches.push({ from: x - 0.4, to: x + 0.4, level });
    else if (last?.level === level && last.to === x) last.to = x + plot.span;
    else stretches.push({ from: x, to: x + plot.span, level });
  }
  return stretches;
}

/** Draws the chart at a width, and gives its element and a way to move its cursor. `pick` is told of a decision. */
function chartOf(episode, other, width, pick) {
  const lines = linesOf(episode, other);
  const lanes = [episode, other].filter((one) => one?.plot.lane);
  const bottom = MARGIN.top + clamp(width * 0.26, 150, 230);
  const laneTop = (at) => bottom + MARGIN.axis + LANE.title + at * (LANE.title + LANE.height + LANE.gap);
  const height = laneTop(lanes.length) - LANE.title;
  const right = width - MARGIN.right;

  const slack = episode.plot.shaded ? 0 : 0.5;
  const last = Math.max(...lines.map((line) => line.values.length - 1)) + slack || 1;
  const [least, most] = extent([...lines.flatMap((line) => line.values), ...episode.plot.trades.map(([, y]) => y)]);
  const pad = (most - least) * (other ? 0.2 : 0.11) || Math.abs(most) * 0.01 || 1;
  const xOf = (x) => MARGIN.left + ((x + slack) / (last + slack)) * (right - MARGIN.left);
  const yOf = (y) => bottom - ((y - least + pad) / (most - least + 2 * pad)) * (bottom - MARGIN.top);
  const frame = { xOf, yOf, bottom, right };

  const future = svg("rect", { class: "future", y: MARGIN.top, height: bottom - MARGIN.top });
  const cursor = svg("line", { class: "cursor", y1: MARGIN.top, y2: lanes.length ? height - LANE.gap : bottom });
  const dot = svg("circle", { class: "dot", r: 4.5 });
  const pointer = svg("line", { class: "pointer", y1: MARGIN.top, y2: bottom, visibility: "hidden" });
  const hint = svg("text", { class: "hint", y: MARGIN.top + 14 });
  const pathOf = (values) => `M${values.map((y, x) => `${xOf(x).toFixed(1)},${yOf(y).toFixed(1)}`).join("L")}`;
  const element = svg(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": `${lines[0].name}, for ${episode.title}`,
    },
    shadingOf(episode, frame),
    axesOf(episode.plot, axisTicks(least - pad, most + pad), frame),
    lines.toReversed().map((line) => svg("path", { class: `line ${line.look}`, d: pathOf(line.values) })),
    future,
    other && tradesOf(other.plot, frame, 16, "theirs"),
    marksOf(episode, frame),
    lanes.map((one, at) => svg("g", { class: at > 0 && "theirs" }, laneOf(one, laneTop(at), frame, other))),
    [pointer, cursor, dot, hint],
  );

  const stepAt = (event) => {
    const box = element.getBoundingClientRect();
    const gaps = episode.moments.map(({ x }) => Math.abs(xOf(x) - ((event.clientX - box.left) * width) / box.width));
    return gaps.indexOf(extent(gaps)[0]);
  };
  const onpointermove = (event) => {
    const { x, title, action, outcome } = episode.moments[stepAt(event)];
    const isLeft = xOf(x) < width / 2;
    fill(pointer, { x1: xOf(x), x2: xOf(x), visibility: "visible" }, []);
    fill(hint, { x: xOf(x) + (isLeft ? 8 : -8), "text-anchor": isLeft ? "start" : "end" }, []);
    hint.textContent = [title, action, withMinus(outcome)].filter(Boolean).join(" · ");
    if (event.buttons) pick(stepAt(event));
  };
  const onpointerleave = () => {
    pointer.setAttribute("visibility", "hidden");
    hint.textContent = "";
  };
  if (!episode.sideBySide)
    fill(element, { onclick: (event) => pick(stepAt(event)), onpointermove, onpointerleave }, []);

  function moveTo({ x }) {
    const { values } = lines[0];
    fill(cursor, { x1: xOf(x), x2: xOf(x) }, []);
    fill(dot, { cx: xOf(x), cy: yOf(values[Math.min(x, values.length - 1)]) }, []);
    fill(future, { x: xOf(x), width: Math.max(0, right - xOf(x) + 1) }, []);
  }
  return { element: html("figure", {}, legendOf(episode, other, lines), element), moveTo };
}

function axesOf(plot, { values, decimals }, { xOf, yOf, bottom, right }) {
  const grid = values.map((y) => [
    svg("line", { class: "grid", x1: MARGIN.left, x2: right, y1: yOf(y), y2: yOf(y) }),
    svg("text", { x: MARGIN.left - 8, y: yOf(y) + 4, "text-anchor": "end" }, shown(y, { decimals })),
  ]);
  let taken = 0;
  const labels = plot.ticks.map(([x, label]) => {
    const half = label.length * 3.3;
    if (xOf(x) - half < taken || xOf(x) + half > right + MARGIN.right) return null;
    taken = xOf(x) + half + 12;
    return svg("text", { x: xOf(x), y: bottom + 16, "text-anchor": "middle" }, label);
  });
  return [grid, labels];
}

function shadingOf(episode, { xOf, bottom }) {
  const stretches = episode.plot.shaded ? stretchesOf(episode).filter(({ level }) => level) : [];
  const largest = extent(stretches.map(({ level }) => Math.abs(level)))[1];
  return stretches.map(({ from, to, level }) => {
    const place = { x: xOf(from), width: xOf(to) - xOf(from), y: MARGIN.top, height: bottom - MARGIN.top };
    return svg("rect", {
      class: `shade ${level > 0 ? "long" : "short"}`,
      opacity: Math.abs(level) / largest,
      ...place,
    });
  });
}

/** A triangle for each trade, `gap` pixels below a purchase or above a sale. */
function tradesOf({ trades }, { xOf, yOf }, gap, look = "") {
  const size = trades.length > 60 ? 3 : 5;
  return trades.map(([x, y, sign]) => {
    const d = `M${xOf(x)},${yOf(y) + sign * gap}l${size},${sign * size * 1.7}h${-2 * size}z`;
    return svg("path", { class: `trade ${sign > 0 ? "buy" : "sell"} ${look}`, d });
  });
}

/** The trades, the failed decisions, and the decisions that match the search. */
function marksOf(episode, frame) {
  const { xOf, bottom } = frame;
  const failures = episode.moments
    .filter(({ side }) => side == null)
    .map(({ x }) => svg("path", { class: "failure", d: `M${xOf(x) - 3.5},${MARGIN.top + 4}l7,7m0,-7l-7,7` }));
  const matches = matchesIn(episode.row).map((at) =>
    svg("circle", { class: "match", r: 3.5, cx: xOf(episode.moments[at].x), cy: bottom - 5 }),
  );
  return [tradesOf(episode.plot, frame, 4), failures, matches];
}

/** The position or other level after each decision, with any probability of long as a line. */
function laneOf(episode, top, { xOf, right }, isNamed) {
  const stretches = stretchesOf(episode);
  const chances = episode.moments.filter(({ probability }) => probability != null);
  const [low, most] = extent([0, ...stretches.map(({ level }) => level), ...(chances.length ? [1] : [])]);
  const high = most > low ? most : 1;
  const yOf = (level) => top + ((high - level) / (high - low)) * LANE.height;
  const bars = stretches.map(({ from, to, level }) => {
    const place = { x: xOf(from), width: xOf(to) - xOf(from), y: Math.min(yOf(0), yOf(level)) };
    return svg("rect", {
      class: `level ${level < 0 ? "short" : "long"}`,
      height: Math.abs(yOf(level) - yOf(0)),
      ...place,
    });
  });
  const points = chances.map(({ x, probability }) => `${xOf(x + episode.plot.span / 2)},${yOf(probability)}`);
  const name = episode.plot.lane + (chances.length ? ", and P(long) as a line" : "");
  const label = (level) => (episode.plot.shaded ? shown(100 * level, { suffix: "%" }) : shown(level));
  return [
    svg("text", { x: MARGIN.left, y: top - 5 }, isNamed ? `${episode.row.condition} · ${name}` : name),
    [high, low].map((level, at) =>
      svg("text", { x: MARGIN.left - 8, y: yOf(level) + (at ? 0 : 8), "text-anchor": "end" }, label(level)),
    ),
    svg("rect", { class: "lane", x: MARGIN.left, y: top, width: right - MARGIN.left, height: LANE.height }),
    bars,
    points.length > 0 && svg("path", { class: "chance", d: `M${points.join("L")}` }),
  ];
}

function legendOf({ plot, moments, row }, other, lines) {
  const keys = [
    ...lines.map((line) => [line.look, line.name]),
    plot.shaded && moments.some(({ level }) => level > 0) && ["long", "Long"],
    plot.shaded && moments.some(({ level }) => level < 0) && ["short", "Short"],
    plot.trades.some(([, , sign]) => sign > 0) && ["buy", "Bought"],
    plot.trades.some(([, , sign]) => sign < 0) && ["sell", "Sold"],
    other?.plot.trades.length > 0 && ["buy theirs", `Trades of ${other.row.condition}`],
    moments.some(({ side }) => side == null) && ["failure", "Failed"],
    matchesIn(row).length > 0 && ["match", "Matches the search"],
  ];
  return html(
    "figcaption",
    {},
    keys.filter(Boolean).map(([look, name]) => html("span", { class: `key ${look}` }, name)),
  );
}
