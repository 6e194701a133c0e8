// Building and updating the document. Strings only ever become text nodes or attribute values.

export const $ = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Changes only what differs, so that an update keeps the focus, a selection and a click in progress.
export function show(parent, ...children) {
  patch(parent, html("div", {}, ...children));
}

function patch(parent, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old.nodeName !== fresh.nodeName || !old.attributes) old.replaceWith(fresh);
    else {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
      patch(old, fresh);
    }
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

export const quiet = (...children) => html("span", { class: "quiet" }, ...children);

// The last `numeric` columns are set to the right. With no rows there is only the `empty` text.
export function table(headings, rows, { numeric = 1, empty = "" } = {}) {
  if (!rows.length) return html("p", { class: "quiet" }, empty);
  const row = (tag, cells) =>
    html("tr", {}, cells.map((cell, at) => html(tag, { class: at >= cells.length - numeric && "number" }, cell)));
  return html("table", {}, html("thead", {}, row("th", headings)), html("tbody", {}, rows.map((cells) => row("td", cells))));
}

const formatter = (options) => new Intl.NumberFormat("en", options).format;
export const whole = formatter({ maximumFractionDigits: 0 });
export const rounded = formatter({ maximumSignificantDigits: 3 });
export const exact = formatter({ maximumSignificantDigits: 15 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${whole(Math.max(seconds, 0) / size)} ${unit}`;
}
