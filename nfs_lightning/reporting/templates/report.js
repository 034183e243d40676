// Opens the page's packed content, and ties its tables and plots together.
function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

// The inverse of `packed` in packing.py.
async function unpack(text) {
  const letters = atob(text), deflated = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) deflated[i] = letters.charCodeAt(i);
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer()), lineEnd = bytes.indexOf(10);
  const planes = bytes.subarray(lineEnd + 1), count = planes.length / 8, woven = new Uint8Array(planes.length);
  for (let i = 0; i < count; i++) for (let byte = 0; byte < 8; byte++) woven[8 * i + byte] = planes[byte * count + i];
  const numbers = new Float64Array(woven.buffer);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(0, lineEnd)), (key, value) => {
    if (key === "words") return JSON.parse(value);
    return value?.span ? numbers.subarray(...value.span) : value;
  });
}

// Shows one row of the first table in full, with its own charts.
function spotlight(root, columns, row, charts, onZoom) {
  const [title, facts, holder, note, tools] = ["h3", "dl", ".panels", ".aside", ".tools"].map((each) => root.querySelector(each));
  for (const part of [facts, holder, tools]) part.replaceChildren();
  root.hidden = false;
  title.textContent = cellText(columns[0], row);
  for (const column of columns.slice(1).filter((each) => cellText(each, row))) {
    const entry = add(facts, "div");
    add(entry, "dt", { textContent: column.name });
    add(entry, "dd", { textContent: cellText(column, row) });
  }
  note.hidden = charts.length > 0;
  for (const chart of charts) panel(holder, chart, HEIGHTS.narrow);
  if (onZoom) add(tools, "button", { textContent: "Zoom to it", onclick: onZoom });
  if (charts.length) addSaving(tools, holder, title.textContent);
  add(tools, "button", { textContent: "Close", onclick: () => (root.hidden = true) });
  root.scrollIntoView({ block: "nearest" });
}

function start({ tables, plots }) {
  const [columns] = Object.values(tables), [names] = columns, pValues = columns.find((each) => each.name === "p_value");
  const charts = Object.values(plots).flatMap((plot) => plot.charts);
  let overview, table;
  const variables = {
    describe: (row) => cellText(names, row) + (pValues ? `, p = ${cellText(pValues, row)}` : ""),
    pick(row) {
      const own = charts.filter((chart) => chart.variable === cellText(names, row));
      table.turnTo(row);
      spotlight(document.querySelector("#spotlight"), columns, row, own, overview?.mark(row) && overview.zoomToMarked);
    },
  };
  for (const root of document.querySelectorAll(".browser")) {
    if (root.closest(".explorer")) table = browse(root, columns, variables.pick);
    else browse(root, tables[root.id]);
  }
  for (const figure of document.querySelectorAll("figure")) {
    const first = showPlot(figure, plots[figure.dataset.plot], variables);
    if (figure.closest(".explorer")) overview = first;
  }
  for (const button of document.querySelectorAll("[data-variable]")) {
    button.onclick = () => variables.pick(names.values.indexOf(names.words.indexOf(button.dataset.variable)));
  }
  document.body.classList.add("ready");
}

unpack(document.querySelector("#content").textContent).then(start);
