// What is drawn to measure is drawn again when the window, the theme or the medium changes.

/** The pixels across a sheet of A4 or Letter, within its margins. */
const PAPER_WIDTH = 690;
const RESTYLE = "restyle";
const root = document.documentElement;

/** The handler is kept only as long as its element is in the page. @param {HTMLElement} element @param {() => void} handle */
export function onRestyle(element, handle) {
  element.dataset.restyled = "";
  element.addEventListener(RESTYLE, handle);
}

function restyle() {
  for (const element of document.querySelectorAll("[data-restyled]"))
    element.dispatchEvent(new Event(RESTYLE));
}

export function isPrinting() {
  return root.classList.contains("printing");
}

/** Draws now that an element has a width, and whenever that changes. @param {HTMLElement} element @param {(width: number) => void} draw */
export function onResize(element, draw) {
  let drawn = 0;
  const fit = () => {
    drawn = element.clientWidth;
    if (drawn > 0) draw(isPrinting() ? PAPER_WIDTH : drawn);
  };
  // Drawing changes the height, which an observer may not do while it is being told.
  new ResizeObserver(() => drawn !== element.clientWidth && requestAnimationFrame(fit)).observe(element);
  onRestyle(element, fit);
  return fit;
}

/** A colour of the style sheet, for a canvas. @param {string} name */
export function themed(name) {
  return getComputedStyle(root).getPropertyValue(`--${name}`).trim();
}

for (const event of ["beforeprint", "afterprint"]) {
  addEventListener(event, () => {
    root.classList.toggle("printing", event === "beforeprint");
    restyle();
  });
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", restyle);
