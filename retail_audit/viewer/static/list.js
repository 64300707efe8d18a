// The list of episodes, with its filters and its order.

const ROWS_AT_ONCE = 50;
const BINS = 31;
const collator = new Intl.Collator("en", { numeric: true });
const list = { shelf: null, choices: null, rows: [], drawn: 0, reach: 1 };

/** The rows that pass the filters and the search, in the chosen order. */
function chosenRows(shelf) {
  let rows = search().steps ? shelf.rows.filter((row) => matchesIn(row).length) : [...shelf.rows];
  shelf.columns.forEach(({ key, kind }, at) => {
    const read = kind === "number" ? Number : String;
    const [only, least, most] = ["is", "min", "max"].map((bound) => state[`${bound}.${key}`]);
    if (only) rows = rows.filter((row) => row.cells[at] === only);
    if (least) rows = rows.filter((row) => row.cells[at] != null && row.cells[at] >= read(least));
    if (most) rows = rows.filter((row) => row.cells[at] != null && row.cells[at] <= read(most));
  });
  const { at, sign } = orderOf(shelf);
  if (at < 0) return rows;
  const compare = shelf.columns[at].kind === "number" ? (one, other) => one - other : collator.compare;
  return rows.sort(({ cells: { [at]: one } }, { cells: { [at]: other } }) =>
    one == null || other == null ? (one == null) - (other == null) : sign * compare(one, other),
  );
}

function orderOf(shelf) {
  const sort = state.sort ?? "";
  return { at: shelf.columns.findIndex(({ key }) => key === sort.replace(/^-/, "")), sign: sort[0] === "-" ? -1 : 1 };
}

/** Draws the list if its search, filters or order have changed, and says whether they had. */
function drawList(shelf) {
  const filters = Object.keys(withoutFilters());
  const choices = JSON.stringify([shelf.noun, state.q, state.sort, filters.map((key) => [key, state[key]])]);
  if (choices === list.choices) return false;
  if (shelf !== list.shelf) drawControls(shelf);
  Object.assign(list, { shelf, choices, rows: chosenRows(shelf), drawn: 0 });
  for (const input of [...byId("filters").elements, byId("search")]) {
    const value = state[input.name || "q"] ?? "";
    if (input.tagName !== "BUTTON" && input.value !== value) input.value = value;
  }
  byId("show-filters").textContent = filters.length ? `Filters (${filters.length})` : "Filters";
  const { at, sign } = orderOf(shelf);
  [...byId("episodes").tHead.rows[0].cells].forEach((cell, place) => {
    cell.ariaSort = place === at ? (sign > 0 ? "ascending" : "descending") : null;
  });
  drawTally(shelf);
  byId("episodes").tBodies[0].replaceChildren();
  byId("scroller").scrollTop = 0;
  drawMoreRows();
  return true;
}

function drawControls(shelf) {
  byId("browser").classList.toggle("wide-list", shelf.columns.length > 7 || shelf.conditions.length > 1);
  const headings = shelf.columns.map(({ key, label, kind, help, unit }) => {
    const onclick = () => go({ sort: state.sort === key ? `-${key}` : key });
    const note = unit?.name === "bps" && html("small", {}, " bps");
    return html(
      "th",
      { scope: "col", class: kind },
      html("button", { type: "button", title: help, onclick }, label, note),
    );
  });
  refill(byId("episodes").tHead, html("tr", {}, headings));
  const clear = html("button", { type: "button", onclick: () => go(withoutFilters()) }, "Clear the filters");
  refill(
    byId("filters"),
    shelf.columns.map((column, at) => filterFor(shelf, column, at)),
    clear,
  );
  list.reach = extent(shelf.rows.map((row) => Math.abs(row.cells[shelf.resultAt] ?? 0)))[1] || 1;
}

function filterFor(shelf, { key, label, kind }, at) {
  const oninput = (event) => go({ [event.target.name]: event.target.value });
  if (kind === "choice") {
    const values = [...new Set(shelf.rows.map((row) => row.cells[at]))].sort(collator.compare);
    const options = [html("option", { value: "" }, "All"), values.map((value) => html("option", { value }, value))];
    return html(
      "div",
      { class: "filter" },
      html("span", {}, label),
      html("select", { name: `is.${key}`, "aria-label": label, oninput }, options),
    );
  }
  const bound = (name, words) => {
    const attributes = { name: `${name}.${key}`, placeholder: words, "aria-label": `${label}, ${words}`, oninput };
    return html("input", { type: kind, step: kind === "number" && "any", ...attributes });
  };
  return html(
    "div",
    { class: `filter ${kind}` },
    html("span", {}, label),
    bound("min", "at least"),
    bound("max", "at most"),
  );
}

/** How many are listed, and how their results are spread beside those of all. */
function drawTally(shelf) {
  const column = shelf.columns[shelf.resultAt];
  const [all, listed] = [shelf.rows, list.rows].map((rows) =>
    rows.map((row) => row.cells[shelf.resultAt]).filter((value) => value != null),
  );
  const lead = list.rows.length < shelf.rows.length ? `${shown(list.rows.length)} of ` : "";
  const facts = [];
  if (search().steps) {
    const matches = list.rows.reduce((sum, row) => sum + matchesIn(row).length, 0);
    facts.push(counted(matches, `matching ${shelf.step.toLowerCase()}`));
  } else if (listed.length > 1 && isFairToAverage(shelf)) {
    const mean = listed.reduce((sum, value) => sum + value) / listed.length;
    facts.push(`mean ${column.label.toLowerCase()} ${withUnit(mean, column.unit)}`);
  }
  refill(
    byId("count"),
    html("b", {}, lead + counted(shelf.rows.length, shelf.noun)),
    facts.map((fact) => ` · ${fact}`),
  );

  const binned = (values) => {
    const counts = Array(BINS).fill(0);
    for (const value of values) counts[Math.round(((value / list.reach + 1) * (BINS - 1)) / 2)]++;
    return counts;
  };
  const tallest = Math.max(...binned(all));
  const bars = (values, classOf) =>
    binned(values).map((number, bin) => {
      const height = number && Math.max(1, (26 * number) / tallest);
      return svg("rect", { x: 5 * bin, y: 26 - height, width: 4, height, class: classOf(bin - (BINS - 1) / 2) });
    });
  const title = svg(
    "title",
    {},
    `${column.label}, from ${shown(-list.reach, column.unit)} to ${shown(list.reach, column.unit)}`,
  );
  const tone = (offset) => ["loss", "even", "gain"][Math.sign(offset) + 1];
  const picture = svg(
    "svg",
    { width: 5 * BINS, height: 26, role: "img" },
    title,
    bars(all, () => "all"),
    bars(listed, tone),
  );
  refill(byId("spread"), all.length >= 10 && picture);
}

/** A sample leans to its extremes, and a choice of episodes by their figures or their words has hindsight. */
function isFairToAverage(shelf) {
  const isFiltered = ({ key, kind }) => kind === "number" && (state[`min.${key}`] || state[`max.${key}`]);
  const isOneCondition = list.rows.every((row) => row.condition === list.rows[0].condition);
  return isOneCondition && shelf.rows.length === shelf.total && !shelf.columns.some(isFiltered);
}

function drawMoreRows(atLeast = 0) {
  const end = Math.min(list.rows.length, Math.max(atLeast, list.drawn + ROWS_AT_ONCE));
  fill(byId("episodes").tBodies[0], {}, list.rows.slice(list.drawn, end).map(rowFor));
  list.drawn = end;
  byId("more").hidden = end === list.rows.length;
}

function rowFor(row) {
  const [first] = matchesIn(row);
  const cells = list.shelf.columns.map((column, at) => {
    const value = row.cells[at];
    const text = column.kind === "number" ? shown(value, column.unit) : value;
    const label = at ? text : html("a", { href: linkTo(openingOf(row)), tabindex: -1 }, text);
    const cell = html("td", { class: column.kind, title: column.kind === "choice" && value }, label);
    if (at === list.shelf.resultAt && toneOf(text)) {
      cell.classList.add("result", toneOf(text));
      cell.style.setProperty("--share", Math.abs(value) / list.reach);
    }
    if (column.key === "failures") cell.classList.add(value ? "failed" : "quiet");
    return cell;
  });
  const quote =
    first != null && html("tr", { class: "quote" }, html("td", { colspan: cells.length }, quoteFrom(row, first)));
  row.element = html("tr", { class: "row", tabindex: -1 }, cells);
  for (const line of [row.element, quote].filter(Boolean)) {
    line.addEventListener("click", (event) => {
      if (event.metaKey || event.ctrlKey) return;
      event.preventDefault();
      openRow(row, true);
    });
  }
  return [row.element, quote];
}

/** The words around the first match in one decision. */
function quoteFrom(row, step) {
  const texts = words.said[row.number][step].map((number) => words.texts[number]);
  const text = texts.find((one) => search().pattern.test(one)) ?? "";
  const at = text.search(search().pattern);
  const start = at > 30 ? at - 30 + text.slice(at - 30, at).indexOf(" ") + 1 : 0;
  return [start ? "…" : "", highlighted(text.slice(start, start + 160))];
}

/** Opens an episode, at its first match if there is a search. */
function openRow(row, remembered = false) {
  const [first] = matchesIn(row);
  return go(openingOf(row, first == null ? null : first + 1), remembered);
}

/** Marks the open episode's row, which is also the list's one stop for the Tab key. */
function markRow(row, isNew) {
  const place = list.rows.indexOf(row);
  if (place >= list.drawn && isNew) drawMoreRows(place + 1);
  for (const line of byId("episodes").querySelectorAll('.row[tabindex="0"]')) {
    Object.assign(line, { tabIndex: -1, ariaCurrent: null });
  }
  const isDrawn = place >= 0 && place < list.drawn;
  const stop = isDrawn ? row.element : list.rows[0]?.element;
  if (stop) Object.assign(stop, { tabIndex: 0, ariaCurrent: isDrawn ? "true" : null });
  if (isDrawn && isNew) stop.scrollIntoView({ block: "nearest" });
}
