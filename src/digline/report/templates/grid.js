// The case-by-check grid. Only one page of it is ever in the document.

const CASES_A_PAGE = 25;
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const UNMOVED = new Set(["passed", "accepted"]);

class Grid {
  constructor(root, suite) {
    this.suite = suite;
    this.table = root.querySelector("table");
    this.search = root.querySelector("input");
    this.check = root.querySelector("select");
    this.filters = root.querySelector(".filters");
    this.pager = root.querySelector(".pager");
    // Rows arrive worst first, and so the cases follow their worst row.
    this.rowsByCase = Map.groupBy(suite.rows.filter((row) => row.case !== undefined), (row) => row.case);
    this.searchable = new Map();
    for (const check of suite.checks) this.check.append(new Option(check, check));
    this.listen();
    this.filter();
    root.hidden = false;
  }

  listen() {
    const onButton = (element, act) =>
      element.addEventListener("click", ({ target }) => target.closest("button") && act(target.closest("button")));
    this.search.addEventListener("input", () => this.filter());
    this.check.addEventListener("change", () => this.filter());
    this.table.addEventListener("keydown", (event) => this.onKey(event));
    onButton(this.filters, (button) => {
      press(button);
      this.filter();
    });
    onButton(this.pager, (button) => button.ariaDisabled !== "true" && this.draw(this.page + Number(button.value)));
  }

  filter() {
    const status = this.filters.querySelector("[aria-pressed=true]").value;
    const check = this.check.value;
    const words = this.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const wanted = (row) => (!status || row.status === status) && (!check || row.check === check);
    this.matches = [...this.rowsByCase.keys()].filter(
      (id) => this.rowsByCase.get(id).some(wanted) && words.every((word) => this.textOf(id).includes(word)),
    );
    this.draw(0);
  }

  textOf(id) {
    if (!this.searchable.has(id)) {
      const { input, expected, kept, answers = [] } = this.suite.cases.get(id) ?? {};
      const judged = this.rowsByCase.get(id).map((row) => [row.reason, row.why?.join("")]);
      const said = answers.map(({ text, calls = [], passages = [] }) => [
        text,
        [...calls, ...passages].map(Object.values),
      ]);
      this.searchable.set(id, [id, input, expected, kept, said, judged].flat(Infinity).join("\n").toLowerCase());
    }
    return this.searchable.get(id);
  }

  draw(page) {
    this.page = page;
    this.opened = null;
    const ids = this.matches.slice(page * CASES_A_PAGE, (page + 1) * CASES_A_PAGE);
    // Cases may have checks of their own, so a page has only the columns that it fills.
    const filled = new Set(ids.flatMap((id) => this.rowsByCase.get(id).map((row) => row.check)));
    const checks = this.check.value ? [this.check.value] : this.suite.checks.filter((check) => filled.has(check));
    const lines = ids.map((id) => this.line(id, checks));
    this.table.replaceChildren(
      h("thead", h("tr", ["Case", ...checks].map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", ids.length ? lines : h("tr", h("td.empty", { colspan: checks.length + 1 }, "No case matches."))),
    );
    this.table.querySelector(".cell")?.setAttribute("tabindex", 0);
    this.drawPager(ids.length);
  }

  drawPager(shown) {
    const [first, total] = [this.page * CASES_A_PAGE, this.matches.length];
    const [from, to, of] = [first + 1, first + shown, total].map((number) => number.toLocaleString("en"));
    const cases = `${of} ${total === 1 ? "case" : "cases"}`;
    this.pager.querySelector("[role=status]").textContent = shown < total ? `${from}–${to} of ${cases}` : cases;
    // Not `disabled`, which would drop the keyboard's focus on reaching the last page.
    const [previous, next] = this.pager.querySelectorAll("button");
    previous.ariaDisabled = first === 0;
    next.ariaDisabled = first + shown >= total;
    previous.hidden = next.hidden = shown === total;
  }

  line(id, checks) {
    const rows = new Map(this.rowsByCase.get(id).map((row) => [row.check, row]));
    const cells = checks.map((check) => h("td", rows.has(check) && this.cell(rows.get(check))));
    return h("tr.case", h("th", { scope: "row" }, id), cells);
  }

  cell(row) {
    const word = this.suite.words[row.status];
    const moved = row.score && row.before && row.before !== row.score && !UNMOVED.has(row.status);
    const cell = h(
      `button.cell.is-${row.status}`,
      { tabindex: -1, "aria-expanded": false, title: word },
      row.score ? [h("span.unseen", `${word} `), row.score] : word,
      moved && h("small", ` from ${row.before}`),
    );
    cell.addEventListener("click", () => this.toggle(cell, row));
    return cell;
  }

  toggle(cell, row) {
    const wasOpen = this.opened?.cell === cell;
    this.close();
    this.focus(cell);
    if (wasOpen) return;
    const evidence = evidenceOf(row, this.suite);
    const badge = h(`span.badge.is-${row.status}`, this.suite.words[row.status]);
    const name = h("span.name", row.case, " ", h("i", row.check));
    evidence.prepend(h("p.line", badge, name, h("span.why", prose(row.why))));
    const line = cell.closest("tr");
    this.opened = { cell, panel: h("tr", h("td", { colspan: line.cells.length }, evidence)) };
    line.after(this.opened.panel);
    cell.ariaExpanded = true;
  }

  close() {
    if (!this.opened) return;
    this.opened.cell.ariaExpanded = false;
    this.opened.panel.remove();
    this.opened = null;
  }

  /** The grid is one stop for the Tab key: the cell last visited. */
  focus(cell) {
    this.table.querySelector(".cell[tabindex='0']")?.setAttribute("tabindex", -1);
    cell.tabIndex = 0;
    cell.focus();
  }

  onKey(event) {
    if (event.key === "Escape" && this.opened) {
      this.focus(this.opened.cell);
      this.close();
    } else if (event.key in ARROWS && event.target.matches(".cell") && !event.altKey && !event.metaKey) {
      event.preventDefault();
      this.focus(this.neighbour(event.target, ...ARROWS[event.key]));
    }
  }

  /** The next cell in a direction, past empty places. Between lines, any cell is better than none. */
  neighbour(cell, down, right) {
    const lines = [...this.table.querySelectorAll("tr.case")];
    const line = lines[lines.indexOf(cell.closest("tr")) + down];
    if (!line) return cell;
    const inLine = [...line.querySelectorAll(".cell")];
    if (right) return inLine[inLine.indexOf(cell) + right] ?? cell;
    return line.cells[cell.parentElement.cellIndex].querySelector(".cell") ?? inLine[0];
  }

  /** Clears the filters, turns to a case and opens its worst row. */
  reveal(id) {
    if (!this.rowsByCase.has(id)) return;
    this.search.value = this.check.value = "";
    press(this.filters.querySelector("button"));
    this.filter();
    const place = this.matches.indexOf(id);
    this.draw(Math.floor(place / CASES_A_PAGE));
    const line = this.table.querySelectorAll("tr.case")[place % CASES_A_PAGE];
    line.querySelector(`.is-${this.rowsByCase.get(id)[0].status}`).click();
    line.scrollIntoView({ block: "center" });
  }
}
