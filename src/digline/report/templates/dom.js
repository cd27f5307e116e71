// Builds elements. Text only ever becomes text nodes, so nothing that a user wrote is parsed as markup.

/** `h("p.muted", {title: "…"}, "text", child)`. Children may be lists; absent ones are dropped. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

/** One of digline's sentences, whose odd pieces are quoted names. */
function prose(pieces = []) {
  return pieces.map((piece, place) => (place % 2 ? h("code", piece) : piece));
}

/** Presses one button of a group, and releases the others. */
function press(button) {
  for (const each of button.parentElement.querySelectorAll("button")) {
    each.setAttribute("aria-pressed", each === button);
  }
}

const count = (number) => number.toLocaleString("en");
