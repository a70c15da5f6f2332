// The pictures of speed: each model's speed-up, and what I/O takes of it.

// In pixels.
const BARS = { top: 24, step: 13, height: 11, modelGap: 9 };
const SCATTER = { left: 64, top: 10, bottom: 250, rightMargin: 18 };
const BOXES = { left: 140, rightMargin: 20, step: 30 };

const MODELS_PER_PAGE_OF_BARS = 15;
// More points than this are drawn as one path, which is quick but has no tooltips.
const MOST_SEPARATE_POINTS = 500;
const MOST_BOXES_PER_DEVICE = 24;

function barsPanel({ rows, baseline, others }, width) {
  const ratioOf = (device, row) => speedup(baseline, device, "total", row);
  const models = [];
  for (const row of rows) {
    const ratios = others.map((device) => ratioOf(device, row)).filter(Boolean);
    if (ratios.length) models.push({ row, ratios, best: Math.max(...ratios) });
  }
  if (!models.length) return [];
  models.sort((a, b) => b.best - a.best);

  const devices = others.filter((device) => models.some(({ row }) => ratioOf(device, row)));
  const nameWidth = Math.min(230, width * 0.36);
  const modelHeight = BARS.step * devices.length + BARS.modelGap;
  const allRatios = models.flatMap((model) => model.ratios);
  const axis = ratioAxis(allRatios, nameWidth + 14, width - 56, width / 130);

  function drawModel({ row }, place) {
    const bars = devices.map((device, index) => {
      const ratio = ratioOf(device, row);
      return ratio ? ratioBar(axis, ratio, BARS.step * index, colourOf(device)) : null;
    });
    const name = label(0, modelHeight / 2 - 4, clipped(nameOf(row), nameWidth));
    const transform = `translate(0 ${BARS.top + place * modelHeight})`;
    return svg("g", { transform }, tooltip(nameOf(row)), name, bars);
  }

  function drawPage(page) {
    const height = BARS.top + page.length * modelHeight;
    const gridLines = axis.ticks.map((tick) => {
      const x = axis.at(tick);
      const stroke = tick === 1 ? "var(--soft)" : "var(--line)";
      return [label(x, 8, tickText(tick), "middle"), line(x, 18, x, height, stroke)];
    });
    return picture(width, height, "Speed-up by model", gridLines, page.map(drawModel));
  }

  return [
    html("h3", {}, `By model, against ${baseline} (higher is better)`),
    legend(devices.map((device) => ({ name: device, colour: colourOf(device) }))),
    paged(models, MODELS_PER_PAGE_OF_BARS, drawPage),
  ];
}

// A bar from 1 to the ratio, which may lie on either side of it.
function ratioBar(axis, ratio, y, fill) {
  const left = Math.min(axis.at(1), axis.at(ratio));
  const right = Math.max(axis.at(1), axis.at(ratio));
  return [
    svg("rect", { x: left, y, width: Math.max(right - left, 1), height: BARS.height, fill }),
    label(right + 4, y + 6, formatRatio(ratio), "start", { "font-size": 11 }),
  ];
}

function scatterPanel({ rows, baseline, others }, width) {
  const series = others
    .map((device) => ({ device, points: scatterPoints(rows, baseline, device) }))
    .filter(({ points }) => points.length);
  if (!series.length) {
    const condition = baseline ? ` other than ${baseline}, and a latency there too` : "";
    return note(`No model has both a latency and a compute latency on a device${condition}.`);
  }

  const { left, top, bottom } = SCATTER;
  const right = width - SCATTER.rightMargin;
  const allPoints = series.flatMap(({ points }) => points);
  const ratios = allPoints.flatMap(({ alone, withIO }) => [alone, withIO]);
  const xAxis = ratioAxis(ratios, left, right, 5);
  const yAxis = ratioAxis(ratios, bottom, top, 5);
  const gridLines = xAxis.ticks.map((tick) => {
    const x = xAxis.at(tick);
    const y = yAxis.at(tick);
    return [
      line(x, top, x, bottom),
      line(left, y, right, y),
      label(x, bottom + 13, tickText(tick), "middle"),
      label(left - 6, y, tickText(tick), "end"),
    ];
  });
  const diagonal = line(left, bottom, right, top, "var(--soft)");
  const titles = [
    label((left + right) / 2, bottom + 35, "computing alone", "middle"),
    label(-(top + bottom) / 2, 8, "with I/O", "middle", { transform: "rotate(-90)" }),
  ];
  const dots = series.map(({ device, points }) => drawDots(points, xAxis, yAxis, colourOf(device)));

  const legendItems = series.map(({ device, points }) => ({
    name: `${device}: ${formatModels(points.length)}`,
    colour: colourOf(device),
  }));
  const caveat = hasOneLatency(baseline) ? ", whose one latency serves for both" : "";
  return [
    picture(width, 295, "Speed-ups without and with I/O", diagonal, gridLines, titles, dots),
    legend(legendItems),
    note(`Against ${baseline}${caveat}. Below the diagonal, I/O takes back some of the gain.`),
  ];
}

function hasOneLatency(device) {
  const kinds = report.latencies[device];
  return Boolean(kinds?.total && !kinds.compute);
}

function scatterPoints(rows, baseline, device) {
  const points = rows.map((row) => ({
    row,
    alone: computeSpeedup(baseline, device, row),
    withIO: speedup(baseline, device, "total", row),
  }));
  return points.filter(({ alone, withIO }) => alone && withIO);
}

// A baseline with one latency, such as a CPU, has no transfers to leave out.
function computeSpeedup(baseline, device, row) {
  const onBaseline = latency(baseline, "total", row);
  const onDevice = latency(device, "compute", row);
  if (hasOneLatency(baseline) && onBaseline && onDevice) return onBaseline / onDevice;
  return speedup(baseline, device, "compute", row);
}

// A dot is a line of almost no length, drawn with a round pen.
function drawDots(points, xAxis, yAxis, colour) {
  const pen = { stroke: colour, "stroke-width": 7, "stroke-linecap": "round", opacity: 0.7 };

  function dot({ alone, withIO }) {
    return `M${xAxis.at(alone).toFixed(1)},${yAxis.at(withIO).toFixed(1)}h0.01`;
  }

  if (points.length > MOST_SEPARATE_POINTS) {
    return svg("path", { d: points.map(dot).join(""), ...pen });
  }
  return points.map((point) => {
    const ratios = `${formatRatio(point.alone)} alone, ${formatRatio(point.withIO)} with I/O`;
    return svg("path", { d: dot(point), ...pen }, tooltip(`${nameOf(point.row)}: ${ratios}`));
  });
}

function sharesPanel({ rows }, width) {
  const boxes = Object.keys(report.latencies).flatMap((device) => shareBoxes(device, rows));
  if (!boxes.length) {
    return note("No model has both a latency and a compute latency on one device.");
  }

  // The axis starts at 0% or at a step of 25 below it, but not below −100%.
  const least = Math.min(...boxes.map((box) => box.min));
  const axisStart = Math.max(-100, Math.min(0, 25 * Math.floor(least / 25)));
  const axisWidth = width - (BOXES.left + BOXES.rightMargin);

  function xOf(percent) {
    const fromStart = Math.max(percent, axisStart) - axisStart;
    return BOXES.left + (fromStart / (100 - axisStart)) * axisWidth;
  }

  const height = BOXES.step * boxes.length + 10;
  const ticks = [-100, -50, 0, 50, 100].filter((tick) => tick >= axisStart);
  const gridLines = ticks.map((tick) => [
    line(xOf(tick), 0, xOf(tick), height),
    label(xOf(tick), height + 12, `${tick}%`, "middle"),
  ]);
  const drawn = boxes.map((box, index) => drawBox(box, 20 + BOXES.step * index, xOf));

  const notes = [
    "Boxes hold the middle half of the models, and whiskers all of them. The number of models is " +
      "in brackets.",
  ];
  if (least < 0) {
    const cutOff = least < axisStart ? " The axis stops at −100%." : "";
    notes.push(`Below zero, the report's compute latency is the longer of the two.${cutOff}`);
  }
  return [picture(width, height + 22, "Share of time in I/O", gridLines, drawn), notes.map(note)];
}

// The statistics of a device's percentage of time in I/O. Groq has them for each number of chips.
function shareBoxes(device, rows) {
  const total = (row) => latency(device, "total", row);
  const compute = (row) => latency(device, "compute", row);
  const chipsOf = (row) => (device === "groq" ? (report.chips[row] ?? 0) : 0);
  const timed = rows.filter((row) => total(row) && compute(row));
  const byChips = groupBy(timed, chipsOf).sort((a, b) => a.key - b.key);

  return byChips.slice(0, MOST_BOXES_PER_DEVICE).map(({ key: chips, members }) => {
    const unit = chips === 1 ? "chip" : "chips";
    const name = chips ? `${device}, ${chips} ${unit}` : device;
    const percents = members.map((row) => 100 * (1 - compute(row) / total(row)));
    return { device, name, ...statistics(percents) };
  });
}

function drawBox({ device, name, n, min, q1, median, q3, max }, y, xOf) {
  const range = `from ${min.toFixed(1)}% to ${max.toFixed(1)}%`;
  const middleHalf = { x: xOf(q1), y: -8, width: xOf(q3) - xOf(q1), height: 16 };
  return svg(
    "g",
    { transform: `translate(0 ${y})` },
    tooltip(`${name}: median ${median.toFixed(1)}%, ${range}`),
    label(0, 0, clipped(`${name} (${formatNumber(n)})`, BOXES.left)),
    line(xOf(min), 0, xOf(max), 0, "var(--soft)"),
    svg("rect", { ...middleHalf, fill: colourOf(device) }),
    line(xOf(median), -10, xOf(median), 10, "var(--ink)"),
  );
}
