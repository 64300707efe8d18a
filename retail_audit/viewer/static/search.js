// The search over memos and replies. A text matches if it holds every word, and every "quoted phrase" as whole words.

// Words are told apart as in audit/phrases/memos.py, so that a phrase leads to the decisions that it was counted in.
const UNSPACED = "\\u3040-\\u30ff\\u3400-\\u9fff\\u0e00-\\u0eff\\u1000-\\u109f\\u1780-\\u17ff\\uac00-\\ud7af";
const SIGNS = "<>=≤≥%\\u2190-\\u21ff\\u25a0-\\u27bf\\u2b00-\\u2bff\\u{1f300}-\\u{1faff}";
const STOPS = ".,;:!?()\\n|。、।،؛؟，；：！？（）";
const LETTER = `(?:(?![${UNSPACED}\\ufe0f])[\\p{L}\\p{M}\\p{N}])`;
const SIGN = `(?<!${LETTER}|%)[+\\-−](?=\\$?\\.?\\d)`;
const BETWEEN_WORDS = `(?:\\ufe0f|(?!${SIGN})[^\\p{L}\\p{M}\\p{N}${SIGNS}${STOPS}])*`;
const TOKEN = new RegExp(
  `(?<number>\\d+(?:[.,]\\d+)*)|(?<word>${LETTER}+(?:'${LETTER}+)*)|(?<sign>${SIGN})|(?<stop>[${STOPS}])|[${UNSPACED}${SIGNS}]`,
  "gu",
);
const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replaceAll("'", "['’]");

/** Looking behind only once a word is found is several times as fast as doing so at every place. */
function patternOf({ 0: token, groups: { number, word, sign, stop } }) {
  const text = literal(token);
  if (number) return `${text}(?<!(?:${LETTER}|\\d[.,])${text})(?![.,]?\\d)`;
  if (word) return `${text}(?<!(?![0-9])${LETTER}${text})(?!['’]?${LETTER})`;
  if (sign) return `(?=${SIGN})${token === "+" ? "\\+" : "[\\-−]"}`;
  return stop ? `[${STOPS}]` : text;
}

function phraseTerm(phrase) {
  const tokens = [...phrase.matchAll(TOKEN)];
  const isWord = ({ groups }) => !groups.stop;
  const inner = tokens.slice(tokens.findIndex(isWord), tokens.findLastIndex(isWord) + 1);
  const parts = inner.filter(({ groups }) => !groups.stop && !groups.sign).map(([token]) => token);
  return parts.length ? { parts, whole: new RegExp(inner.map(patternOf).join(BETWEEN_WORDS), "u") } : null;
}

/** Each term has text that must be there, which is quick to check, and a pattern to mark it by. */
function termsOf(query) {
  const terms = [];
  const plain = searchable(query).replace(/[“”]/g, '"');
  for (const [, phrase, word] of plain.matchAll(/"([^"]*)"?|([^\s"]+)/g)) {
    const plainly = word ?? phrase.trim();
    if (plainly) terms.push((phrase && phraseTerm(phrase)) || { parts: [plainly], source: literal(plainly) });
  }
  return terms;
}

let lastSearch = { query: "", terms: [] };

/** The search in the address. `steps` has the decisions that match in each episode, and is missing with no search. */
function search() {
  const query = state.q ?? "";
  if (query === lastSearch.query) return lastSearch;
  const terms = termsOf(query);
  lastSearch = { query, terms };
  if (terms.length) {
    const holds = (text, term) => term.parts.every((part) => text.includes(part)) && (term.whole?.test(text) ?? true);
    const matches = words.lowered.map((text) => terms.every((term) => holds(text, term)));
    lastSearch.steps = words.said.map((moments) => {
      const found = [];
      moments.forEach((numbers, at) => numbers.some((number) => matches[number]) && found.push(at));
      return found;
    });
    lastSearch.pattern = new RegExp(`(${terms.map((term) => term.whole?.source ?? term.source).join("|")})`, "iu");
  }
  return lastSearch;
}

const matchesIn = (row) => search().steps?.[row.number] ?? [];

/** A text as nodes, with what was searched for marked. */
function highlighted(text) {
  const { pattern } = search();
  return pattern ? text.split(pattern).map((piece, at) => (at % 2 ? html("mark", {}, piece) : piece)) : [text];
}
