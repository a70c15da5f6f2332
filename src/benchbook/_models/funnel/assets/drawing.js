// Elements, axes and legends. Text goes in as text nodes, never as markup.

const PALETTE = [
  "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8d7bd6", "#8a8a8a",
];
const BOLD = { "font-weight": 600 };
const PIXELS_PER_CHARACTER = 6.8;

function colourOf(device) {
  return PALETTE[(report.devices.indexOf(device) + 1) % PALETTE.length];
}

// An attribute that is a function is a listener, and one that is false is left out.
// Children may come in nested arrays, and a null or an empty one is left out.
function populate(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      node.addEventListener(name, value);
    } else if (value !== false) {
      node.setAttribute(name, value);
    }
  }
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
  return node;
}

function html(tag, attributes, ...children) {
  return populate(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populate(node, attributes, children);
}

function note(words) {
  return html("p", { class: "note" }, words);
}

function tooltip(words) {
  return svg("title", {}, words);
}

function picture(width, height, name, ...children) {
  return svg("svg", { width, height, role: "img", "aria-label": name }, children);
}

function label(x, y, words, anchor = "start", style = {}) {
  const position = { x, y, "text-anchor": anchor, "dominant-baseline": "middle" };
  return svg("text", { ...position, ...style }, words);
}

function line(x1, y1, x2, y2, stroke = "var(--line)") {
  return svg("line", { x1, y1, x2, y2, stroke });
}

function clipped(words, pixels) {
  if (words.length * PIXELS_PER_CHARACTER <= pixels) return words;
  return `${words.slice(0, pixels / PIXELS_PER_CHARACTER - 1)}…`;
}

// Each item has a name and a colour.
function legend(items) {
  const listItems = items.map(({ name, colour }) => {
    const swatch = html("i", { style: `background:${colour}` });
    return html("li", {}, swatch, name);
  });
  return html("ul", { class: "legend" }, listItems);
}

// A logarithmic axis between two pixels, with about `tickCount` ticks. It spans whole powers of
// two, and holds 1. Its `at` gives a ratio's pixel.
function ratioAxis(ratios, from, to, tickCount) {
  const { min, max } = statistics([...ratios, 0.9, 1.1]);
  const low = Math.floor(Math.log2(min));
  const high = Math.ceil(Math.log2(max));
  const step = Math.ceil((high - low) / tickCount);
  const ticks = [];
  for (let power = Math.ceil(low / step) * step; power <= high; power += step) {
    ticks.push(2 ** power);
  }
  const at = (ratio) => from + ((Math.log2(ratio) - low) / (high - low)) * (to - from);
  return { ticks, at };
}

function tickText(ratio) {
  return ratio < 1 ? `1/${formatCompact(1 / ratio)}` : `${formatCompact(ratio)}×`;
}

// Shows `draw(page)` for one page of the items at a time, so that any report stays quick.
function paged(items, pageSize, draw) {
  const holder = html("div", {});

  function show(start) {
    const end = Math.min(start + pageSize, items.length);
    replaceKeepingScroll(holder, draw(items.slice(start, end)));
    if (items.length <= pageSize) return null;
    const pager = html(
      "div",
      { class: "pager" },
      turnButton("Previous", start - pageSize, start === 0),
      turnButton("Next", end, end === items.length),
      `${formatNumber(start + 1)} to ${formatNumber(end)} of ${formatNumber(items.length)}`,
    );
    holder.append(pager);
    return pager;
  }

  function turnButton(name, start, disabled) {
    function click() {
      const pager = show(start);
      // At either end, the button that was pressed is disabled, and cannot hold the focus.
      const sameButton = pager.querySelector(`[name=${name}]:enabled`);
      (sameButton ?? pager.querySelector(":enabled")).focus();
    }
    return html("button", { click, disabled, name }, name);
  }

  show(0);
  return holder;
}

// Replace what the holder shows. A new table is scrolled as far sideways as the old one was.
function replaceKeepingScroll(holder, content) {
  const scrollLeft = holder.querySelector(".bb-table")?.scrollLeft ?? 0;
  holder.replaceChildren(content);
  if (scrollLeft) holder.querySelector(".bb-table").scrollLeft = scrollLeft;
}

// A section that opens on a click. Its content is made only then.
function folded(summary, makeContent) {
  const details = html("details", {}, html("summary", {}, summary));
  details.addEventListener("toggle", () => details.append(makeContent()), { once: true });
  return details;
}

function htmlTable(headCells, bodyRows) {
  const head = html("thead", {}, html("tr", {}, headCells));
  const body = html("tbody", {}, bodyRows);
  return html("div", { class: "bb-table" }, html("table", {}, head, body));
}
