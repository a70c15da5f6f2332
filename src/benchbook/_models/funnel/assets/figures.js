// The report's figures, for any list of row numbers. Nothing here draws.
"use strict";
const report = JSON.parse(document.getElementById("data").textContent);
const stages = Object.keys(report.stages);
const UNKNOWN = "(unknown)";

const text = (table, column, row) => table.text[column]?.[row] ?? UNKNOWN;
const nameOf = (row) => text(report, "model_name", row);
const latency = (device, kind, row) => report.latencies[device]?.[kind]?.[row] ?? null;
const passing = (table, stage, rows) => rows.filter((row) => table.stages[stage][row]);

// A report's own ratio stands in only for a pair of devices that lacks a latency column.
function speedup(baseline, device, kind, row) {
  const [theirs, ours] = [baseline, device].map((name) => report.latencies[name]?.[kind]);
  if (theirs && ours) return theirs[row] && ours[row] ? theirs[row] / ours[row] : null;
  const ratio = report.ratios[kind]?.[row] ?? null;
  if (ratio && baseline === "nvidia" && device === "groq") return ratio;
  return ratio && baseline === "groq" && device === "nvidia" ? 1 / ratio : null;
}

function quantile(sorted, q) {
  const at = q * (sorted.length - 1), low = Math.floor(at);
  return sorted[low] + (sorted[Math.ceil(at)] - sorted[low]) * (at - low);
}

function spread(values) {
  const sorted = Float64Array.from(values).sort();
  const [min, q1, median, q3, max] = [0, 0.25, 0.5, 0.75, 1].map((q) => quantile(sorted, q));
  const geomean = Math.exp(sorted.reduce((sum, value) => sum + Math.log(value), 0) / sorted.length);
  return { n: sorted.length, min, q1, median, q3, max, geomean };
}

// Items by key, the largest group first. A null key leaves its item out.
function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (key === null) continue;
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(item);
  }
  return [...found].sort((a, b) => b[1].length - a[1].length);
}

const firstLine = (message) => message.trim().split("\n")[0].replace(/^(.{500}).+/s, "$1…");

// Messages of one kind differ in their names, paths and numbers.
function errorKind(message) {
  const kind = firstLine(message).slice(0, 400)
    .replace(/(^|\W)('[^']*'|"[^"]*")/g, "$1…")
    .replace(/\S*[/\\]\S+|\S+\.onnx\S*/g, "…")
    .replace(/\b\d[\d.,]*(e[+-]?\d+)?\b/gi, "#");
  return kind.length > 90 ? `${kind.slice(0, 89)}…` : kind;
}

const number = (value) => value.toLocaleString("en", value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 });
const compact = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
const times = (value) => `${number(value)}×`;
const models = (count) => `${number(count)} ${count === 1 ? "model" : "models"}`;

function percent(part, whole) {
  const share = (100 * part) / (whole || 1);
  if (share > 0 && share < 1) return "< 1%";
  return share > 99 && share < 100 ? "> 99%" : `${Math.round(share)}%`;
}
