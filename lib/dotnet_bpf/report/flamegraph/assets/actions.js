// What the user can do. Whatever changes the view goes through `go`.

function go(changes, { replace = false } = {}) {
  Object.assign(view, changes);
  saveView(replace);
  hideTip();
  render();
}

function showEvent(event) {
  go({ event: event === events[0] ? "" : event.name });
}

function showNextEvent(step) {
  showEvent(events.at((events.indexOf(shown.event) + step) % events.length));
}

/** The graph follows a drag, but only its end is a step in the history. */
function selectStretch(stretch, done) {
  const time = axis.spell(stretch);
  if (done) go({ time });
  else if (time !== view.time) {
    view.time = time;
    render();
  }
}

function showCallers(method) {
  go({ callers: shown.event.methods[method].name, "callers-zoom": "" });
  byId("graph").focus();
}

const NO_CALLERS = { callers: "", "callers-zoom": "" };

/** The frame that keys act on, which is the one that the tooltip or the status line names. */
const current = () => flames.hovered ?? flames.selected ?? flames.zoomed;

function showCallersOf(box) {
  if (box.parent) showCallers(shown.event.frames[box.frame].method);
}

function select(box, zoomed = box && flames.zoomToSee(box)) {
  if (!box) return;
  if (zoomed !== flames.zoomed) go({ [shown.zoomKey]: spellZoom(zoomed, shown.event.frames) });
  hideTip();
  flames.select(box);
  renderControls();
  flames.reveal(box);
}

function zoom(box) {
  if (!box) return;
  go({ [shown.zoomKey]: spellZoom(box, shown.event.frames) });
  select(box, box);
}

function hover(box, pointer) {
  if (box) showTip(tipOf(shown.selection, box, flames.label(box)), pointer);
  else hideTip();
  byId("canvas").style.cursor = box ? "pointer" : "";
  if (box === flames.hovered) return;
  flames.hovered = box;
  flames.redraw();
  renderControls();
}

/** Undoes one thing, the narrowest first. */
function undo() {
  if (view[shown.zoomKey]) return zoom(flames.root);
  const key = ["callers", "search", "reverse", "time", "magnify", ...filters.keys()].find((each) => view[each]);
  if (key) go({ [key]: "" });
}

/** In a small window, scrolls the header away, so that the search's buttons and the graph are both in sight. */
function makeRoomForMatches() {
  const [from, to] = flames.inSight;
  if (shown.search?.nodes.length && to - from < 4 * ROW) document.querySelector("nav").scrollIntoView();
}

/** Goes through the matches in the usual view, widest first. */
function stepThroughMatches(step) {
  const nodes = shown.search?.nodes;
  if (!nodes?.length) return;
  const place = nodes.indexOf(flames.selected?.node);
  const node = nodes.at(place < 0 ? Math.min(0, step) : (place + step) % nodes.length);
  const widths = shown.selection.drawn.total[flames.side][node] ? view.widths : flames.side ? "" : "before";
  if (shown.zoomKey !== "zoom" || widths !== view.widths) go({ ...NO_CALLERS, reverse: "", widths });
  const box = flames.root.descendant(node);
  makeRoomForMatches();
  select(box, flames.zoomToSee(box, flames.root));
}

const visibleChildren = (box) => box?.children.filter((child) => child.weights[flames.side]) ?? [];

function widestChild(box) {
  const wider = (best, child) => (best && best.weights[flames.side] >= child.weights[flames.side] ? best : child);
  return visibleChildren(box).reduce(wider, null);
}

function sibling(box, step) {
  const all = visibleChildren(box.parent);
  return all[all.indexOf(box) + step];
}

function togglePanel(button, panel) {
  byId(panel).hidden = !byId(panel).hidden;
  setPressed(byId(button), !byId(panel).hidden);
}
