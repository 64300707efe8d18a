// One decision: what was decided, what followed, and its prompts and replies.

const FOLDS_OVER = 500; // Characters. A longer prompt is shown by its end, until it is asked for.
const FEW_TEXTS = 3; // With more, a table of holdings or orders comes before them.

function actionTag({ action, side }) {
  const look = side == null ? "failed" : ["short", "flat", "long"][side + 1];
  return html("span", { class: `action ${look}` }, action);
}

function factList(facts) {
  const items = facts.map(([name, text]) => {
    const value = name === "Condition" ? html("dd", {}, text) : html("dd", { class: toneOf(text) }, withMinus(text));
    return html("div", {}, html("dt", {}, name), value);
  });
  return html("dl", { class: "facts" }, items);
}

/** A decision as a card. Its prompts' lines that the decision `beside` it lacks are marked. */
function decisionCard(episode, moment, { heading = moment.title, beside = null } = {}) {
  const facts = [
    moment.probability != null && ["P(long)", shown(moment.probability, { decimals: 3 })],
    moment.outcome && ["What followed", moment.outcome],
    ...moment.facts,
  ];
  const [blocks, grid] = [blocksOf(moment, beside), moment.grid && gridTable(episode, moment)];
  const missing = "There was no room for this episode's prompts. The command retail-audit show prints them.";
  return html(
    "section",
    { class: "decision" },
    html(
      "div",
      { class: "heading" },
      html("h3", {}, actionTag(moment), html("span", {}, heading)),
      factList(facts.filter(Boolean)),
    ),
    moment.said.length > FEW_TEXTS ? [grid, blocks] : [blocks, grid],
    episode.lacksPrompts && html("p", { class: "note" }, missing),
  );
}

/** The memo, the calls in order, and whatever was said after them. What the calls hold is not shown twice. */
function blocksOf({ said, parts }, beside) {
  const quoted = new Set(parts.map(([, body]) => said[body]?.text));
  const lacksMemo = parts.every(([label]) => label !== "Memo");
  const firstQuoted = said.findIndex(({ label, text }) => label !== "Memo" && quoted.has(text));
  const apart = said.map(({ label, text }) => {
    const isShown = !quoted.has(text) || (label === "Memo" && lacksMemo);
    return isShown && textBlock(label, label === "Why it failed" ? "failed" : "said", highlighted(text));
  });
  const theirs = beside?.parts.flatMap(([, body]) => (typeof body === "string" ? body.split("\n") : [])) ?? [];
  const calls = parts.map(([label, body]) => {
    if (typeof body === "number") return textBlock(label, "said", highlighted(said[body].text));
    if (!body.webp) return body ? promptBlock(label, body, new Set(theirs)) : html("p", { class: "note" }, label);
    return textBlock(label, "picture", html("img", { src: `data:image/webp;base64,${body.webp}`, alt: label }));
  });
  return apart.toSpliced(firstQuoted < 0 ? apart.length : firstQuoted, 0, calls);
}

function textBlock(label, look, body) {
  return html("div", { class: `block ${look}` }, html("h4", {}, label), html("div", { class: "text" }, body));
}

let promptsUnfolded = false;

/** A prompt. Folded, it shows the lines that are not among `theirs`, or if there are none, its end. */
function promptBlock(label, text, theirs) {
  const isOwn = (line) => theirs.size > 0 && line.trim() !== "" && !theirs.has(line);
  const lines = text.split("\n").map((line) => html("div", { class: isOwn(line) && "differs" }, line || "\n"));
  const differs = text.split("\n").some(isOwn);
  const block = textBlock(label, "told", html("div", {}, lines));
  if (!differs && text.length <= FOLDS_OVER) return block;
  const [look, briefly] = differs ? ["differences", "Show the differences"] : ["folded", "Show the end"];
  const button = html("button", { type: "button" });
  const fold = (isFolded) => {
    block.classList.toggle(look, isFolded);
    Object.assign(button, { textContent: isFolded ? "Show all" : briefly, ariaExpanded: String(!isFolded) });
  };
  button.addEventListener("click", () => {
    promptsUnfolded = block.classList.contains(look);
    fold(!promptsUnfolded);
  });
  fold(!promptsUnfolded);
  block.firstChild.append(button);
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
  const headings = grid.columns.map((name, at) => (grid.rows.some((cells) => cells[at]) ? name : ""));
  return tableOf("holdings", headings, rows);
}
