// Uses the dashboard of tests/programs/dashboard.rs: node dashboard.cjs ADDRESS FROZEN_AGENT COORDINATOR

const assert = require("node:assert/strict");
const { execSync } = require("node:child_process");
const { chromium } = require("playwright-core");

const [address, agent, coordinator] = process.argv.slice(2);

/** @param {import("playwright-core").Page} page */
async function check(page) {
  /** @param {string} name */
  const screenshot = async (name) => {
    const folder = process.env.REPORT_PAGES;
    if (folder) await page.screenshot({ path: `${folder}/dashboard-${name}.png`, fullPage: true });
  };
  await page.goto(address);
  assert.match(await page.innerText("#status h2"), /1 part to look at\s*SIMULATED/);
  assert.match(await page.innerText("#status"), /known\s+gpu sim1:2[\s\S]*acknowledged[\s\S]*<img\/src=x/);
  assert.match(await page.innerText("#runs"), /running[\s\S]*<b>nightly/);
  await screenshot("status");

  await page.getByRole("link", { name: "sim1:2" }).click();
  await page.waitForSelector("#history circle");
  const heights = await page
    .locator("#history circle")
    .evaluateAll((dots) => dots.map((it) => Number(it.getAttribute("cy"))));
  assert(heights.length === 6 && heights[5] > heights[0] + 50, String(heights));
  await screenshot("history");
  await page.getByRole("textbox").fill("nowhere");
  await page.keyboard.press("Enter");
  await page.getByText("no run has a value").waitFor();

  await page.getByRole("link", { name: "Status and runs" }).click();
  await page.locator("#runs").getByRole("link", { name: "7", exact: true }).click();
  const report = page.frameLocator("iframe:not(.loading) >> nth=0");
  await report.getByText("running").first().waitFor();
  assert.match(await report.locator("#links").innerText(), /so far/);
  assert.match(await report.locator("header").innerText(), /This run has not ended/);
  await report.getByRole("link", { name: "Inventory" }).click();
  await page.waitForURL(/#run=7&at=inventory$/);
  await screenshot("running");
  process.kill(Number(agent), "SIGCONT");
  await report.getByText("finished").first().waitFor();
  await report.locator(".heatmap").waitFor();
  assert.match(
    await report.locator("#links").innerText(),
    /^The run measured links between 100% of the pairs of nodes/,
  );
  await screenshot("finished");

  await report.getByRole("searchbox").fill("b");
  await page.keyboard.press("Enter");
  await page.waitForURL(/at=part/);
  await page.emulateMedia({ colorScheme: "dark" });
  await page.reload();
  await report.getByText("Node b in run 7").waitFor();
  await screenshot("dark");

  process.kill(Number(coordinator), "SIGTERM");
  await page.getByText("This page is out of date").waitFor();
}

(async () => {
  const browser = await chromium.launch({
    executablePath: execSync("command -v chromium").toString().trim(),
  });
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 900 } });
    /** @type {string[]} */
    const faults = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("dialog", (dialog) => faults.push(dialog.message()));
    page.on(
      "console",
      (message) => message.text().includes("Security Policy") && faults.push(message.text()),
    );
    await check(page);
    assert.deepEqual(faults, []);
  } finally {
    await browser.close();
  }
})();
