// Searching, sorting and paging. Every row is in the page, but only one page of them is in the document.
const PAGE = 15;
const collator = new Intl.Collator("en", { numeric: true });

function browse(root) {
  const [search, count, previous, next, head, body, data] = [
    "input", "output", ".previous", ".next", "thead tr", "tbody", "script",
  ].map((selector) => root.querySelector(selector));
  const columns = JSON.parse(data.textContent);
  for (const column of columns) {
    column.cells = column.words ?? column.numbers.split(",").filter(Boolean);
  }
  const texts = columns.filter((column) => column.words);
  const selected = columns.find((column) => column.name === "selected");
  const everyRow = Array.from(columns[0].cells.keys());
  let order = everyRow, rows = everyRow, start = 0, haystack;

  function show(first) {
    start = first;
    body.replaceChildren();
    for (const row of rows.slice(start, start + PAGE)) {
      const line = body.insertRow();
      line.classList.toggle("selected", selected?.cells[row] === "yes");
      for (const column of columns) {
        const cell = line.insertCell();
        cell.textContent = !column.words && column.cells[row] === "nan" ? "" : column.cells[row];
        cell.classList.toggle("number", !column.words);
      }
    }
    const [from, to, total] = [start + 1, start + body.rows.length, rows.length].map((n) => n.toLocaleString("en"));
    count.value = rows.length ? `${from}–${to} of ${total}` : "No rows";
    previous.disabled = start === 0;
    next.disabled = start + PAGE >= rows.length;
  }

  function filter() {
    const wanted = search.value.trim().toLowerCase();
    haystack ??= everyRow.map((row) => texts.map((column) => column.cells[row]).join("\n").toLowerCase());
    rows = order.filter((row) => haystack[row].includes(wanted));
    show(0);
  }

  function sort(column, heading) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of head.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const keys = column.words ?? Float64Array.from(column.cells, Number);
    const isGap = (row) => (column.words ? keys[row] === "" : Number.isNaN(keys[row]));
    const compare = column.words ? collator.compare : (a, b) => a - b;
    order = everyRow.filter((row) => !isGap(row)).sort((a, b) => sign * compare(keys[a], keys[b]));
    order = order.concat(everyRow.filter(isGap));
    filter();
  }

  for (const column of columns) {
    const heading = head.appendChild(document.createElement("th"));
    heading.classList.toggle("number", !column.words);
    heading.appendChild(document.createElement("button")).textContent = column.name;
    heading.onclick = () => sort(column, heading);
  }
  search.oninput = filter;
  previous.onclick = () => show(start - PAGE);
  next.onclick = () => show(start + PAGE);
  show(0);
}

document.querySelectorAll(".browser").forEach(browse);
