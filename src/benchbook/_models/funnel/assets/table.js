// The table of results, which a click on a column's name sorts.

const ROWS_PER_PAGE = 25;
const collator = new Intl.Collator("en", { numeric: true });
// The name of the column that the table is sorted by, if any, and which way.
const sorting = { column: null, ascending: true };

function tablePanel(view) {
  const columns = tableColumns(view);
  const sortColumn = columns.find((column) => column.name === sorting.column);
  const rows = sortColumn ? sortedRows(view.rows, sortColumn) : view.rows;
  return paged(rows, ROWS_PER_PAGE, (page) => {
    const head = columns.map((column, index) => headCell(column, index, view));
    const body = page.map((row) => html("tr", {}, columns.map((column) => bodyCell(column, row))));
    return htmlTable(head, body);
  });
}

// Each column has a name, `value(row)`, which may be null, and `format(value)`.
function tableColumns({ baseline, others }) {
  const columns = textColumns(["model_name", "author", "task"]);
  columns.push(numberColumn("params", (row) => report.params[row], formatCompact));
  for (const stage of stages) {
    const value = (row) => report.stages[stage][row];
    columns.push({ name: stage, value, format: (passed) => (passed ? "yes" : "no") });
  }
  for (const [device, { total, compute }] of Object.entries(report.latencies)) {
    if (total) columns.push(numberColumn(`${device}, ms`, (row) => total[row]));
    if (compute) columns.push(numberColumn(`${device} compute, ms`, (row) => compute[row]));
  }
  for (const device of others) {
    const value = (row) => speedup(baseline, device, "total", row);
    columns.push(numberColumn(`${device} speed-up`, value, formatRatio));
  }
  return [...columns, ...textColumns(["hash", "compiler_error"])];
}

// Those of these columns that the report has.
function textColumns(names) {
  return names
    .filter((name) => report.text[name])
    .map((name) => ({ name, value: (row) => report.text[name][row], format: firstLine }));
}

function numberColumn(name, value, format = formatNumber) {
  return { name, value, format, className: "bb-number" };
}

// Rows with no value come last, whichever way the others are sorted.
function sortedRows(rows, column) {
  const cells = rows.map((row) => ({ row, value: column.value(row) }));
  const filled = cells.filter((cell) => cell.value !== null);
  const empty = cells.filter((cell) => cell.value === null);
  const sign = sorting.ascending ? 1 : -1;
  filled.sort((a, b) => sign * compareValues(a.value, b.value));
  return [...filled, ...empty].map((cell) => cell.row);
}

function compareValues(a, b) {
  return typeof a === "string" ? collator.compare(a, b) : a - b;
}

function headCell({ name, className = false }, index, view) {
  const attributes = { class: className };
  let title = name.replaceAll("_", " ");
  if (name === sorting.column) {
    attributes["aria-sort"] = sorting.ascending ? "ascending" : "descending";
    title += sorting.ascending ? " ▲" : " ▼";
  }
  const button = html("button", { click: () => sortTable(name, index, view) }, title);
  return html("th", attributes, button);
}

function bodyCell({ value, format, className = false }, row) {
  const content = value(row);
  const attributes = { class: className };
  if (typeof content === "string") attributes.title = content;
  return html("td", attributes, content === null ? "–" : format(content));
}

// A second click on a column turns the order round.
function sortTable(columnName, columnIndex, view) {
  sorting.ascending = sorting.column === columnName ? !sorting.ascending : true;
  sorting.column = columnName;
  const holder = document.getElementById("table");
  replaceKeepingScroll(holder, tablePanel(view));
  saveViewInAddress();
  holder.querySelectorAll("th button")[columnIndex].focus({ preventScroll: true });
}
