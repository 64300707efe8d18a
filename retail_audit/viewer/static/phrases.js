// The two sheets beside the lists: the phrases against outcomes, and what is known of the runs as wholes.

const FINE_BPS = { decimals: 2, signed: true };
const FINDINGS = { worse: "Worse timing", better: "Better timing", undetected: "Undetected", untested: "Not tested" };

const SCORED_ALONE = "Each run is scored alone. To test their differences, use compare, or see the study's report.";
const NOT_SCORED = "This page holds too many runs for verdicts or phrases. See the study's report, or view fewer runs.";

function drawPhrases() {
  const sections = content.phrases.map((found) => {
    const gaps = found.rows.flatMap(({ timing_gap }) => [timing_gap.low, timing_gap.high]);
    const reach = extent(gaps.map((end) => Math.abs(end ?? 0)))[1] || 1;
    const headings = ["Phrase", "Said", "Long", "Gap in long", "Ex-ante", "Gap in timing", "", "Adjusted p", "Finding"];
    const caveats = found.warnings.filter((text) => !content.warnings.some((known) => known.endsWith(text)));
    return [
      html("h2", {}, content.runs > 1 ? `Phrases of ${found.condition}` : "Reasons against outcomes"),
      found.summary.map((sentence) => html("p", {}, sentence)),
      caveats.map((text) => html("p", { class: "warning" }, text)),
      tableOf(
        "phrases",
        headings,
        found.rows.map((row) => phraseRow(found, row, reach)),
      ),
      html(
        "p",
        { class: "note" },
        `From all ${counted(found.memos, "memo")} of the run. Under each figure is its 95% interval.`,
      ),
    ];
  });
  refill(
    byId("phrases"),
    sections,
    content.phrases[0]?.notes.map((note) => html("p", { class: "note" }, note)),
  );
}

function phraseRow(found, row, reach) {
  const percent = (share) => shown(share == null ? null : 100 * share, { decimals: 1, suffix: "%" });
  const withInterval = ({ estimate, low, high, reason }, unit, scale = 1) => {
    const text = (value) => shown(value == null ? null : value * scale, unit);
    return html(
      "td",
      { title: reason },
      text(estimate),
      low != null && html("small", {}, `${text(low)} to ${text(high)}`),
    );
  };
  const shelf = content.shelves.find(({ conditions }) => conditions.includes(found.condition)) ?? content.shelves[0];
  const only = shelf.conditions.length > 1 ? { "is.condition": found.condition } : {};
  const href = `#${new URLSearchParams({ list: shelf.noun, q: `"${row.phrase.replace(/["“”]/g, " ")}"`, ...only })}`;
  const p = row.timing_gap_adjusted_p;
  return html(
    "tr",
    { class: row.finding },
    html("td", {}, html("a", { href }, row.phrase)),
    [row.share, row.long_when_said].map((share) => html("td", {}, percent(share))),
    withInterval(row.long_gap, { decimals: 1, signed: true }, 100),
    withInterval(row.ex_ante, FINE_BPS),
    withInterval(row.timing_gap, FINE_BPS),
    html("td", {}, intervalPicture(row.timing_gap, reach)),
    html("td", {}, p != null && p < 0.001 ? "<0.001" : shown(p, { decimals: 3 })),
    html("td", {}, FINDINGS[row.finding]),
  );
}

function intervalPicture({ estimate, low, high }, reach) {
  const xOf = (value) => 75 + (70 * value) / reach;
  const drawn = low != null && [
    svg("line", { class: "interval", x1: xOf(low), x2: xOf(high), y1: 17, y2: 17 }),
    svg("circle", { cx: xOf(estimate), cy: 17, r: 3.5 }),
  ];
  return svg(
    "svg",
    { width: 150, height: 34, "aria-hidden": "true" },
    svg("line", { x1: 75, x2: 75, y1: 0, y2: 34 }),
    drawn,
  );
}

function drawAbout() {
  refill(
    byId("verdicts"),
    content.summaries.map(({ name, verdict, sentences }) => [
      html("h2", {}, content.runs > 1 ? `The score of ${name}` : "The score", verdict && `: ${verdict}`),
      sentences.map((sentence) => html("p", {}, sentence)),
    ]),
    content.runs > 1 && html("p", {}, content.summaries.length ? SCORED_ALONE : NOT_SCORED),
    content.warnings.map((text) => html("p", { class: "warning" }, text)),
    html("p", { class: "note" }, "A single episode shows what a policy does, and proves nothing by itself."),
  );
  const lists = content.shelves.map(({ noun, columns }) => {
    const terms = columns
      .filter(({ help }) => help)
      .map(({ label, help }) => [html("dt", {}, label), html("dd", {}, help)]);
    return [
      content.shelves.length > 1 && html("h3", {}, `${capitalised(noun)}s`),
      html("dl", { class: "terms" }, terms),
    ];
  });
  refill(byId("columns"), lists);
}
