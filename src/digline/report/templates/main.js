// Brings the page to life.

/** Starts a suite's lists and grid, and returns a function that shows the view of a link. */
function startSuite(article) {
  const suite = JSON.parse(article.querySelector("script[type='application/json']").textContent);
  suite.id = article.id;
  suite.cases = new Map(suite.cases.map((seen) => [seen.id, seen]));
  for (const row of suite.rows) row.label = `${row.case ?? "@run"}::${row.check}`;

  const ticks = suite.command && new Ticks(article, suite);
  if (ticks) detourToCopy(article);
  const grid = article.querySelector(".cases") && new Grid(article, suite, ticks);
  article.addEventListener("click", ({ target }) => {
    if (target.dataset.case !== undefined) grid?.reveal(target.dataset.case);
  });

  const entries = [...article.querySelectorAll("details[data-row]")];
  const rowOf = (entry) => suite.rows[entry.dataset.row];
  const fill = (entry) => entry.children.length === 1 && entry.append(evidenceOf(rowOf(entry), suite));
  for (const entry of entries) {
    entry.addEventListener("toggle", () => fill(entry));
    entry.firstElementChild.addEventListener("click", ({ target }) => {
      if (target.matches("input")) return;
      saveLink(suite, { ...grid?.view, row: "", entry: entry.open ? "" : rowOf(entry).label });
      requestAnimationFrame(() => entry.open && bringIntoView(entry));
    });
    if (entry.open) fill(entry);
  }

  function bringIntoView(entry) {
    fill(entry);
    for (const each of [entry, entry.firstElementChild]) each.scrollIntoView({ block: "nearest" });
  }

  return (view) => {
    grid?.show(view);
    const entry = entries.find((each) => rowOf(each).label === view.entry);
    if (entry) {
      for (let fold = entry; fold; fold = fold.parentElement.closest("details")) fold.open = true;
      bringIntoView(entry);
    } else if (grid && !grid.opened && Object.values(grid.view).some(Boolean)) {
      (grid.view.q ? grid.search : grid.section).scrollIntoView();
    }
  };
}

/** The bar ends a long page, so Tab visits its button after the box last ticked or a cell, and then goes on from there. */
function detourToCopy(article) {
  const copy = article.querySelector(".accept [name=copy]");
  let ticked, origin;
  article.addEventListener("change", ({ target }) => target.matches(".tick") && (ticked = target));
  // Copying moves the focus within the bar.
  article.addEventListener("focusin", ({ target }) => target.closest(".accept") || (origin = null));
  article.addEventListener("keydown", (event) => {
    const { key, shiftKey, target } = event;
    if (key !== "Tab" || !copy.checkVisibility()) return;
    if (origin) {
      if (!shiftKey && !target.matches("[name=clear]")) origin.focus();
    } else if (!shiftKey && (target === ticked || target.matches(".cell[aria-expanded=false]"))) {
      event.preventDefault();
      copy.focus();
      origin = target;
    }
  });
}

function startSuites(articles) {
  const shows = new Map(articles.map((article) => [article.id, startSuite(article)]));
  function followLink() {
    const [id, view] = readLink();
    // The others come first, since they move the one that is scrolled to.
    for (const [other, show] of shows) if (other !== id) show({});
    shows.get(id)?.(view);
  }
  addEventListener("hashchange", followLink);
  if (location.hash) followLink();
}

function startThemeSwitch(button) {
  const root = document.documentElement;
  const preferred = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  button.addEventListener("click", () => {
    root.dataset.theme = (root.dataset.theme ?? preferred()) === "dark" ? "light" : "dark";
  });
  button.hidden = false;
}

const articles = [...document.querySelectorAll("article.suite")];
if (articles.length) startSuites(articles);
startThemeSwitch(document.getElementById("theme"));
