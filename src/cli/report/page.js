function summary(engine, first) {
  const figure = (name, value) => html("div", {}, html("b", {}, value), name);
  const shapes = Object.entries(engine.shapes).map(([name, shape]) => `${name} ${shape.join("x") || "scalar"}`);
  const flops = engine.kernels.reduce((sum, kernel) => sum + kernel.flops, 0);
  return html("section", {},
    html("h2", { class: `key ${engine.colour}` }, engine.model),
    html("p", { class: "note" }, `${engine.device} (${engine.target}, ${engine.family} kernels), ${engine.precision}; ${shapes.join(", ") || "no inputs"}`),
    html("div", { class: "figures" },
      figure("a whole run", milliseconds(engine.whole_run_ms)),
      figure(`${engine.kernels.length} kernels`, milliseconds(engine.total_ms)),
      figure("arithmetic", withPrefix(flops, "FLOP")),
      engine === first ? [] : figure("the first's speed", `${short(first.whole_run_ms / engine.whole_run_ms)}\u00d7`)),
    html("p", { class: "note" }, engine.relation),
    html("ul", {}, engine.advice.map((line) => html("li", {}, line))));
}

function drawPage(profile) {
  const engines = profile.beside ? [profile, profile.beside] : [profile];
  engines.forEach((engine, position) => {
    engine.colour = `engine${position}`;
    engine.kernels.forEach((kernel, index) => (kernel.index = index));
  });
  document.title = `Smelt profile: ${engines.map((engine) => engine.model).join(" and ")}`;
  fill(byId("summaries"), {}, engines.map((engine) => summary(engine, engines[0])));
  drawTimeline(engines);
  drawRoofline(engines);
  byId("operators").append(operatorTable(engines));
  fill(byId("tables"), {}, [engines.filter((engine) => engine.regions.length > 0).map(regionTable), engines.map(kernelTable)]);
}

drawPage(JSON.parse(byId("profile").textContent));
