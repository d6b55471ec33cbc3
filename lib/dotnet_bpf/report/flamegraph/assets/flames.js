// The graph. The canvas is only as large as the window, and only what is in it and wide enough to see is drawn.

const ROW = 18, NARROWEST = 1, FONT = "12px system-ui, sans-serif";

const isDark = () => document.documentElement.classList.contains("dark");

function categoryColour(category, shade = 4) {
  const [, hue, saturation] = profile.categories[category];
  return isDark() ? `hsl(${hue} ${saturation * 0.75}% ${30 + shade}%)` : `hsl(${hue} ${saturation}% ${70 + shade}%)`;
}

function changeColour([after, before]) {
  const strength = Math.abs(after - before) / Math.max(after, before, 1);
  const lightness = isDark() ? 22 + 18 * strength : 88 - 22 * strength;
  return `hsl(${after > before ? 5 : 215} ${Math.min(isDark() ? 65 : 90, 400 * strength)}% ${lightness}%)`;
}

class Flames {
  constructor(scroller, extent, canvas) {
    Object.assign(this, { scroller, extent, canvas, context: canvas.getContext("2d") });
    this.side = 0; // whose weights give the widths
    this.matched = null; // by frame, while there is a search
    this.hovered = null;
    this.drawn = [];
    this.pending = false;
    new ResizeObserver(() => this.redraw()).observe(scroller);
    scroller.addEventListener("scroll", () => this.redraw());
  }

  show(root, rootLabel) {
    Object.assign(this, { root, rootLabel, zoomed: root, selected: null, hovered: null });
    this.scroller.scrollTop = 0;
    this.redraw();
  }

  label(box) {
    return box.frame === ROOT_FRAME ? this.rootLabel : frames[box.frame].label;
  }

  /** Selects a box, and scrolls and zooms as far as is needed to see it. */
  select(box) {
    this.selected = box;
    let above = box;
    while (above && above !== this.zoomed) above = above.parent;
    if (!above) this.zoomed = box.depth < this.zoomed.depth ? box : box.parent;
    else if (box.weights[this.side] * this.scale() < 2 * NARROWEST) this.zoomed = box;
    const { scroller, extent } = this, top = box.depth * ROW;
    extent.style.height = `${Math.max(top + 2 * ROW, extent.offsetHeight)}px`;
    scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + 2 * ROW - scroller.clientHeight));
    this.redraw();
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
    const { canvas, context, scroller } = this;
    const width = this.extent.clientWidth, height = scroller.clientHeight, top = scroller.scrollTop;
    const last = Math.ceil((top + height) / ROW);
    const { boxes, slivers, deepest } = this.layOut(width, Math.floor(top / ROW), last);
    this.drawn = boxes;
    // Rows below the window are not laid out, so until the last one is in sight, the deepest stack gives the height.
    const rows = deepest > last ? tree.depth + 2 : deepest + 2;
    this.extent.style.height = `${Math.max(rows * ROW, top + height)}px`;

    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
    context.scale(devicePixelRatio, devicePixelRatio);
    context.translate(0, -top);
    Object.assign(context, { font: FONT, textBaseline: "middle", fillStyle: isDark() ? "#30343c" : "#e3e5e9" });
    for (const sliver of slivers) context.fillRect(sliver.x, sliver.depth * ROW, sliver.width, ROW - 1);
    for (const each of boxes) this.paint(each);
    if (!totals.some(Boolean)) context.fillText("There are no stacks to show.", 4, 2 * ROW);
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
    const { context } = this, y = box.depth * ROW, frame = frames[box.frame];
    const matched = this.matched?.[box.frame];
    context.globalAlpha = matched ? 1 : this.matched || box.depth < this.zoomed.depth ? 0.5 : 1;
    if (matched) context.fillStyle = isDark() ? "#b0249c" : "#f58ae4";
    else if (profile.compared) context.fillStyle = changeColour(box.weights);
    else context.fillStyle = categoryColour(frame?.category ?? profile.categories.length - 1, ((frame?.method ?? 0) * 7) % 9);
    context.fillRect(x, y, width > 3 ? width - 1 : width, ROW - 1);
    context.globalAlpha = Math.max(context.globalAlpha, 0.75);
    context.fillStyle = context.strokeStyle = isDark() ? "#f2f3f5" : "#15171b";
    if (width > 28) context.fillText(this.fit(this.label(box), width - 8), x + 4, y + ROW / 2);
    if (box === this.selected || box === this.hovered) {
      context.lineWidth = box === this.selected ? 2 : 1;
      context.strokeRect(x + 0.5, y + 0.5, Math.max(1, width - 2), ROW - 2);
    }
  }

  /** The namespace and interface go first, then the type, then the end. */
  fit(label, room) {
    const measure = (text) => this.context.measureText(text).width;
    const bare = label.replace(/^(\w+\.)+(?=[^.]*::)/, "").replace(/::(\w+\.)+I[A-Z]\w*\./, "::");
    const shorter = [label, bare, bare.replace(/^[^(]*::/, "")];
    const fitting = shorter.find((text) => text.length * 3 < room && measure(text) <= room);
    if (fitting) return fitting;
    let text = shorter[2].slice(0, room / 3);
    for (let width; text && (width = measure(`${text}…`)) > room; ) {
      text = text.slice(0, Math.min(text.length - 1, Math.ceil((text.length * room) / width)));
    }
    return `${text}…`;
  }
}
