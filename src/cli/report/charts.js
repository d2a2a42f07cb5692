const KINDS = {
  product: "Convolution, product or attention",
  map: "Other arithmetic",
  movement: "Only moves data",
  host: "On the host",
};

function kindOf(kernel) {
  if (kernel.place === "host") return "host";
  return kernel.is_product ? "product" : kernel.flops > 0 ? "map" : "movement";
}

// The regions that hold a kernel, from the outermost.
function regionsOf(engine, kernel) {
  const chain = [];
  for (let at = kernel.region; at !== null; at = engine.regions[at].parent) chain.unshift(engine.regions[at]);
  return chain;
}

// All engines share one scale.
function drawTimeline(engines) {
  const longest = Math.max(...engines.flatMap((engine) => [engine.total_ms, engine.whole_run_ms]));
  const box = (kind, start, length, text = "") => {
    const style = `left:${percent(start / longest, 4)};width:${percent(length / longest, 4)}`;
    return html("div", { class: kind, style }, text);
  };
  const lanes = engines.flatMap((engine) => {
    const kernels = [], depths = [], drawn = new Set();
    let start = 0;
    for (const kernel of engine.kernels) {
      kernels.push(linked(box(`kernel ${kindOf(kernel)}`, start, kernel.milliseconds), engine, kernel));
      regionsOf(engine, kernel).forEach((region, depth) => {
        const name = `${region.node} ${region.role}, ${region.runs}\u00d7`;
        if (!drawn.has(region)) (depths[depth] ??= []).push(box("span", start, region.milliseconds, name));
        drawn.add(region);
      });
      start += kernel.milliseconds;
    }
    const whole = box("span", 0, engine.whole_run_ms, `a whole run, ${milliseconds(engine.whole_run_ms)}`);
    return [
      html("div", { class: `lane-name key ${engine.colour}` }, engine.model),
      html("div", { class: "lane" }, kernels),
      ...[...depths, whole].map((spans) => html("div", { class: "lane thin" }, spans)),
    ];
  });
  const unit = 10 ** Math.floor(Math.log10(longest / 8));
  const step = unit * [1, 2, 5, 10].find((factor) => longest / (unit * factor) <= 10);
  const ticks = [];
  for (let at = 0; at < longest; at += step) {
    ticks.push(box("tick", at, Math.min(step, longest - at), longest - at > step / 2 ? milliseconds(at) : ""));
  }
  fill(byId("timeline"), {}, [lanes, html("div", { class: "lane thin", style: "margin-top:8px" }, ticks)]);
  const kinds = Object.keys(KINDS).filter((kind) => engines.some((e) => e.kernels.some((k) => kindOf(k) === kind)));
  fill(byId("legend"), {}, kinds.map((kind) => html("span", { class: `key ${kind}` }, KINDS[kind])));
}

// A logarithmic axis of whole decades around `values`, from pixel `from` to pixel `to`.
function logAxis(values, from, to) {
  const low = Math.floor(Math.log10(values.reduce((a, b) => Math.min(a, b)) / 1.2));
  const high = Math.ceil(Math.log10(values.reduce((a, b) => Math.max(a, b)) * 1.2));
  const axis = (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low);
  axis.ticks = Array.from({ length: high - low + 1 }, (_, i) => 10 ** (low + i));
  return axis;
}

function drawRoofline(engines) {
  const points = engines.flatMap((engine) =>
    engine.kernels
      .filter((kernel) => kernel.flops_per_second > 0)
      .map((kernel) => ({ engine, kernel, x: kernel.flops / kernel.bytes, y: kernel.flops_per_second })));
  if (points.length === 0) return byId("roofline").append("No kernel does arithmetic on floats.");
  const roofs = engines.filter((engine) => engine.roofline).map((engine) => {
    const { flops_per_second: y, bytes_per_second: slope } = engine.roofline;
    return { engine, x: y / slope, y, slope };
  });
  const [left, right, top, bottom] = [84, 624, 10, 290];
  const x = logAxis([...points, ...roofs].map((point) => point.x), left, right);
  const y = logAxis([...points, ...roofs].map((point) => point.y), bottom, top);
  const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
  const roofLine = (roof) => {
    const first = Math.max(x.ticks[0], y.ticks[0] / roof.slope);
    const corners = [x(first), y(first * roof.slope), x(roof.x), y(roof.y), right, y(roof.y)];
    return svg("polyline", { class: roof.engine.colour, points: corners.join(" ") });
  };
  const circle = ({ engine, kernel, ...at }) => {
    const attributes = { class: engine.colour, cx: x(at.x), cy: y(at.y), r: Math.max(2, 30 * Math.sqrt(kernel.share)) };
    return linked(svg("circle", attributes), engine, kernel);
  };
  byId("roofline").append(
    svg("svg", { viewBox: "0 0 640 326", role: "img", "aria-label": "Each kernel's rate against its arithmetic for each byte" },
      x.ticks.flatMap((v) => [svg("line", { x1: x(v), x2: x(v), y1: top, y2: bottom }), label(x(v), bottom + 15, "middle", short(v))]),
      y.ticks.flatMap((v) => [svg("line", { x1: left, x2: right, y1: y(v), y2: y(v) }), label(left - 6, y(v) + 4, "end", withPrefix(v, "FLOP/s"))]),
      label((left + right) / 2, bottom + 32, "middle", "FLOP for each byte moved"),
      roofs.map(roofLine),
      points.sort((a, b) => b.kernel.share - a.kernel.share).map(circle)),
    ...roofs.map(({ engine, y, slope }) => {
      const source = engine.roofline.precision ? `measured in ${engine.roofline.precision}` : "as given";
      return html("div", { class: `note key ${engine.colour}` }, `${withPrefix(y, "FLOP/s")} and ${withPrefix(slope, "B/s")}, ${source}`);
    }));
}
