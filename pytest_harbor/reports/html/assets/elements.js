"use strict";
// What every page uses. Text only ever enters a page as a text node.

const MARKS = { passed: "✓", failed: "✕", error: "!", skipped: "–", unrun: "·" };

/** `el("td.name", {title: "x"}, child, ...)`. A child that is null, false or "" is left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, children);
}

function fill(element, children) {
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    if (typeof child !== "object" || child instanceof Node) element.append(child);
    else for (const [name, value] of Object.entries(child)) element.setAttribute(name, value);
  }
  return element;
}

function on(element, event, listener) {
  element.addEventListener(event, listener);
  return element;
}

function data(id) {
  const block = document.getElementById(id);
  return block && JSON.parse(block.textContent);
}

function badge(status, label = status) {
  return el("span.badge", { "data-status": status }, String(label));
}

/** Its content is made when it is first opened. */
function fold(summary, content, open = false) {
  const details = el("details", el("summary", summary));
  if (open) return fill(details, [{ open: "" }, content()]);
  details.addEventListener("toggle", () => fill(details, [content()]), { once: true });
  return details;
}

function select(label, options) {
  const choices = options.map(([value, text]) => el("option", { value }, text));
  return el("select", { "aria-label": label }, choices);
}

function table(header, rows) {
  const head = el("tr", header.map((title) => el("th", { scope: "col" }, title)));
  const body = rows.map((row) => el("tr", header.map((_, column) => el("td", row[column]))));
  return el("div.scroll", el("table", el("thead", head), el("tbody", body)));
}

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(key(item))) groups.set(key(item), []);
    groups.get(key(item)).push(item);
  }
  return groups;
}

/** Shares of a whole, side by side. Each part is `[status, amount]`. */
function bar(parts) {
  const label = parts.map(([status, amount]) => `${amount} ${status}`).join(", ");
  const pieces = parts.map(([status, amount]) => {
    const piece = el("span", { "data-status": status });
    piece.style.flexGrow = amount;
    return piece;
  });
  return el("div.bar", { role: "img", "aria-label": label, title: label }, pieces);
}

function outcomeBar(counts) {
  const present = Object.keys(MARKS).filter((status) => counts[status]);
  return bar(present.map((status) => [status, counts[status]]));
}

const FIGURE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

/** Three digits, but a value just short of 1 never reads as 1. */
function figure(value, key) {
  if (key === "seconds") return duration(value);
  const text = FIGURE.format(value);
  return (key === "cost" ? "$" : "") + (text === "1" ? String(value) : text);
}

function duration(seconds) {
  if (seconds < 59.95) return `${seconds.toFixed(1)}s`;
  const whole = Math.round(seconds);
  const [large, small, units] =
    whole < 3600 ? [whole / 60, whole % 60, "ms"] : [whole / 3600, (whole / 60) % 60, "hm"];
  return Math.floor(large) + units[0] + String(Math.floor(small)).padStart(2, "0") + units[1];
}

function moment(text) {
  return new Date(text).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

function count(amount, noun) {
  return `${amount} ${noun}${amount === 1 ? "" : "s"}`;
}

function urlOf(path) {
  return "./" + path.toWellFormed().split("/").map(encodeURIComponent).join("/");
}
