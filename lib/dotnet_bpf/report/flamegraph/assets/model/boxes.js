// The three ways to draw a weighted tree, as boxes.

/** The usual view: callees below their callers. */
function calleeBoxes({ drawn }) {
  return new CalleeBox(drawn, null, 0);
}

/** The reversed view: the leaves, with their callers below. */
function leafBoxes({ drawn: { tree, self } }) {
  const nodes = Array.from(tree.nodeOfRow).filter((node) => self.some((side) => side[node] > 0));
  return new CallerBox(tree, null, ROOT_FRAME, self, nodes, nodes);
}

/** One method, wherever it is in a stack, with its callers below. */
function callerBoxes({ tree, total }, method) {
  const nodes = tree.outermost((frame) => tree.methodOf[frame] === method);
  return new CallerBox(tree, null, ROOT_FRAME, total, nodes, nodes);
}

/** A rectangle of a view. Its children are made when they are first needed, and most never are. */
class Box {
  constructor(parent, frame, weights) {
    this.parent = parent;
    this.depth = parent ? parent.depth + 1 : 0;
    this.frame = frame;
    this.weights = weights;
    this.known = null;
  }

  get children() {
    return (this.known ??= this.expand());
  }

  /** The boxes from below the root down to this one. */
  get path() {
    const boxes = [];
    for (let box = this; box.parent; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }
}

/** A box that stands for one node. */
class CalleeBox extends Box {
  constructor(weighted, parent, node) {
    super(parent, weighted.tree.frame[node], weightsAt(weighted.total, node));
    this.weighted = weighted;
    this.node = node;
  }

  expand() {
    const { end } = this.weighted.tree, children = [];
    for (let node = this.node + 1; node < end[this.node]; node = end[node]) {
      children.push(new CalleeBox(this.weighted, this, node));
    }
    return children;
  }

  descendant(node) {
    let box = this;
    while (box.node !== node) box = box.children.findLast((child) => child.node <= node);
    return box;
  }

  /** The weights of those of its stacks that hold a match. */
  matchedWeights(search) {
    const { nodes, covered } = search.in(this.weighted.tree);
    if (covered[this.node]) return this.weights;
    const end = this.weighted.tree.end[this.node];
    return sumOf(this.weighted.total, nodes.filter((node) => node > this.node && node < end));
  }
}

/** A box for the stacks that start at the nodes `origins`, and have been followed up to the nodes `cursors`. */
class CallerBox extends Box {
  constructor(tree, parent, frame, source, origins, cursors) {
    super(parent, frame, sumOf(source, origins));
    this.tree = tree;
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
    this.cursors = null;
    const children = Array.from(groups, ([frame, group]) => new CallerBox(tree, this, frame, this.source, ...group));
    return children.sort((a, b) => b.weights[0] - a.weights[0] || a.frame - b.frame);
  }

  matchedWeights(search) {
    const { covered } = search.in(this.tree);
    return sumOf(this.source, this.origins.filter((node) => covered[node]));
  }
}
