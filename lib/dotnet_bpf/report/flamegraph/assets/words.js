// The profile, and its figures as text. Names are data: they only ever go into textContent or onto the canvas.

const byId = (id) => document.getElementById(id);
const profile = JSON.parse(byId("data").textContent);
byId("data").remove();

const methods = [];
const methodNumbers = new Map();
const frames = profile.frames.map(([name, place, module, category]) => {
  if (!methodNumbers.has(name)) methodNumbers.set(name, methods.push({ name, module, category }) - 1);
  return { name, module, category, label: place ? `${name} (${place})` : name, method: methodNumbers.get(name) };
});
const tree = new CallTree(profile.stacks, profile.compared ? 2 : 1, Int32Array.from(frames, (frame) => frame.method));
const totals = tree.total.map((side) => side[0]);
profile.stacks = null;

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function lines(texts) {
  return texts.map((text) => element("div", text));
}

const WHOLE = new Intl.NumberFormat("en-US");
const FRACTION = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

function amount(weight) {
  const [size, name] = profile.steps.findLast(([step]) => step <= Math.max(1, Math.abs(weight))) ?? [1, ""];
  return `${(size === 1 ? WHOLE : FRACTION).format(weight / size)} ${name}`.trim();
}

function quantity(weight) {
  if (profile.steps.length) return amount(weight);
  return `${amount(weight)} ${weight === 1 ? profile.unit.replace(/s$/, "") : profile.unit}`;
}

function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 0.05) return "<0.1%";
  return share >= 99.95 && share < 100 ? ">99.9%" : `${share.toFixed(1)}%`;
}

function signed(weight) {
  return (weight > 0 ? "+" : "") + amount(weight);
}

/** "503 samples (25.0%)", and in a difference the earlier weight and the change too. */
function describe(weights) {
  const [now, before] = weights.map((weight, side) => `${quantity(weight)} (${percent(weight, totals[side])})`);
  return profile.compared ? `${before} before, ${now} after: ${signed(weights[0] - weights[1])}` : now;
}

/** A test for names. It finds the text itself, since names hold + and `, or else what it means as a pattern. */
function matcher(query) {
  const exactCase = query !== query.toLowerCase();
  const contains = (name) => (exactCase ? name : name.toLowerCase()).includes(query);
  try {
    const pattern = new RegExp(query, exactCase ? "" : "i");
    return (name) => contains(name) || pattern.test(name);
  } catch {
    return contains;
  }
}
