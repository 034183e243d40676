// Drawing the charts of charts.py as SVG, at the size that they have on the page, so that their text never shrinks.
const [INK, MUTED, FAINT, ACCENT] = ["ink", "muted", "faint", "accent"].map((name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());
const FONT = "Helvetica, Arial, sans-serif", TEXT = 12, LINE = 15, PIXELS_PER_POINT = 4 / 3;
const HALO = { stroke: "white", "stroke-width": 3, "paint-order": "stroke" };
const SYMBOLS = {
  dots: () => "h0",
  up: (r) => `m0 ${-r}l${r} ${2 * r}h${-2 * r}z`,
  down: (r) => `m0 ${r}l${r} ${-2 * r}h${-2 * r}z`,
  crosses: (r) => `m${-r} ${-r}l${2 * r} ${2 * r}m0 ${-2 * r}l${-2 * r} ${2 * r}`,
};
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${TEXT}px ${FONT}` });
const widthOf = (text) => ruler.measureText(text).width;

function shape(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent?.appendChild(element) ?? element;
}

function clipped(text, width) {
  let kept = text.slice(0, 200);
  while (kept && widthOf(kept) > width) kept = kept.slice(0, -1);
  return kept === text ? text : `${kept.slice(0, -1)}…`;
}

function padded([low, high], share) {
  if (!(low <= high)) return [0, 1];
  const margin = share * (high - low) || Math.abs(high) / 10 || 1;
  return [low - margin, high + margin];
}

const scaled = (chart, x) => (chart.x_scale === "log" ? Math.log10(x) : x);

// The whole x axis, on its scale.
function extent(chart) {
  let [low, high] = [chart.sections[0]?.[1] ?? Infinity, chart.sections.at(-1)?.[2] ?? -Infinity];
  for (const mark of chart.marks) for (const x of mark.x) if (Number.isFinite(x)) [low, high] = [Math.min(low, x), Math.max(high, x)];
  return padded([scaled(chart, low), scaled(chart, high)], 0.02);
}

// The y axis for what lies between `from` and `to`.
function heights(chart, from, to) {
  let [low, high] = chart.zero ? [0, 0] : [Infinity, -Infinity];
  for (const { x, y, low: bottom } of chart.marks) {
    for (let i = 0; i < x.length; i++) {
      const across = scaled(chart, x[i]);
      if (across < from || across > to || !Number.isFinite(y[i])) continue;
      low = Math.min(low, (bottom ?? y)[i]);
      high = Math.max(high, y[i]);
    }
  }
  const [bottom, top] = padded([low, high], 0.07);
  return [chart.zero === "floor" ? 0 : bottom, top];
}

// Round values between `low` and `high`, each with its label.
function ticks(low, high, count, least = 0) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(least, power * [1, 2, 5, 10].find((multiple) => multiple * power >= 0.75 * rough));
  const first = Math.ceil(low / step), size = Math.max(Math.abs(low), Math.abs(high));
  const notation = size < 1e-3 || size >= 1e12 ? "scientific" : "standard";
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => {
    const value = (first + i) * step;
    return [value, value ? value.toLocaleString("en", { notation, maximumSignificantDigits: 12 }).toLowerCase() : "0"];
  });
}

// The ticks and the label of the x axis. Within one of several sections, the ticks are positions in it.
function xAxis(chart, from, to, width) {
  const inView = chart.sections.filter(([, start, end]) => end >= from && start <= to);
  if (chart.x_scale === "log") {
    return [ticks(from, to, width / 70, 1).map(([power]) => [power, (10 ** power).toLocaleString("en")]), chart.x_label];
  }
  if (inView.length > 1 || chart.sections.length === 1) {
    return [inView.map(([name, start, end]) => [(Math.max(start, from) + Math.min(end, to)) / 2, name]), chart.x_label];
  }
  const [name, , , origin = 0] = inView[0] ?? [];
  const spacing = Math.max(55, 30 + widthOf(Math.round(to - origin).toLocaleString("en")));
  const positions = ticks(from - origin, to - origin, Math.max(2, width / spacing), chart.x_scale === "whole" ? 1 : 0);
  return [positions.map(([x, label]) => [x + origin, label]), name ? `position on ${chart.x_label} ${name}` : chart.x_label];
}

// Draws a mark. Of symbols that would cover each other only the first is drawn, and it joins `points`.
function drawMark(svg, mark, across, up, frame, points) {
  const { kind, x, y, low, colour, rows } = mark, size = mark.size * PIXELS_PER_POINT;
  const at = (i, values) => `${across(x[i]).toFixed(1)} ${up(values[i]).toFixed(1)}`;
  const style = { fill: "none", stroke: colour, "stroke-width": size, "stroke-linejoin": "round" };
  if (kind in SYMBOLS) {
    const taken = new Set(), symbol = SYMBOLS[kind](size / 2.5), cell = size / 2.5;
    let d = "";
    for (let i = 0; i < x.length; i++) {
      const px = across(x[i]), py = up(y[i]), key = Math.round(px / cell) * 4096 + Math.round(py / cell);
      if (!(px >= frame.left && px <= frame.right && py >= 0) || taken.has(key)) continue;
      taken.add(key);
      d += `M${at(i, y)}${symbol}`;
      if (rows) points.push({ x: px, y: py, row: rows[i] });
    }
    return shape(svg, "path", { d, ...style, fill: colour, "stroke-width": kind === "dots" ? size : 1.5, "stroke-linecap": "round" });
  }
  const places = [...x.keys()].filter((i) => Number.isFinite(y[i])), along = (values) => places.map((i) => at(i, values));
  if (!places.length) return;
  if (kind === "stems") return shape(svg, "path", { d: places.map((i) => `M${at(i, low)}L${at(i, y)}`).join(""), ...style });
  if (kind === "band") return shape(svg, "path", { d: `M${[...along(y), ...along(low).reverse()].join("L")}z`, fill: colour, opacity: 0.15 });
  shape(svg, "path", { d: `M${along(y).join("L")}`, ...style, "stroke-dasharray": kind === "dashes" ? "5 4" : "none" });
}

// Draws the legend in lines from `top` down, and returns where it ends.
function drawLegend(svg, chart, width, top) {
  let x = Infinity;
  for (const mark of chart.marks.filter((each) => each.label)) {
    const label = clipped(mark.label, width - 30);
    if (x + 20 + widthOf(label) > width) [x, top] = [0, top + LINE];
    const sample = { ...mark, x: mark.kind in SYMBOLS ? [x + 7] : [x, x + 14], y: [top - 12, top - 12] };
    drawMark(svg, sample, Number, Number, { left: 0, right: width });
    shape(svg, "text", { x: x + 18, y: top - 8 }, label);
    x += 30 + widthOf(label);
  }
  return top;
}

function drawNames(svg, names, across, up, frame) {
  const taken = [];
  for (const [name, x, y] of names) {
    const px = across(x), py = up(y), length = widthOf(name) + 10;
    const start = px + length < frame.right ? px : px - length;
    const covers = taken.some(([left, right, level]) => start < right && start + length > left && Math.abs(py - level) < TEXT);
    if (px < frame.left || px > frame.right || start < frame.left || covers) continue;
    taken.push([start, start + length, py]);
    shape(svg, "text", { x: start + (start === px ? 9 : 1), y: py + 4, fill: INK, ...HALO }, name);
  }
}

// Draws `chart` between the two values of `view`. Returns the SVG, its named points, and the maps to and from pixels.
function drawChart(chart, width, height, [from, to]) {
  const svg = shape(null, "svg", { viewBox: `0 0 ${width} ${height}`, "font-family": FONT, "font-size": TEXT, fill: MUTED });
  const room = width - (chart.remark ? widthOf(chart.remark) + 12 : 0);
  shape(svg, "text", { y: 14, fill: INK, "font-size": 14, "font-weight": "bold" }, clipped(chart.title, room / 1.28));
  shape(svg, "text", { x: width - 4, y: 14, fill: ACCENT, "text-anchor": "end" }, chart.remark);

  const [low, high] = heights(chart, from, to), top = drawLegend(svg, chart, width, 26), bottom = height - 38;
  const yTicks = ticks(low, high, Math.max(2, (bottom - top) / 42)), points = [];
  const frame = { left: 26 + Math.max(...yTicks.map(([, label]) => widthOf(label))), right: width - 8, top, bottom };
  const span = frame.right - frame.left, pixel = (value) => frame.left + (span * (value - from)) / (to - from);
  const across = (x) => pixel(scaled(chart, x)), up = (y) => bottom - ((bottom - top) * (y - low)) / (high - low);
  const [xTicks, xLabel] = xAxis(chart, from, to, span), middle = { "text-anchor": "middle" };

  let axes = `M${frame.left} ${top}V${bottom}H${frame.right}`, written = -Infinity;
  if (chart.zero === "rule") axes += `M${frame.left} ${up(0)}H${frame.right}`;
  for (const [value, label] of yTicks) {
    axes += `M${frame.left} ${up(value)}h-4`;
    shape(svg, "text", { x: frame.left - 7, y: up(value) + 4, "text-anchor": "end" }, label);
  }
  for (const [value, name] of xTicks) {
    const label = clipped(name, Math.max(span / xTicks.length - 6, chart.variable ? 20 : 90)), half = widthOf(label) / 2;
    if (pixel(value) - half < written + 5 || pixel(value) + half > width) continue;
    [axes, written] = [`${axes}M${pixel(value)} ${bottom}v4`, pixel(value) + half];
    shape(svg, "text", { x: pixel(value), y: bottom + 17, ...middle }, label);
  }
  shape(svg, "path", { d: axes, fill: "none", stroke: FAINT });
  shape(svg, "text", { x: frame.left + span / 2, y: height - 5, ...middle }, clipped(xLabel, span));
  shape(svg, "text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)`, ...middle }, clipped(chart.y_label, height - 40));
  for (const mark of chart.marks) drawMark(svg, mark, across, up, frame, points);
  drawNames(svg, chart.names, across, up, frame);
  return { svg, points, frame, across, up, valueAt: (px) => from + ((to - from) * (px - frame.left)) / span };
}
