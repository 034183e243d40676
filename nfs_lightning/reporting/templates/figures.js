// Charts on the page: naming and picking their points, zooming, showing more of them, and saving them.
const HEIGHTS = { wide: 300, narrow: 260, grid: 215 };
const REACH = 14, LEAST_DRAG = 8, MORE = 12;
const LOCUS = 1 / 20; // of a chromosome, or of the whole axis
const redraws = new WeakMap();
const resizing = new ResizeObserver((entries) => entries.forEach(({ target }) => redraws.get(target)()));
matchMedia("print").addEventListener("change", () => document.querySelectorAll(".panel").forEach((each) => redraws.get(each)()));

// One chart, which is drawn again whenever its width changes. `variables` describes and picks the rows of its points.
function panel(parent, chart, height, variables, zooms = false) {
  const root = add(parent, "div", { className: "panel" }), whole = extent(chart);
  const tip = add(root, "div", { className: "tip", hidden: true });
  let view = whole, width, drawn, marked, dragStart, brush;

  function draw() {
    width = root.clientWidth;
    if (!width) return;
    drawn?.svg.remove();
    drawn = drawChart(chart, width, height, view);
    root.prepend(drawn.svg);
    tip.hidden = true;
    if (marked && view[0] <= scaled(chart, marked.x) && scaled(chart, marked.x) <= view[1]) {
      shape(drawn.svg, "circle", { cx: drawn.across(marked.x), cy: drawn.up(marked.y), r: 7, fill: "none", stroke: INK });
    }
  }

  function zoom(from, to) {
    const span = Math.min(Math.max(to - from, 1e-9 * (whole[1] - whole[0])), whole[1] - whole[0]);
    const start = Math.min(Math.max(from, whole[0]), whole[1] - span);
    view = [start, start + span];
    draw();
  }

  function place(event) {
    const box = root.getBoundingClientRect();
    return { x: event.clientX - box.left, y: event.clientY - box.top };
  }

  function nearest(event) {
    const { x, y } = place(event), distance = (point) => (point ? Math.hypot(point.x - x, point.y - y) : REACH);
    return drawn.points.reduce((best, point) => (distance(point) < distance(best) ? point : best), null);
  }

  root.onpointerdown = (event) => {
    if (!zooms || event.button) return;
    dragStart = place(event).x;
    root.setPointerCapture(event.pointerId);
  };
  root.onpointermove = (event) => {
    const { x } = place(event), { top, bottom } = drawn.frame;
    if (!brush && Math.abs(x - dragStart) > LEAST_DRAG) brush = shape(drawn.svg, "path", { fill: INK, opacity: 0.1 });
    brush?.setAttribute("d", `M${dragStart} ${top}H${x}V${bottom}H${dragStart}z`);
    const point = !brush && nearest(event);
    tip.hidden = !point;
    root.style.cursor = point ? "pointer" : "";
    if (!point) return;
    tip.textContent = variables.describe(point.row);
    tip.style.left = `${Math.max(0, Math.min(point.x + 10, width - tip.offsetWidth))}px`;
    tip.style.top = `${point.y - 34}px`;
  };
  root.onpointerup = (event) => {
    const point = !brush && !event.button && nearest(event);
    if (brush) zoom(...[dragStart, place(event).x].sort((a, b) => a - b).map(drawn.valueAt));
    if (point) variables.pick(point.row);
  };
  root.onlostpointercapture = () => {
    brush?.remove();
    brush = dragStart = undefined;
  };
  root.onpointerleave = () => (tip.hidden = true);
  redraws.set(root, () => root.clientWidth !== width && draw());
  resizing.observe(root);
  draw();

  return {
    zoomOut: () => zoom(...whole),
    zoomTo: ([, start, end]) => zoom(...padded([start, end], 1e-6)),
    zoomBy(factor) {
      const centre = (view[0] + view[1]) / 2, reach = (view[1] - view[0]) / factor / 2;
      zoom(centre - reach, centre + reach);
    },
    zoomToMarked() {
      const x = scaled(chart, marked.x), section = chart.sections.find(([, start, end]) => start <= x && x <= end);
      const [start, end] = section ? padded(section.slice(1, 3), 0.005) : whole, reach = (LOCUS * (end - start)) / 2;
      zoom(Math.max(x - reach, start), Math.min(x + reach, end));
    },
    // Rings the point of `row`, and says whether there is one.
    mark(row) {
      const mark = chart.marks.find((each) => each.rows?.includes(row)), at = mark?.rows.indexOf(row);
      marked = mark && { x: mark.x[at], y: mark.y[at] };
      if (marked && (scaled(chart, marked.x) < view[0] || scaled(chart, marked.x) > view[1])) view = whole;
      draw();
      return Boolean(marked);
    },
  };
}

function addZoom(tools, chart, zoomed) {
  if (chart.sections.length) {
    const menu = add(tools, "select", { ariaLabel: `Zoom to a ${chart.x_label}` });
    menu.append(new Option(`Zoom to a ${chart.x_label}`), ...chart.sections.map(([name]) => new Option(name)));
    menu.onchange = () => {
      zoomed.zoomTo(chart.sections[menu.selectedIndex - 1]);
      menu.selectedIndex = 0;
    };
  }
  add(tools, "button", { textContent: "+", ariaLabel: "Zoom in", onclick: () => zoomed.zoomBy(2) });
  add(tools, "button", { textContent: "−", ariaLabel: "Zoom out", onclick: () => zoomed.zoomBy(1 / 2) });
  add(tools, "button", { textContent: "Show all", onclick: zoomed.zoomOut });
}

// A button that saves the charts in `holder` as one SVG file, just as they are shown.
function addSaving(tools, holder, name) {
  add(tools, "button", { textContent: "Save as SVG" }).onclick = () => {
    const { left, top, width, height } = holder.getBoundingClientRect(), sheet = shape(null, "svg", { width, height });
    for (const svg of holder.querySelectorAll("svg")) {
      const box = svg.getBoundingClientRect(), copy = sheet.appendChild(svg.cloneNode(true));
      const frame = { x: box.left - left, y: box.top - top, width: box.width, height: box.height };
      for (const [side, value] of Object.entries(frame)) copy.setAttribute(side, value);
    }
    const file = new Blob([new XMLSerializer().serializeToString(sheet)], { type: "image/svg+xml" });
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: `${name}.svg` }).click();
  };
}

// Fills a <figure> with a plot, and returns its first panel.
function showPlot(figure, { charts, layout, shown }, variables) {
  const [holder, tools] = [".panels", ".tools"].map((selector) => figure.querySelector(selector));
  const zooms = Boolean(figure.closest(".explorer")), panels = [];
  const more = add(tools, "button", { onclick: () => showMore(MORE) });

  function showMore(count) {
    for (const chart of charts.slice(panels.length, panels.length + count)) {
      panels.push(panel(holder, chart, HEIGHTS[layout], variables, zooms));
    }
    more.textContent = `Show more (${panels.length} of ${charts.length})`;
    more.hidden = panels.length === charts.length;
  }

  showMore(shown);
  if (zooms) addZoom(tools, charts[0], panels[0]);
  addSaving(tools, holder, figure.dataset.plot);
  return panels[0];
}
