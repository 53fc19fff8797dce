// Names come from brokers and peers. They reach the page only as text nodes, never as markup.

export const $ = (selector) => document.querySelector(selector);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child != null));
  return node;
}

export const el = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const pill = (word) => el("span", { class: `pill ${word}` }, word);
export const faint = (text) => el("span", { class: "faint" }, text);
export const clipped = (text) => el("span", { class: "clip", title: text }, text);

// A column whose name starts with > holds numbers.
export function table(columns, rows) {
  const kind = (index) => ({ class: columns[index].startsWith(">") ? "number" : "" });
  const line = (tag, cells) => el("tr", {}, ...cells.map((cell, i) => el(tag, kind(i), cell)));
  const names = columns.map((name) => name.replace(">", ""));
  return el("table", {}, line("th", names), ...rows.map((row) => line("td", row)));
}

// Changes only what differs, so that a refresh spoils no click, focus or selection.
export function fill(parent, nodes) {
  const old = [...parent.childNodes];
  nodes.forEach((node, index) => {
    const before = old[index];
    if (!before) parent.append(node);
    else if (!before.cloneNode().isEqualNode(node.cloneNode())) before.replaceWith(node);
    else fill(before, [...node.childNodes]);
  });
  old.slice(nodes.length).forEach((node) => node.remove());
}

export const count = (value) =>
  value == null
    ? "–"
    : value.toLocaleString("en", value < 10 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 0 });

export function span(seconds) {
  if (seconds == null) return "–";
  const units = [[86400, "d"], [3600, "h"], [60, "m"]];
  const [size, unit] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  if (seconds > 0 && seconds < 1) return `${Math.round(seconds * 1000)}ms`;
  return `${+(seconds / size).toFixed(1)}${unit}`;
}

export const clock = (epoch) => new Date(epoch * 1000).toLocaleTimeString("en-GB");

export async function call(path, options = {}) {
  const response = await fetch(path, { ...options, signal: AbortSignal.timeout(10000) });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}
