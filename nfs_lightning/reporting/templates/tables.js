// Searching, sorting and paging. Every row is in the page, but only one page of them is in the document.
const PAGE = 15;

function cellText(column, row) {
  const value = column.values[row];
  if (value === undefined || Number.isNaN(value)) return "";
  if (column.words) return column.words[value];
  const rounded = Number(value.toPrecision(column.digits));
  const isPlain = value === 0 || (Math.abs(rounded) >= 1e-4 && Math.abs(rounded) < 10 ** Math.max(column.digits, 6));
  return isPlain ? String(rounded) : rounded.toExponential().replace(/(?<=e[+-])\d$/, "0$&");
}

// Numbers by which the rows sort. The words of a column are put in order once, x2 before x10, and stand for their places.
function sortKeys({ values, words }) {
  if (!words) return values;
  const places = new Uint32Array(words.length);
  const keys = words.map((word) => word.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(16, "0")));
  [...keys.keys()].sort((a, b) => (keys[a] < keys[b] ? -1 : 1)).forEach((code, place) => (places[code] = place));
  return values.map((code) => places[code]);
}

// `onPick`, if given, makes each row's name a button.
function browse(root, columns, onPick) {
  const [search, count, previous, next, scroller, head, body] = [
    "input", "output", ".previous", ".next", ".scroll", "thead tr", "tbody",
  ].map((selector) => root.querySelector(selector));
  const selected = columns.find((column) => column.name === "selected");
  const everyRow = Uint32Array.from(columns[0].values.keys());
  let order = everyRow, rows = everyRow, start = 0, picked;

  function show(first) {
    start = first;
    body.replaceChildren();
    for (const row of rows.subarray(start, start + PAGE)) {
      const line = body.insertRow();
      line.classList.toggle("selected", Boolean(selected) && cellText(selected, row) === "yes");
      line.classList.toggle("picked", row === picked);
      for (const column of columns) {
        const cell = line.insertCell(), textContent = cellText(column, row);
        cell.classList.toggle("number", !column.words);
        if (onPick && column === columns[0]) add(cell, "button", { textContent, onclick: () => onPick(row) });
        else cell.textContent = textContent;
      }
    }
    const [from, to, total] = [start + 1, start + body.rows.length, rows.length].map((n) => n.toLocaleString("en"));
    count.value = rows.length ? `${from}–${to} of ${total}` : "No rows";
    previous.disabled = start === 0;
    next.disabled = start + PAGE >= rows.length;
  }

  // The row with that very name comes first, then those with that word in another column, and then partial matches.
  function matches(wanted) {
    const [NAME, WORD, PART] = [3, 2, 1], closeness = new Uint8Array(everyRow.length);
    for (const column of columns.filter((each) => each.words)) {
      const exact = column === columns[0] ? NAME : WORD;
      column.lowered ??= column.words.map((word) => word.toLowerCase());
      const byCode = column.lowered.map((word) => (word === wanted ? exact : word.includes(wanted) ? PART : 0));
      column.values.forEach((code, row) => (closeness[row] = Math.max(closeness[row], byCode[code] ?? 0)));
    }
    return order.filter((row) => closeness[row]).sort((a, b) => closeness[b] - closeness[a]);
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    rows = wanted ? matches(wanted) : order;
    show(0);
  }

  function sort(column, heading) {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const keys = (column.keys ??= sortKeys(column)), isGap = (row) => Number.isNaN(keys[row] ?? NaN);
    const known = everyRow.filter((row) => !isGap(row)).sort((a, b) => sign * (keys[a] - keys[b]));
    order = everyRow.slice();
    order.set(known);
    order.set(everyRow.filter(isGap), known.length);
    filter();
  }

  function turnTo(row) {
    picked = row;
    if (!rows.includes(row)) [search.value, rows] = ["", order];
    show(Math.floor(rows.indexOf(row) / PAGE) * PAGE);
  }

  for (const column of columns) {
    const heading = add(head, "th", { className: column.words ? "" : "number", onclick: () => sort(column, heading) });
    add(heading, "button", { textContent: column.name });
  }
  // The edge fades while there is more to the right, so that no cut number passes for a whole one.
  scroller.onscroll = () => scroller.classList.toggle("goes-on", scroller.scrollLeft + scroller.clientWidth + 1 < scroller.scrollWidth);
  for (const part of [scroller, body]) new ResizeObserver(scroller.onscroll).observe(part);
  search.oninput = filter;
  previous.onclick = () => show(start - PAGE);
  next.onclick = () => show(start + PAGE);
  show(0);
  return { turnTo };
}
