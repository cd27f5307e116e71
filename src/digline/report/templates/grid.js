// The case-by-check grid. Only one page of it is ever in the document.
//
// It is drawn from a view, which is also its link: the search `q`, a `status`, a `check`, a `page` and an open `row`.

const CASES_A_PAGE = 25;
const ARROWS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const NARROW = matchMedia("(max-width: 44rem)");
const UNMOVED = new Set(["passed", "accepted"]);

class Grid {
  constructor(article, suite, ticks) {
    this.suite = suite;
    this.ticks = ticks;
    this.section = article.querySelector(".cases");
    this.usualPlace = this.section.previousElementSibling;
    this.search = article.querySelector("input[type=search]");
    this.table = this.section.querySelector("table");
    this.check = this.section.querySelector("select");
    this.filters = this.section.querySelector(".filters");
    this.pager = this.section.querySelector(".pager");
    // Rows arrive worst first, and so the cases follow their worst row.
    this.rows = suite.rows.filter((row) => row.case !== undefined);
    for (const check of suite.checks) this.check.append(new Option(check, check));
    this.listen();
    this.show({});
    this.search.hidden = this.section.querySelector(".browser").hidden = false;
  }

  listen() {
    const onButton = (element, act) =>
      element.addEventListener("click", ({ target }) => target.closest("button") && act(target.closest("button")));
    const filter = (change, amend) => this.go({ ...this.view, page: "", row: "", ...change }, amend);
    // All the keys of one search are one step for Back.
    this.search.addEventListener("input", () => filter({ q: this.search.value }, this.view.q && this.search.value));
    this.check.addEventListener("change", () => filter({ check: this.check.value }));
    NARROW.addEventListener("change", () => this.show(this.view));
    this.table.addEventListener("keydown", (event) => this.onKey(event));
    onButton(this.filters, (button) => filter({ status: button.value }));
    onButton(this.pager, (button) => {
      if (button.ariaDisabled === "true") return;
      filter({ page: this.page + 1 + Number(button.value) });
      this.section.scrollIntoView();
    });
  }

  go(view, amend) {
    this.show(view);
    saveLink(this.suite, this.view, amend);
  }

  /** Draws a view. An address can be edited, so what this report lacks is dropped from it. */
  show({ q = "", status, check, page, row }) {
    const buttons = [...this.filters.children];
    const pressed = buttons.find((button) => button.value === status) ?? buttons[0];
    this.view = { q, status: pressed.value, check: this.suite.checks.includes(check) ? check : "" };
    if (this.search.value !== q) this.search.value = q;
    this.check.value = this.view.check;
    press(pressed);
    // What a search finds belongs under the search box.
    const place = q ? this.search : this.usualPlace;
    if (place.nextElementSibling !== this.section) place.after(this.section);

    const found = searchRows(this.rows, q, this.suite).filter((each) => !this.view.check || each.check === check);
    const byStatus = Map.groupBy(found, (each) => each.status).set("", found);
    for (const button of buttons) button.lastElementChild.textContent = count(byStatus.get(button.value)?.length ?? 0);
    this.shown = byStatus.get(pressed.value) ?? [];
    this.rowsByCase = Map.groupBy(this.shown, (each) => each.case);
    this.matches = [...this.rowsByCase.keys()];

    const open = this.shown.find((each) => each.label === row);
    const first = open ? this.matches.indexOf(open.case) : ((parseInt(page) || 1) - 1) * CASES_A_PAGE;
    this.draw(Math.floor(Math.max(0, Math.min(first, this.matches.length - 1)) / CASES_A_PAGE));
    if (open) this.open(open);
  }

  draw(page) {
    this.page = page;
    this.view.page = page ? page + 1 : "";
    this.opened = null;
    this.cells = new Map();
    const ids = this.matches.slice(page * CASES_A_PAGE, (page + 1) * CASES_A_PAGE);
    // Cases may have checks of their own, so a page has only the columns that it fills.
    const filled = new Set(ids.flatMap((id) => this.rowsByCase.get(id).map((row) => row.check)));
    const checks = this.suite.checks.filter((check) => filled.has(check));
    // Cells of one status are scattered over the columns, and a phone shows two: they go next to their case instead.
    this.packed = this.table.classList.toggle("packed", Boolean(this.view.status) || NARROW.matches);
    const lines = ids.map((id) => this.line(id, checks));
    this.table.replaceChildren(
      h("thead", h("tr", ["Case", ...checks].map((name) => h("th", { scope: "col" }, name)))),
      h("tbody", ids.length ? lines : h("tr", h("td.empty", { colspan: checks.length + 1 }, "No case matches."))),
    );
    this.table.querySelector(".cell")?.setAttribute("tabindex", 0);
    this.drawPager(ids.length);
    this.ticks?.offer(this.shown);
  }

  drawPager(shown) {
    const [first, total] = [this.page * CASES_A_PAGE, this.matches.length];
    const [from, to, of] = [first + 1, first + shown, total].map(count);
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
    const slot = (row) => row && h("div.slot", tickBox(row), this.cell(row));
    const cells = checks.map((check) => h("td", slot(rows.get(check))));
    return h("tr.case", h("th", { scope: "row" }, h("span", id), inputOf(id, this.suite)), cells);
  }

  cell(row) {
    const word = this.suite.words[row.status];
    const moved = row.score && row.before && row.before !== row.score && !UNMOVED.has(row.status);
    const cell = h(
      `button.cell.is-${row.status}`,
      { tabindex: -1, "aria-expanded": false, title: word },
      this.packed && h("span.check", `${row.check} `),
      row.score ? [h("span.unseen", `${word} `), row.score] : word,
      moved && h("small", ` from ${row.before}`),
    );
    cell.addEventListener("click", () => this.toggle(row));
    this.cells.set(row, cell);
    return cell;
  }

  toggle(row) {
    const wasOpen = this.opened?.row === row;
    this.close();
    this.focus(this.cells.get(row));
    if (!wasOpen) this.open(row);
    saveLink(this.suite, this.view);
  }

  open(row) {
    const evidence = evidenceOf(row, this.suite);
    const badge = h(`span.badge.is-${row.status}`, this.suite.words[row.status]);
    const name = h("span.name", row.case, " ", h("i", row.check));
    evidence.prepend(h("p.line", badge, name, h("span.why", prose(row.why))));
    const cell = this.cells.get(row);
    const line = cell.closest("tr");
    this.opened = { row, cell, panel: h("tr", h("td", { colspan: line.cells.length }, evidence)) };
    this.view.row = row.label;
    line.after(this.opened.panel);
    cell.ariaExpanded = true;
    this.focus(cell);
    // As much of the evidence as fits under its cell.
    for (const each of [this.opened.panel, line, cell]) each.scrollIntoView({ block: "nearest" });
  }

  close() {
    if (!this.opened) return;
    this.opened.cell.ariaExpanded = false;
    this.opened.panel.remove();
    this.opened = null;
    this.view.row = "";
  }

  /** The grid is one stop for the Tab key: the cell last visited. */
  focus(cell) {
    this.table.querySelector(".cell[tabindex='0']")?.setAttribute("tabindex", -1);
    cell.tabIndex = 0;
    cell.focus();
  }

  onKey(event) {
    if (event.key === "Escape" && this.opened) {
      this.toggle(this.opened.row);
    } else if (event.key === "x" && event.target.matches(".cell") && !event.ctrlKey && !event.metaKey) {
      event.target.parentElement.querySelector(".tick")?.click();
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
    return line.cells[cell.closest("td").cellIndex].querySelector(".cell") ?? inLine[0];
  }

  /** Clears the filters, turns to a case and opens its worst row. */
  reveal(id) {
    const worst = this.rows.find((row) => row.case === id);
    if (worst) this.go({ row: worst.label });
  }
}
