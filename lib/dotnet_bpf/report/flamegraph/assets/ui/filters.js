// The row that narrows the selection: the stretch's two ends, and a menu for each label.

const LATEST = 1e9; // seconds; a far larger number would be spelled with an exponent

class FilterBar {
  constructor(section, onChange) {
    this.menus = new Map();
    for (const filter of filters.values()) {
      if (!filter.offered) continue;
      const menu = element("select", "", { id: `filter-${filter.key}`, onchange: () => onChange({ [filter.key]: menu.value }) });
      menu.setAttribute("aria-label", capitalized(filter.key));
      menu.setAttribute("autocomplete", "off");
      this.menus.set(filter, menu);
    }
    byId("selected").before(...this.menus.values());
    section.hidden = !axis.slices && !this.menus.size;
    byId("stretch").hidden = !axis.slices;

    this.ends = [byId("from"), byId("to")];
    this.ends.forEach((end, index) => {
      Object.assign(end, { placeholder: axis.seconds(index * axis.slices), step: axis.seconds(1) || "any" });
      end.addEventListener("change", () => {
        const ends = this.ends.map(({ value }) => value && Math.min(Math.max(0, value), LATEST).toFixed(3));
        // An end that passes the other leaves that one open.
        if (ends.every(Boolean) && Number(ends[0]) >= Number(ends[1])) ends[1 - index] = "";
        onChange({ time: axis.spell(axis.parse(ends.join("-"))) });
      });
    });
    this.listChoices = whenChanged((event) => this.fillMenus(event));
  }

  /** Lists the heaviest choices first, each with its share of the event. */
  fillMenus(event) {
    const weights = this.menus.size ? weightsByLabelSet(event) : null;
    for (const [filter, menu] of this.menus) {
      const weigh = (sets) => [...sets].reduce((sum, labelSet) => sum + weights[labelSet], 0);
      const choices = Array.from(filter.choices, ([text, sets]) => [text, weigh(sets)]).sort((a, b) => b[1] - a[1]);
      menu.replaceChildren(element("option", `Every ${filter.key}`, { value: "" }));
      const applies = filter.appliesTo(event);
      for (const [value, weight] of choices) menu.append(element("option", applies ? `${value}: ${percent(weight, event.total)}` : value, { value }));
      menu.title = applies ? "" : `${event.name} is not split by ${filter.key}`;
    }
  }

  show({ event, name, totals }, chosen, stretch, magnified) {
    this.listChoices(event);
    // A choice that this event ignores still filters the other strips, so it shows, and can be undone.
    for (const [filter, menu] of this.menus) {
      menu.value = new Map(chosen).get(filter) ?? "";
      menu.disabled = !menu.value && !filter.appliesTo(event);
    }
    // An open end stays empty, since it may be about to be typed into.
    const [first, after] = stretch ?? [0, axis.slices];
    this.ends[0].value = first ? axis.seconds(first) : "";
    this.ends[1].value = after < axis.slices ? axis.seconds(after) : "";
    byId("magnify").disabled = !stretch || axis.isPastEnd(stretch) || axis.spell(stretch) === axis.spell(magnified);
    byId("whole").disabled = !stretch && !magnified;
    const share = `Selected ${event.unit.quantity(totals[0])}, ${percent(totals[0], event.total)} of the recording`;
    const ignored = chosen.filter(([filter]) => !filter.appliesTo(event)).map(([filter]) => filter.key).join(" or ");
    const texts = [name && share, ignored && `${event.name} is not split by ${ignored}`];
    if (axis.isPastEnd(stretch)) texts[0] = `The recording ends at ${axis.seconds(axis.slices)} s`;
    byId("selected").textContent = texts.filter(Boolean).join(". ") || (axis.slices ? "Drag over a strip to select a stretch." : "");
  }
}
