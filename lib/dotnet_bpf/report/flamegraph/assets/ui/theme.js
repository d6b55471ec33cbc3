// Light and dark, the colours of frames, and the legend.

const THEME_KEY = "dotnet-bpf-theme";
const darkScheme = matchMedia("(prefers-color-scheme: dark)");

const isDark = () => document.documentElement.classList.contains("dark");
const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

/** The theme that was last chosen, or else the system's. */
function restoreTheme() {
  let chosen = null;
  try {
    chosen = localStorage.getItem(THEME_KEY);
  } catch {
    // The browser allows this page no storage.
  }
  document.documentElement.classList.toggle("dark", chosen ? chosen === "dark" : darkScheme.matches);
}

function switchTheme() {
  const dark = document.documentElement.classList.toggle("dark");
  try {
    localStorage.setItem(THEME_KEY, dark ? "dark" : "light");
  } catch {
    // The choice then lasts as long as the page.
  }
}

function categoryColour(category, shade = 4) {
  const [hue, saturation] = recording.colours.at(category);
  return isDark() ? `hsl(${hue} ${saturation * 0.75}% ${30 + shade}%)` : `hsl(${hue} ${saturation}% ${70 + shade}%)`;
}

function changeColour([after, before]) {
  const strength = Math.abs(after - before) / Math.max(after, before, 1);
  const lightness = isDark() ? 22 + 18 * strength : 88 - 22 * strength;
  return `hsl(${after > before ? 5 : 215} ${Math.min(isDark() ? 65 : 90, 400 * strength)}% ${lightness}%)`;
}

/** The stripes that lie over the part of a frame that was spent waiting. */
function stripes(context) {
  const tile = element("canvas", "", { width: 6, height: 6 }), pen = tile.getContext("2d");
  pen.fillStyle = themeColour("stripe");
  for (let y = 0; y < 6; y++) for (let x = 0; x < 3; x++) pen.fillRect((x + 6 - y) % 6, y, 1, 1);
  return context.createPattern(tile, "repeat");
}

function showLegend(event) {
  const entries = event.compared
    ? [["grew on this path", changeColour([4, 1])], ["same", changeColour([1, 1])], ["shrank on this path", changeColour([1, 4])]]
    : Array.from(event.legend, ([category, name]) => [name, categoryColour(category)]);
  if (event.states.length) entries.push(["waiting", "repeating-linear-gradient(135deg, var(--faint) 0 2px, var(--paper) 2px 4px)"]);
  if (axis.slices && pauses) entries.push(["GC pause", "var(--pause)"]);
  byId("legend").replaceChildren(...entries.map(([name, background]) => {
    const entry = element("span", name);
    entry.prepend(swatch(background));
    return entry;
  }));
}
