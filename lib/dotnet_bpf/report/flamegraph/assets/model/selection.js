// An event's weights, cut down to a stretch of time and to some labels.
// `chosen` is a list of pairs: a filter, and the text of one of its choices.

/** A test for the event's sets of labels. */
function labelTest(event, chosen) {
  const allowed = chosen.filter(([filter]) => filter.appliesTo(event)).map(([filter, text]) => filter.choices.get(text));
  const passing = new Set([...event.labelSets].filter((labelSet) => allowed.every((sets) => sets?.has(labelSet))));
  return (labelSet) => passing.has(labelSet);
}

function weightsBySlice(event, chosen) {
  const weights = new Float64Array(axis.slices), passes = labelTest(event, chosen);
  event.forEachGroup((labelSet, slice, start, end) => {
    if (passes(labelSet)) weights[slice] += event.weightBetween(start, end);
  });
  return weights;
}

function weightsByLabelSet(event) {
  const weights = new Map();
  event.forEachGroup((labelSet, _, start, end) => weights.set(labelSet, (weights.get(labelSet) ?? 0) + event.weightBetween(start, end)));
  return weights;
}

function selfWeights(event, stretch, chosen) {
  const { tree, cells, states } = event;
  if (!cells.length) return tree.recorded;
  const sides = tree.emptySides(1 + states.length), passes = labelTest(event, chosen);
  const [first, after] = stretch ?? [0, Infinity], stateOf = filters.get("state").values;
  const add = (side, start, end) => {
    for (let at = start; at < end; at += 2) side[tree.nodeOfRow[cells[at]]] += cells[at + 1];
  };
  event.forEachGroup((labelSet, slice, start, end) => {
    if (slice < first || slice >= after || !passes(labelSet)) return;
    add(sides[0], start, end);
    const state = states.indexOf(stateOf[labelSet]);
    if (state >= 0) add(sides[1 + state], start, end);
  });
  return sides;
}

/** The part of an event that the graph and the table show. Every share is one of this. */
class Selection extends WeightedTree {
  constructor(event, stretch, chosen) {
    super(event.tree, selfWeights(event, stretch, chosen));
    this.event = event;
    this.byMethod = this.methodWeights(event.methods.length);
    const labels = chosen.filter(([filter]) => filter.appliesTo(event)).map(([filter, text]) => `${filter.key} ${text}`);
    this.name = [...(stretch ? [axis.describe(stretch)] : []), ...labels].join(", "); // empty for the whole recording
  }

  /** "503 samples (25.0%)", and in a difference the earlier weight and the change too. */
  describe(weights, wholes = this.totals) {
    const { unit, compared } = this.event;
    const share = (side) => `${unit.quantity(weights[side])} (${percent(weights[side], wholes[side])})`;
    if (!compared) return share(0);
    return `${share(1)} before, ${share(0)} after: ${[unit.signed(weights[0] - weights[1]), novelty(weights)].filter(Boolean).join(", ")}`;
  }

  /** The part of a wall profile's weights that was spent off the CPU. */
  waiting(weights) {
    return this.event.states.reduce((sum, state, index) => sum + (state === "running" ? 0 : weights[1 + index]), 0);
  }

  /** "25.0% running, 75.0% blocked", or nothing if the event has no states. */
  describeStates(weights) {
    const parts = this.event.states.map((state, index) => weights[1 + index] && `${percent(weights[1 + index], weights[0])} ${state}`);
    return parts.filter(Boolean).join(", ");
  }
}
