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

function filtered(table) {
  const name = control("name").value.trim().toLowerCase();
  const chosen = Object.entries(TRAITS).map(([id, trait]) => [control(id).value, trait]).filter(([value]) => value);
  return everyRow(table).filter((row) =>
    text(table, "model_name", row).toLowerCase().includes(name) && chosen.every(([value, trait]) => trait(table, row) === value));
}

function render() {
  const [rows, baseline] = [filtered(report), control("baseline").value];
  const others = report.devices.filter((device) => device !== baseline);
  const view = { rows, baseline, others, earlier: report.previous ? filtered(report.previous) : [] };
  control("about").textContent = `Showing ${number(rows.length)} of ${models(report.params.length)}. Every figure comes from the report; this page measures nothing.`;
  for (const [id, panel] of Object.entries(PANELS)) {
    const empty = id !== "bars" && note(report.params.length ? "No model matches the filters." : "The report has no models.");
    const content = rows.length || id === "stages" ? panel(view, Math.max(control(id).clientWidth, 240)) : empty;
    control(id).replaceChildren(el("div", {}, content));
  }
}

const option = (value, name = value) => el("option", { value }, name);
for (const [id, trait] of Object.entries(TRAITS)) {
  const present = new Set(everyRow(report).map((row) => trait(report, row)));
  const values = id === "size" ? [...SIZES.map(([, name]) => name), UNKNOWN].filter((name) => present.has(name)) : [...present].sort(collator.compare);
  filled(control(id), {}, [option("", "all"), values.map((value) => option(value))]);
}
filled(control("baseline"), { disabled: !report.devices.length }, report.devices.map((device) => option(device)));
if (report.baseline) control("baseline").value = report.baseline;
document.querySelector(".controls").addEventListener("input", render);
let drawnAt = innerWidth;
addEventListener("resize", () => drawnAt !== (drawnAt = innerWidth) && render());
render();
