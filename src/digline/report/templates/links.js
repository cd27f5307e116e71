// Keeps what the reader sees in the address, as in `#suite-1?q=card&status=worse&row=a::b`.

/** Returns the id of the suite that the address names, and its view. */
function readLink() {
  const [, id, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  return [id, Object.fromEntries(new URLSearchParams(query))];
}

function formatLink(suite, view) {
  const query = `${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
  return `#${suite.id}?${query}`;
}

/** Adds a step for Back to undo, or with `amend` changes the last one. */
function saveLink(suite, view, amend = false) {
  const link = formatLink(suite, view);
  if (link !== location.hash) history[amend ? "replaceState" : "pushState"](null, "", link);
}
