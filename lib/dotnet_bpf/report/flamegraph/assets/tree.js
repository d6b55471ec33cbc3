"use strict";
// The call tree, in typed arrays, and the views of it that are drawn.
// Every weight is a list with one entry for each side: the profile, or in a difference after and before.

const ROOT_FRAME = -1;

/** Nodes in preorder: node 0 is the root, and the descendants of n run up to end[n]. */
class CallTree {
  /** `stacks` is what page.py encodes. `methodOf` numbers each frame's method, since a method has a frame for each line. */
  constructor(stacks, sides, methodOf) {
    let size = 1;
    for (let at = 0; at < stacks.length; at += 2 + stacks[at + 1] + sides) size += stacks[at + 1];
    this.size = size;
    this.methodOf = methodOf;
    this.depth = 0;
    this.frame = new Int32Array(size).fill(ROOT_FRAME);
    this.parent = new Int32Array(size);
    this.end = new Int32Array(size);
    this.self = Array.from({ length: sides }, () => new Float64Array(size));

    const path = [0];
    for (let at = 0, next = 1; at < stacks.length; ) {
      let depth = stacks[at++];
      for (let added = stacks[at++]; added > 0; added--) {
        this.frame[next] = stacks[at++];
        this.parent[next] = path[depth];
        path[++depth] = next++;
      }
      for (const self of this.self) self[path[depth]] += stacks[at++];
      this.depth = Math.max(this.depth, depth);
    }

    this.total = this.self.map((self) => self.slice());
    for (let node = size - 1; node > 0; node--) {
      const parent = this.parent[node];
      for (let side = 0; side < sides; side++) this.total[side][parent] += this.total[side][node];
      this.end[node] ||= node + 1;
      this.end[parent] ||= this.end[node]; // the last child comes first
    }
  }

  /** The nodes that match and have no ancestor that does, so that no stack counts twice. */
  outermost(matches) {
    const found = [];
    for (let node = 1; node < this.size; ) {
      if (matches(this.frame[node])) {
        found.push(node);
        node = this.end[node];
      } else node++;
    }
    return found;
  }

  /** Self and total weights, by side and method. */
  methodWeights(count) {
    const [self, total] = [0, 1].map(() => this.self.map(() => new Float64Array(count)));
    const countedUntil = new Int32Array(count);
    for (let node = 1; node < this.size; node++) {
      const method = this.methodOf[this.frame[node]];
      const outermost = node >= countedUntil[method];
      if (outermost) countedUntil[method] = this.end[node];
      for (let side = 0; side < self.length; side++) {
        self[side][method] += this.self[side][node];
        if (outermost) total[side][method] += this.total[side][node];
      }
    }
    return { self, total };
  }

  /** The usual view: callees below their callers. */
  callees() {
    return new CalleeBox(this, null, 0);
  }

  /** The reversed view: the leaves, with their callers below. */
  leaves() {
    const nodes = [];
    for (let node = 0; node < this.size; node++) if (this.self.some((self) => self[node] > 0)) nodes.push(node);
    return new CallerBox(this, null, ROOT_FRAME, this.self, nodes, nodes);
  }

  /** One method, wherever it is in a stack, with its callers below. */
  callersOf(method) {
    const nodes = this.outermost((frame) => this.methodOf[frame] === method);
    return new CallerBox(this, null, ROOT_FRAME, this.total, nodes, nodes);
  }
}

function sumOf(weights, nodes) {
  return weights.map((side) => nodes.reduce((sum, node) => sum + side[node], 0));
}

/** A rectangle of a view. Its children are made when they are first needed, and most never are. */
class Box {
  constructor(tree, parent, frame, weights) {
    this.tree = tree;
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.frame = frame;
    this.weights = weights;
    this.known = null;
  }

  get children() {
    return (this.known ??= this.expand());
  }
}

class CalleeBox extends Box {
  constructor(tree, parent, node) {
    super(tree, parent, tree.frame[node], tree.total.map((side) => side[node]));
    this.node = node;
  }

  expand() {
    const { tree } = this, children = [];
    for (let node = this.node + 1; node < tree.end[this.node]; node = tree.end[node]) {
      children.push(new CalleeBox(tree, this, node));
    }
    return children;
  }
}

/** Stands for the stacks that start at the nodes `origins`, and have been followed up to the nodes `cursors`. */
class CallerBox extends Box {
  constructor(tree, parent, frame, source, origins, cursors) {
    super(tree, parent, frame, sumOf(source, origins));
    this.source = source;
    this.origins = origins;
    this.cursors = cursors;
  }

  expand() {
    const { tree, origins, cursors } = this, groups = new Map();
    for (let index = 0; index < cursors.length; index++) {
      const node = cursors[index];
      if (node === 0) continue;
      let group = groups.get(tree.frame[node]);
      if (!group) groups.set(tree.frame[node], (group = [[], []]));
      group[0].push(origins[index]);
      group[1].push(tree.parent[node]);
    }
    this.origins = this.cursors = null;
    const children = Array.from(groups, ([frame, group]) => new CallerBox(tree, this, frame, this.source, ...group));
    return children.sort((a, b) => b.weights[0] - a.weights[0] || a.frame - b.frame);
  }
}
