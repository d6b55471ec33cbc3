// The tooltip, and what it and the status line say about a frame.

function showTip(texts, { clientX, clientY }) {
  const tip = byId("tip");
  tip.hidden = false;
  tip.replaceChildren(...lines(texts.filter(Boolean)));
  const x = Math.max(0, Math.min(clientX + 14, innerWidth - tip.offsetWidth - 8));
  const below = clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.transform = `translate(${x}px, ${clientY + (below ? 18 : -10 - tip.offsetHeight)}px)`;
}

function hideTip() {
  byId("tip").hidden = true;
}

/** In a difference a frame's colour is that of one path, and its method as a whole may have gone the other way. */
function contrast(selection, box) {
  const { compared, frames, words, unit } = selection.event;
  if (!compared || !box.parent) return "";
  const [after, before] = weightsAt(selection.byMethod.total, frames[box.frame].method);
  const [here, overall] = [box.weights[0] - box.weights[1], after - before];
  if (!here || Math.sign(here) === Math.sign(overall)) return "";
  const verb = (change) => (change > 0 ? "grew" : "shrank");
  const whole = overall ? `${verb(overall)} (${unit.signed(overall)})` : "did not change";
  return `It ${verb(here)} on this path, but over all paths the ${words.item} ${whole}.`;
}

function describeBox(selection, box) {
  return [selection.describe(box.weights), selection.novelty(selection.event.frames[box.frame]?.method)].filter(Boolean).join(", ");
}

function statusOf(selection, box, label) {
  const figures = [describeBox(selection, box), selection.describeStates(box.weights)].filter(Boolean).join(", ");
  return [`${label}: ${figures}`, contrast(selection, box)].filter(Boolean).join(". ");
}

function tipOf(selection, box, label) {
  const { compared, frames, words, legend, notes } = selection.event, frame = frames[box.frame];
  const texts = [label, describeBox(selection, box), selection.describeStates(box.weights)];
  if (!frame) return texts;
  if (box instanceof CalleeBox) texts.push(`${capitalized(words.own)}: ${selection.describe(weightsAt(box.weighted.self, box.node))}`);
  if (compared) texts.push(`Over all paths: ${selection.describe(weightsAt(selection.byMethod.total, frame.method))}`);
  const origin = [legend.get(frame.category), frame.module].filter(Boolean).join(", ");
  return [...texts, contrast(selection, box), origin, notes.get(frame.name)];
}
