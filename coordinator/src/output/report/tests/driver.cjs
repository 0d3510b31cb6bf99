// What the checks of a report share: a browser, and a reader's ways to act and to look.

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { basename } = require("node:path");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {Record<string, (page: Page) => Promise<void>>} Checks */

/** @param {Page} page */
async function settled(page) {
  const frame = () => page.evaluate(() => new Promise(requestAnimationFrame));
  await frame();
  await page.waitForSelector("body[data-ready][aria-busy=false]:not(:has([aria-busy=true]))");
  await frame();
}

/** @param {Page} page @param {string} name */
function keptAs(page, name) {
  const folder = process.env.REPORT_PAGES;
  return folder && `${folder}/${basename(new URL(page.url()).pathname, ".html")}-${name}`;
}

/** @param {Page} page @param {string} name */
async function screenshot(page, name) {
  const path = keptAs(page, `${name}.png`);
  if (!path) return;
  await page.evaluate(() => scrollTo(0, 0));
  await page.screenshot({ path, fullPage: true });
}

/** The text of each printed page, on one line. @param {Page} page @param {"A4" | "Letter"} format */
async function printed(page, format) {
  const input = await page.pdf({ format, path: keptAs(page, `${format}.pdf`) });
  const pages = execSync("pdftotext -layout - -", { input, encoding: "utf8" }).split("\f");
  return pages.slice(0, -1).map((text) => text.replace(/\s+/g, " ").trim());
}

/** Where a shade's colour is in the heatmap, and how many pixels have it. @param {Page} page @param {number} shade */
async function spotOf(page, shade) {
  await settled(page);
  return page.locator(".heatmap").evaluate((/** @type {HTMLCanvasElement} */ canvas, name) => {
    const colour = Number.parseInt(getComputedStyle(canvas).getPropertyValue(name).slice(1), 16);
    const { width, height } = canvas;
    const copy = new OffscreenCanvas(width, height).getContext("2d");
    copy?.drawImage(canvas, 0, 0);
    const data = copy?.getImageData(0, 0, width, height).data ?? [];
    const spot = { x: 0, y: 0, pixels: 0 };
    for (let at = 0; at < data.length; at += 4) {
      if (((data[at] << 16) | (data[at + 1] << 8) | data[at + 2]) !== colour) continue;
      spot.x += (at / 4) % width;
      spot.y += Math.floor(at / 4 / width);
      spot.pixels++;
    }
    return { x: spot.x / spot.pixels, y: spot.y / spot.pixels, pixels: spot.pixels };
  }, `--shade-${shade}`);
}

/** @param {Page} page @param {string} selector @param {string | RegExp} wanted */
async function shows(page, selector, wanted) {
  const shown = (await page.locator(selector).first().textContent()) ?? "";
  const isThere = typeof wanted === "string" ? shown.includes(wanted) : wanted.test(shown);
  assert.ok(isThere, `${selector} lacks "${wanted}": ${shown.slice(0, 800)}`);
}

/** No text is cut off at the side of its box or of the window, and all has contrast. @param {Page} page */
async function allIsReadable(page) {
  await settled(page);
  const faults = await page.evaluate(() => {
    const luminance = (/** @type {string} */ colour) =>
      (colour.match(/[\d.]+/g) ?? [])
        .slice(0, 3)
        .reduce(
          (sum, it, at) => sum + [0.2126, 0.7152, 0.0722][at] * ((+it / 255 + 0.055) / 1.055) ** 2.4,
          0.05,
        );
    const backdrop = (/** @type {Element | null} */ element) => {
      for (let at = element; at; at = at.parentElement) {
        const { backgroundColor } = getComputedStyle(at);
        if (!backgroundColor.startsWith("rgba")) return backgroundColor;
      }
      return "rgb(255, 255, 255)";
    };
    return [...document.querySelectorAll("body, body *")].flatMap((element) => {
      const [style, box] = [getComputedStyle(element), element.getBoundingClientRect()];
      if (!element.checkVisibility() || element.closest("svg, select, input")) return [];
      const hasText = [...element.childNodes].some((it) => it instanceof Text && it.data.trim());
      const contrast = luminance(style.color) / luminance(backdrop(element));
      const isCut = box.right > innerWidth + 1 || element.scrollWidth > element.clientWidth + 1;
      const isFaint = hasText && Math.max(contrast, 1 / contrast) < 4.5;
      return isCut || isFaint ? [`${isCut ? "cut" : "faint"}: ${element.outerHTML.slice(0, 120)}`] : [];
    });
  });
  assert.deepEqual(faults.slice(-5), []);
}

/** @param {Page} page */
async function isReadableInAnyWidth(page) {
  for (const width of [360, 810, 1010, 1280]) {
    await page.setViewportSize({ width, height: 900 });
    await allIsReadable(page);
  }
}

/** @param {Page} page @param {number | string} which Its number, or its part. */
async function openFinding(page, which) {
  const all = page.locator("#verdict .subject");
  await (typeof which === "number" ? all.nth(which) : all.getByText(which, { exact: true })).click();
  await settled(page);
}

/** @param {Page} page @param {string} words */
async function search(page, words) {
  await page.getByRole("searchbox").fill(words);
  await page.keyboard.press("Enter");
  await settled(page);
}

/** Opens each file once, and fails on any error, message or request. @param {[string, Checks][]} files */
async function drive(files) {
  const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
  const args = ["--disable-gpu", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args, chromiumSandbox: process.getuid?.() !== 0 });
  try {
    for (const [file, checks] of files) {
      const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
      const url = pathToFileURL(file).href;
      /** @type {string[]} */
      const complaints = [];
      page.on("console", (message) => complaints.push(message.text()));
      page.on("pageerror", (error) => complaints.push(error.stack ?? error.message));
      page.on("request", (request) => request.url() === url || complaints.push(request.url()));
      await page.goto(url);
      for (const [name, check] of Object.entries(checks)) {
        console.log(`${basename(file)}: ${name}`);
        await settled(page)
          .then(() => check(page))
          .finally(() => assert.deepEqual(complaints, []));
      }
      await page.close();
    }
  } finally {
    await browser.close();
  }
}

module.exports = {
  allIsReadable,
  drive,
  isReadableInAnyWidth,
  openFinding,
  printed,
  screenshot,
  search,
  settled,
  shows,
  spotOf,
};
