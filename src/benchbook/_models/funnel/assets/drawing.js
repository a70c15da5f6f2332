// Elements, axes and legends. Text goes in as text nodes, never as markup.
const PALETTE = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8d7bd6", "#8a8a8a"];
const colourOf = (device) => PALETTE[(report.devices.indexOf(device) + 1) % PALETTE.length];

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}
const el = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const note = (words) => el("p", { class: "note" }, words);
const tip = (words) => shape("title", {}, words);
const picture = (width, height, name, ...children) =>
  shape("svg", { width, height, role: "img", "aria-label": name }, children);
const label = (x, y, words, anchor = "start", more = {}) =>
  shape("text", { x, y, "text-anchor": anchor, "dominant-baseline": "middle", ...more }, words);
const line = (x1, y1, x2, y2, stroke = "var(--line)") => shape("line", { x1, y1, x2, y2, stroke });
const clipped = (words, pixels) => (words.length * 6.8 > pixels ? `${words.slice(0, pixels / 6.8 - 1)}…` : words);
const legend = (entries) =>
  el("ul", { class: "legend" }, entries.map(([name, colour]) => el("li", {}, el("i", { style: `background:${colour}` }), name)));

// A logarithmic scale over whole powers of two that holds 1, with about `count` ticks.
function ratioScale(values, from, to, count) {
  const { min, max } = spread([...values, 0.9, 1.1]);
  const [low, high] = [Math.floor(Math.log2(min)), Math.ceil(Math.log2(max))];
  const place = (value) => from + ((Math.log2(value) - low) / (high - low)) * (to - from);
  const step = Math.ceil((high - low) / count);
  place.ticks = [];
  for (let power = Math.ceil(low / step) * step; power <= high; power += step) place.ticks.push(2 ** power);
  return place;
}
const tickText = (ratio) => (ratio < 1 ? `1/${compact(1 / ratio)}` : `${compact(ratio)}×`);

// Shows `draw(part)` for one page of the items at a time, so that any report stays quick.
function paged(items, size, draw) {
  const holder = el("div", {});
  function show(start, focus) {
    const end = Math.min(start + size, items.length);
    const button = (name, to, off) => el("button", { click: () => show(to, name), disabled: off, name }, name);
    const pager = el("div", { class: "pager" },
      button("Previous", start - size, start === 0),
      button("Next", end, end === items.length),
      `${number(start + 1)} to ${number(end)} of ${number(items.length)}`);
    holder.replaceChildren(draw(items.slice(start, end)), items.length > size ? pager : "");
    // At either end, the button that was pressed is disabled, and cannot hold the focus.
    if (focus) (pager.querySelector(`[name=${focus}]:enabled`) ?? pager.querySelector(":enabled")).focus();
  }
  show(0);
  return holder;
}

// Its content is made only once it is opened.
function folded(summary, content) {
  const details = el("details", {}, el("summary", {}, summary));
  details.addEventListener("toggle", () => details.append(content()), { once: true });
  return details;
}
