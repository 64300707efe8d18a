// All that the reader has chosen is kept after the # of the address, so any view has a link of its own.
//   list, condition, episode, step   what is open
//   x                                in place of the step, a decision's place along the chart
//   over                             the condition that is laid over it
//   q, sort                          the search, and a column's key, with "-" before it for descending order
//   is.KEY, min.KEY, max.KEY         the filters on a column

let state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** The address of the present view with some changes. A change to null removes that choice. */
function linkTo(changes) {
  const chosen = Object.entries({ ...state, ...changes }).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(chosen)}`;
}

/** The changes that remove the filters and the order, which belong to one list. */
function withoutFilters() {
  const keys = Object.keys(state).filter((key) => key.includes("."));
  return Object.fromEntries(keys.map((key) => [key, null]));
}

const CLOSING = { condition: null, episode: null, step: null, x: null };

/** The changes that open an episode, at a decision that is counted from 1. */
function openingOf(row, step = null) {
  const fresh = row.shelf === shelfInView() ? {} : { ...withoutFilters(), sort: null };
  const condition = row.shelf.conditions.length > 1 ? row.condition : null;
  return { ...fresh, list: row.shelf.noun, condition, episode: row.name, step, x: null };
}

let unwritten = null;

/** Shows a changed view. Only one that is `remembered` is a stop for the browser's Back button. */
function go(changes, remembered = false) {
  const link = linkTo(changes);
  state = Object.fromEntries(new URLSearchParams(link.slice(1)));
  clearTimeout(unwritten);
  if (remembered) history.pushState(null, "", link);
  // Browsers limit how often the address may change, and a held arrow key would pass that limit.
  else unwritten = setTimeout(() => history.replaceState(null, "", link), 120);
  return render();
}

addEventListener("hashchange", () => {
  clearTimeout(unwritten);
  state = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  render();
});

function shelfInView() {
  return content.shelves.find((shelf) => shelf.noun === state.list) ?? content.shelves[0];
}

/** The episode that the address names, if this page holds it. */
function rowInAddress() {
  const fits = (row) => row.name === state.episode && (!state.condition || row.condition === state.condition);
  return shelfInView().rows.find(fits);
}
