// Names come from the model, so every string enters the page as a text node and never as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat()) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);

const short = (number) => String(Number(number.toPrecision(3)));
const milliseconds = (ms) => `${short(ms)} ms`;
const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;

function withPrefix(amount, unit) {
  const step = Math.min(Math.max(Math.floor(Math.log10(amount) / 3 + 1e-9), 0), 5);
  return `${short(amount / 1000 ** step)} ${["", "k", "M", "G", "T", "P"][step]}${unit}`;
}

function describeKernel(kernel) {
  const reach = kernel.roofline_share === null ? "" : `, ${percent(kernel.roofline_share, 0)} of the roofline`;
  return [
    `${kernel.index}: ${kernel.nodes.join(", ") || kernel.name}`,
    `${milliseconds(kernel.milliseconds)}, ${percent(kernel.share)} of the time${reach}`,
    kernel.detail,
  ].join("\n");
}

// Makes a mark explain its kernel under the pointer, and lead to its row when clicked.
function linked(mark, engine, kernel) {
  const tip = byId("tip");
  mark.addEventListener("pointermove", (event) => {
    tip.textContent = describeKernel(kernel);
    tip.hidden = false;
    tip.style.left = `${Math.max(Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
  });
  mark.addEventListener("pointerleave", () => (tip.hidden = true));
  mark.addEventListener("click", () => engine.reveal(kernel));
  return mark;
}
