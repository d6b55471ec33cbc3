// Building blocks. Names are data: they only ever go into textContent, into a property or onto a canvas.

const FONT = "12px system-ui, sans-serif";

const byId = (id) => document.getElementById(id);

function element(tag, text = "", properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function lines(texts) {
  return texts.map((text) => element("div", text));
}

function swatch(background) {
  const square = element("span", "", { className: "swatch" });
  square.style.background = background;
  return square;
}

function setPressed(button, pressed) {
  button.setAttribute("aria-pressed", Boolean(pressed));
}

/** Clears a canvas and sizes it, in CSS pixels, for this screen. */
function blankCanvas(canvas, width, height) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(context, { font: FONT, textBaseline: "middle" });
}

/** A function that does its work again only when one of its arguments has changed. */
function whenChanged(work) {
  let last = null, result;
  return (...values) => {
    if (!last?.every((value, index) => value === values[index])) [result, last] = [work(...values), values];
    return result;
  };
}
