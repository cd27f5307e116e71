// Brings the page to life.

function startSuite(article) {
  const suite = JSON.parse(article.querySelector("script[type='application/json']").textContent);
  suite.cases = new Map(suite.cases.map((seen) => [seen.id, seen]));

  for (const entry of article.querySelectorAll("details[data-row]")) {
    const fill = () => entry.children.length === 1 && entry.append(evidenceOf(suite.rows[entry.dataset.row], suite));
    entry.addEventListener("toggle", fill);
    if (entry.open) fill();
  }

  const browser = article.querySelector(".browser");
  const grid = browser && new Grid(browser, suite);
  article.addEventListener("click", ({ target }) => {
    if (target.dataset.case !== undefined) grid?.reveal(target.dataset.case);
  });
}

function startThemeSwitch(button) {
  const root = document.documentElement;
  const preferred = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  button.addEventListener("click", () => {
    root.dataset.theme = (root.dataset.theme ?? preferred()) === "dark" ? "light" : "dark";
  });
  button.hidden = false;
}

document.querySelectorAll("article.suite").forEach(startSuite);
startThemeSwitch(document.getElementById("theme"));
