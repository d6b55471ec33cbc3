// Binds the buttons, the keys and the mouse to the actions, and shows the first view.

const buttons = {
  previous: () => stepThroughMatches(-1),
  next: () => stepThroughMatches(1),
  magnify: () => go({ magnify: view.time }),
  whole: () => go({ time: "", magnify: "" }),
  reset: () => zoom(flames.root),
  callers: () => (shown.method === undefined ? showCallersOf(flames.selected ?? flames.zoomed) : go(NO_CALLERS)),
  reverse: () => go({ ...NO_CALLERS, reverse: shown.zoomKey === "reverse-zoom" ? "" : "1" }),
  before: () => shown.event.compared && go({ widths: flames.side ? "" : "before" }),
  table: () => togglePanel("table", "methods"),
  help: () => togglePanel("help", "notes"),
  theme: () => {
    switchTheme();
    render();
  },
};

// Each is given the direction: 1, or with Shift -1.
const keys = {
  "/": () => byId("search").select(),
  "?": buttons.help,
  b: buttons.before,
  c: () => showCallersOf(current()),
  d: buttons.theme,
  e: showNextEvent,
  n: stepThroughMatches,
  r: buttons.reverse,
  t: buttons.table,
  Escape: undo,
  Enter: () => zoom(current()),
  Backspace: () => zoom(flames.zoomed.parent),
  ArrowUp: () => select(current().parent),
  ArrowDown: () => select(widestChild(current())),
  ArrowLeft: () => select(sibling(current(), -1)),
  ArrowRight: () => select(sibling(current(), 1)),
};

const searchKeys = {
  Enter: stepThroughMatches,
  ArrowDown: () => byId("graph").focus(),
  Escape: () => {
    go({ search: "" });
    byId("graph").focus();
  },
};

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const bindings = target === byId("search") ? searchKeys : target.matches("input, select") ? {} : keys;
  const action = bindings[key.length === 1 ? key.toLowerCase() : key];
  if (!action || (key === "Enter" && target.matches("button, tr"))) return;
  event.preventDefault();
  action(event.shiftKey ? -1 : 1);
}

function onCopy(event) {
  const box = flames.hovered ?? flames.selected;
  if (!box?.parent || event.target.matches?.("input") || String(getSelection())) return;
  event.clipboardData.setData("text/plain", shown.event.frames[box.frame].name);
  event.preventDefault();
}

// The letters of one search make one step in the history.
let typedAt = null;

function onSearch({ target }) {
  go({ search: target.value }, { replace: location.hash === typedAt && target.value !== "" });
  typedAt = target.value ? location.hash : null;
  makeRoomForMatches();
}

/** A button that the mouse pressed does not keep the keys. One that a key pressed has a `detail` of 0, and does. */
function onClick({ target, detail }) {
  if (detail && target.closest("button")) byId("graph").focus({ preventScroll: true });
}

function followUrl() {
  typedAt = null;
  readView();
  hideTip();
  render();
}

for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
byId("search").addEventListener("input", onSearch);
byId("search").addEventListener("blur", () => (typedAt = null));
byId("canvas").addEventListener("click", (event) => zoom(flames.boxAt(event)));
byId("canvas").addEventListener("mousemove", (event) => hover(flames.boxAt(event), event));
byId("canvas").addEventListener("mouseleave", () => hover(null));
byId("graph").addEventListener("scroll", () => hover(null));
document.addEventListener("keydown", onKey);
document.addEventListener("click", onClick);
document.addEventListener("copy", onCopy);
addEventListener("popstate", followUrl);
darkScheme.addEventListener("change", () => {
  restoreTheme();
  render();
});
restoreTheme();
readView();
openAtTrigger();
render();
byId("graph").focus({ preventScroll: true });
