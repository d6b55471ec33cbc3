// The table of the hottest methods, or of those that changed most.

const MAX_TABLE_ROWS = 100, NEAREST = "Nearest";

class MethodTable {
  constructor(section, onChoose, onChange) {
    Object.assign(this, { section, onChoose, onChange });
    this.menu = byId("list");
    this.menu.onchange = () => onChange({ list: this.menu.value });
    this.head = section.querySelector("thead tr");
    this.body = section.querySelector("tbody");
  }

  /** `matched` is by method, while there is a search. `list` names a choice of rows, and `sort` an order. */
  show(selection, matched, list, sort) {
    const { event, byMethod } = selection, lists = listsOf(selection);
    if (!lists.has(list)) list = matched ? "all" : firstList(selection);
    this.menu.replaceChildren(...Array.from(lists.keys(), (value) => element("option", `${capitalized(value)} ${event.words.item}s`, { value })));
    this.menu.value = list;
    const byNearest = list === "application" && event.nearestOfRow.length > 0, columns = columnsOf(selection, byNearest);
    const { order, key } = columns.find((column) => column.order === sort) ?? columns[0];
    const hasModules = event.methods.some((method) => method.module);
    const focused = [...this.head.querySelectorAll("button")].indexOf(document.activeElement);
    for (const cell of this.head.querySelectorAll("th:not(.name, .module)")) cell.remove();
    this.head.prepend(...columns.map((column) => this.heading(column, column.order === order)));
    this.head.querySelector(".module").hidden = !hasModules;
    this.head.querySelectorAll("button")[focused]?.focus();

    const present = (method) => byMethod.total.some((side) => side[method]);
    const listed = [...event.methods.keys()].filter((method) => present(method) && (!matched || matched[method])).filter(lists.get(list));
    const total = (method) => Math.max(...weightsAt(byMethod.total, method).slice(0, 2));
    listed.sort((a, b) => key(b) - key(a) || total(b) - total(a) || a - b);
    this.body.replaceChildren(...listed.slice(0, MAX_TABLE_ROWS).map((method) => this.row(selection, method, columns, hasModules)));
    const rest = listed.length - MAX_TABLE_ROWS;
    const notes = [rest > 0 && `${WHOLE.format(rest)} more. Search to find them.`, !listed.length && "None.", byNearest && unlistedNote(selection)];
    byId("more").textContent = notes.filter(Boolean).join(" ");
    this.section.scrollTop = 0; // or else some other row would look like the first
  }

  heading({ title, order, className }, sorted) {
    const cell = element("th", "", { className }), button = element("button", title, { onclick: () => this.onChange({ sort: order }) });
    if (title.startsWith(NEAREST)) button.title = "The method itself, and the libraries and the runtime that it calls";
    setPressed(button, sorted);
    cell.append(button);
    return cell;
  }

  row(selection, method, columns, hasModules) {
    const { name, module, category } = selection.event.methods[method];
    const row = element("tr", "", { tabIndex: 0, onclick: () => this.onChoose(method) });
    row.onkeydown = ({ key }) => key === "Enter" && row.click();
    for (const column of columns) row.appendChild(column.cell(method)).classList.add(column.className);

    // The name runs right to left, so that a narrow column cuts its start, and its text left to right within that.
    const clipped = element("span", "", { className: "clipped" }), label = element("div");
    clipped.append(element("bdi", name, { dir: "ltr" }));
    label.append(swatch(categoryColour(category)), clipped);
    const mark = selection.novelty(method);
    if (mark) label.append(element("span", mark, { className: `mark ${mark === "new" ? "grew" : "shrank"}` }));
    row.appendChild(element("td", "", { className: "name", title: name })).append(label);
    if (hasModules) row.append(element("td", module.slice(module.lastIndexOf("/") + 1), { className: "module", title: module }));
    return row;
  }
}

/** The choices of rows, each with its test of a method. */
function listsOf(selection) {
  const { own, compared } = selection.event, lists = new Map([["all", () => true]]);
  if (own.size) lists.set("application", (method) => own.has(method));
  for (const mark of compared ? ["new", "gone"] : []) lists.set(mark, (method) => selection.novelty(method) === mark);
  return lists;
}

/** Like the terminal's report, the table opens with the application's methods, if they account for anything. */
function firstList({ event, byMethod }) {
  return !event.compared && byMethod.nearest[0].some(Boolean) ? "application" : "all";
}

function unlistedNote({ byMethod, totals }) {
  const rest = totals[0] - sumIn(byMethod.nearest[0]);
  return rest > 0 && `${percent(rest, totals[0])} has no application method, or is a wait for shutdown.`;
}

// A column's class says how soon it gives way to the names in a narrow window: "detail" first, then "minor", and "major" never.
function columnsOf(selection, byNearest) {
  const { event, byMethod: { self, total, nearest } } = selection, { own, total: whole } = event.words;
  const kind = event.compared ? changeColumns : shareColumns;
  const first = byNearest ? kind(selection, "self", NEAREST, nearest) : kind(selection, "self", capitalized(own), self);
  const columns = [...first, ...kind(selection, "total", capitalized(whole), total)];
  return event.states.length ? [...columns, waitingColumn(selection, total)] : columns;
}

function amountColumn(unit, order, title, className, weights) {
  return { order, title, className, key: (method) => weights[method], cell: (method) => element("td", unit.amount(weights[method])) };
}

function shareColumns({ event, totals }, order, title, [weights]) {
  // A time says more than its share, and a number of samples less.
  const [ofAmount, ofShare] = event.unit.name === "microseconds" ? ["major", "minor"] : ["minor", "major"];
  const amounts = amountColumn(event.unit, order, title, ofAmount, weights);
  const cell = (method) => {
    const share = element("td", percent(weights[method], totals[0]), { className: "share" });
    share.style.setProperty("--share", `${(100 * weights[method]) / totals[0]}%`);
    return share;
  };
  return [amounts, { ...amounts, title: `${title.split(" ")[0]} %`, className: ofShare, cell }];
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
