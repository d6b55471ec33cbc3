// Makes the page show the view. Each step is done again only if what it depends on has changed.

const flames = new Flames(byId("graph"), byId("extent"), byId("canvas"), document.querySelector("footer"));
const table = new MethodTable(byId("methods"), (method) => showCallers(method), (changes) => go(changes));
const timeline = new Timeline(byId("timeline"), (event) => showEvent(event), (stretch, done) => selectStretch(stretch, done));
const filterBar = new FilterBar(byId("filters"), (changes) => go(changes));

/** What the view came to when it was last rendered. */
const shown = { event: null, selection: null, search: null, stretch: null, method: undefined, zoomKey: "" };

const chosenLabels = whenChanged((...texts) =>
  [...filters.values()].map((filter, index) => [filter, texts[index]]).filter(([filter, text]) => filter.offered && filter.choices.has(text)));
const selectionOf = whenChanged((event, time, chosen) => new Selection(event, axis.parse(time), chosen));
const searchOf = whenChanged((selection, query) => (query ? new Search(selection, query) : null));
const rootOf = { zoom: whenChanged(calleeBoxes), "reverse-zoom": whenChanged(leafBoxes), "callers-zoom": whenChanged(callerBoxes) };
const showTable = whenChanged((selection, search, list, sort) => table.show(selection, search?.methods, list, sort));
const scrollToTop = whenChanged(() => flames.scrollTo(0));

const showWords = whenChanged((event) => {
  const { item, parents, introduction } = event.words;
  document.title = byId("title").textContent = event.title;
  byId("facts").replaceChildren(...lines(event.facts));
  byId("caveats").replaceChildren(...lines(event.caveats));
  const guide = `${introduction} Click a frame to zoom. Click a ${item} in the table to see all of its ${parents}.`;
  byId("guide").replaceChildren(...[guide, ...hintsOf(event)].map((text) => element("p", text)));
  for (const word of document.querySelectorAll(".parents")) word.textContent = parents;
  byId("table").textContent = `${capitalized(item)}s`;
  byId("reverse").title = `Start from the leaves, with their ${parents} below (R)`;
  byId("before").hidden = !event.compared;
  document.body.classList.toggle("compared", event.compared);
  showLegend(event);
});

function hintsOf({ compared, states, notes }) {
  return [
    compared && 'A colour is the change on that path alone. What is gone shows under "Widths of before".',
    states.length && "The striped part of a frame is its share of waiting, blocked or preempted. The plain part ran.",
    ...notes.values(),
  ].filter(Boolean);
}

function magnifiedSpan() {
  const span = axis.parse(view.magnify);
  return axis.isPastEnd(span) ? null : span;
}

function render() {
  const event = (events.find(({ name }) => name === view.event) ?? events[0]).build();
  const chosen = chosenLabels(...Array.from(filters.keys(), (key) => view[key]));
  const [stretch, magnified] = [axis.parse(view.time), magnifiedSpan()];
  const selection = selectionOf(event, view.time, chosen), search = searchOf(selection, view.search.trim());
  const method = event.methodNumbers.get(view.callers);
  const zoomKey = method !== undefined ? "callers-zoom" : view.reverse ? "reverse-zoom" : "zoom";
  Object.assign(shown, { event, selection, search, stretch, method, zoomKey });

  showWords(event, isDark());
  timeline.show(event, chosen, stretch, magnified ?? [0, axis.slices]);
  filterBar.show(selection, chosen, stretch, magnified);
  showTable(selection, search, view.list, view.sort, isDark());
  if (byId("search").value !== view.search) byId("search").value = view.search;
  renderGraph();
  renderControls();
}

function renderGraph() {
  const { event, selection, search, method, zoomKey } = shown, { parents } = event.words;
  const root = rootOf[zoomKey](selection, method);
  let side = Number(event.compared && view.widths === "before");
  // What is gone has no later width, and what is new has no earlier one.
  const forced = event.compared && !root.weights[side] && root.weights[1 - side] > 0;
  if (forced) side = 1 - side;
  const { box, reached } = findZoom(root, view[zoomKey], event.frames, side);
  const kind = { "callers-zoom": `${parents} of ${view.callers}`, "reverse-zoom": `all leaves, with their ${parents} below` }[zoomKey];
  const rootLabel = [kind ?? "all", selection.name].filter(Boolean).join(", ");
  scrollToTop(selection, zoomKey, method);
  flames.show({ selection, root, rootLabel, zoomed: box, side, matched: search?.frames });

  let notice = "";
  if (!root.weights[side]) notice = `There are no stacks to show${selection.name ? " in this selection" : ""}.`;
  else if (forced) notice = side ? "This is gone, so the widths are those of before." : "This is new, so the widths are those of after.";
  else if (!reached) notice = `The frame that was zoomed has no width here, so this is the nearest above it.`;
  Object.assign(byId("notice"), { textContent: notice, hidden: !notice });
  setPressed(byId("before"), side);
  byId("before").disabled = forced;
}

/** The parts that also follow the pointer and the selected frame. */
function renderControls() {
  const { event, selection, search, method, zoomKey } = shown, box = flames.hovered ?? flames.selected;
  byId("status").textContent = box ? statusOf(selection, box, flames.label(box)) : hintsOf(event).join(" ");
  byId("reset").disabled = !view[zoomKey];
  setPressed(byId("reverse"), zoomKey === "reverse-zoom");
  const callers = byId("callers"), { parents } = event.words, open = method !== undefined;
  callers.textContent = open ? `Close ${parents}` : capitalized(parents);
  callers.title = open ? "Go back to the graph (Esc)" : `Show all ${parents} of the selected frame (C)`;
  callers.disabled = !open && !(flames.selected ?? flames.zoomed).parent;
  setPressed(callers, open);

  byId("matched").textContent = matchedText(search, flames.zoomed);
  byId("steps").hidden = !search?.nodes.length;
  if (!search) return;
  const [place, count] = [search.nodes.indexOf(flames.selected?.node) + 1, search.nodes.length].map(WHOLE.format);
  byId("place").textContent = place === "0" ? `${count} match${count === "1" ? "" : "es"}` : `${place} of ${count}`;
  byId("place").style.width = `${Math.max(8, count.length + 4) + count.length}ch`; // of its longest text, so › stays put
}

const matchedText = whenChanged((search, zoomed) => {
  if (!search) return "";
  if (!search.weights.some(Boolean)) return search.invalid ? "No match, and not a valid regular expression" : "No match";
  const { selection, method } = shown, text = `Matched ${selection.describe(search.weights)}`;
  if (!zoomed.parent && method === undefined) return text;
  const part = zoomed.parent ? "the zoom" : `these ${selection.event.words.parents}`;
  return `${text} in all; in ${part}, ${selection.describe(zoomed.matchedWeights(search), zoomed.weights)}`;
});
