// Uses the report of a run from sample.rs as a reader would: node browser.cjs PAGE NODES
// NODES may be "groups" for the run of groups.rs, or "long-names".

const assert = require("node:assert/strict");
const {
  allIsReadable,
  drive,
  openFinding,
  screenshot,
  search,
  settled,
  shows,
  spotOf,
} = require("./driver.cjs");

const [file, subject] = process.argv.slice(2);
const nodes = Number(subject);
const HOSTILE = "</script><img src=x onerror=alert(1)><!--script-->{title}";
const SLOW_LINK = `n${nodes - 1}:0 → n0:0`;
/** That of "2× worse", which only the slow link has. */
const SLOW_LINK_SHADE = 7;
/** In a larger fleet, the slow link shares its spot with the corrupting GPU, which is worse. */
const HAS_OWN_SPOT = nodes <= 256;

/** @type {import("./driver.cjs").Checks} */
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
    for (const place of ["h1", ".finding", ".panel", "#profile", "#not-measured"]) {
      await shows(page, place, HOSTILE);
    }
    await search(page, "n1");
    await shows(page, "#part dl", HOSTILE);
    assert.equal(await page.locator("img").count(), 0);
    await page.goBack();
  },

  async "an address that makes no sense shows what it can"(page) {
    if (nodes > 6) return;
    const fields = ["sheet", "view", "at", "zoom", "finding", "group", "nics", "part", "to"];
    for (const value of [HOSTILE, "__proto__", "-1", "99,99", "1e99,0,0", "0,900,900", "%", "n1:99"]) {
      for (const section of ["cells", "part", value]) {
        const address = `${section}?${fields.map((name) => `${name}=${value}`).join("&")}`;
        await page.evaluate((it) => location.assign(`#${it}`), address);
        await settled(page);
        await shows(page, "main", section === "part" ? "No such part" : "A row sends to a column");
      }
    }
    assert.equal(await page.locator("img").count(), 0);
  },

  async "one slow link shows when zoomed out, and a click finds it"(page) {
    const { x, y, pixels } = await spotOf(page, SLOW_LINK_SHADE);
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
    await shows(page, "#part h2", "Node n0");
    await page.goBack();
    await openFinding(page, 2);
    assert.equal(await page.locator("select[name=View]").inputValue(), "rail 0");
    for (const text of [SLOW_LINK, "ibgda", "p99", "Retests"]) await shows(page, ".panel", text);
    await screenshot(page, "finding");
  },

  async "keys move and zoom, and the mouse pans"(page) {
    await page.keyboard.press("ArrowRight");
    await shows(page, ".panel h3", `n${nodes - 1}:0 → n1:0`);
    if (nodes < 64) return;
    const before = await spotOf(page, SLOW_LINK_SHADE);
    await page.keyboard.press("+");
    await page.keyboard.press("ArrowLeft");
    const zoomed = await spotOf(page, SLOW_LINK_SHADE);
    assert.ok(zoomed.pixels > 2 * before.pixels);
    await page.locator(".heatmap").scrollIntoViewIfNeeded();
    const box = await page.locator(".heatmap").boundingBox();
    assert.ok(box);
    await page.mouse.move(box.x + 200, box.y + 200);
    await page.mouse.down();
    await page.mouse.move(box.x + 100, box.y + 300);
    await page.mouse.up();
    assert.equal((await spotOf(page, SLOW_LINK_SHADE)).pixels, 0);
    await page.keyboard.press("0");
    assert.equal((await spotOf(page, SLOW_LINK_SHADE)).pixels > 0, HAS_OWN_SPOT);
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
    await allIsReadable(page);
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
    await page.locator(".finding summary").click();
    await shows(page, ".finding table", "n3:0 <-> n0:0");
    await openFinding(page, 0);
    await shows(page, "#groups article:focus h3", "gpu.pair");
  },
};

/** @type {typeof CHECKS} */
const LONG_NAME_CHECKS = {
  async "long names are readable in every width, and on paper"(page) {
    await shows(page, "#cells", 'start with "training-cluster-east-row12-" and end in ".gpu.example.com"');
    for (const width of [1280, 820, 360]) {
      await page.setViewportSize({ width, height: 700 });
      await page.getByRole("link", { name: "Verdict" }).click();
      await openFinding(page, 2);
      await allIsReadable(page);
      await screenshot(page, `finding-${width}`);
      await search(page, "node001");
      await shows(page, "#part h2", "rack0-node001");
      await allIsReadable(page);
      await screenshot(page, `node-${width}`);
    }
    await page.setViewportSize({ width: 700, height: 700 });
    await page.emulateMedia({ media: "print" });
    await allIsReadable(page);
    await page.goBack();
    await allIsReadable(page);
  },
};

drive([[file, nodes ? CHECKS : subject === "groups" ? GROUP_CHECKS : LONG_NAME_CHECKS]]);
