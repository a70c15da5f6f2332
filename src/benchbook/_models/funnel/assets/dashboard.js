// The filters, and drawing every panel again when one changes.
const PANELS = { stages: stageCounts, funnel, authors, sizes, speedups, bars, scatter, shares, errors, table };
const SIZES = [[1e6, "under 1M"], [1e7, "1M to 10M"], [1e8, "10M to 100M"], [1e9, "100M to 1B"], [Infinity, "1B or more"]];
const control = (id) => document.getElementById(id);
const everyRow = (table) => table.params.map((_, row) => row);
const TRAITS = {
  author: (table, row) => text(table, "author", row),
  task: (table, row) => text(table, "task", row),
  size: (table, row) => (table.params[row] ? SIZES.find(([limit]) => table.params[row] < limit)[1] : UNKNOWN),
};

const CONTROLS = ["name", ...Object.keys(TRAITS), "baseline"];
// A model's name, its row here and in the previous report, and what changed.
const PAIRS = report.previous?.models ?? everyRow(report).map((row) => [null, row, null, []]);

// A model that stops loading loses its size and task, so it is kept if it matches in either report.
function filtered() {
  const name = control("name").value.trim().toLowerCase();
  const chosen = Object.entries(TRAITS).map(([id, trait]) => [control(id).value, trait]).filter(([value]) => value);
  const matches = (table, row) => row !== null &&
    text(table, "model_name", row).toLowerCase().includes(name) && chosen.every(([value, trait]) => trait(table, row) === value);
  return PAIRS.filter(([, row, before]) => matches(report, row) || matches(report.previous, before));
}

// The address holds the view, so that it survives Back and a reload, and can be shared.
function remember() {
  const chosen = CONTROLS.map((id) => [id, control(id).value]).filter(([id, value]) => value && (id !== "baseline" || value !== report.baseline));
  if (order.column) chosen.push([order.sign > 0 ? "up" : "down", order.column]);
  if (location.protocol !== "about:") history.replaceState(null, "", `#${new URLSearchParams(chosen)}`); // A study's frame has none.
}

function recall() {
  const given = new URLSearchParams(location.hash.slice(1));
  for (const id of CONTROLS) {
    control(id).value = given.get(id) ?? "";
    if (control(id).selectedIndex < 0) control(id).value = (id === "baseline" && (report.baseline ?? report.devices[0])) || "";
  }
  Object.assign(order, { column: given.get("up") ?? given.get("down"), sign: given.has("up") ? 1 : -1 });
  render();
}

function render() {
  const [pairs, baseline] = [filtered(), control("baseline").value];
  const [rows, earlier] = [1, 2].map((side) => pairs.map((pair) => pair[side]).filter((row) => row !== null));
  const view = { rows, earlier, pairs, baseline, others: report.devices.filter((device) => device !== baseline) };
  control("about").textContent = `Showing ${number(rows.length)} of ${models(report.params.length)}. Every figure comes from the report; this page measures nothing.`;
  for (const [id, panel] of Object.entries(PANELS)) {
    const empty = id !== "bars" && note(report.params.length ? "No model matches the filters." : "The report has no models.");
    const content = rows.length || id === "stages" ? panel(view, Math.max(control(id).clientWidth, 240)) : empty;
    control(id).replaceChildren(el("div", {}, content));
  }
}

const option = (value, name = value) => el("option", { value }, name);
for (const [id, trait] of Object.entries(TRAITS)) {
  const present = new Set([report, report.previous].filter(Boolean).flatMap((table) => everyRow(table).map((row) => trait(table, row))));
  const values = id === "size" ? [...SIZES.map(([, name]) => name), UNKNOWN].filter((name) => present.has(name)) : [...present].sort(collator.compare);
  filled(control(id), {}, [option("", "all"), values.map((value) => option(value))]);
}
filled(control("baseline"), { disabled: !report.devices.length }, report.devices.map((device) => option(device)));
document.querySelector(".controls").addEventListener("input", () => (remember(), render()));
addEventListener("hashchange", recall);
let drawnAt = innerWidth;
addEventListener("resize", () => drawnAt !== (drawnAt = innerWidth) && render());
recall();
