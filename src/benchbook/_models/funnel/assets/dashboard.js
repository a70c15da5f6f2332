// The filters, and drawing every panel again when one changes.

// By the id of its element. A panel takes the view, and the width that it may use.
const PANELS = {
  stages: stagesPanel,
  funnel: funnelPanel,
  authors: authorsPanel,
  sizes: sizesPanel,
  speedups: speedupsPanel,
  bars: barsPanel,
  scatter: scatterPanel,
  shares: sharesPanel,
  errors: errorsPanel,
  table: tablePanel,
};
const NARROWEST_PANEL = 240;
const SIZE_CLASSES = [
  { below: 1e6, name: "under 1M" },
  { below: 1e7, name: "1M to 10M" },
  { below: 1e8, name: "10M to 100M" },
  { below: 1e9, name: "100M to 1B" },
  { below: Infinity, name: "1B or more" },
];
// By the id of its menu, the value that a filter sees in a row.
const FILTERS = {
  author: (source, row) => cellText(source, "author", row),
  task: (source, row) => cellText(source, "task", row),
  size: sizeClass,
};
const CONTROLS = ["name", ...Object.keys(FILTERS), "baseline"];
// Each model's row here and in the previous report, either of which may be null, and what changed.
const ALL_MODELS =
  report.previous?.models ?? allRows(report).map((row) => ({ row, previous_row: null }));

function byId(id) {
  return document.getElementById(id);
}

function sizeClass(source, row) {
  const params = source.params[row];
  return params ? SIZE_CLASSES.find(({ below }) => params < below).name : UNKNOWN;
}

// A model that stops loading loses its size and task, so it is kept if it matches in either report.
function filteredModels() {
  const partOfName = byId("name").value.trim().toLowerCase();
  const chosen = Object.entries(FILTERS)
    .map(([id, valueIn]) => ({ wanted: byId(id).value, valueIn }))
    .filter(({ wanted }) => wanted);

  function matches(source, row) {
    if (row === null) return false;
    if (!cellText(source, "model_name", row).toLowerCase().includes(partOfName)) return false;
    return chosen.every(({ wanted, valueIn }) => valueIn(source, row) === wanted);
  }

  return ALL_MODELS.filter(
    (model) => matches(report, model.row) || matches(report.previous, model.previous_row),
  );
}

// What the controls select: the models, their rows in each report, and the devices.
function currentView() {
  const models = filteredModels();
  const baseline = byId("baseline").value;
  return {
    models,
    rows: models.map((model) => model.row).filter((row) => row !== null),
    previousRows: models.map((model) => model.previous_row).filter((row) => row !== null),
    baseline,
    others: report.devices.filter((device) => device !== baseline),
  };
}

function render() {
  const view = currentView();
  byId("about").textContent =
    `Showing ${formatNumber(view.rows.length)} of ${formatModels(report.params.length)}. ` +
    "Every figure comes from the report; this page measures nothing.";
  for (const id of Object.keys(PANELS)) {
    byId(id).replaceChildren(html("div", {}, panelContent(id, view)));
  }
}

function panelContent(id, view) {
  // With no rows, the stages still show their zeros and the models that are gone.
  if (view.rows.length || id === "stages") {
    return PANELS[id](view, Math.max(byId(id).clientWidth, NARROWEST_PANEL));
  }
  if (id === "bars") return null; // The speed-ups, in the same section, already say why.
  return note(report.params.length ? "No model matches the filters." : "The report has no models.");
}

// The address holds the view, so that it survives Back and a reload, and can be shared.
function saveViewInAddress() {
  if (location.protocol === "about:") return; // A study's frame has no address.
  const settings = new URLSearchParams();
  for (const id of CONTROLS) {
    const { value } = byId(id);
    const isDefault = !value || (id === "baseline" && value === report.baseline);
    if (!isDefault) settings.set(id, value);
  }
  if (sorting.column) settings.set(sorting.ascending ? "up" : "down", sorting.column);
  history.replaceState(null, "", `#${settings}`);
}

function showViewInAddress() {
  const settings = new URLSearchParams(location.hash.slice(1));
  for (const id of CONTROLS) {
    const control = byId(id);
    control.value = settings.get(id) ?? "";
    const isNotInMenu = control.selectedIndex < 0;
    if (isNotInMenu) control.value = defaultValue(id);
  }
  sorting.column = settings.get("up") ?? settings.get("down");
  sorting.ascending = settings.has("up");
  render();
}

function defaultValue(id) {
  return id === "baseline" ? (report.baseline ?? report.devices[0] ?? "") : "";
}

// The values that a filter sees in either report, in the order of its menu.
function filterValues(id) {
  const present = new Set();
  for (const source of [report, report.previous].filter(Boolean)) {
    for (const row of allRows(source)) present.add(FILTERS[id](source, row));
  }
  if (id !== "size") return [...present].sort(collator.compare);
  const smallestFirst = [...SIZE_CLASSES.map(({ name }) => name), UNKNOWN];
  return smallestFirst.filter((name) => present.has(name));
}

function fillMenus() {
  const option = (value) => html("option", { value }, value);
  for (const id of Object.keys(FILTERS)) {
    const all = html("option", { value: "" }, "all");
    populate(byId(id), {}, [all, filterValues(id).map(option)]);
  }
  populate(byId("baseline"), { disabled: !report.devices.length }, report.devices.map(option));
}

function listenForChanges() {
  document.querySelector(".controls").addEventListener("input", () => {
    saveViewInAddress();
    render();
  });
  addEventListener("hashchange", showViewInAddress);
  let drawnWidth = innerWidth;
  addEventListener("resize", () => {
    if (innerWidth === drawnWidth) return;
    drawnWidth = innerWidth;
    render();
  });
}

fillMenus();
listenForChanges();
showViewInAddress();
