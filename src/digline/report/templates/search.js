// Finds the rows that hold every word of a search, in the user's data: never in digline's own sentences.

const searchable = new WeakMap();

function searchRows(rows, query, suite) {
  const words = fold(query).split(/\s+/).filter(Boolean);
  const holds = (row, word) =>
    textOf(row, rowTexts).includes(word) || textOf(suite.cases.get(row.case), caseTexts).includes(word);
  return rows.filter((row) => words.every((word) => holds(row, word)));
}

/** Drops what people do not type alike: case, accents and the shape of quotes. Other marks spell words. */
function fold(text) {
  const plain = text.replace(/[‘’‚‛ʼ´]/g, "'").replace(/["“”„‟«»]/g, "");
  return plain.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").normalize("NFC").toLowerCase().toUpperCase();
}

function textOf(thing, list) {
  if (!thing) return "";
  if (!searchable.has(thing)) searchable.set(thing, fold(list(thing).flat(Infinity).filter(Boolean).join("\n")));
  return searchable.get(thing);
}

const callTexts = (call) => [call.tool, call.arguments, call.result];

function rowTexts({ label, reason, searchFrom, expected, expectedCalls = [], missing }) {
  return [label, searchFrom >= 0 && reason.slice(searchFrom), expected, expectedCalls.map(callTexts), missing?.ids];
}

function caseTexts({ input, expected, kept, answers }) {
  const said = ({ text, state, calls = [], passages = [] }) => [text, state, calls.map(callTexts), passages.map(Object.values)];
  return [input, expected, kept, answers.map(said)];
}
