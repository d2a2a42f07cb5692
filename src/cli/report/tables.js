// A column has a title, `value(row)` to sort by, and for numbers `show(value)`. A null value sorts last.
function sortableTable(columns, rows) {
  const classOf = (column) => (column.show ? "number" : column.wide ? "wide" : "");
  const cell = (column, row) => {
    const value = column.value(row);
    return html("td", { class: classOf(column) }, column.draw?.(row) ?? (value === null ? "\u2013" : column.show?.(value) ?? value));
  };
  const lines = new Map(rows.map((row) => [row, html("tr", {}, columns.map((column) => cell(column, row)))]));
  const body = html("tbody", {}, [...lines.values()]);
  const heads = columns.map((column) => {
    const head = html("th", { class: classOf(column) }, html("button", {}, column.title));
    head.addEventListener("click", () => {
      const was = head.getAttribute("aria-sort");
      const descends = was ? was === "ascending" : Boolean(column.show) && column.title !== "#";
      for (const other of heads) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", descends ? "descending" : "ascending");
      const order = (a, b) => (a === null) - (b === null) || (descends ? -1 : 1) * ((a > b) - (a < b));
      fill(body, {}, [...rows].sort((a, b) => order(column.value(a), column.value(b))).map((row) => lines.get(row)));
    });
    return head;
  });
  return { lines, element: html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, heads)), body)) };
}

const fixed = (ms) => ms.toFixed(4);

function kernelTable(engine) {
  const rate = (value) => (value / 1e9).toFixed(1);
  const { lines, element } = sortableTable([
    { title: "#", value: (k) => k.index, show: String },
    { title: "ms", value: (k) => k.milliseconds, show: fixed },
    { title: "Share", value: (k) => k.share, show: percent },
    { title: "Calls", value: (k) => k.calls, show: String },
    { title: "GFLOP/s", value: (k) => k.flops_per_second || null, show: rate },
    { title: "GB/s", value: (k) => k.bytes_per_second || null, show: rate },
    { title: "Roofline", value: (k) => k.roofline_share, show: (share) => percent(share, 0) },
    { title: "Bound by", value: (k) => k.bound },
    { title: "Precision", value: (k) => (k.place === "host" ? "on host" : k.precision) },
    { title: "Kernel", value: (k) => k.name },
    { title: "ONNX nodes", value: (k) => k.nodes.join(", "), wide: true },
    { title: "Detail", value: (k) => k.detail, wide: true },
  ], engine.kernels);
  const filter = html("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the kernels" });
  const applyFilter = () => {
    for (const line of lines.values()) line.hidden = !line.textContent.toLowerCase().includes(filter.value.toLowerCase());
  };
  filter.addEventListener("input", applyFilter);
  engine.reveal = (kernel) => {
    filter.value = "";
    applyFilter();
    document.querySelector(".chosen")?.classList.remove("chosen");
    lines.get(kernel).classList.add("chosen");
    lines.get(kernel).scrollIntoView({ block: "center" });
  };
  return html("section", { class: "kernels" }, html("h2", { class: `key ${engine.colour}` }, `Kernels of ${engine.model}`), filter, element);
}

function regionTable(engine) {
  const { element } = sortableTable([
    { title: "Node", value: (region) => region.node, wide: true },
    { title: "Part", value: (region) => region.role },
    { title: "Runs", value: (region) => region.runs, show: String },
    { title: "ms", value: (region) => region.milliseconds, show: fixed },
  ], engine.regions);
  return html("section", { class: "regions" }, html("h2", { class: `key ${engine.colour}` }, `Branches and loops of ${engine.model}`), element);
}

function operatorOf(kernel) {
  if (kernel.name === "attention") return "Attention";
  const types = kernel.nodes.map((node) => node.split(" ")[0]);
  const product = types.find((type) => /Conv|MatMul|Gemm|Einsum/.test(type));
  if (kernel.is_product) return product ?? types[0] ?? kernel.name;
  return product && kernel.flops === 0 ? `${product} (copies)` : product ?? types[0] ?? kernel.name;
}

function operatorTable(engines) {
  const kMostRows = 11;
  const totals = new Map();
  engines.forEach((engine, position) => {
    for (const kernel of engine.kernels) {
      const name = operatorOf(kernel);
      if (!totals.has(name)) totals.set(name, { name, ms: engines.map(() => 0) });
      totals.get(name).ms[position] += kernel.milliseconds;
    }
  });
  const most = (row) => Math.max(...row.ms);
  const rows = [...totals.values()].sort((a, b) => most(b) - most(a));
  if (rows.length > kMostRows) {
    const rest = rows.splice(kMostRows - 1);
    rows.push({ name: `${rest.length} others`, ms: engines.map((_, i) => rest.reduce((sum, row) => sum + row.ms[i], 0)) });
  }
  const longest = Math.max(...rows.map(most));
  const bars = (row) => row.ms.map((ms, i) => html("div", { class: `bar ${engines[i].colour}`, style: `width:${percent(ms / longest)}` }));
  const titles = engines.length > 1 ? ["First, ms", "Second, ms"] : ["ms"];
  return sortableTable([
    { title: "Operator", value: (row) => row.name },
    ...titles.map((title, i) => ({ title, value: (row) => row.ms[i], show: fixed })),
    { title: "Time", value: most, draw: bars, wide: true },
  ], rows).element;
}
