// The graph. The canvas is only as large as the window, and only what is in it and wide enough to see is drawn.

const ROW = 18, NARROWEST = 1;

class Flames {
  constructor(scroller, extent, canvas, footer) {
    Object.assign(this, { scroller, extent, canvas, footer, drawn: [], pending: false });
    new ResizeObserver(() => this.redraw()).observe(scroller);
    scroller.addEventListener("scroll", () => this.redraw());
  }

  /** `side` is the one whose weights give the widths. `matched` is by frame, while there is a search. */
  show({ selection, root, rootLabel, zoomed, side, matched }) {
    const moved = zoomed !== this.zoomed;
    if (moved) Object.assign(this, { selected: null, hovered: null, drawn: [] });
    Object.assign(this, { selection, root, rootLabel, zoomed, side, matched, frames: selection.event.frames });
    const top = zoomed.depth * ROW - this.scroller.scrollTop;
    if (moved && zoomed.parent && (top < 0 || top > this.scroller.clientHeight - 2 * ROW)) this.scrollTo((zoomed.depth - 2) * ROW);
    this.redraw();
  }

  label(box) {
    return box.parent ? this.frames[box.frame].label : this.rootLabel;
  }

  /** The zoom in which a box can be seen, which is the present one if that will do. */
  zoomToSee(box, outside = box.depth < this.zoomed.depth ? box : box.parent) {
    const zoomed = !this.zoomed.parent || box.path.includes(this.zoomed) ? this.zoomed : outside;
    const width = (this.extent.clientWidth * box.weights[this.side]) / zoomed.weights[this.side];
    return width < 2 * NARROWEST ? box : zoomed;
  }

  select(box) {
    this.selected = box;
    this.hovered = null;
    this.redraw();
  }

  /** The part of the graph that is in the window, above the footer, in pixels from the graph's top. */
  get inSight() {
    const { top, bottom } = this.scroller.getBoundingClientRect();
    return [Math.max(0, -top), Math.min(bottom, this.footer.getBoundingClientRect().top) - top];
  }

  /** Scrolls to a box. The page itself moves only if it must, since the pointer may be on a button. */
  reveal(box) {
    const top = box.depth * ROW, [from, to] = this.inSight;
    if (to - from < 2 * ROW || top < from) this.scroller.scrollIntoView();
    const [first, last] = this.inSight;
    this.scrollTo(Math.max(0, Math.min(top - first, Math.max(this.scroller.scrollTop, top + 2 * ROW - last))));
  }

  scrollTo(top) {
    const { scroller, extent } = this;
    extent.style.height = `${Math.max(top + scroller.clientHeight, extent.offsetHeight)}px`;
    scroller.scrollTop = top;
  }

  boxAt({ offsetX, offsetY }) {
    const depth = Math.floor((offsetY + this.scroller.scrollTop) / ROW);
    return this.drawn.find(({ box, x, width }) => box.depth === depth && x <= offsetX && offsetX < x + width)?.box ?? null;
  }

  scale() {
    return this.extent.clientWidth / (this.zoomed.weights[this.side] || 1);
  }

  redraw() {
    if (this.pending) return;
    this.pending = true;
    requestAnimationFrame(() => this.draw());
  }

  draw() {
    this.pending = false;
    const { scroller } = this;
    const width = this.extent.clientWidth, height = scroller.clientHeight, top = scroller.scrollTop;
    const last = Math.ceil((top + height) / ROW);
    const { boxes, slivers, deepest } = this.layOut(width, Math.floor(top / ROW), last);
    this.drawn = boxes;
    // Rows below the window are not laid out, so until the last one is in sight, the deepest stack gives the height.
    const rows = deepest > last ? this.selection.tree.depth + 2 : deepest + 2;
    this.extent.style.height = `${Math.max(rows * ROW, top + height)}px`;

    const context = (this.context = blankCanvas(this.canvas, width, height));
    context.translate(0, -top);
    this.font = FONT;
    this.stripes = this.selection.event.states.length ? stripes(context) : null;
    context.fillStyle = isDark() ? "#30343c" : "#e3e5e9";
    for (const sliver of slivers) context.fillRect(sliver.x, sliver.depth * ROW, sliver.width, ROW - 1);
    for (const each of boxes) this.paint(each);
  }

  /** The boxes in rows `first` to `last`, and the runs of boxes that are too narrow to tell apart. */
  layOut(width, first, last) {
    const boxes = [], slivers = [], scale = this.scale();
    let deepest = 0;
    for (let box = this.zoomed.parent; box; box = box.parent) {
      if (box.depth >= first && box.depth <= last) boxes.push({ box, x: 0, width });
    }
    const pending = [{ box: this.zoomed, x: 0, width }];
    while (pending.length) {
      const placed = pending.pop(), depth = placed.box.depth;
      deepest = Math.max(deepest, depth);
      if (depth > last) continue;
      if (depth >= first) boxes.push(placed);
      let x = placed.x, sliver = null;
      for (const box of placed.box.children) {
        const width = box.weights[this.side] * scale;
        if (width >= NARROWEST) {
          pending.push({ box, x, width });
          sliver = null;
        } else if (sliver) sliver.width += width;
        else if (depth + 1 >= first) slivers.push((sliver = { depth: depth + 1, x, width }));
        x += width;
      }
    }
    return { boxes, slivers, deepest };
  }

  paint({ box, x, width }) {
    const { context } = this, y = box.depth * ROW, frame = this.frames[box.frame];
    const matched = this.matched?.[box.frame];
    context.globalAlpha = matched ? 1 : this.matched || box.depth < this.zoomed.depth ? 0.5 : 1;
    if (matched) context.fillStyle = isDark() ? "#b0249c" : "#f58ae4";
    else if (this.selection.event.compared) context.fillStyle = changeColour(box.weights);
    else context.fillStyle = categoryColour(frame?.category ?? -1, ((frame?.method ?? 0) * 7) % 9);
    context.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
    if (this.stripes) {
      const waiting = (width * this.selection.waiting(box.weights)) / (box.weights[0] || 1);
      context.fillStyle = this.stripes;
      context.fillRect(x + width - waiting, y, waiting, ROW - 1);
    }
    context.globalAlpha = Math.max(context.globalAlpha, 0.75);
    context.fillStyle = context.strokeStyle = isDark() ? "#f2f3f5" : "#15171b";
    const font = frame?.inlined ? `italic ${FONT}` : FONT; // a short label has no room for the word
    if (font !== this.font) context.font = this.font = font;
    if (width > 28) context.fillText(this.fit([this.label(box), ...(frame?.shorter ?? [])], width - 8), x + 4, y + ROW / 2);
    if (box === this.selected || box === this.hovered) {
      context.lineWidth = box === this.selected ? 2 : 1;
      context.strokeRect(x + 0.5, y + 0.5, Math.max(1, width - 2), ROW - 2);
    }
  }

  /** The first of the labels that fits, or else the start of the last. */
  fit(labels, room) {
    const measure = (text) => this.context.measureText(text).width;
    const fitting = labels.find((text) => text.length * 3 < room && measure(text) <= room);
    if (fitting) return fitting;
    let text = labels.at(-1).slice(0, room / 3);
    for (let width; text && (width = measure(`${text}…`)) > room; ) {
      text = text.slice(0, Math.min(text.length - 1, Math.ceil((text.length * room) / width)));
    }
    return `${text}…`;
  }
}
