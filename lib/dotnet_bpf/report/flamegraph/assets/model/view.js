// What is being looked at. It lives in the URL's fragment, so that a link, a reload and Back all bring it back.
// Each part is a string, which is empty by default. A part that makes no sense for this page is ignored where it is used.

const VIEW_KEYS = [
  ...["event", "time", "magnify", ...filters.keys()],
  ...["search", "widths", "list", "sort", "zoom", "reverse", "reverse-zoom", "callers", "callers-zoom"],
];

const view = {};

function readView() {
  const parts = new URLSearchParams(location.hash.slice(1));
  for (const key of VIEW_KEYS) view[key] = parts.get(key) ?? "";
}

/** An incident's page opens at its trigger, unless the link says where. */
function openAtTrigger() {
  if (!trigger || location.hash) return;
  Object.assign(view, { event: trigger.event, time: axis.spell(axis.parse(`${trigger.start_ms / 1000}-${trigger.end_ms / 1000}`)) });
  saveView(true);
}

/** Makes the view a step in the browser's history, or with `replace` a correction of the last step. */
function saveView(replace) {
  const fragment = String(new URLSearchParams(VIEW_KEYS.filter((key) => view[key]).map((key) => [key, view[key]])));
  if (fragment === location.hash.slice(1)) return;
  try {
    history[replace ? "replaceState" : "pushState"](null, "", `#${fragment}`);
  } catch {
    // A sandboxed preview has no history. The page works without it.
  }
}

/** A short name for a frame (FNV-1a). Unlike its number, it is the same in every event and every file. */
function frameKey({ label }) {
  let hash = 0x811c9dc5;
  for (let at = 0; at < label.length; at++) hash = Math.imul(hash ^ label.charCodeAt(at), 0x01000193);
  return (hash >>> 1).toString(36);
}

function spellZoom(box, frames) {
  return box.path.map((step) => frameKey(frames[step.frame])).join(".");
}

/** Follows a zoom for as long as its frames have a width, and tells whether that was to its end. */
function findZoom(root, zoom, frames, side) {
  let box = root;
  for (const key of zoom ? zoom.split(".") : []) {
    const next = box.children.find((child) => child.weights[side] && frameKey(frames[child.frame]) === key);
    if (!next) return { box, reached: false };
    box = next;
  }
  return { box, reached: true };
}
