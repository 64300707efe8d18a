// An agent in JavaScript: retail-audit generate --policy "cmd:node examples/trailing_stop.js" --arg slack=0.005 ...
// It trades as trailing_stop.py does. docs/reference/protocol.md describes the requests and replies.

const readline = require("node:readline");

// Whatever must be remembered during a stock-day goes in `state`, which comes back with the next request.
function decide({ prices, position, horizon }, state, { slack = 0.003 }) {
  const price = prices.at(-1);
  if (position) {
    const best = Math.max(state?.best ?? 0, price);
    const stop = (1 - slack) * best;
    return { action: price > stop ? 1 : 0, memo: `The stop is at ${stop.toFixed(2)}.`, state: { best } };
  }
  const rose = price > prices.at(-horizon);
  return { action: rose ? 1 : 0, memo: rose ? "Buying the rise." : "Waiting for a rise.", state: { best: price } };
}

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, observation, state, args } = JSON.parse(line);
  console.log(JSON.stringify({ protocol: 1, id, ...decide(observation, state, args) }));
});
