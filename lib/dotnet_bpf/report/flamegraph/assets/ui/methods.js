// The table of the hottest methods, or of those that changed most.

const MAX_TABLE_ROWS = 100;

class MethodTable {
  constructor(section, onChoose, onSort) {
    Object.assign(this, { section, onChoose, onSort });
    this.head = section.querySelector("thead tr");
    this.body = section.querySelector("tbody");
  }

  /** `matched` is by method, while there is a search. `sort` names an order. */
  show(selection, matched, sort) {
    const { event, byMethod } = selection, columns = columnsOf(selection);
    const { order, key } = columns.find((column) => column.order === sort) ?? columns[0];
    const hasModules = event.methods.some((method) => method.module);
    const focused = [...this.head.querySelectorAll("button")].indexOf(document.activeElement);
    this.head.replaceChildren(...columns.map((column) => this.heading(column, column.order === order)));
    this.head.append(element("th", capitalized(event.words.item), { className: "name" }));
    if (hasModules) this.head.append(element("th", "Module", { className: "module" }));
    this.head.querySelectorAll("button")[focused]?.focus();

    const present = (method) => byMethod.total.some((side) => side[method]);
    const listed = [...event.methods.keys()].filter((method) => present(method) && (!matched || matched[method]));
    listed.sort((a, b) => key(b) - key(a) || a - b);
    this.body.replaceChildren(...listed.slice(0, MAX_TABLE_ROWS).map((method) => this.row(selection, method, columns, hasModules)));
    const rest = listed.length - MAX_TABLE_ROWS;
    byId("more").textContent = rest > 0 ? `${WHOLE.format(rest)} more. Search to find them.` : "";
    this.section.scrollTop = 0; // or else some other row would look like the first
  }

  heading({ title, order, className }, sorted) {
    const cell = element("th", "", { className }), button = element("button", title, { onclick: () => this.onSort(order) });
    setPressed(button, sorted);
    cell.append(button);
    return cell;
  }

  row({ event, byMethod }, method, columns, hasModules) {
    const { name, module, category } = event.methods[method];
    const row = element("tr", "", { tabIndex: 0, onclick: () => this.onChoose(method) });
    row.onkeydown = ({ key }) => key === "Enter" && row.click();
    for (const column of columns) row.appendChild(column.cell(method)).classList.add(column.className);

    // The name runs right to left, so that a narrow column cuts its start, and its text left to right within that.
    const clipped = element("span", "", { className: "clipped" }), label = element("div");
    clipped.append(element("bdi", name, { dir: "ltr" }));
    label.append(swatch(categoryColour(category)), clipped);
    const mark = event.compared && novelty(weightsAt(byMethod.total, method));
    if (mark) label.append(element("span", mark, { className: `mark ${mark === "new" ? "grew" : "shrank"}` }));
    row.appendChild(element("td", "", { className: "name", title: name })).append(label);
    if (hasModules) row.append(element("td", module.slice(module.lastIndexOf("/") + 1), { className: "module", title: module }));
    return row;
  }
}

// A column's class says how soon it gives way to the names in a narrow window: "detail" first, then "minor", and "major" never.
function columnsOf(selection) {
  const { event, byMethod: { self, total } } = selection, { own, total: whole } = event.words;
  const kind = event.compared ? changeColumns : shareColumns;
  const columns = [...kind(selection, "self", capitalized(own), self), ...kind(selection, "total", capitalized(whole), total)];
  return event.states.length ? [...columns, waitingColumn(selection, total)] : columns;
}

function amountColumn(unit, order, title, className, weights) {
  return { order, title, className, key: (method) => weights[method], cell: (method) => element("td", unit.amount(weights[method])) };
}

function shareColumns({ event, totals }, order, title, [weights]) {
  const amounts = amountColumn(event.unit, order, title, "minor", weights);
  const cell = (method) => {
    const share = element("td", percent(weights[method], totals[0]), { className: "share" });
    share.style.setProperty("--share", `${(100 * weights[method]) / totals[0]}%`);
    return share;
  };
  return [amounts, { ...amounts, title: `${title.split(" ")[0]} %`, className: "major", cell }];
}

function changeColumns({ event: { unit } }, order, title, [after, before]) {
  const change = (method) => after[method] - before[method];
  const direction = (method) => ["shrank", "", "grew"][1 + Math.sign(change(method))];
  const cell = (method) => element("td", unit.signed(change(method)), { className: direction(method) });
  const short = title.split(" ")[0];
  return [
    { order, title: `${short} change`, className: "major", key: (method) => Math.abs(change(method)), cell },
    amountColumn(unit, `${order}-before`, `${short} before`, "detail", before),
    amountColumn(unit, `${order}-after`, `${short} after`, "detail", after),
  ];
}

function waitingColumn(selection, total) {
  const waiting = Float64Array.from(total[0], (_, method) => selection.waiting(weightsAt(total, method)));
  return amountColumn(selection.event.unit, "waiting", "Waiting", "minor", waiting);
}
