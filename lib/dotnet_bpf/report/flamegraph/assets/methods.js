// The table of the hottest methods, or of those that changed most.

const MAX_TABLE_ROWS = 100;

class MethodTable {
  constructor(section, onChoose) {
    this.head = section.querySelector("thead");
    this.body = section.querySelector("tbody");
    this.onChoose = onChoose;
    this.matched = null; // by method, while there is a search
    const { self, total } = tree.methodWeights(methods.length);
    this.columns = profile.compared
      ? [...changeColumns("Self", self), ...changeColumns("Total", total)]
      : [...shareColumns("Self", self[0]), ...shareColumns("Total", total[0])];
    this.order = this.columns[0];

    const titles = element("tr");
    for (const column of this.columns) {
      column.button = element("button", column.title, { onclick: () => this.sortBy(column) });
      titles.appendChild(element("th")).append(column.button);
    }
    titles.append(element("th", "Method"), element("th", "Module"));
    this.head.append(titles);
  }

  sortBy(column) {
    this.order = column;
    this.render();
  }

  render() {
    for (const column of this.columns) column.button.ariaPressed = column === this.order;
    const { key } = this.order;
    const listed = [...methods.keys()].filter((method) => !this.matched || this.matched[method]);
    listed.sort((a, b) => key(b) - key(a) || a - b);
    this.body.replaceChildren(...listed.slice(0, MAX_TABLE_ROWS).map((method) => this.row(method)));
    const rest = listed.length - MAX_TABLE_ROWS;
    byId("more").textContent = rest > 0 ? `${WHOLE.format(rest)} more. Search to find them.` : "";
  }

  row(method) {
    const { name, module, category } = methods[method];
    const row = element("tr", "", { tabIndex: 0, onclick: () => this.onChoose(method) });
    row.onkeydown = (event) => event.key === "Enter" && row.click();
    const label = element("td", name, { title: name });
    label.prepend(swatch(categoryColour(category)));
    const file = element("td", module.slice(module.lastIndexOf("/") + 1), { title: module });
    row.append(...this.columns.map((column) => column.cell(method)), label, file);
    return row;
  }
}

function swatch(colour) {
  const square = element("span", "", { className: "swatch" });
  square.style.background = colour;
  return square;
}

function amountColumn(title, weights) {
  return { title, key: (method) => weights[method], cell: (method) => element("td", amount(weights[method])) };
}

function shareColumns(title, weights) {
  const cell = (method) => {
    const share = element("td", percent(weights[method], totals[0]), { className: "share" });
    share.style.setProperty("--share", `${(100 * weights[method]) / totals[0]}%`);
    return share;
  };
  return [amountColumn(title, weights), { ...amountColumn(`${title} %`, weights), cell }];
}

function changeColumns(title, [after, before]) {
  const change = (method) => after[method] - before[method];
  const direction = (method) => ["shrank", "", "grew"][1 + Math.sign(change(method))];
  const cell = (method) => element("td", signed(change(method)), { className: direction(method) });
  return [
    { title: `${title} change`, key: (method) => Math.abs(change(method)), cell },
    amountColumn(`${title} before`, before),
    amountColumn(`${title} after`, after),
  ];
}
