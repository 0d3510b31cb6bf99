// Uses the report of a run from sample.rs as a reader would: node browser.cjs PAGE NODES
// For the run of groups.rs, NODES is the word "groups".

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { pathToFileURL } = require("node:url");
const { chromium } = require("playwright-core");

/** @typedef {import("playwright-core").Page} Page */

const [file, nodes] = [process.argv[2], Number(process.argv[3])];
const HOSTILE = "</script><img src=x onerror=alert(1)><!--script-->{title}";
const SLOW_LINK = `n${nodes - 1}:0 → n0:0`;
/** The colour of "2× worse", which only the slow link has. */
const SLOW_LINK_COLOUR = [0xbd, 0x3f, 0x14];
/** In a larger fleet, the slow link shares its spot with the corrupting GPU, which is worse. */
const HAS_OWN_SPOT = nodes <= 256;

/** @param {Page} page */
async function settled(page) {
  await page.waitForSelector("#cells[aria-busy=false]");
  await page.evaluate(() => new Promise(requestAnimationFrame));
}

/** @param {Page} page @param {string} name */
async function screenshot(page, name) {
  if (!process.env.REPORT_PAGES) return;
  await page.evaluate(() => scrollTo(0, 0));
  await page.screenshot({ path: file.replace(/\.html$/, `-${name}.png`), fullPage: true });
}

/** Where the slow link's colour is, in the canvas. @param {Page} page */
async function slowSpot(page) {
  await settled(page);
  return page.locator(".heatmap").evaluate((/** @type {HTMLCanvasElement} */ canvas, colour) => {
    const { width, height } = canvas;
    const copy = new OffscreenCanvas(width, height).getContext("2d");
    copy?.drawImage(canvas, 0, 0);
    const data = copy?.getImageData(0, 0, width, height).data ?? [];
    const spot = { x: 0, y: 0, pixels: 0 };
    for (let at = 0; at < data.length; at += 4) {
      if (data[at] !== colour[0] || data[at + 1] !== colour[1] || data[at + 2] !== colour[2]) continue;
      spot.x += (at / 4) % width;
      spot.y += Math.floor(at / 4 / width);
      spot.pixels++;
    }
    return { x: spot.x / spot.pixels, y: spot.y / spot.pixels, pixels: spot.pixels };
  }, SLOW_LINK_COLOUR);
}

/** @param {Page} page @param {string} selector @param {string} text */
async function shows(page, selector, text) {
  const shown = (await page.locator(selector).first().textContent()) ?? "";
  assert.ok(shown.includes(text), `${selector} lacks "${text}": ${shown.slice(0, 500)}`);
}

/** @param {Page} page @param {number} index */
async function openFinding(page, index) {
  await page.locator(".finding .subject").nth(index).click();
  await settled(page);
}

/** @type {Record<string, (page: Page) => Promise<void>>} */
const CHECKS = {
  async "the verdict is first, and all is marked as simulated"(page) {
    await shows(page, "section", "Verdict: 4 findings");
    await shows(page, "#coverage", "cells measured");
    for (const title of await page.locator("h1, h2, h3").allTextContents()) assert.match(title, /SIMULATED/);
    await shows(page, "#fidelity", nodes <= 64 ? "All " : "To keep this file small");
    await shows(page, "figure", "Against size");
    await screenshot(page, "opened");
  },

  async "text stays text"(page) {
    for (const place of ["h1", ".finding", ".panel", "#profile", "#not-measured", "#inventory"]) {
      await shows(page, place, HOSTILE);
    }
    assert.equal(await page.locator("img").count(), 0);
  },

  async "one slow link shows when zoomed out, and a click finds it"(page) {
    const { x, y, pixels } = await slowSpot(page);
    if (!HAS_OWN_SPOT) return assert.equal(pixels, 0);
    assert.ok(pixels >= 4, `${pixels} pixels`);
    await page.locator(".heatmap").click({ position: { x: x + 0.5, y: y + 0.5 } });
    await shows(page, ".panel details[open]", SLOW_LINK);
  },

  async "a finding leads to its cells and their retests"(page) {
    await openFinding(page, 0);
    await shows(page, ".panel details[open]", "failed (wrong-value)");
    await openFinding(page, 1);
    assert.match(await page.locator(".panel h3").innerText(), /\bn1\b/);
    await shows(page, ".panel details[open]", "worse than typical");
    await openFinding(page, 3);
    assert.equal(await page.getByLabel("Find nodes").inputValue(), "n0");
    await openFinding(page, 2);
    assert.equal(await page.locator("select[name=View]").inputValue(), "rail 0");
    for (const text of [SLOW_LINK, "ibgda", "p99", "Retests"]) await shows(page, ".panel", text);
    await screenshot(page, "finding");
  },

  async "keys move and zoom, and the mouse pans"(page) {
    await page.keyboard.press("ArrowRight");
    await shows(page, ".panel h3", `n${nodes - 1}:0 → n1:0`);
    if (nodes < 64) return;
    const before = await slowSpot(page);
    await page.keyboard.press("+");
    await page.keyboard.press("ArrowLeft");
    const zoomed = await slowSpot(page);
    assert.ok(zoomed.pixels > 2 * before.pixels);
    await page.locator(".heatmap").scrollIntoViewIfNeeded();
    const box = await page.locator(".heatmap").boundingBox();
    assert.ok(box);
    await page.mouse.move(box.x + 200, box.y + 200);
    await page.mouse.down();
    await page.mouse.move(box.x + 100, box.y + 300);
    await page.mouse.up();
    assert.equal((await slowSpot(page)).pixels, 0);
    await page.keyboard.press("0");
    assert.equal((await slowSpot(page)).pixels > 0, HAS_OWN_SPOT);
  },

  async "parameters, views and benchmarks can be chosen"(page) {
    for (const [name, value] of Object.entries({ size: "8MiB", View: "inside" })) {
      await page.selectOption(`select[name=${name}]`, value);
      await settled(page);
    }
    assert.equal(await page.locator("select[name=size]").inputValue(), "8MiB");
    assert.match(await page.locator(".panel h3").innerText(), /^n2:\d → n2:\d/);
    await screenshot(page, "inside");
    await page.selectOption("select[name=Benchmark]", "gpu.local");
    await settled(page);
    await page.locator("figure button", { hasText: "n1:1" }).click();
    await shows(page, ".panel", "worse than typical");
    await screenshot(page, "local");
  },

  async "a phone's screen does not scroll sideways"(page) {
    await page.setViewportSize({ width: 375, height: 700 });
    await openFinding(page, 2);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
    await screenshot(page, "narrow");
  },
};

/** @type {typeof CHECKS} */
const GROUP_CHECKS = {
  async "a group has a table and no heatmap, and text stays text"(page) {
    for (const text of ["SIMULATED", "8 GPUs of n[0-3]", "16MiB", "<img"]) await shows(page, "#groups", text);
    assert.equal(await page.locator("#cells, img").count(), 0);
    await screenshot(page, "opened");
  },

  async "a finding has its own subgroups, and leads to the table"(page) {
    await shows(page, ".finding summary", "2 retests");
    await shows(page, ".finding table", "n3:0 <-> n0:0");
    await page.locator(".finding .subject").click();
    await shows(page, "#groups h3:focus", "gpu.pair");
  },
};

async function main() {
  const executablePath = execSync("command -v chromium", { encoding: "utf8" }).trim();
  const args = ["--disable-gpu", "--disable-quic"];
  const browser = await chromium.launch({ executablePath, args, chromiumSandbox: process.getuid?.() !== 0 });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    const url = pathToFileURL(file).href;
    /** @type {string[]} */
    const complaints = [];
    page.on("console", (message) => complaints.push(message.text()));
    page.on("pageerror", (error) => complaints.push(error.stack ?? error.message));
    page.on("request", (request) => request.url() === url || complaints.push(request.url()));
    await page.goto(url);
    await page.waitForSelector("body[data-ready]").finally(() => assert.deepEqual(complaints, []));
    for (const [name, check] of Object.entries(nodes ? CHECKS : GROUP_CHECKS)) {
      console.log(`${nodes ? `${nodes} nodes` : "groups"}: ${name}`);
      await check(page).finally(() => assert.deepEqual(complaints, []));
    }
  } finally {
    await browser.close();
  }
}

main();
