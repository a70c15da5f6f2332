// The pictures of which models there are: by author, and by size.

const ALL_MODELS_COLOUR = "#a9b4c2";
// In pixels.
const HISTOGRAM = { margin: 20, axisY: 175, tallest: 155, tickSpacing: 55 };

function authorsPanel({ rows }, width) {
  if (!report.text.author) return note("The report has no author column.");
  const authors = authorCounts(rows);
  const centre = { x: width / 2, y: 105 };

  // Each arc is one dash on a circle whose length is declared to be the number of models.
  const arcs = [];
  let drawn = 0;
  for (const { name, count, colour } of authors) {
    const attributes = {
      cx: centre.x,
      cy: centre.y,
      r: 78,
      fill: "none",
      stroke: colour,
      "stroke-width": 38,
      pathLength: rows.length,
      "stroke-dasharray": `${count} ${rows.length}`,
      "stroke-dashoffset": -drawn,
      transform: `rotate(-90 ${centre.x} ${centre.y})`,
    };
    arcs.push(svg("circle", attributes, tooltip(`${name}: ${formatModels(count)}`)));
    drawn += count;
  }

  const large = { "font-size": 26, "font-weight": 700 };
  const total = [
    label(centre.x, 98, formatNumber(rows.length), "middle", large),
    label(centre.x, 122, "in all", "middle"),
  ];
  const legendItems = authors.map(({ name, count, colour }) => ({
    name: `${name}: ${formatNumber(count)}`,
    colour,
  }));
  return [picture(width, 210, "Models by author", arcs, total), legend(legendItems)];
}

// Where there are more authors than colours, those with the fewest models share the last colour.
function authorCounts(rows) {
  const groups = groupBy(rows, (row) => cellText(report, "author", row));
  const authors = groups.map(({ key, members }) => ({ name: key, count: members.length }));
  if (authors.length > PALETTE.length) {
    const others = authors.splice(PALETTE.length - 1);
    const count = sum(others.map((author) => author.count));
    authors.push({ name: `${others.length} others`, count });
  }
  return authors.map((author, index) => ({ ...author, colour: PALETTE[index] }));
}

function sizesPanel({ rows }, width) {
  const bins = groupBy(rows, sizeBin);
  if (!bins.length) return note("None of these models has a parameter count.");
  const { margin, axisY } = HISTOGRAM;
  const axis = sizeAxis(bins, width);
  const hasAssembles = "assembles" in report.stages;
  const chart = picture(
    width,
    215,
    "Histogram of parameter counts",
    axis.ticks.map((bin) => label(axis.at(bin), 188, formatCompact(10 ** (bin / 2)), "middle")),
    line(margin, axisY, width - margin, axisY),
    label(width / 2, 207, "parameters", "middle"),
    histogramColumns(bins, axis, hasAssembles),
  );

  const legendItems = [{ name: "all models", colour: ALL_MODELS_COLOUR }];
  const notes = [];
  if (hasAssembles) {
    legendItems.push({ name: "assembled", colour: STAGE_COLOUR });
  } else {
    notes.push(note("The report has no assembles column."));
  }
  const uncounted = rows.filter((row) => !report.params[row]).length;
  if (uncounted > 0) notes.push(note(`Left out, with no count: ${formatModels(uncounted)}.`));
  return [chart, legend(legendItems), notes];
}

// There are two bins to each power of ten.
function sizeBin(row) {
  const params = report.params[row];
  return params ? Math.floor(2 * Math.log10(params)) : null;
}

// An axis over whole powers of ten. Its `at` gives the pixel at which a bin starts.
function sizeAxis(bins, width) {
  const { margin, tickSpacing } = HISTOGRAM;
  const { min, max } = statistics(bins.map((bin) => bin.key));
  const low = 2 * Math.floor(min / 2);
  const high = 2 * Math.floor(max / 2) + 2;
  const powersPerTick = Math.ceil((high - low) / 2 / (width / tickSpacing));
  const ticks = [];
  for (let bin = low; bin <= high; bin += 2 * powersPerTick) ticks.push(bin);
  const at = (bin) => margin + ((bin - low) / (high - low)) * (width - 2 * margin);
  return { ticks, at };
}

// Each bin's models, with those that assemble drawn over them.
function histogramColumns(bins, axis, hasAssembles) {
  const { axisY, tallest } = HISTOGRAM;
  const largestCount = bins[0].members.length;
  const heightOf = (count) => (tallest * count) / largestCount;
  const width = Math.max(axis.at(1) - axis.at(0) - 2, 1);

  function column(bin, count, fill, name) {
    const height = heightOf(count);
    const box = { x: axis.at(bin) + 1, y: axisY - height, width, height };
    return svg("rect", { ...box, fill }, tooltip(`${name}: ${formatModels(count)}`));
  }

  const shapes = [];
  for (const { key: bin, members } of bins) {
    const labelY = axisY - 9 - heightOf(members.length);
    shapes.push(column(bin, members.length, ALL_MODELS_COLOUR, "all"));
    shapes.push(label(axis.at(bin + 0.5), labelY, formatCompact(members.length), "middle"));
    if (hasAssembles) {
      const assembled = rowsThatPass(report, "assembles", members);
      shapes.push(column(bin, assembled.length, STAGE_COLOUR, "assembled"));
    }
  }
  return shapes;
}
