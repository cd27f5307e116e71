// All that is known of one row: what was asked, what was answered, and how it was judged.

function evidenceOf(row, suite) {
  const seen = suite.cases.get(row.case) ?? { answers: [] };
  return h(
    "div.evidence",
    sides(textField("Input", seen.input), textField("Expected", row.expected ?? seen.expected)),
    seen.images && field("Images", h("div.images", seen.images.map((image) => thumbnail(image, suite)))),
    seen.answers.length ? samplesOf(row, seen) : textField("Reason", row.reason),
    row.details && h("ul", row.details.map((detail) => h("li", prose(detail)))),
    sides(votes("Votes", row.votes, row.errored), votes("Votes in the baseline", row.baselineVotes)),
    row.movers && field("Cases that moved", h("ul.movers.text", row.movers.map(mover))),
    row.figures.length && h("dl.numbers", row.figures.map((pair) => h("div", term(pair)))),
    extras(row, seen),
    suite.redacted && row.case && h("p.muted", "The input, the answer and the reason are withheld."),
    h("a.permalink", { href: formatLink(suite, { [row.case === undefined ? "entry" : "row"]: row.label }) }, "Link to this row"),
  );
}

/** The start of a case's input, on one line. */
function inputOf(id, suite) {
  const start = suite.cases.get(id)?.start;
  return start && h("small.start", { dir: "auto" }, start);
}

function thumbnail([name, digest], suite) {
  const src = suite.thumbnails?.[digest];
  const why = " (not shown: changed since the run, unreadable or too large)";
  const caption = h("figcaption.muted", name, !src && why);
  return h("figure", src && h("img", { src, alt: name }), caption);
}

const field = (label, body) => h("div", h("p.label", label), body);
const term = ([name, value]) => [h("dt", name), h("dd", value)];
const orEmpty = (text) => text || h("i.muted", "empty");

function textField(label, text) {
  return typeof text === "string" && field(label, h("p.text", { dir: "auto" }, orEmpty(text)));
}

function sides(...fields) {
  return fields.some(Boolean) && h("div.sides", fields);
}

/** The answer that explains the verdict best, and buttons for the other samples. */
function samplesOf(row, seen) {
  const first = Math.min(row.shown ?? 0, seen.answers.length - 1);
  let shown = sample(row, seen, seen.answers[first]);
  const buttons = seen.answers.map((answer, place) => {
    const number = `${place + 1}`;
    const button = h("button", { "aria-pressed": place === first, "aria-label": `Sample ${number}` }, number);
    button.addEventListener("click", () => {
      press(button);
      shown.replaceWith((shown = sample(row, seen, answer)));
    });
    return button;
  });
  return [buttons.length > 1 && h("div.samples", h("span.label", "Sample"), buttons), shown];
}

function sample(row, seen, answer) {
  const place = seen.answers.indexOf(answer);
  const missing = row.missing?.ids[place];
  return h(
    "div.sample",
    row.measuredOn
      ? answerOf({ ...answer, diff: row.measuredOn.diffs[seen.answers.indexOf(answer)] }, row.measuredOn.kept)
      : answerOf(answer, seen.kept),
    textField("State", answer.state),
    textField(seen.answers.length > 1 ? "Reason, over all samples" : "Reason", row.reason),
    toolCalls(row.expectedCalls, answer.calls, row.wrongArguments?.[place], answer.calls && row.missingCalls?.[place]),
    missing?.length && field(row.missing.label, h("p.ids", missing.map((id) => h("mark.wrong.mono", id)))),
    answer.passages && field("Retrieved passages", items(answer.passages.map((found, at) => passage(found, at, row.missing?.cut)))),
    answer.trace && traceOf(answer.trace),
  );
}

function answerOf(answer, kept) {
  const well = (content) => h("p.text.well", { dir: "auto" }, content);
  const ending = answer.finish && answer.finish !== "stop" ? ` (finish: ${answer.finish})` : "";
  if (answer.text === undefined) return h("p.muted", "No answer came.");
  if (!answer.diff) {
    return field(`Answer${kept === undefined ? "" : ", as in the baseline"}${ending}`, well(orEmpty(answer.text)));
  }
  const side = (place, tag) =>
    answer.diff.map((pair) => (pair[0] === pair[1] ? pair[0] : pair[place] && h(tag, pair[place])));
  return sides(
    field("Answer in the baseline", well(kept ? side(0, "del") : orEmpty(kept))),
    field(`Answer now${ending}`, well(answer.text ? side(1, "ins") : orEmpty(answer.text))),
  );
}

/** `wrong` has the place of the closest call, and both sides' arguments with the wrong ones as odd pieces. */
function toolCalls(expected, made, wrong, missing) {
  const list = (calls, place, pieces, absent) =>
    calls
      ? items(calls.map((call, at) => toolCall(call, at === place && pieces, absent?.includes(at))))
      : h("p.well.muted", "Not reported");
  if (!expected) return made?.length ? field("Tool calls", list(made)) : null;
  return sides(
    field("Expected tool calls", list(expected, 0, wrong?.expected, missing)),
    field("Tool calls", list(made, wrong?.place, wrong?.made)),
  );
}

function items(entries) {
  return entries.length ? h("ol.items.well", entries) : h("p.well.muted", "None");
}

function toolCall(call, pieces, isMissing) {
  const marked = pieces && pieces.map((piece, place) => (place % 2 ? h("mark.wrong", piece) : piece));
  return h(
    "li",
    h("b.mono", call.tool ?? "(unnamed)"),
    isMissing && h("span.badge.is-failed", "missing"),
    call.status && h("span.muted", ` ${call.status}`),
    call.arguments && h("p.text.mono", marked || call.arguments),
    call.result && h("p.text.mono.muted", `→ ${call.result}`),
  );
}

function passage({ id, text }, place, cut) {
  const beyond = place >= cut && h("span.badge.is-skipped", `below the cut at k = ${cut}`);
  return h(place === cut ? "li.cut" : "li", h("b.mono", id ?? "(no id)"), beyond, text && h("p.text", { dir: "auto" }, text));
}

function traceOf({ steps, gaps }) {
  const notes = gaps.map((gap) => h("p.muted", prose(gap)));
  return field("Steps", [steps.length && h("ul.steps.well", steps.map(step)), notes]);
}

function step({ branch, kind, name, facts, arguments: given, result }) {
  const title = [h("span.muted", `${kind} `), h("b.mono", name ?? "(unnamed)"), h("span.muted", ` ${facts}`)];
  const more = [given && h("p.text.mono", given), result && h("p.text.mono.muted", `→ ${result}`)];
  const body = given || result ? h("details", h("summary", title), more) : h("div", title);
  return h("li", h("span.branch.mono.muted", { "aria-hidden": true }, branch), body);
}

function votes(label, samples, errored) {
  if (!samples) return null;
  const chips = samples.map(([score, reached]) =>
    reached
      ? h("span.vote.is-passed", { title: "Reaches the threshold" }, score)
      : h("span.vote.is-failed", { title: "Under the threshold" }, score),
  );
  return field(label, h("p.votes", chips, errored && h("span.vote.is-error", `${errored} not judged`)));
}

function mover([id, before, now]) {
  return h("li", h("button.link", { "data-case": id }, id), h("span", `${before} → ${now}`));
}

function extras(row, seen) {
  const pairs = [...(row.metadata ?? []), ...(seen.captured ?? [])];
  const title = [row.metadata && "Metadata", seen.captured && "Captured output"].filter(Boolean).join(" · ");
  return title && h("details.rest", h("summary", title), h("dl.pairs", pairs.map(term)));
}
