// The call tree, in typed arrays.
// Weights come in sides. Side 0 is the profile. A difference adds the earlier profile, and a wall profile a side for each state.

const ROOT_FRAME = -1;

/** The shape of the stacks, as nodes in preorder: node 0 is the root, and the descendants of n run up to end[n]. */
class CallTree {
  /** `stacks` is what page.py encodes. `methodOf` numbers each frame's method, since a method has a frame for each line. */
  constructor(stacks, sides, methodOf) {
    let size = 1, rows = 0;
    for (let at = 0; at < stacks.length; at += 2 + stacks[at + 1] + sides, rows++) size += stacks[at + 1];
    this.size = size;
    this.methodOf = methodOf;
    this.depth = 0;
    this.frame = new Int32Array(size).fill(ROOT_FRAME);
    this.parent = new Int32Array(size);
    this.end = new Int32Array(size);
    this.nodeOfRow = new Int32Array(rows);
    this.recorded = this.emptySides(sides); // the self weights of the whole recording

    const path = [0];
    for (let at = 0, next = 1, row = 0; at < stacks.length; row++) {
      let depth = stacks[at++];
      for (let added = stacks[at++]; added > 0; added--) {
        this.frame[next] = stacks[at++];
        this.parent[next] = path[depth];
        path[++depth] = next++;
      }
      this.nodeOfRow[row] = path[depth];
      for (const self of this.recorded) self[path[depth]] += stacks[at++];
      this.depth = Math.max(this.depth, depth);
    }
    for (let node = size - 1; node >= 0; node--) {
      this.end[node] ||= node + 1;
      this.end[this.parent[node]] ||= this.end[node]; // the last child comes first
    }
  }

  emptySides(count) {
    return Array.from({ length: count }, () => new Float64Array(this.size));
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
}

/** A call tree with a self and a total weight for each side and node. */
class WeightedTree {
  constructor(tree, self) {
    this.tree = tree;
    this.self = self;
    this.total = self.map((side) => side.slice());
    const { parent } = tree;
    for (const total of this.total) {
      for (let node = tree.size - 1; node > 0; node--) total[parent[node]] += total[node];
    }
    this.totals = this.total.map((side) => side[0]);
  }

  /** Self and total weights, by side and method. */
  methodWeights(count) {
    const { tree } = this;
    const [self, total] = [0, 1].map(() => this.self.map(() => new Float64Array(count)));
    const countedUntil = new Int32Array(count);
    for (let node = 1; node < tree.size; node++) {
      const method = tree.methodOf[tree.frame[node]];
      const outermost = node >= countedUntil[method];
      if (outermost) countedUntil[method] = tree.end[node];
      for (let side = 0; side < self.length; side++) {
        self[side][method] += this.self[side][node];
        if (outermost) total[side][method] += this.total[side][node];
      }
    }
    return { self, total };
  }
}

function sumOf(sides, nodes) {
  return sides.map((side) => nodes.reduce((sum, node) => sum + side[node], 0));
}

const weightsAt = (sides, index) => sides.map((side) => side[index]);
