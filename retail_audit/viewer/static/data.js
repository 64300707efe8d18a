// Unpacks what viewer/packing.py wrote. An episode is unpacked only when it is opened.

async function inflated(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).text();
}

const unpacked = async (base64) => JSON.parse(await inflated(base64));

const searchable = (text) => text.toLowerCase().replaceAll("’", "'");

/** Every distinct memo and reply, and for each episode and decision the numbers of its own. */
async function readWords() {
  const texts = [];
  const numberOf = (entry) => (typeof entry === "number" ? entry : texts.push(entry) - 1);
  const lines = (await inflated(byId("words-data").textContent)).split("\n").filter(Boolean);
  const said = lines.map((line) => JSON.parse(line).map((entries) => entries.map(numberOf)));
  return { texts, said, lowered: texts.map(searchable) };
}

const [content, words] = await Promise.all([unpacked(byId("index-data").textContent), readWords()]);
const layers = byId("episodes-data").textContent.split("\n");

for (const shelf of content.shelves) {
  shelf.conditions = [...new Set(shelf.rows.map((row) => row.condition))];
  if (shelf.conditions.length > 1) {
    shelf.columns.unshift({ key: "condition", label: "Condition", kind: "choice" });
    for (const row of shelf.rows) row.cells.unshift(row.condition);
  }
  shelf.resultAt = shelf.columns.findIndex((column) => column.key === shelf.result);
  for (const row of shelf.rows) {
    row.shelf = shelf;
    row.name = row.place.join("/");
  }
}

/** The other conditions' episodes of the same stock and dates. */
function twinsOf(row) {
  return row.shelf.rows.filter((other) => other !== row && other.name === row.name && other.axis === row.axis);
}

/** An episode in full: its title, its plot, and an object for each decision. */
async function readEpisode(row) {
  const [body, prompts] = await Promise.all(layers[row.number].split(" ").map((one) => one && unpacked(one)));
  const { facts, labels, ...fields } = body.moments;
  const moments = labels.map((own, at) => ({
    ...Object.fromEntries(Object.entries(fields).map(([name, values]) => [name, values[at]])),
    facts: Object.entries(facts).flatMap(([name, values]) => (values[at] == null ? [] : [[name, values[at]]])),
    said: own.map((label, place) => ({ label, text: words.texts[words.said[row.number][at][place]] })),
    parts: prompts ? prompts[at] : [],
  }));
  for (const line of body.plot?.lines ?? []) {
    let height = 0;
    line.values = line.moves.map((move) => line.low + (height += move) * line.step);
  }
  return { ...body, row, moments, lacksPrompts: body.asked && !prompts };
}
