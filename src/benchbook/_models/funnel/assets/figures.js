// The report's figures, for any list of row numbers, and the words for them. Nothing here draws.
// A `source` is either `report` or `report.previous`. dashboard.py writes both.
"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const stages = Object.keys(report.stages);
const UNKNOWN = "(unknown)";

function allRows(source) {
  return [...source.params.keys()];
}

function cellText(source, column, row) {
  return source.text[column]?.[row] ?? UNKNOWN;
}

function nameOf(row) {
  return cellText(report, "model_name", row);
}

function rowsThatPass(source, stage, rows) {
  return rows.filter((row) => source.stages[stage][row]);
}

// In ms, or null. The kind is "total", which is with I/O, or "compute".
function latency(device, kind, row) {
  return report.latencies[device]?.[kind]?.[row] ?? null;
}

// A report's own ratio stands in only for a pair of devices that lacks a latency column.
function speedup(baseline, device, kind, row) {
  const onBaseline = report.latencies[baseline]?.[kind];
  const onDevice = report.latencies[device]?.[kind];
  if (onBaseline && onDevice) {
    return onBaseline[row] && onDevice[row] ? onBaseline[row] / onDevice[row] : null;
  }
  const groqOverNvidia = report.ratios[kind]?.[row];
  if (!groqOverNvidia) return null;
  if (baseline === "nvidia" && device === "groq") return groqOverNvidia;
  if (baseline === "groq" && device === "nvidia") return 1 / groqOverNvidia;
  return null;
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function quantile(sorted, share) {
  const position = share * (sorted.length - 1);
  const below = Math.floor(position);
  const above = Math.ceil(position);
  return sorted[below] + (sorted[above] - sorted[below]) * (position - below);
}

function statistics(values) {
  const sorted = Float64Array.from(values).sort();
  return {
    n: sorted.length,
    min: quantile(sorted, 0),
    q1: quantile(sorted, 0.25),
    median: quantile(sorted, 0.5),
    q3: quantile(sorted, 0.75),
    max: quantile(sorted, 1),
    geomean: Math.exp(sum(sorted.map(Math.log)) / sorted.length),
  };
}

// A list of { key, members }, with the largest group first. A null key leaves its item out.
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (key === null) continue;
    if (!groups.has(key)) groups.set(key, { key, members: [] });
    groups.get(key).members.push(item);
  }
  return [...groups.values()].sort((a, b) => b.members.length - a.members.length);
}

function firstLine(message) {
  const [first] = message.trim().split("\n");
  return first.length > 500 ? `${first.slice(0, 500)}…` : first;
}

// Messages of one kind differ in their names, paths and numbers.
function errorKind(message) {
  const quoted = /(^|\W)('[^']*'|"[^"]*")/g;
  const paths = /\S*[/\\]\S+|\S+\.onnx\S*/g;
  const numbers = /\b\d[\d.,]*(e[+-]?\d+)?\b/gi;
  const start = firstLine(message).slice(0, 400);
  const kind = start.replace(quoted, "$1…").replace(paths, "…").replace(numbers, "#");
  return kind.length > 90 ? `${kind.slice(0, 89)}…` : kind;
}

function formatNumber(value) {
  const digits = value >= 1000 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 4 };
  return value.toLocaleString("en", digits);
}

// Such as 1.5M.
function formatCompact(value) {
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

function formatRatio(value) {
  return `${formatNumber(value)}×`;
}

function formatModels(count) {
  return `${formatNumber(count)} ${count === 1 ? "model" : "models"}`;
}

// Rounding never makes a few into none, or most into all.
function formatPercent(part, whole) {
  const percent = (100 * part) / (whole || 1);
  if (percent > 0 && percent < 1) return "< 1%";
  if (percent > 99 && percent < 100) return "> 99%";
  return `${Math.round(percent)}%`;
}
