// The funnel's picture: a bar for each stage and each device, with ribbons of models between them.

// In pixels.
const FUNNEL = { left: 130, top: 10, levelStep: 54, barHeight: 14, deviceGap: 8, deviceDrop: 110 };
const STAGE_COLOUR = "var(--main)";

function funnelPanel({ rows }, width) {
  const devices = Object.keys(report.latencies)
    .map((name) => ({ name, rows: rows.filter((row) => latency(name, "total", row)) }))
    .filter((device) => device.rows.length);
  if (!stages.length && !devices.length) return note("The report has no stages and no latencies.");

  const levels = funnelLevels(rows);
  const timedCount = sum(devices.map((device) => device.rows.length));
  const freeWidth = width - FUNNEL.left - FUNNEL.deviceGap * devices.length;
  const modelWidth = freeWidth / Math.max(rows.length, timedCount);
  const lastLevelY = levels.at(-1).y;
  const deviceY = lastLevelY + FUNNEL.deviceDrop;
  const height = devices.length ? deviceY + 20 : lastLevelY + 30;

  const ofStages = drawLevels(levels, modelWidth);
  const ofDevices = drawDevices(devices, levels, deviceY, modelWidth);
  const ribbonsBelowBars = [ofStages.ribbons, ofDevices.ribbons, ofStages.bars, ofDevices.bars];
  const legendItems = devices.map((device) => ({
    name: `${device.name}: ${countAndPercent(device.rows.length, rows.length)}`,
    colour: colourOf(device.name),
  }));
  return [
    picture(width, height, "Models through the stages", ribbonsBelowBars),
    legend(legendItems),
    funnelNotes(levels, devices),
  ];
}

// A level for all the models, and one for each stage. `onward` counts those that pass the next too.
function funnelLevels(rows) {
  return ["all models", ...stages].map((name, index) => {
    const own = index === 0 ? rows : rowsThatPass(report, name, rows);
    const nextStage = stages[index];
    const onward = nextStage ? rowsThatPass(report, nextStage, own).length : 0;
    return { name, count: own.length, onward, nextStage, y: FUNNEL.top + index * FUNNEL.levelStep };
  });
}

function drawLevels(levels, modelWidth) {
  const ribbons = [];
  const bars = [];
  for (const { name, count, onward, nextStage, y } of levels) {
    if (onward > 0) {
      const from = { x: FUNNEL.left, y: y + FUNNEL.barHeight };
      const to = { x: FUNNEL.left, y: y + FUNNEL.levelStep };
      const words = `${name} to ${nextStage}: ${formatModels(onward)}`;
      ribbons.push(ribbon(from, to, onward * modelWidth, STAGE_COLOUR, words));
    }
    bars.push(
      funnelBar({ x: FUNNEL.left, y }, name, count, modelWidth, STAGE_COLOUR),
      label(0, y, name, "start", BOLD),
      label(0, y + 15, countAndPercent(count, levels[0].count)),
    );
  }
  return { ribbons, bars };
}

// A model's ribbon to a device starts at the last stage that the model passed.
function drawDevices(devices, levels, y, modelWidth) {
  const lastLevelOf = (row) => stages.findLastIndex((stage) => report.stages[stage][row]) + 1;
  const ribbons = [];
  const bars = [];
  let x = FUNNEL.left;
  for (const { name, rows } of devices) {
    const colour = colourOf(name);
    bars.push(funnelBar({ x, y }, name, rows.length, modelWidth, colour));
    const furthestFirst = groupBy(rows, lastLevelOf).sort((a, b) => b.key - a.key);
    for (const { key, members } of furthestFirst) {
      const level = levels[key];
      const from = { x: FUNNEL.left + level.onward * modelWidth, y: level.y + FUNNEL.barHeight };
      const ribbonWidth = members.length * modelWidth;
      const words = `${level.name} to ${name}: ${formatModels(members.length)}`;
      ribbons.push(ribbon(from, { x, y }, ribbonWidth, colour, words));
      x += ribbonWidth;
    }
    x += FUNNEL.deviceGap;
  }
  if (devices.length) bars.push(label(0, y + 7, "has a latency", "start", BOLD));
  return { ribbons, bars };
}

function funnelBar({ x, y }, name, count, modelWidth, fill) {
  const box = { x, y, width: count * modelWidth, height: FUNNEL.barHeight };
  const words = `${name}: ${formatModels(count)}`;
  return svg("rect", { ...box, fill, "data-node": name }, tooltip(words));
}

// A band between two top left corners. It falls straight, and bends only near its end.
function ribbon(from, to, width, fill, words) {
  const bendY = Math.max(from.y, to.y - 90);
  const middleY = Math.max((from.y + to.y) / 2, to.y - 45);
  const fromRight = from.x + width;
  const toRight = to.x + width;
  const outline = [
    `M${from.x},${from.y}V${bendY}`,
    `C${from.x},${middleY} ${to.x},${middleY} ${to.x},${to.y}`,
    `h${width}`,
    `C${toRight},${middleY} ${fromRight},${middleY} ${fromRight},${bendY}`,
    `V${from.y}Z`,
  ];
  return svg("path", { d: outline.join(""), fill, opacity: 0.25 }, tooltip(words));
}

function funnelNotes(levels, devices) {
  const notes = [];
  if (devices.length) {
    notes.push(
      "Widths are counts. A model flows from the last stage that it passed to every device that " +
        "timed it.",
    );
  } else {
    notes.push("None of these models has a latency, so no device is shown.");
  }
  const passes = sum(levels.slice(1).map((level) => level.count));
  const passesInOrder = sum(levels.map((level) => level.onward));
  const skips = passes - passesInOrder;
  if (skips > 0) {
    notes.push(
      `A model passes a stage without the one before it in ${formatNumber(skips)} of these ` +
        "cases. Each count is its column's own.",
    );
  }
  return notes.map(note);
}

function countAndPercent(count, total) {
  return `${formatNumber(count)} (${formatPercent(count, total)})`;
}
