// One decision: what was decided, what followed, and its prompts and replies.

const FOLDS_OVER = 700; // Characters. A longer prompt is shown by its end, until it is asked for.

function actionTag({ action, side }) {
  const look = side == null ? "failed" : ["short", "flat", "long"][side + 1];
  return html("span", { class: `action ${look}` }, action);
}

function factList(facts) {
  const items = facts.map(([name, text]) =>
    html("div", {}, html("dt", {}, name), html("dd", { class: toneOf(text) }, withMinus(text))),
  );
  return html("dl", { class: "facts" }, items);
}

/** A decision as a card. Its prompts' lines that the decision `beside` it lacks are marked. */
function decisionCard(episode, moment, { heading = moment.title, beside = null } = {}) {
  const facts = [
    moment.probability != null && ["P(long)", shown(moment.probability, { decimals: 3 })],
    moment.outcome && ["What followed", moment.outcome],
    ...moment.facts,
  ];
  const missing = "There was no room for this episode's prompts. The command retail-audit show prints them.";
  return html(
    "section",
    { class: "decision" },
    html("h3", {}, actionTag(moment), html("span", {}, heading)),
    factList(facts.filter(Boolean)),
    blocksOf(moment, beside),
    moment.grid && gridTable(episode, moment),
    episode.lacksPrompts && html("p", { class: "note" }, missing),
  );
}

/** The memo first, and then the calls in order. What the calls already hold is not shown twice. */
function blocksOf({ said, parts }, beside) {
  const quoted = new Set(parts.map(([, body]) => said[body]?.text));
  const labels = new Set(parts.map(([label]) => label));
  const apart = said.filter(({ label, text }) => !quoted.has(text) || (label === "Memo" && !labels.has(label)));
  const theirs = beside?.parts.flatMap(([, body]) => (typeof body === "string" ? body.split("\n") : [])) ?? [];
  return [
    apart.map(({ label, text }) => textBlock(label, label === "Why it failed" ? "failed" : "said", highlighted(text))),
    parts.map(([label, body]) => {
      if (typeof body === "number") return textBlock(label, "said", highlighted(said[body].text));
      if (body.png) return textBlock(label, "picture", html("img", { src: `data:image/png;base64,${body.png}`, alt: label }));
      return body ? promptBlock(label, body, new Set(theirs)) : html("p", { class: "note" }, label);
    }),
  ];
}

function textBlock(label, look, body) {
  return html("div", { class: `block ${look}` }, html("h4", {}, label), html("div", { class: "text" }, body));
}

let promptsUnfolded = false;

function promptBlock(label, text, theirs) {
  const isOwn = (line) => theirs.size && line.trim() && !theirs.has(line);
  const lines = text.split("\n").map((line) => html("div", { class: isOwn(line) ? "differs" : null }, line || "\n"));
  const block = textBlock(label, "told", html("div", {}, lines));
  if (text.length > FOLDS_OVER && !theirs.size) {
    const button = html("button", { type: "button" });
    const fold = (isFolded) => {
      block.classList.toggle("folded", isFolded);
      Object.assign(button, { textContent: isFolded ? "Show all" : "Show the end", ariaExpanded: String(!isFolded) });
    };
    button.addEventListener("click", () => fold(!(promptsUnfolded = block.classList.contains("folded"))));
    fold(!promptsUnfolded);
    block.firstChild.append(button);
  }
  return block;
}

/** Holdings or orders. A row's first cell leads to the same moment in that symbol's or trader's own episode. */
function gridTable(episode, { grid, x }) {
  const own = content.shelves.flatMap(({ rows }) => rows.filter((row) => row.condition === episode.row.condition));
  const named = new Map(own.map((row) => [row.name, row]));
  const rows = grid.rows.map((cells, at) => {
    const target = named.get(grid.links[at]?.join("/"));
    const first = target ? html("a", { href: linkTo({ ...openingOf(target), x }) }, cells[0]) : cells[0];
    const others = cells.slice(1).map((text) => html("td", { class: toneOf(text) }, withMinus(text)));
    return html("tr", {}, html("td", {}, first), others);
  });
  return tableOf("holdings", grid.columns, rows);
}
