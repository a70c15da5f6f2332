// The panels that are counts and lists: the stages, the speed-ups and the errors.

const ITEMS_PER_PAGE = 25;
const ERROR_KINDS_PER_PAGE = 15;
const MOST_CHANGES_UNFOLDED = 10;

function pagedList(items, contentOf) {
  return paged(items, ITEMS_PER_PAGE, (page) => {
    const listItems = page.map((item) => html("li", {}, contentOf(item)));
    return html("ul", {}, listItems);
  });
}

function stagesPanel({ rows, previousRows, models }) {
  const { previous } = report;
  const tiles = [countTile("models", rows.length, previousRows.length)];
  for (const stage of stages) {
    const count = rowsThatPass(report, stage, rows).length;
    const hadStage = previous?.stages[stage];
    const before = hadStage ? rowsThatPass(previous, stage, previousRows).length : null;
    tiles.push(countTile(stage, count, before));
  }
  return [
    html("div", { class: "tiles" }, tiles),
    note(stages.length ? targetText() : "The report has no stage columns."),
    previous ? changeList(models) : null,
  ];
}

function countTile(name, count, before) {
  const change = report.previous ? changeOfCount(count, before) : null;
  return html("div", { "data-stage": name }, html("b", {}, formatNumber(count)), name, change);
}

function changeOfCount(count, before) {
  if (before === null) return html("small", { class: "note" }, "not in the previous report");
  if (count > before) return html("small", { class: "good" }, `+${formatNumber(count - before)}`);
  if (count < before) return html("small", { class: "bad" }, `−${formatNumber(before - count)}`);
  return html("small", { class: "note" }, "no change");
}

function targetText() {
  const targetsOf = (source) => [...new Set(source?.text.target)].filter(Boolean).join(" and ");
  const now = targetsOf(report);
  const before = targetsOf(report.previous);
  let text = "The report does not name the target that its stages are for.";
  if (now) text = `The stages are for the ${now} target.`;
  if (before && before !== now) {
    text += ` Those of ${report.previous.name} are for the ${before} target.`;
  }
  return text;
}

function changeList(models) {
  const { previous } = report;
  const rule = note(
    "A speed has changed if its two intervals lie apart or, where a report has none, if it " +
      `differs by more than ${100 * previous.change_without_intervals}%.`,
  );
  const changed = models.filter((model) => model.changes.length);
  const devices = previous.device_changes.map((text) => html("p", { class: "bb-finding" }, text));
  if (!changed.length) {
    const otherwise = devices.length ? " in any other way" : "";
    return [devices, note(`No model has changed${otherwise} since ${previous.name}.`), rule];
  }

  function describe({ name, which, changes }) {
    const label = which ? `${name ?? UNKNOWN} (${which})` : (name ?? UNKNOWN);
    return `${label} ${changes.join(", ")}`;
  }

  const summary = `Changed since ${previous.name}: ${formatModels(changed.length)}`;
  const details = folded(summary, () => pagedList(changed, describe));
  details.open = changed.length <= MOST_CHANGES_UNFOLDED;
  return [devices, details, rule];
}

function speedupsPanel({ rows, baseline, others }) {
  if (!others.length) {
    if (!baseline) return note("The report has no latencies.");
    return note(`Only ${baseline} has latencies, and a speed-up needs two devices.`);
  }
  const figureTitles = ["models", "minimum", "median", "geometric mean", "maximum"];
  const head = [
    html("th", {}, "device"),
    figureTitles.map((title) => html("th", { class: "bb-number" }, title)),
  ];
  const body = others.map((device) => speedupRow(rows, baseline, device));

  const notes = [
    `The latency on ${baseline} over that on the device, with I/O, for the models that have both.`,
  ];
  const precisions = precisionTexts(rows);
  if (precisions.length) notes.push(`Timed: ${precisions.join(", ")}.`);
  if (report.estimated.length) {
    const devices = report.estimated.join(" and ");
    notes.push(`The report gives estimates, not measurements, for ${devices}.`);
  }
  return [htmlTable(head, body), notes.map(note)];
}

function speedupRow(rows, baseline, device) {
  const ratios = rows.map((row) => speedup(baseline, device, "total", row)).filter(Boolean);
  const figures = statistics(ratios);

  function figureCell(key, format) {
    const attributes = { class: "bb-number", "data-figure": key, "data-value": figures[key] };
    return html("td", attributes, format(figures[key]));
  }

  const cells = [html("td", {}, device), figureCell("n", formatNumber)];
  if (ratios.length) {
    for (const key of ["min", "median", "geomean", "max"]) cells.push(figureCell(key, formatRatio));
  } else {
    const reason = `No model has a latency on both ${device} and ${baseline}.`;
    cells.push(html("td", { colspan: 4 }, reason));
  }
  return html("tr", { "data-device": device }, cells);
}

// Such as "nvidia in fp16 or fp32", for each device whose precision the report names.
function precisionTexts(rows) {
  const texts = [];
  for (const device of report.devices) {
    const column = report.text[`${device}_precision`];
    const precisions = groupBy(rows, (row) => column?.[row] ?? null).map((group) => group.key);
    if (precisions.length) texts.push(`${device} in ${precisions.join(" or ")}`);
  }
  return texts;
}

function errorsPanel({ rows }) {
  const columns = ["compiler_error", "timing_error"].filter((name) => report.text[name]);
  if (!columns.length) return note("The report has no compiler_error column.");
  const errors = [];
  for (const row of rows) {
    for (const column of columns) {
      const message = report.text[column][row];
      if (message) errors.push({ row, message });
    }
  }
  if (!errors.length) return note("None of these models has an error.");

  const kinds = groupBy(errors, (error) => errorKind(error.message));
  return paged(kinds, ERROR_KINDS_PER_PAGE, (page) => html("div", {}, page.map(errorGroup)));
}

function errorGroup({ key: kind, members: errors }) {
  const summary = [html("b", {}, formatNumber(errors.length)), ` ${kind}`];
  return folded(summary, () => pagedList(errors, errorContent));
}

function errorContent({ row, message }) {
  const first = firstLine(message);
  const content = [html("b", {}, nameOf(row)), `: ${first}`];
  if (first !== message.trim()) {
    content.push(folded("The whole message", () => html("pre", {}, message)));
  }
  return content;
}
