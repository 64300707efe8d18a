// Starts the page, draws whatever the address names, and handles the keys.

const SHEETS = ["phrases", "about"];
const isNarrow = matchMedia("(max-width: 899px)");
let lastOpened = null;

async function render() {
  const sheet = SHEETS.find((name) => name === state.list);
  const shelf = shelfInView();
  for (const name of SHEETS) byId(name).hidden = name !== sheet;
  byId("browser").hidden = Boolean(sheet);
  for (const tab of byId("tabs").children) tab.ariaCurrent = tab.dataset.list === (sheet ?? shelf.noun) ? "page" : null;
  if (sheet) return;
  const isBack = document.body.classList.contains("reading") && !state.episode;
  document.body.classList.toggle("reading", Boolean(state.episode)); // A narrow screen shows one pane at a time.
  const isSameList = !drawList(shelf) && list.rows.includes(lastOpened);
  const row = state.episode ? rowInAddress() : isSameList ? lastOpened : list.rows[0];
  const isNew = row !== lastOpened;
  lastOpened = row;
  markRow(row, isNew || isBack);
  if (isNew) byId("episode").scrollTop = 0;
  await drawEpisode(row);
}

function drawHeader() {
  byId("subtitle").textContent = content.subtitle;
  if (!words.texts.length) fill(byId("search"), { disabled: true, placeholder: "No memos or replies to search" }, []);
  const verdict = content.runs === 1 && content.summaries[0]?.verdict;
  const tabs = [
    ...content.shelves.map(({ noun }) => [noun, `${capitalised(noun)}s`]),
    ...(content.phrases.length ? [["phrases", "Phrases"]] : []),
    ["about", verdict ? `Verdict: ${verdict}` : content.summaries.length ? "Score" : "About"],
  ];
  const link = ([name, label]) =>
    html("a", { href: `#${new URLSearchParams({ list: name })}`, "data-list": name }, label);
  refill(byId("tabs"), tabs.map(link));
  if (content.warnings.length) {
    byId("tabs").lastChild.append(html("span", { class: "badge" }, counted(content.warnings.length, "warning")));
  }
  refill(
    byId("notices"),
    content.notices.map((text) => html("p", {}, text)),
  );
}

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  Object.assign(byId("theme"), { textContent: isDark ? "Light" : "Dark", onclick: () => setTheme(!isDark) });
}

function moveInList(by) {
  const row = list.rows[list.rows.indexOf(lastOpened) + by];
  const hadFocus = byId("episodes").contains(document.activeElement);
  if (!row) return;
  if (isNarrow.matches && !state.episode) markRow((lastOpened = row), true);
  else openRow(row);
  if (hadFocus) row.element.focus();
}

function focusList() {
  if (isNarrow.matches) go(CLOSING);
  byId("episodes").querySelector('.row[tabindex="0"]')?.focus();
}

async function enterEpisode() {
  if (lastOpened && (isNarrow.matches || !state.episode)) await openRow(lastOpened, true);
  byId("episode").focus();
}

function focusSearch() {
  focusList();
  byId("search").select();
  byId("search").focus();
}

/** What a key does, given where the focus is. */
function actionFor({ key, target }) {
  if (target === byId("search")) return { Enter: focusList, ArrowDown: focusList }[key];
  if (target.matches("input, select")) return null;
  const actions = { "/": focusSearch, Escape: focusList, j: () => moveInList(1), k: () => moveInList(-1) };
  if (target.matches(".row")) {
    Object.assign(actions, { ArrowDown: actions.j, ArrowUp: actions.k, Enter: enterEpisode });
  }
  if (pane.episode) {
    Object.assign(actions, {
      ArrowLeft: () => goToStep(pane.step - 1),
      ArrowRight: () => goToStep(pane.step + 1),
      n: () => goToMatch(1),
      p: () => goToMatch(-1),
    });
    if (byId("episode").contains(target))
      Object.assign(actions, { Home: () => goToStep(0), End: () => goToStep(Infinity) });
  }
  return actions[key];
}

addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey || byId("browser").hidden) && actionFor(event);
  if (action) {
    event.preventDefault();
    action();
  }
});
byId("search").addEventListener("input", ({ target }) => go({ ...CLOSING, q: target.value }));
byId("filters").addEventListener("submit", (event) => event.preventDefault());
byId("show-filters").addEventListener("click", ({ target }) => {
  byId("filters").hidden = !byId("filters").hidden;
  target.ariaExpanded = String(!byId("filters").hidden);
});
byId("more").addEventListener("click", () => drawMoreRows());
new IntersectionObserver((entries) => entries.at(-1).isIntersecting && drawMoreRows()).observe(byId("more"));
new ResizeObserver(() =>
  requestAnimationFrame(() => {
    if (!pane.episode || [0, pane.width].includes(byId("chart").clientWidth)) return;
    drawChart();
    pane.chart?.moveTo(pane.episode.moments[pane.step]);
  }),
).observe(byId("episode"));

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
setTheme(prefersDark.matches);
drawHeader();
drawPhrases();
drawAbout();
byId("status").remove();
await render();
document.body.dataset.ready = "";
