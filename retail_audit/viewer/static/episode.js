// The open episode: its figures, its chart, the chosen decision, and a line for every decision.

const pane = { wanted: null, episode: null, other: null, step: 0, chart: null, width: 0 };

/** Opens an episode, with any condition that the address lays over it. */
async function drawEpisode(row) {
  const twin = row && twinsOf(row).find((other) => other.condition === state.over);
  const wanted = JSON.stringify([row?.number, twin?.number, state.q, row ? null : state.episode]);
  if (wanted !== pane.wanted) {
    Object.assign(pane, { wanted, episode: null });
    const [episode, other] = await Promise.all([row, twin].map((one) => one && readEpisode(one)));
    if (wanted !== pane.wanted) return; // Another was chosen in the meantime.
    Object.assign(pane, { episode, other });
    if (episode) layOutEpisode(episode);
    else layOutNothing();
  }
  if (pane.episode) drawDecision();
}

function backLink() {
  const onclick = () => go(CLOSING, true);
  return html("button", { class: "back", type: "button", onclick }, "‹ All episodes");
}

function layOutNothing() {
  const why = state.episode ? "This page does not hold the episode that the link names." : "No episode matches.";
  refill(byId("episode"), backLink(), html("p", { class: "empty" }, why));
}

function layOutEpisode(episode) {
  const hadFocus = byId("episode").contains(document.activeElement) && document.activeElement.id;
  refill(
    byId("episode"),
    backLink(),
    html("div", { class: "heading" }, html("h2", {}, episode.title), overlayChooser(episode)),
    [episode, pane.other].map((one) => one && figuresOf(one.row)),
    episode.notes.map((note) => html("p", { class: "note" }, note)),
    html("div", { id: "chart" }),
    !episode.sideBySide && stepper(episode),
    html("div", { id: "cards" }),
    !episode.sideBySide && timeline(episode),
  );
  if (hadFocus) byId(hadFocus)?.focus();
  drawChart();
}

/** A row's condition and its figures. Columns without `help` only name the episode, as its title does. */
function figuresOf({ shelf, cells, condition }) {
  const figures = shelf.columns.flatMap(({ label, unit, help }, at) =>
    help && cells[at] != null ? [[label, withUnit(cells[at], unit)]] : [],
  );
  return factList([...figures, ...(shelf.conditions.length > 1 ? [["Condition", condition]] : [])]);
}

function drawChart() {
  const { episode, other } = pane;
  pane.width = byId("chart").clientWidth;
  pane.chart = episode.plot && chartOf(episode, other?.plot && other, Math.max(pane.width, 260), goToStep);
  refill(byId("chart"), pane.chart?.element);
}

function overlayChooser({ row }) {
  const twins = twinsOf(row);
  if (!twins.length) return null;
  const options = twins.map(({ condition }) =>
    html("option", { value: condition, selected: condition === state.over }, condition),
  );
  const onchange = (event) => go({ ...openingOf(row, state.step), over: event.target.value });
  const chooser = html("select", { id: "over", onchange }, html("option", { value: "" }, "Nothing"), options);
  return html("label", { class: "overlay" }, "Lay over it", chooser);
}

function stepper(episode) {
  const button = (id, label, text, onclick) =>
    html("button", { id, type: "button", "aria-label": label, onclick }, text);
  const copy = async ({ target }) => {
    await goToStep(pane.step);
    const link = location.href.split("#")[0] + linkTo({});
    await navigator.clipboard?.writeText(link).then(
      () => (target.textContent = "Copied"),
      () => (target.textContent = "Copy it from the address bar"),
    );
  };
  return html(
    "div",
    { class: "stepper" },
    button("before", "The decision before", "←", () => goToStep(pane.step - 1)),
    button("after", "The decision after", "→", () => goToStep(pane.step + 1)),
    html("span", { id: "place", role: "status" }),
    matchesIn(episode.row).length > 0 && button("next-match", null, "Next match", () => goToMatch(1)),
    button("copy", null, "Copy link", copy),
  );
}

/** A line for each decision, with its memo. */
function timeline(episode) {
  const { step } = episode.row.shelf;
  const filled = ["outcome", "said"].map((name) => episode.moments.some((moment) => moment[name].length));
  const lineFor = (moment, at) => {
    const href = linkTo(openingOf(episode.row, at + 1));
    return html(
      "tr",
      { onclick: () => goToStep(at).then(() => byId("chart").scrollIntoView({ block: "nearest" })) },
      html("td", {}, html("a", { href, tabindex: -1, onclick: (event) => event.preventDefault() }, moment.title)),
      html("td", {}, actionTag(moment)),
      html("td", { class: toneOf(moment.outcome) }, withMinus(moment.outcome)),
      html("td", {}, highlighted(moment.said[0]?.text.slice(0, 400) ?? "")),
    );
  };
  const headings = ["When", "Action", ...["What followed", "Memo"].map((name, at) => (filled[at] ? name : ""))];
  return html(
    "details",
    { id: "timeline", open: byId("timeline")?.open ?? true },
    html("summary", {}, `Every ${step.toLowerCase()}`),
    tableOf("timeline", headings, episode.moments.map(lineFor)),
  );
}

/** The decision that the address names, by its number or by its place along the chart. */
function stepInAddress({ moments, row }) {
  if (state.x)
    return Math.max(
      0,
      moments.findIndex(({ x }) => x === Number(state.x)),
    );
  return clamp(
    Math.trunc(Number(state.step)) - 1 || (state.step ? 0 : (matchesIn(row)[0] ?? 0)),
    0,
    moments.length - 1,
  );
}

function drawDecision() {
  const { episode, other } = pane;
  const { moments, row } = episode;
  const moment = moments[(pane.step = stepInAddress(episode))];
  pane.chart?.moveTo(moment);
  let cards;
  if (episode.sideBySide) {
    cards = [episode, other].filter(Boolean).flatMap((one) =>
      one.moments.map((arm, at) => {
        const heading = other ? `${one.row.condition} · ${arm.title}` : arm.title;
        return decisionCard(one, arm, { heading, beside: one.plot ? null : one.moments[1 - at] });
      }),
    );
    cards[pane.step].ariaCurrent = state.step ? "true" : null;
  } else {
    const standing = other?.moments.filter(({ x }) => x <= moment.x && moment.x < x + other.plot.span) ?? [];
    const theirs = standing.find(({ title }) => title === moment.title) ?? standing[0];
    const named = (one, own) => (other ? `${one.row.condition} · ${own.title}` : own.title);
    cards = [decisionCard(episode, moment, { heading: named(episode, moment), beside: theirs })];
    if (theirs) cards.push(decisionCard(other, theirs, { heading: named(other, theirs), beside: moment }));
    else if (other) cards.push(html("p", { class: "empty" }, `${other.row.condition} has no decision here.`));
    byId("place").textContent = `${row.shelf.step} ${shown(pane.step + 1)} of ${shown(moments.length)}`;
    if (Number(state.step) > moments.length)
      cards.unshift(html("p", { class: "empty" }, "This page lacks the decision that the link names. Here is the last."));
    byId("before").ariaDisabled = String(pane.step === 0);
    byId("after").ariaDisabled = String(pane.step === moments.length - 1);
    byId("copy").textContent = "Copy link";
    byId("timeline").querySelector("[aria-current]")?.removeAttribute("aria-current");
    byId("timeline").querySelector("tbody").rows[pane.step].ariaCurrent = "true";
  }
  refill(byId("cards"), cards).classList.toggle("several", cards.length > 1);
}

function goToStep(step) {
  return go(openingOf(pane.episode.row, clamp(step, 0, pane.episode.moments.length - 1) + 1));
}

/** Goes to the next match in a direction, and on to the next episode after this one's last. */
function goToMatch(direction) {
  const inOrder = (row) => (direction > 0 ? matchesIn(row) : matchesIn(row).toReversed());
  const step = inOrder(pane.episode.row).find((at) => (at - pane.step) * direction > 0);
  const row = list.rows[list.rows.indexOf(pane.episode.row) + direction];
  if (step != null) goToStep(step);
  else if (row && search().steps) go(openingOf(row, inOrder(row)[0] + 1));
}
