// The search over memos and replies. A text matches if it holds every word, and every "quoted phrase" as whole words.

const SPACED = "[\\p{Script=Latin}\\p{Script=Greek}\\p{Script=Cyrillic}\\p{N}]";
const BETWEEN_WORDS = "[^\\p{L}\\p{N}.,;:!?()\\n]";
const literal = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&").replaceAll("'", "['’]");

/** Looking behind only once the first word is found is several times as fast as doing so at every place. */
function wholeWords([first, ...rest]) {
  return new RegExp(`${[`${first}(?<!${SPACED}${first})`, ...rest].join(`${BETWEEN_WORDS}+`)}(?!${SPACED})`, "u");
}

/** Each term has text that must be there, which is quick to check, and a pattern to mark it by. */
function termsOf(query) {
  const terms = [];
  const plain = searchable(query).replace(/[“”]/g, '"');
  for (const [, phrase, word] of plain.matchAll(/"([^"]*)"?|([^\s"]+)/g)) {
    const parts = word ? [word] : phrase.split(/[\s-]+/).filter(Boolean);
    if (word) terms.push({ parts, source: literal(word) });
    else if (parts.length) terms.push({ parts, whole: wholeWords(parts.map(literal)) });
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
