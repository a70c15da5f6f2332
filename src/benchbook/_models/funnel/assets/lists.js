// The panels that are counts, lists and tables.
const grid = (head, body) => el("div", { class: "bb-table" }, el("table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body)));
const listOf = (items, words) => paged(items, 25, (part) => el("ul", {}, part.map((item) => el("li", {}, words(item)))));

function stageCounts({ rows, earlier, pairs }) {
  const { previous } = report;
  const tile = (name, count, before) => el("div", { "data-stage": name }, el("b", {}, number(count)), name,
    previous && el("small", { class: before === null || count === before ? "note" : count > before ? "good" : "bad" },
      before === null ? "not in the previous report" : count === before ? "no change" : `${count > before ? "+" : "−"}${number(Math.abs(count - before))}`));
  const tiles = el("div", { class: "tiles" }, tile("models", rows.length, earlier.length), stages.map((stage) =>
    tile(stage, passing(report, stage, rows).length, previous?.stages[stage] ? passing(previous, stage, earlier).length : null)));
  return [tiles, stages.length ? note(targets()) : note("The report has no stage columns."), previous && changes(pairs)];
}

function targets() {
  const [now, before] = [report, report.previous].map((table) => [...new Set(table?.text.target)].filter(Boolean).join(" and "));
  const said = now ? `The stages are for the ${now} target.` : "The report does not name the target that its stages are for.";
  return before && before !== now ? `${said} Those of ${report.previous.name} are for the ${before} target.` : said;
}

function changes(pairs) {
  const { name, share } = report.previous;
  const found = pairs.filter((pair) => pair[3].length).map(([model, , , moved]) => `${model ?? UNKNOWN} ${moved.join(", ")}`);
  const rule = note(`A speed has changed if its two intervals lie apart or, where a report has none, if it differs by more than ${100 * share}%.`);
  if (!found.length) return [note(`No model has changed since ${name}.`), rule];
  const details = folded(`Changed since ${name}: ${models(found.length)}`, () => listOf(found, String));
  details.open = found.length <= 10;
  return [details, rule];
}

function speedups({ rows, baseline, others }) {
  if (!others.length) return note(baseline ? `Only ${baseline} has latencies, and a speed-up needs two devices.` : "The report has no latencies.");
  const body = others.map((device) => {
    const found = spread(rows.map((row) => speedup(baseline, device, "total", row)).filter(Boolean));
    const cell = (key) => el("td", { class: "bb-number", "data-figure": key, "data-value": found[key] }, key === "n" ? number(found.n) : times(found[key]));
    return el("tr", { "data-device": device }, el("td", {}, device), cell("n"),
      found.n ? ["min", "median", "geomean", "max"].map(cell) : el("td", { colspan: 4 }, `No model has a latency on both ${device} and ${baseline}.`));
  });
  const precisions = report.devices.flatMap((device) => {
    const kinds = groups(rows, (row) => report.text[`${device}_precision`]?.[row] ?? null);
    return kinds.length ? `${device} in ${kinds.map(([kind]) => kind).join(" or ")}` : [];
  });
  return [
    grid(["device", "models", "minimum", "median", "geometric mean", "maximum"].map((name, index) => el("th", { class: index > 0 && "bb-number" }, name)), body),
    note(`The latency on ${baseline} over that on the device, with I/O, for the models that have both.`),
    precisions.length > 0 && note(`Timed: ${precisions.join(", ")}.`),
    report.estimated.length > 0 && note(`The report gives estimates, not measurements, for ${report.estimated.join(" and ")}.`),
  ];
}

function errors({ rows }) {
  const columns = ["compiler_error", "timing_error"].filter((name) => report.text[name]);
  if (!columns.length) return note("The report has no compiler_error column.");
  const all = rows.flatMap((row) => columns.map((name) => [row, report.text[name][row]])).filter(([, message]) => message);
  if (!all.length) return note("None of these models has an error.");
  return paged(groups(all, ([, message]) => errorKind(message)), 15, (part) => el("div", {}, part.map(([kind, found]) =>
    folded([el("b", {}, number(found.length)), ` ${kind}`], () => listOf(found, ([row, message]) => [el("b", {}, nameOf(row)), whole(message)])))));
}

function whole(message) {
  const first = firstLine(message);
  return [`: ${first}`, first !== message.trim() && folded("The whole message", () => el("pre", {}, message))];
}

const order = { column: null, sign: 1 };
const collator = new Intl.Collator("en", { numeric: true });

function table(view) {
  const words = (name) => ({ name, value: (row) => report.text[name][row], show: firstLine });
  const figure = (name, value, show) => ({ name, value, show, kind: "bb-number" });
  const columns = [
    ...["model_name", "author", "task"].filter((name) => report.text[name]).map(words),
    figure("params", (row) => report.params[row], compact),
    ...stages.map((name) => ({ name, value: (row) => report.stages[name][row], show: (passed) => (passed ? "yes" : "no") })),
    ...Object.entries(report.latencies).flatMap(([device, kinds]) => Object.keys(kinds).sort().reverse().map((kind) =>
      figure(`${device}${kind === "compute" ? " compute" : ""}, ms`, (row) => kinds[kind][row], number))),
    ...view.others.map((device) => figure(`${device} speed-up`, (row) => speedup(view.baseline, device, "total", row), times)),
    ...["hash", "compiler_error"].filter((name) => report.text[name]).map(words),
  ];
  const sorting = columns.find(({ name }) => name === order.column);
  const rows = !sorting ? view.rows : view.rows.map((row) => [sorting.value(row), row]).sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return order.sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  }).map(([, row]) => row);

  const sortBy = (name, index) => () => {
    Object.assign(order, { column: name, sign: order.column === name ? -order.sign : 1 });
    const holder = document.getElementById("table");
    holder.replaceChildren(table(view));
    remember();
    holder.querySelectorAll("th button")[index].focus();
  };
  const head = () => columns.map(({ name, kind = false }, index) =>
    el("th", { class: kind, "aria-sort": name === order.column && (order.sign > 0 ? "ascending" : "descending") },
      el("button", { click: sortBy(name, index) }, name.replaceAll("_", " "), name === order.column && (order.sign > 0 ? " ▲" : " ▼"))));
  return paged(rows, 25, (part) => grid(head(), part.map((row) => el("tr", {}, columns.map(({ value, show, kind = false }) =>
    el("td", { class: kind, title: typeof value(row) === "string" && value(row) }, value(row) === null ? "–" : show(value(row))))))));
}
