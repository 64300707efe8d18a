// The search over memos and replies. A text matches if it holds every word, and every "quoted phrase" as whole words.

const SPACED = "[\\p{Script=Latin}\\p{Script=Greek}\\p{Script=Cyrillic}\\p{N}]";
const BETWEEN_WORDS = "[^\\p{L}\\p{N}.,;:!?()\\n]";
const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");

/** Each term has text that must be there, which is quick to check, and a pattern to mark it by. */
function termsOf(query) {
  const terms = [];
  for (const [, phrase, word] of query
    .toLowerCase()
    .replace(/[“”]/g, '"')
    .matchAll(/"([^"]*)"?|([^\s"]+)/g)) {
    const parts = word ? [word] : phrase.split(/[\s-]+/).filter(Boolean);
    const source = parts.map(literal).join(`${BETWEEN_WORDS}+`);
    if (word) terms.push({ parts, source });
    else if (parts.length)
      terms.push({ parts, source, whole: new RegExp(`(?<!${SPACED})${source}(?!${SPACED})`, "u") });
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
