// The row that narrows the selection: the stretch's two ends, and a menu for each label.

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
        const [from, to] = this.ends.map((each) => Math.max(0, each.value || each.placeholder));
        // An end that passes the other leaves that one open.
        const [start, stop] = from < to ? [from, to] : index ? [0, to] : [from, axis.seconds(axis.slices)];
        onChange({ time: axis.spell(axis.parse(`${start}-${stop}`)) });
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
      for (const [value, weight] of choices) menu.append(element("option", `${value}: ${percent(weight, event.total)}`, { value }));
      menu.disabled = !filter.appliesTo(event);
      menu.title = menu.disabled ? `${event.name} is not split by ${filter.key}` : "";
    }
  }

  show({ event, name, totals }, chosen, stretch, magnified) {
    this.listChoices(event);
    for (const [filter, menu] of this.menus) menu.value = (!menu.disabled && new Map(chosen).get(filter)) || "";
    this.ends.forEach((end, index) => (end.value = stretch ? axis.seconds(stretch[index]) : ""));
    byId("magnify").disabled = !stretch || axis.spell(stretch) === axis.spell(magnified);
    byId("whole").disabled = !stretch && !magnified;
    const share = `Selected ${event.unit.quantity(totals[0])}, ${percent(totals[0], event.total)} of the recording`;
    byId("selected").textContent = name ? share : axis.slices ? "Drag over a strip to select a stretch." : "";
  }
}
