// Figures as text, spelled as model/units.py spells them.

const WHOLE = new Intl.NumberFormat("en-US");
const FRACTION = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** What an event's weights count. */
class Unit {
  constructor(name, steps) {
    this.name = name;
    this.steps = steps;
  }

  /** For a column: "1,009" or "12.50 ms". */
  amount(weight) {
    const [size, name] = this.steps.findLast(([step]) => step <= Math.max(1, Math.abs(weight))) ?? [1, ""];
    return `${(size === 1 ? WHOLE : FRACTION).format(weight / size)} ${name}`.trim();
  }

  /** For a sentence: "1,009 samples" or "12.50 ms". */
  quantity(weight) {
    if (this.steps.length) return this.amount(weight);
    return `${this.amount(weight)} ${weight === 1 ? this.name.replace(/s$/, "") : this.name}`;
  }

  signed(weight) {
    return (weight > 0 ? "+" : "") + this.amount(weight);
  }
}

function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 0.05) return "<0.1%";
  return share >= 99.95 && share < 100 ? ">99.9%" : `${share.toFixed(1)}%`;
}

const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
