// What the mouse, the keys and the buttons do.

const flames = new Flames(byId("graph"), byId("extent"), byId("canvas"));
const table = new MethodTable(byId("methods"), showCallers);
const views = { callees: tree.callees(), leaves: null };

const isPressed = (id) => byId(id).ariaPressed === "true";
const toggle = (id) => (byId(id).ariaPressed = !isPressed(id)) === true;

function showView(root, label) {
  byId("reverse").ariaPressed = root !== views.callees;
  flames.show(root, label);
  update();
}

const showCallees = () => showView(views.callees, "all");
const showLeaves = () => showView((views.leaves ??= tree.leaves()), "all leaves, with their callers below");

function showCallers(method) {
  showView(tree.callersOf(method), `callers of ${methods[method].name}`);
  byId("graph").focus();
}

function select(box) {
  if (!box) return;
  flames.hovered = null;
  flames.select(box);
  update();
}

function zoom(box) {
  if (!box) return;
  flames.zoomed = box;
  select(box);
}

/** Undoes one thing: the zoom, then the search, then the reversal. */
function back() {
  if (flames.zoomed !== flames.root) zoom(flames.root);
  else if (byId("search").value) search((byId("search").value = ""));
  else showCallees();
}

function update() {
  const box = flames.hovered ?? flames.selected;
  byId("status").textContent = box ? `${flames.label(box)}: ${describe(box.weights)}` : profile.hints.join(" ");
  byId("reset").disabled = flames.zoomed === flames.root;
  flames.redraw();
}

function search(query) {
  flames.matched = table.matched = null;
  byId("matched").textContent = "";
  if (query) {
    const matches = matcher(query);
    flames.matched = Uint8Array.from(frames, (frame) => matches(frame.label) || matches(frame.name));
    table.matched = new Uint8Array(methods.length);
    frames.forEach((frame, index) => (table.matched[frame.method] |= flames.matched[index]));
    const nodes = tree.outermost((frame) => flames.matched[frame]);
    byId("matched").textContent = nodes.length ? `Matched ${describe(sumOf(tree.total, nodes))}` : "No match";
  }
  table.render();
  flames.redraw();
}

/** Goes through the matches in the usual view, widest first. */
function nextMatch() {
  if (!flames.matched) return;
  const weights = tree.total[flames.side];
  const nodes = tree.outermost((frame) => flames.matched[frame]).filter((node) => weights[node]);
  if (!nodes.length) return;
  if (flames.root !== views.callees) showCallees();
  nodes.sort((a, b) => weights[b] - weights[a]);
  const wanted = nodes[(nodes.indexOf(flames.selected?.node) + 1) % nodes.length];
  let box = flames.root;
  while (box.node !== wanted) box = box.children.findLast((child) => child.node <= wanted);
  flames.zoomed = flames.root;
  select(box);
}

const current = () => flames.selected ?? flames.zoomed;
const visibleChildren = (box) => box?.children.filter((child) => child.weights[flames.side]) ?? [];

function widestChild(box) {
  const wider = (best, child) => (best && best.weights[flames.side] >= child.weights[flames.side] ? best : child);
  return visibleChildren(box).reduce(wider, null);
}

function sibling(box, step) {
  const all = visibleChildren(box.parent);
  return all[all.indexOf(box) + step];
}

function showTip(box, event) {
  const tip = byId("tip"), frame = frames[box?.frame];
  tip.hidden = !box;
  if (!box) return;
  const texts = [flames.label(box), describe(box.weights)];
  if (box instanceof CalleeBox && frame) texts.push(`Self: ${describe(sumOf(tree.self, [box.node]))}`);
  if (frame) texts.push([profile.categories[frame.category][0], frame.module].filter(Boolean).join(", "));
  texts.push(...profile.hints.filter((hint) => hint.startsWith(`${frame?.name} `)));
  tip.replaceChildren(...lines(texts));
  const x = Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8));
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.transform = `translate(${x}px, ${event.clientY + (below ? 18 : -10 - tip.offsetHeight)}px)`;
}

function hover(box, event) {
  showTip(box, event);
  byId("canvas").style.cursor = box ? "pointer" : "";
  if (box === flames.hovered) return;
  flames.hovered = box;
  update();
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  const entries = profile.compared
    ? [["grew", changeColour([4, 1])], ["same", changeColour([1, 1])], ["shrank", changeColour([1, 4])]]
    : profile.categories.map(([name], category) => [name, categoryColour(category)]);
  byId("legend").replaceChildren(...entries.map(([name, colour]) => {
    const entry = element("span", name);
    entry.prepend(swatch(colour));
    return entry;
  }));
  table.render();
  flames.redraw();
}

const buttons = {
  reset: () => zoom(flames.root),
  reverse: () => (isPressed("reverse") ? showCallees() : showLeaves()),
  before: () => {
    flames.side = Number(profile.compared && toggle("before"));
    zoom(flames.root);
  },
  table: () => (byId("methods").hidden = !toggle("table")),
  theme: () => setTheme(!isDark()),
  help: () => (byId("notes").hidden = !toggle("help")),
};

const keys = {
  "/": () => byId("search").select(),
  "?": buttons.help,
  b: buttons.before,
  c: () => current().parent && showCallers(frames[current().frame].method),
  d: buttons.theme,
  n: nextMatch,
  r: buttons.reverse,
  t: buttons.table,
  Escape: back,
  Enter: () => zoom(current()),
  Backspace: () => zoom(flames.zoomed.parent),
  ArrowUp: () => select(current().parent),
  ArrowDown: () => select(widestChild(current())),
  ArrowLeft: () => select(sibling(current(), -1)),
  ArrowRight: () => select(sibling(current(), 1)),
};

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target === byId("search")) {
    if (event.key === "Enter") nextMatch();
    if (event.key === "Enter" || event.key === "Escape") byId("graph").focus();
    return;
  }
  const action = keys[event.key.length === 1 ? event.key.toLowerCase() : event.key];
  if (!action || (event.key === "Enter" && event.target.matches("button, tr"))) return;
  event.preventDefault();
  action();
}

function onCopy(event) {
  const box = flames.hovered ?? flames.selected;
  if (!box?.parent || event.target === byId("search") || String(getSelection())) return;
  event.clipboardData.setData("text/plain", frames[box.frame].name);
  event.preventDefault();
}

document.title = byId("title").textContent = profile.title;
byId("facts").append(...lines(profile.facts));
byId("caveats").append(...lines(profile.caveats));
byId("before").hidden = !profile.compared;
for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
byId("search").addEventListener("input", (event) => search(event.target.value));
byId("canvas").addEventListener("click", (event) => zoom(flames.boxAt(event)));
byId("canvas").addEventListener("mousemove", (event) => hover(flames.boxAt(event), event));
byId("canvas").addEventListener("mouseleave", () => hover(null));
byId("graph").addEventListener("scroll", () => hover(null));
document.addEventListener("keydown", onKey);
document.addEventListener("copy", onCopy);
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
darkScheme.addEventListener("change", () => setTheme(darkScheme.matches));
setTheme(darkScheme.matches);
showCallees();
byId("graph").focus();
