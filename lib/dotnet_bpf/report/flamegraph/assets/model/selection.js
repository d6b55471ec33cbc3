// An event's weights, cut down to a stretch of time and to some labels.
// `chosen` is a list of pairs: a filter, and the text of one of its choices.

/** By set of labels, whether it passes the filters. */
function passingSets(event, chosen) {
  const allowed = chosen.filter(([filter]) => filter.appliesTo(event)).map(([filter, text]) => filter.choices.get(text));
  return Uint8Array.from({ length: LABEL_SETS }, (_, labelSet) => allowed.every((sets) => sets?.has(labelSet)));
}

function weightsBySlice(event, chosen) {
  const weights = new Float64Array(axis.slices), passes = passingSets(event, chosen);
  event.forEachGroup((labelSet, slice, start, end) => {
    if (passes[labelSet]) weights[slice] += event.weightBetween(start, end);
  });
  return weights;
}

function weightsByLabelSet(event) {
  const weights = new Float64Array(LABEL_SETS);
  event.forEachGroup((labelSet, _, start, end) => (weights[labelSet] += event.weightBetween(start, end)));
  return weights;
}

function selfWeights(event, stretch, chosen) {
  const { tree, cells, states } = event;
  if (!cells.length) return tree.recorded;
  const sides = tree.emptySides(1 + states.length), passes = passingSets(event, chosen);
  const [first, after] = stretch ?? [0, Infinity], sideOf = filters.get("state").values.map((state) => 1 + states.indexOf(state));
  const add = (side, start, end) => {
    for (let at = start; at < end; at += 2) side[tree.nodeOfRow[cells[at]]] += cells[at + 1];
  };
  event.forEachGroup((labelSet, slice, start, end) => {
    if (slice < first || slice >= after || !passes[labelSet]) return;
    add(sides[0], start, end);
    if (sideOf[labelSet]) add(sides[sideOf[labelSet]], start, end);
  });
  return sides;
}

/** The part of an event that the graph and the table show. Every share is one of this. */
class Selection extends WeightedTree {
  constructor(event, stretch, chosen) {
    super(event.tree, selfWeights(event, stretch, chosen));
    this.event = event;
    this.byMethod = { ...this.methodWeights(event.methods.length), nearest: this.nearestWeights() };
    // What the graph draws. The figures of a method come from the stacks as they were recorded.
    this.drawn = event.alignedTree ? new WeightedTree(event.alignedTree, event.alignedTree.recorded) : this;
    const labels = chosen.filter(([filter]) => filter.appliesTo(event)).map(([filter, text]) => `${filter.key} ${text}`);
    this.name = [...(stretch ? [axis.describe(stretch)] : []), ...labels].join(", "); // empty for the whole recording
  }

  /** By side and method, the weight of the stacks in which it is the application's nearest to the leaf. */
  nearestWeights() {
    const { methods, nearestOfRow } = this.event;
    return this.self.map((self) => {
      const sums = new Float64Array(methods.length);
      nearestOfRow.forEach((method, row) => method >= 0 && (sums[method] += self[this.tree.nodeOfRow[row]]));
      return sums;
    });
  }

  /** In a difference, "new" or "gone" for a method that only one side has, on any path. */
  novelty(method) {
    if (!this.event.compared || method === undefined) return "";
    const [after, before] = weightsAt(this.byMethod.total, method);
    return after && !before ? "new" : before && !after ? "gone" : "";
  }

  /** "503 samples (25.0%)", and in a difference the earlier weight and the change too. */
  describe(weights, wholes = this.totals) {
    const { unit, compared } = this.event;
    const share = (side) => `${unit.quantity(weights[side])} (${percent(weights[side], wholes[side])})`;
    if (!compared) return share(0);
    return `${share(1)} before, ${share(0)} after: ${unit.signed(weights[0] - weights[1])}`;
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
