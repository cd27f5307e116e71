// The ticked rows of one suite, and the command that accepts them. Its words arrive already quoted.

// Beyond this, the rows go to standard input, since systems limit the length of a command.
const LONGEST_COMMAND = 4000;

const isSame = (names, set) => names.length === set.size && names.every((name) => set.has(name));

/** Returns the ticked rows, and the red ones that they would turn green, without which they are refused. */
function addNeeded(plan, ticked) {
  const needs = plan?.needs ?? [];
  if (needs.some((need) => isSame(need.complete, ticked))) return ticked;
  const met = needs.filter((need) => need.chosen.every((name) => ticked.has(name)));
  return new Set([...ticked, ...met.flatMap((need) => need.complete)]);
}

/** Joins the plans of the ticked rows, by the rules that open `gate/previews.py`. */
function joinPlans(plan, ticked) {
  const choices = plan.choices.filter((choice) => ticked.has(choice.name));
  if (choices.length === plan.choices.length) return { edits: plan.ofAll.map((place) => plan.edits[place]), isExact: true };
  const planned = plan.needs.find((need) => need.edits && isSame(need.complete, ticked));
  if (planned) return { edits: planned.edits.map((place) => plan.edits[place]), isExact: true };
  const isExact = (choices.length === 1 && choices[0].edits.length > 0) || !choices.some((choice) => choice.mayTake);
  const saved = new Set(isExact ? choices.flatMap((choice) => choice.saves) : []);
  const places = [...choices.flatMap((choice) => choice.edits), ...plan.common];
  if (!isExact) for (const choice of choices) for (const place of choice.mayTake ?? []) places.push(place);
  const edits = new Map();
  for (const place of places.filter((place) => !saved.has(place))) {
    const edit = plan.edits[place];
    if (!edits.has(edit.of)) edits.set(edit.of, edit);
  }
  return { edits: [...edits.values()], isExact };
}

function countEdits(edits, plurals) {
  const groups = new Map();
  for (const { part, action } of edits) {
    const key = `${part} ${action}`;
    groups.set(key, [part, action, (groups.get(key)?.[2] ?? 0) + 1]);
  }
  const words = ([part, action, number]) => `${count(number)} ${number === 1 ? part : plurals[part]} ${action}`;
  return [...groups.values()].map(words).join(", ") || "nothing";
}

class Ticks {
  constructor(article, { command, plan }) {
    this.article = article;
    this.plan = plan;
    this.command = command;
    this.ticked = new Set();
    this.shown = [];
    this.bar = article.querySelector(".accept");
    this.text = this.bar.querySelector("textarea");
    this.copyButton = this.bar.querySelector("[name=copy]");
    this.all = article.querySelector(".tick-all");
    article.addEventListener("change", ({ target }) => {
      if (target.matches(".tick")) this.set(this.all?.contains(target) ? this.shown : [target.value], target.checked);
    });
    this.copyButton.addEventListener("click", () => this.copy());
    this.bar.querySelector("[name=clear]").addEventListener("click", () => this.set([...this.ticked], false));
    for (const each of article.querySelectorAll(".tick, .tick-hint")) each.hidden = false;
  }

  /** Takes the rows that the grid's filters let through, on all its pages. */
  offer(rows) {
    this.shown = rows.map((row) => row.choice).filter(Boolean);
    this.drawBoxes();
  }

  set(choices, isTicked) {
    for (const choice of choices) this.ticked[isTicked ? "add" : "delete"](choice);
    this.drawBoxes();
    this.bar.hidden = !this.ticked.size;
    this.bar.querySelector("b").textContent = `${count(this.ticked.size)} ticked`;
    const named = addNeeded(this.plan, this.ticked);
    const added = [...named].filter((name) => !this.ticked.has(name));
    const note = this.bar.querySelector(".needed");
    note.hidden = !added.length;
    note.textContent = added.length ? `That also turns these red rows green, so the command accepts them too: ${added.join(", ")}` : "";
    this.drawPlan(named);
    this.text.value = this.formatCommand(named);
    this.copyButton.textContent = "Copy command";
  }

  drawPlan(named) {
    if (!this.plan) return;
    const { edits, isExact } = joinPlans(this.plan, named);
    const [summary, list] = this.bar.querySelector(".plan").children;
    summary.textContent = `To be written${isExact ? "" : ", at most"}: ${countEdits(edits, this.plan.plurals)}`;
    list.textContent = edits.map((edit) => edit.text).join("\n");
  }

  drawBoxes() {
    for (const box of this.article.querySelectorAll(".tick")) box.checked = this.ticked.has(box.value);
    if (!this.all) return;
    const [box, words] = this.all.children;
    const [ticked, total] = [this.shown.filter((choice) => this.ticked.has(choice)).length, this.shown.length];
    this.all.hidden = !total;
    box.checked = ticked === total;
    box.indeterminate = 0 < ticked && ticked < total;
    words.textContent = `Tick ${total === 1 ? "the 1 change" : `all ${count(total)} changes`} that this filter shows`;
  }

  formatCommand(named) {
    const { start, options, hasHereDocuments } = this.command;
    const chosen = options.filter(([choice]) => named.has(choice));
    const line = [start, ...chosen.map(([, option]) => option)].join(" ");
    if (line.length <= LONGEST_COMMAND || !hasHereDocuments) return line;
    // Every name holds `::` and no line break, so none can end the list.
    return [`${start} --rows-from - <<'ROWS'`, ...chosen.map(([choice]) => choice), "ROWS"].join("\n");
  }

  copy() {
    // Not `navigator.clipboard`, which a page served over plain HTTP lacks.
    this.text.select();
    this.copyButton.textContent = document.execCommand("copy") ? "Copied" : "Copy the selected text";
  }
}

function tickBox({ choice }) {
  const attributes = { type: "checkbox", value: choice, "aria-label": `Accept ${choice}`, title: "Tick to accept" };
  return choice && h("input.tick", { ...attributes, tabindex: -1 });
}
