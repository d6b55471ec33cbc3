// A button for each event and, if the recording has a timeline, a strip beside each.

const STRIP = 26, TICKS = 16; // heights; page.css gives the buttons that of a strip

class Timeline {
  /** `onSelect` gets the stretch all through a drag, and is told when that has ended. */
  constructor(section, onEvent, onSelect) {
    this.canvas = byId("strips");
    this.buttons = events.map((event) => {
      const button = element("button", "", { onclick: () => onEvent(event), title: `Show ${event.name} (E)` });
      button.append(element("span", event.name), element("small"));
      return button;
    });
    byId("events").append(...this.buttons);
    section.hidden = events.length < 2 && !axis.slices;
    section.classList.toggle("timed", axis.slices > 0);
    this.weigh = whenChanged((chosen) => {
      this.weights = events.map((event) => weightsBySlice(event, chosen));
      this.running = events.map((event) => event.states.length && weightsBySlice(event, [...chosen, [filters.get("state"), "running"]]));
      // A pause stops every thread of its process, whichever set it off.
      this.paused = pauses && weightsBySlice(pauses, chosen.filter(([filter]) => filter.key === "process"));
    });
    if (!axis.slices) return;
    new ResizeObserver(() => this.draw()).observe(this.canvas.parentElement);
    this.listen(onSelect);
  }

  listen(onSelect) {
    const { canvas } = this;
    let anchor = null, stretch = null, earlier = null;
    const drag = (pointer) => {
      const column = this.columnAt(pointer);
      stretch = [Math.min(anchor[0], column[0]), Math.max(anchor[1], column[1])];
      onSelect(stretch, false);
    };
    canvas.addEventListener("pointerdown", (pointer) => {
      if (pointer.button) return;
      canvas.setPointerCapture(pointer.pointerId);
      anchor = this.columnAt(pointer);
      earlier = this.stretch;
      drag(pointer);
    });
    canvas.addEventListener("pointermove", (pointer) => {
      if (anchor) drag(pointer);
      showTip(this.describe(anchor ? stretch : this.columnAt(pointer)), pointer);
    });
    const finish = (result) => {
      if (anchor) onSelect(result, true);
      anchor = null;
    };
    canvas.addEventListener("pointerup", () => finish(stretch));
    canvas.addEventListener("pointercancel", () => finish(earlier)); // the finger was scrolling the page
    canvas.addEventListener("pointerleave", hideTip);
  }

  /** `span` is the stretch that the strips cover. */
  show(event, chosen, stretch, span) {
    events.forEach((each, index) => setPressed(this.buttons[index], each === event));
    if (!axis.slices) return;
    Object.assign(this, { event, chosen, stretch, span });
    this.weigh(chosen);
    events.forEach((each, index) => (this.buttons[index].lastChild.textContent = each.unit.amount(sumIn(this.weights[index], stretch))));
    this.draw();
  }

  describe(stretch) {
    const totals = events.map((event, index) => event !== pauses && `${event.name}: ${event.unit.quantity(sumIn(this.weights[index], stretch))}`);
    return [axis.describe(stretch), ...totals, pauses && `GC pauses: ${pauses.unit.quantity(sumIn(this.paused, stretch))}`];
  }

  get width() {
    return Math.max(1, this.canvas.parentElement.clientWidth);
  }

  /** How many slices share a column, so that none is narrower than a pixel. */
  get step() {
    return Math.ceil((this.span[1] - this.span[0]) / this.width);
  }

  x(slice) {
    const [first, after] = this.span;
    return Math.round((this.width * (Math.min(after, Math.max(first, slice)) - first)) / (after - first));
  }

  columnAt({ clientX }) {
    const { span: [first, after], step } = this;
    const across = (clientX - this.canvas.getBoundingClientRect().left) / this.width;
    const offset = Math.min(after - first - 1, Math.max(0, across * (after - first)));
    const start = first + step * Math.floor(offset / step);
    return [start, Math.min(after, start + step)];
  }

  /** A column is as high as its heaviest slice, so that a short spike shows in a long run. */
  columns(weights) {
    const { span: [first, after], step } = this, found = [];
    const edge = this.width / (after - first);
    for (let start = first; start < after; start += step) {
      const end = Math.min(after, start + step), weight = Math.max(...weights.subarray(start, end));
      const x = Math.round(edge * (start - first)), width = Math.max(1, Math.round(edge * (end - first)) - x);
      if (weight) found.push({ x, width: width > 4 ? width - 1 : width, weight });
    }
    return found;
  }

  draw() {
    const { width } = this, height = events.length * STRIP, context = blankCanvas(this.canvas, width, height + TICKS);
    events.forEach((event, index) => this.drawStrip(context, event, index));
    if (this.paused) this.drawPauses(context, height);
    this.drawTicks(context, height);
    if (this.stretch) this.drawStretch(context, height);
    if (trigger) this.drawTrigger(context, height);
  }

  drawStretch(context, height) {
    const { width } = this, [left, right] = this.stretch.map((slice) => this.x(slice));
    Object.assign(context, { fillStyle: themeColour("paper"), strokeStyle: themeColour("ink"), globalAlpha: 0.6 });
    context.fillRect(0, 0, left, height);
    context.fillRect(right, 0, width - right, height);
    context.globalAlpha = 1;
    context.strokeRect(left + 0.5, 0.5, Math.max(1, right - left - 1), height - 1);
  }

  /** A bar under the strips with a label beside it, which stay wherever the selection goes. */
  drawTrigger(context, top) {
    const [left, right] = [trigger.start_ms, trigger.end_ms].map((ms) => this.x(ms / axis.sliceMs));
    if (left === right && (left === 0 || left === this.width) && this.span[1] - this.span[0] < axis.slices) return;
    const text = `▲ ${trigger.label}`, room = context.measureText(text).width + 8, x = Math.max(0, Math.min(left - 7, this.width - room));
    context.fillStyle = themeColour("paper");
    context.fillRect(x, top, room, TICKS);
    context.fillStyle = themeColour("caveat");
    context.fillRect(Math.min(left, this.width - 3), top - 1, Math.max(3, right - left), 3);
    context.fillText(x < left - 7 ? `${trigger.label} ▲` : text, x + 3, top + 10);
  }

  drawStrip(context, event, index) {
    const top = index * STRIP, bottom = top + STRIP - 1, columns = this.columns(this.weights[index]);
    const peak = columns.reduce((most, column) => Math.max(most, column.weight), 0);
    const bars = (some) => some.forEach(({ x, width, weight }) => {
      context.fillRect(x, bottom, width, -Math.max(1, Math.round(((STRIP - 6) * weight) / peak)));
    });
    context.fillStyle = themeColour("panel");
    context.fillRect(0, top + 1, this.width, STRIP - 2);
    context.fillStyle = themeColour(event === pauses ? "pause" : event === this.event ? "accent" : "strip");
    context.globalAlpha = this.running[index] ? 0.35 : 1;
    bars(columns);
    context.globalAlpha = 1;
    if (this.running[index]) bars(this.columns(this.running[index]));
    const ignored = this.chosen.filter(([filter]) => !filter.appliesTo(event)).map(([filter]) => filter.key);
    if (!ignored.length || !peak) return;
    const note = `not split by ${ignored.join(" or ")}`;
    context.fillStyle = themeColour("paper");
    context.fillRect(0, top + 1, context.measureText(note).width + 8, 14);
    context.fillStyle = themeColour("faint");
    context.fillText(note, 4, top + 8);
  }

  /** A mark at the top of each strip, and a band through them all that is darker for a longer pause. */
  drawPauses(context, height) {
    context.fillStyle = themeColour("pause");
    for (const { x, width, weight } of this.columns(this.paused)) {
      context.globalAlpha = 0.6 * Math.min(1, weight / (1000 * axis.sliceMs));
      context.fillRect(x, 0, width, height);
      context.globalAlpha = Math.min(1, 0.4 + 3 * context.globalAlpha);
      events.forEach((event, index) => event !== pauses && context.fillRect(x, index * STRIP + 1, width, 3));
    }
    context.globalAlpha = 1;
  }

  drawTicks(context, top) {
    const [from, to] = this.span.map((slice) => slice * axis.sliceMs), least = Math.max(axis.sliceMs, (70 * (to - from)) / this.width);
    const decade = 10 ** Math.floor(Math.log10(least)), step = decade * [1, 2, 5, 10].find((factor) => factor * decade >= least);
    context.fillStyle = themeColour("faint");
    for (let ms = step * Math.ceil(from / step); ms < to; ms += step) {
      const x = this.x(ms / axis.sliceMs), text = `${ms / 1000} s`;
      context.fillRect(x, top, 1, 5);
      if (x + 3 + context.measureText(text).width < this.width) context.fillText(text, x + 3, top + 9);
    }
  }
}

function sumIn(weights, stretch) {
  return weights.subarray(...(stretch ?? [])).reduce((sum, weight) => sum + weight, 0);
}
