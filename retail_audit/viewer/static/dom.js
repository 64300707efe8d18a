// Builds elements and formats numbers. Text only ever enters the page as text nodes, never as markup.

const byId = (id) => document.getElementById(id);

/** Sets attributes, or listeners for names such as "onclick", and appends children. False and null are skipped. */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) node.append(child);
  }
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function refill(node, ...children) {
  node.replaceChildren();
  return fill(node, {}, children);
}

const formats = new Map();

/** A number with a true minus sign. `unit` has decimals, and may have `signed` and a `suffix`. */
function shown(value, unit) {
  if (value == null) return "–";
  const { decimals = 0, signed = false, suffix = "" } = unit ?? {};
  const key = `${decimals} ${signed}`;
  if (!formats.has(key)) {
    const digits = { minimumFractionDigits: decimals, maximumFractionDigits: decimals };
    formats.set(key, new Intl.NumberFormat("en-US", { ...digits, signDisplay: signed ? "exceptZero" : "negative" }));
  }
  return formats.get(key).format(value).replace("-", "−") + suffix;
}

const withUnit = (value, unit) => shown(value, unit) + (unit?.name === "bps" ? " bps" : "");
const withMinus = (text) => text.replace(/^-(?=\d)/, "−");
const counted = (number, noun) => `${shown(number)} ${noun}${number === 1 ? "" : "s"}`;
const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/** The least and the greatest of some numbers, however many there are. */
function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  return [low, high];
}

/** The class that colours a figure, from the sign that it is written with. */
function toneOf(text) {
  if (/^\+\d/.test(text)) return "gain";
  return /^[-−]\d/.test(text) ? "loss" : null;
}

/** A table from its headings and its rows of cells. */
function tableOf(className, headings, rows) {
  const head = html(
    "thead",
    {},
    html(
      "tr",
      {},
      headings.map((text) => html("th", { scope: "col" }, text)),
    ),
  );
  return html("div", { class: "sideways" }, html("table", { class: className }, head, html("tbody", {}, rows)));
}
