// Finds the rows that hold every word of a search, in their own text or in their case's.

const searchable = new WeakMap();

function searchRows(rows, query, suite) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const holds = (row, word) =>
    textOf(row, rowTexts).includes(word) || textOf(suite.cases.get(row.case), caseTexts).includes(word);
  return rows.filter((row) => words.every((word) => holds(row, word)));
}

function textOf(thing, list) {
  if (!thing) return "";
  if (!searchable.has(thing)) searchable.set(thing, list(thing).flat(Infinity).join("\n").toLowerCase());
  return searchable.get(thing);
}

function rowTexts({ label, reason, why, expectedCalls = [], missing }) {
  return [label, reason, why?.join(""), expectedCalls.map(Object.values), missing?.ids];
}

function caseTexts({ input, expected, kept, answers }) {
  const said = answers.map(({ text, calls = [], passages = [] }) => [text, [...calls, ...passages].map(Object.values)]);
  return [input, expected, kept, said];
}
