// The panels that are pictures. Each takes the view, and the width that it may use.
function funnel({ rows }, width) {
  const timed = Object.keys(report.latencies)
    .map((device) => [device, rows.filter((row) => latency(device, "total", row))])
    .filter(([, found]) => found.length);
  if (!stages.length && !timed.length) return note("The report has no stages and no latencies.");
  const levels = [["all models", rows], ...stages.map((stage) => [stage, passing(report, stage, rows)])];
  const [left, gap, step, thick] = [130, 8, 54, 14];
  const total = Math.max(rows.length, timed.reduce((sum, [, found]) => sum + found.length, 0));
  const unit = (width - left - gap * timed.length) / total;
  const ribbon = (x1, y1, x2, y2, count, fill, words) => {
    const w = count * unit, m = Math.max((y1 + y2) / 2, y2 - 45), s = Math.max(y1, y2 - 90);
    const d = `M${x1},${y1}V${s}C${x1},${m} ${x2},${m} ${x2},${y2}h${w}C${x2 + w},${m} ${x1 + w},${m} ${x1 + w},${s}V${y1}Z`;
    return count > 0 && shape("path", { d, fill, opacity: 0.25 }, tip(`${words}: ${models(count)}`));
  };
  const bar = (x, y, name, count, fill) =>
    shape("rect", { x, y, width: count * unit, height: thick, fill, "data-node": name }, tip(`${name}: ${models(count)}`));
  const share = (count) => `${number(count)} (${percent(count, rows.length)})`;

  const [ribbons, bars, onward] = [[], [], []];
  let skipping = 0;
  levels.forEach(([name, found], level) => {
    const y = 10 + level * step, next = levels[level + 1];
    onward.push(next ? passing(report, next[0], found).length : 0);
    if (next) ribbons.push(ribbon(left, y + thick, left, y + step, onward[level], "var(--main)", `${name} to ${next[0]}`));
    if (next) skipping += next[1].length - onward[level];
    bars.push(bar(left, y, name, found.length, "var(--main)"),
      label(0, y, name, "start", { "font-weight": 600 }), label(0, y + 15, share(found.length)));
  });
  const bottom = 10 + (levels.length - 1) * step + 110;
  let x = left;
  for (const [device, found] of timed) {
    bars.push(bar(x, bottom, device, found.length, colourOf(device)));
    const byStage = groups(found, (row) => stages.findLastIndex((stage) => report.stages[stage][row]) + 1);
    for (const [level, part] of byStage.sort((a, b) => b[0] - a[0])) {
      const [x1, y1] = [left + onward[level] * unit, 10 + level * step + thick];
      ribbons.push(ribbon(x1, y1, x, bottom, part.length, colourOf(device), `${levels[level][0]} to ${device}`));
      x += part.length * unit;
    }
    x += gap;
  }
  if (timed.length) bars.push(label(0, bottom + 7, "has a latency", "start", { "font-weight": 600 }));
  return [
    picture(width, timed.length ? bottom + 20 : bottom - 80, "Models through the stages", ribbons, bars),
    legend(timed.map(([device, found]) => [`${device}: ${share(found.length)}`, colourOf(device)])),
    note(timed.length ? "Widths are counts. A model flows from the last stage that it passed to every device that timed it."
      : "None of these models has a latency, so no device is shown."),
    skipping > 0 && note(`A model passes a stage without the one before it in ${number(skipping)} of these cases. Each count is its column's own.`),
  ];
}

function authors({ rows }, width) {
  if (!report.text.author) return note("The report has no author column.");
  let parts = groups(rows, (row) => text(report, "author", row)).map(([name, found]) => [name, found.length]);
  const rest = parts.slice(PALETTE.length - 1);
  if (rest.length > 1) parts = [...parts.slice(0, -rest.length), [`${rest.length} others`, rest.reduce((sum, part) => sum + part[1], 0)]];
  let before = 0;
  const arcs = parts.map(([name, count], index) => shape("circle", {
    cx: width / 2, cy: 105, r: 78, fill: "none", stroke: PALETTE[index], "stroke-width": 38, pathLength: rows.length,
    "stroke-dasharray": `${count} ${rows.length}`, "stroke-dashoffset": count - (before += count),
    transform: `rotate(-90 ${width / 2} 105)`,
  }, tip(`${name}: ${models(count)}`)));
  return [
    picture(width, 210, "Models by author", arcs,
      label(width / 2, 98, number(rows.length), "middle", { "font-size": 26, "font-weight": 700 }),
      label(width / 2, 122, "in all", "middle")),
    legend(parts.map(([name, count], index) => [`${name}: ${number(count)}`, PALETTE[index]])),
  ];
}

function sizes({ rows }, width) {
  const bins = groups(rows, (row) => report.params[row] && Math.floor(2 * Math.log10(report.params[row])));
  if (!bins.length) return note("None of these models has a parameter count.");
  const { min, max } = spread(bins.map(([bin]) => bin));
  const [low, high, most] = [2 * Math.floor(min / 2), 2 * Math.floor(max / 2) + 2, bins[0][1].length];
  const x = (bin) => 20 + ((bin - low) / (high - low)) * (width - 40);
  const column = (bin, count, fill, words) => shape("rect", {
    x: x(bin) + 1, y: 175 - (155 * count) / most, width: Math.max(x(1) - x(0) - 2, 1), height: (155 * count) / most, fill,
  }, tip(`${words}: ${models(count)}`));
  const ticks = [], every = 2 * Math.ceil((high - low) / 2 / (width / 55));
  for (let bin = low; bin <= high; bin += every) ticks.push(label(x(bin), 188, compact(10 ** (bin / 2)), "middle"));
  const assembled = "assembles" in report.stages, unknown = rows.filter((row) => !report.params[row]).length;
  return [
    picture(width, 215, "Histogram of parameter counts", ticks, line(20, 175, width - 20, 175), label(width / 2, 207, "parameters", "middle"),
      bins.map(([bin, found]) => [
        column(bin, found.length, "#a9b4c2", "all"), label(x(bin + 0.5), 166 - (155 * found.length) / most, compact(found.length), "middle"),
        assembled && column(bin, passing(report, "assembles", found).length, "var(--main)", "assembled"),
      ])),
    legend([["all models", "#a9b4c2"], ...(assembled ? [["assembled", "var(--main)"]] : [])]),
    !assembled && note("The report has no assembles column."),
    unknown > 0 && note(`Left out, with no count: ${models(unknown)}.`),
  ];
}

function bars({ rows, baseline, others }, width) {
  const items = rows.map((row) => ({ row, ratios: others.map((device) => speedup(baseline, device, "total", row)) }))
    .filter(({ ratios }) => ratios.some(Boolean))
    .map((item) => ({ ...item, best: Math.max(...item.ratios) }))
    .sort((a, b) => b.best - a.best);
  if (!items.length) return [];
  const shown = others.filter((_, index) => items.some(({ ratios }) => ratios[index]));
  const left = Math.min(230, width * 0.36), step = 13 * shown.length + 9;
  const x = ratioScale(items.flatMap(({ ratios }) => ratios.filter(Boolean)), left + 14, width - 56, width / 130);
  const draw = (part) => picture(width, 24 + part.length * step, "Speed-up by model",
    x.ticks.map((tick) => [label(x(tick), 8, tickText(tick), "middle"), line(x(tick), 18, x(tick), 24 + part.length * step, tick === 1 ? "var(--soft)" : undefined)]),
    part.map(({ row, ratios }, place) => shape("g", { transform: `translate(0 ${24 + place * step})` },
      tip(nameOf(row)), label(0, step / 2 - 4, clipped(nameOf(row), left)),
      shown.map((device, index) => {
        const ratio = ratios[others.indexOf(device)], [from, to] = [x(1), x(ratio)].sort((a, b) => a - b);
        return ratio && [
          shape("rect", { x: from, y: 13 * index, width: Math.max(to - from, 1), height: 11, fill: colourOf(device) }),
          label(to + 4, 13 * index + 6, times(ratio), "start", { "font-size": 11 }),
        ];
      }))));
  return [el("h3", {}, `By model, against ${baseline} (higher is better)`), legend(shown.map((device) => [device, colourOf(device)])), paged(items, 15, draw)];
}

function scatter({ rows, baseline, others }, width) {
  // A baseline with one latency, such as a CPU, has no transfers to leave out.
  const whole = !report.latencies[baseline]?.compute && report.latencies[baseline]?.total;
  const alone = (device, row) => {
    const [theirs, ours] = [latency(baseline, "total", row), latency(device, "compute", row)];
    return whole && theirs && ours ? theirs / ours : speedup(baseline, device, "compute", row);
  };
  const series = others
    .map((device) => [device, rows.map((row) => [alone(device, row), speedup(baseline, device, "total", row), row]).filter(([a, b]) => a && b)])
    .filter(([, points]) => points.length);
  if (!series.length) return note(`No model has both a latency and a compute latency on a device${baseline ? ` other than ${baseline}, and a latency there too` : ""}.`);
  const values = series.flatMap(([, points]) => points.flatMap(([a, b]) => [a, b]));
  const [x, y] = [ratioScale(values, 64, width - 18, 5), ratioScale(values, 250, 10, 5)];
  const dot = ([a, b]) => `M${x(a).toFixed(1)},${y(b).toFixed(1)}h0.01`;
  const pen = (device) => ({ stroke: colourOf(device), "stroke-width": 7, "stroke-linecap": "round", opacity: 0.7 });
  return [
    picture(width, 295, "Speed-ups without and with I/O", line(64, 250, width - 18, 10, "var(--soft)"),
      x.ticks.map((tick) => [line(x(tick), 10, x(tick), 250), line(64, y(tick), width - 18, y(tick)),
        label(x(tick), 263, tickText(tick), "middle"), label(58, y(tick), tickText(tick), "end")]),
      label((width + 46) / 2, 285, "computing alone", "middle"), label(-130, 8, "with I/O", "middle", { transform: "rotate(-90)" }),
      series.map(([device, points]) => points.length > 500 ? shape("path", { d: points.map(dot).join(""), ...pen(device) })
        : points.map((point) => shape("path", { d: dot(point), ...pen(device) }, tip(`${nameOf(point[2])}: ${times(point[0])} alone, ${times(point[1])} with I/O`))))),
    legend(series.map(([device, points]) => [`${device}: ${models(points.length)}`, colourOf(device)])),
    note(`Against ${baseline}${whole ? ", whose one latency serves for both" : ""}. Below the diagonal, I/O takes back some of the gain.`),
  ];
}

function shares({ rows }, width) {
  const boxes = Object.keys(report.latencies).flatMap((device) => {
    const both = rows.filter((row) => latency(device, "total", row) && latency(device, "compute", row));
    return groups(both, (row) => (device === "groq" && report.chips[row]) || 0).sort((a, b) => a[0] - b[0]).slice(0, 24).map(([chips, found]) => ({
      device, name: chips ? `${device}, ${chips} ${chips === 1 ? "chip" : "chips"}` : device,
      ...spread(found.map((row) => 100 * (1 - latency(device, "compute", row) / latency(device, "total", row)))),
    }));
  });
  if (!boxes.length) return note("No model has both a latency and a compute latency on one device.");
  const least = Math.min(...boxes.map((box) => box.min)), low = Math.max(-100, Math.min(0, 25 * Math.floor(least / 25)));
  const x = (value) => 140 + ((Math.max(value, low) - low) / (100 - low)) * (width - 160), height = 30 * boxes.length + 10;
  return [
    picture(width, height + 22, "Share of time in I/O",
      [-100, -50, 0, 50, 100].filter((tick) => tick >= low).map((tick) => [line(x(tick), 0, x(tick), height), label(x(tick), height + 12, `${tick}%`, "middle")]),
      boxes.map((box, index) => shape("g", { transform: `translate(0 ${20 + 30 * index})` },
        tip(`${box.name}: median ${box.median.toFixed(1)}%, from ${box.min.toFixed(1)}% to ${box.max.toFixed(1)}%`),
        label(0, 0, clipped(`${box.name} (${number(box.n)})`, 140)), line(x(box.min), 0, x(box.max), 0, "var(--soft)"),
        shape("rect", { x: x(box.q1), y: -8, width: x(box.q3) - x(box.q1), height: 16, fill: colourOf(box.device) }),
        line(x(box.median), -10, x(box.median), 10, "var(--ink)")))),
    note("Boxes hold the middle half of the models, and whiskers all of them. The number of models is in brackets."),
    least < 0 && note(`Below zero, the report's compute latency is the longer of the two.${least < low ? " The axis stops at −100%." : ""}`),
  ];
}
