// What page.py wrote: the events, the time axis, and the labels that can be filtered by.

function takeJson(id) {
  const holder = document.getElementById(id);
  holder.remove();
  return JSON.parse(holder.textContent);
}

/** The numbers that packing.py wrote. */
function unpack(text) {
  const BASE = 31, LEADING = "=".charCodeAt(), LAST = "]".charCodeAt();
  const codes = new TextEncoder().encode(text);
  let count = 0;
  for (let at = 0; at < codes.length; at++) count += codes[at] >= LAST;
  const numbers = new Float64Array(count);
  for (let at = 0, next = 0, high = 0; at < codes.length; at++) {
    if (codes[at] < LAST) high = (high + codes[at] - LEADING) * BASE;
    else {
      numbers[next++] = high + codes[at] - LAST;
      high = 0;
    }
  }
  return numbers;
}

/** One event's profile. Its tree is built when it is first shown. */
class EventProfile {
  constructor({ frames, stacks, alignedStacks, own, nearest = "", cells = "", states = [], unit, steps, notes, legend, ...texts }) {
    Object.assign(this, texts, { states, unit: new Unit(unit, steps), notes: new Map(notes), legend: new Map(legend) });
    this.cells = unpack(cells);
    this.encoded = { frames, stacks, alignedStacks, own, nearest };
    const used = new Uint8Array(LABEL_SETS);
    this.slices = 0;
    this.forEachGroup((labelSet, slice) => {
      used[labelSet] = 1;
      this.slices = slice + 1;
    });
    this.labelSets = [...used.keys()].filter((labelSet) => used[labelSet]);
  }

  /** Visits the cells of each set of labels and slice. From `start` to `end` they are pairs of a row and a weight. */
  forEachGroup(visit) {
    const { cells } = this;
    for (let at = 0, slice = 0; at < cells.length; ) {
      const end = at + 3 + 2 * cells[at + 2];
      slice += cells[at + 1];
      visit(cells[at], slice, at + 3, end);
      at = end;
    }
  }

  weightBetween(start, end) {
    let sum = 0;
    for (let at = start + 1; at < end; at += 2) sum += this.cells[at];
    return sum;
  }

  build() {
    if (this.tree) return this;
    this.methods = [];
    this.methodNumbers = new Map();
    this.frames = this.encoded.frames.map(([name, place, module, category, inlined, ...shorter]) => {
      if (!this.methodNumbers.has(name)) this.methodNumbers.set(name, this.methods.push({ name, module, category }) - 1);
      const label = (place ? `${name} (${place})` : name) + (inlined ? " [inlined]" : "");
      return { name, module, category, inlined, shorter, label, method: this.methodNumbers.get(name) };
    });
    const { stacks, alignedStacks, own, nearest } = this.encoded, methodOf = Int32Array.from(this.frames, (frame) => frame.method);
    this.tree = new CallTree(unpack(stacks), this.compared ? 2 : 1, methodOf);
    this.alignedTree = alignedStacks && new CallTree(unpack(alignedStacks), 2, methodOf);
    this.own = new Set(Array.from(unpack(own), (frame) => methodOf[frame])); // the application's methods
    this.nearestOfRow = Int32Array.from(unpack(nearest), (frame) => (frame ? methodOf[frame - 1] : -1)); // empty for a heap
    this.total = this.tree.recorded[0].reduce((sum, weight) => sum + weight, 0);
    this.encoded = null;
    return this;
  }
}

/** A label that can be filtered by, such as the thread. */
class LabelFilter {
  constructor({ key, values, groups }, events) {
    this.key = key;
    this.values = values; // by set of labels
    this.events = new Set(events.filter((event) => event.labelSets.some((labelSet) => values[labelSet])));
    this.choices = new Map(); // by its text, the sets of labels that each lets through
    const add = (map, text, member) => map.set(text, (map.get(text) ?? new Set()).add(member));
    const members = new Map();
    for (const labelSet of new Set([...this.events].flatMap((event) => event.labelSets))) {
      add(this.choices, values[labelSet] || "(none)", labelSet);
      if (groups[labelSet]) add(members, groups[labelSet], values[labelSet]);
    }
    this.offered = this.choices.size > 1;
    for (const [group, texts] of members) {
      if (texts.size > 1) this.choices.set(`${group} (all ${texts.size})`, new Set([...texts].flatMap((text) => [...this.choices.get(text)])));
    }
  }

  /** Whether the event was recorded with this label. If it was not, the filter leaves it whole. */
  appliesTo(event) {
    return this.events.has(event);
  }
}

const recording = takeJson("recording-data");
const LABEL_SETS = recording.filters[0].values.length;
const events = takeJson("events-data").map((data) => new EventProfile(data));
const pauses = events.find((event) => event.name === "gc");
const filters = new Map(recording.filters.map((data) => [data.key, new LabelFilter(data, events)]));

/** What set off an incident's recording, if this is one: its label, its event and its stretch in milliseconds. */
const { trigger } = recording;

/** The time axis. A stretch is a pair of slices: the first, and the one after the last. */
const axis = {
  sliceMs: recording.sliceMs,
  slices: recording.sliceMs && Math.max(1, Math.ceil(recording.durationMs / recording.sliceMs), ...events.map((event) => event.slices)),

  seconds: (slice) => (slice * axis.sliceMs) / 1000,
  isPastEnd: (stretch) => stretch?.[0] >= axis.slices,
  spell: (stretch) => (axis.isPastEnd(stretch) ? `${axis.seconds(stretch[0])}-` : stretch?.map(axis.seconds).join("-") ?? ""),
  describe: (stretch) => (axis.isPastEnd(stretch) ? `from ${axis.seconds(stretch[0])} s` : `${stretch.map(axis.seconds).join(" to ")} s`),

  /** The slices that "12-14.5", "12-" or "-14.5" touches, which are none past the end. Null if it is no stretch. */
  parse(text) {
    const found = /^(\d*\.?\d+)?-(\d*\.?\d+)?$/.exec(text);
    if (!found || text === "-" || !axis.slices) return null;
    const [from, to] = [found[1] ?? 0, found[2] ?? Infinity].map((seconds) => Math.round(1000 * seconds) / axis.sliceMs);
    if (from >= axis.slices && from < to) return [Math.floor(from), Math.floor(from)];
    const stretch = [Math.floor(from), Math.min(Math.ceil(to), axis.slices)];
    return stretch[0] < stretch[1] ? stretch : null;
  },
};
