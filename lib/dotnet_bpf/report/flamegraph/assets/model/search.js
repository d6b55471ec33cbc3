// Which frames a search finds.

// Names are full of brackets, dots and pluses, so those alone do not make a query a regular expression.
const LOOKS_LIKE_A_PATTERN = /^\^|\$$|\\|\.[*+]/;

/** A name as C# spells it: Shop.Cart`1+Line::Add is Shop.Cart.Line.Add. */
const dotted = (name) => name.replace(/`\d+/g, "").replace(/::|\+/g, ".");

function textTest(text, exactCase) {
  const inSource = /\w(\.|::)/.test(text) && dotted(text);
  return ({ label }) => {
    const name = exactCase ? label : label.toLowerCase();
    return name.includes(text) || Boolean(inSource && dotted(name).includes(inSource));
  };
}

/** By frame, whether it matches. Text that some name holds is never read as a pattern. */
function matchFrames(frames, query) {
  const exactCase = query !== query.toLowerCase();
  const literal = Uint8Array.from(frames, textTest(query, exactCase));
  if (literal.includes(1)) return literal;
  const source = /^\/(.+)\/$/.exec(query)?.[1] ?? (LOOKS_LIKE_A_PATTERN.test(query) && query);
  if (source) {
    const pattern = new RegExp(source, exactCase ? "" : "i");
    return Uint8Array.from(frames, ({ label, name }) => pattern.test(label) || pattern.test(name));
  }
  const alternatives = query.includes("|") ? query.split("|").map((text) => text.trim()).filter(Boolean) : [];
  const tests = alternatives.map((text) => textTest(text, exactCase));
  return Uint8Array.from(frames, (frame) => tests.some((test) => test(frame)));
}

/** What a query finds in a selection. */
class Search {
  constructor(selection, query) {
    const { event, drawn } = selection;
    try {
      this.frames = matchFrames(event.frames, query);
    } catch (error) {
      if (!(error instanceof SyntaxError)) throw error;
      this.frames = new Uint8Array(event.frames.length);
      this.invalid = true;
    }
    this.methods = new Uint8Array(event.methods.length);
    event.frames.forEach((frame, index) => (this.methods[frame.method] |= this.frames[index]));
    this.byTree = new Map(Array.from(new Set([selection, drawn]), (each) => [each.tree, this.find(each)]));
    this.nodes = this.in(drawn.tree).nodes; // those that can be stepped to
    this.weights = sumOf(selection.total, this.in(selection.tree).nodes);
  }

  /** The outermost nodes that match, widest first, and by node whether it or a caller matches. */
  find({ tree, total }) {
    const width = (node) => Math.max(total[0][node], total[1]?.[node] ?? 0);
    const nodes = tree.outermost((frame) => this.frames[frame]).filter(width).sort((a, b) => width(b) - width(a));
    const covered = new Uint8Array(tree.size);
    for (const node of nodes) covered.fill(1, node, tree.end[node]);
    return { nodes, covered };
  }

  in(tree) {
    return this.byTree.get(tree);
  }
}
