// Uses the reports of the simulated fleets of tests/programs/report.rs: node fleets.cjs PAGE...
// A page's name chooses its checks.

const assert = require("node:assert/strict");
const { basename } = require("node:path");
const {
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
} = require("./driver.cjs");

/** @typedef {import("playwright-core").Page} Page */

/** What a reader would call the view. @param {Page} page */
async function viewOf(page) {
  await settled(page);
  return {
    choices: await page
      .locator("#cells select")
      .evaluateAll((all) => all.map((it) => Reflect.get(it, "value"))),
    square: await page.locator(".panel").textContent(),
  };
}

/** @param {Page} page @param {string} id */
async function isInSight(page, id) {
  await settled(page);
  const box = await page.locator(`#${id} h2`).boundingBox();
  assert.ok(box && box.y > 40 && box.y < 850, `${id} is at ${box?.y}`);
}

/** @type {Record<string, import("./driver.cjs").Checks>} */
const FLEETS = {
  faulty: {
    async "the default plan opens on a matrix between nodes"(page) {
      const { choices } = await viewOf(page);
      assert.match(choices[0], /^nvshmem\./);
      assert.equal(choices[1], "network");
      await screenshot(page, "opened");
    },

    async "Worst steps through slow cells and dead ones"(page) {
      const seen = [];
      for (let press = 0; press < 4; press++) {
        await page.getByRole("button", { name: "Worst" }).click();
        seen.push(await page.locator(".panel details[open]").innerText());
      }
      for (const wanted of [/lost/, /sim04:0[\s\S]*worse than/, /sim07[\s\S]*worse than/]) {
        assert.ok(
          seen.some((text) => wanted.test(text)),
          `${wanted} in ${seen}`,
        );
      }
    },

    async "a chosen cell survives a reload, Back and Forward"(page) {
      const before = await viewOf(page);
      await page.selectOption("select[name=Benchmark]", "tcp.latency");
      await settled(page);
      await page.locator(".heatmap").click({ position: { x: 200, y: 120 } });
      await page.keyboard.press("+");
      const [chosen, typical] = [await viewOf(page), await spotOf(page, 3)];
      assert.notDeepEqual(chosen.choices, before.choices);
      await page.reload();
      assert.deepEqual(await viewOf(page), chosen);
      const again = await spotOf(page, 3);
      assert.ok(Math.hypot(again.x - typical.x, again.y - typical.y) < 2, "the zoom has changed");
      await isInSight(page, "cells");
      for (const _ of [1, 2]) await page.goBack();
      assert.equal((await viewOf(page)).square, before.square);
      for (const _ of [1, 2]) await page.goForward();
      assert.equal((await viewOf(page)).square, chosen.square);
    },

    async "a link to a section leads there, from outside too"(page) {
      const [url] = page.url().split("#");
      await page.goto("about:blank");
      await page.goto(`${url}#benchmarks`);
      await isInSight(page, "benchmarks");
      await page.getByRole("link", { name: "Verdict" }).click();
      await isInSight(page, "verdict");
    },

    async "a finding's evidence stays while the mouse moves, and names its part"(page) {
      await openFinding(page, "sim04:0 ↔ sim10:0");
      const { square } = await viewOf(page);
      await page.locator(".heatmap").hover({ position: { x: 90, y: 90 } });
      await shows(page, ".tooltip", /sim0\d:0 → sim0\d:0/);
      assert.equal((await viewOf(page)).square, square);
      await shows(page, ".panel h3", /sim(04|10):0 → sim(04|10):0/);
      await shows(page, ".evidence", /GUID-sim04-0.*GUID-sim10-0/);
    },

    async "a search finds a node, a GPU, a serial and a pair"(page) {
      await search(page, "07");
      await shows(page, "#part h2", "Node sim07");
      for (const text of [
        "slow",
        "tcp.latency",
        "Receiving",
        "gpu.stream",
        "SN-sim07-1",
        "GUID-sim07-1",
        "module 2",
      ]) {
        await shows(page, "#part", text);
      }
      await shows(page, "#part tr:has-text('memory.h2d')", /GB\/s5\d%/);
      await screenshot(page, "node");
      await search(page, "sn-sim05-1");
      await shows(page, "#part h2", "GPU sim05:1");
      await shows(page, "#part .finding", /corrupt.*serial SN-sim05-1/);
      await page.getByRole("searchbox").fill("00000000:10:00.0");
      await shows(page, ".matches", /^sim00:0 GPUsim01:0 GPU/);
      await search(page, "sim03 0000:14:00.0");
      await shows(page, "#part h2", "sim03/sim_0:1");
      await search(page, "sim10:0 -> sim04:0");
      await shows(page, "#part .finding", "sim04:0 ↔ sim10:0");
      await page.locator("#part tr:has-text('nvshmem.put'):has-text('Forward') a").first().click();
      await settled(page);
      await shows(page, ".panel h3", "sim10:0 → sim04:0");
      await page.getByRole("searchbox").fill("sim99");
      await shows(page, ".matches", "Nothing in this run matches");
      await page.keyboard.press("Escape");
    },

    async "a dark theme is dark and readable, in a narrow window too"(page) {
      await allIsReadable(page);
      await page.emulateMedia({ colorScheme: "dark" });
      assert.equal(
        await page.evaluate(() => getComputedStyle(document.body).backgroundColor),
        "rgb(14, 18, 24)",
      );
      await allIsReadable(page);
      assert.ok((await spotOf(page, 3)).pixels > 10_000, "the heatmap has not changed its colours");
      await screenshot(page, "dark");
      await isReadableInAnyWidth(page);
    },
  },

  many: {
    async "paper has every finding, and every table's units"(page) {
      await shows(page, "#verdict h2", "49 findings");
      const pages = await printed(page, "A4");
      const text = pages.join(" ");
      assert.equal(new Set(text.match(/serial SN-sim\d+-\d/g)).size, 48);
      assert.match(text, /gpu\.stream .* Alone [\d,.]+ [\d,.]+ [\d,.]+ GB\/s \d+% to \d+%/);
      assert.ok(pages.every((it) => it.includes("SIMULATED")));
    },

    async "a search finds a switch, whose picture has all its nodes"(page) {
      await search(page, "leaf3:1");
      await shows(page, ".evidence .subject", "leaf3:1");
      await shows(page, ".panel h3", /sim(4[89]|5\d|6[0-3])/);
      assert.equal(await page.locator(".heatmap.zoomed").count(), 0);
      await screenshot(page, "switch");
    },
  },

  quick: {
    async "a quick run says what share of the pairs of nodes it measured"(page) {
      await shows(page, "#links", /links between [1-4]\d(\.\d)?% of the pairs of nodes: \d+ of 496\./);
      await shows(page, "#verdict.undecided h2", /no findings in the [\d.]+% of pairs of nodes/);
    },
  },

  slow: {
    async "a warning is shown once, and the verdict is not green"(page) {
      await shows(page, "#verdict.undecided h2", "no findings");
      await shows(page, "#verdict .caution", "far below its hardware's peak");
      assert.equal((await page.locator("main").innerText()).match(/far below/g)?.length, 1);
      assert.match((await printed(page, "A4"))[0], /far below.*For the vendor/);
      await screenshot(page, "opened");
    },

    async "a limit that no pair of nodes can have is not marked"(page) {
      await shows(page, "#acceptance td:last-child:not(:has(mark))", "no such pairs");
    },
  },

  noisy: {
    async "a healthy fleet with noise is calm, from afar too"(page) {
      await shows(page, "#verdict.well h2", "no findings");
      await screenshot(page, "opened");
      for (const width of [1280, 300]) {
        await page.setViewportSize({ width, height: 900 });
        const pixels = [];
        for (const shade of [3, 4, 5, 6, 7, 8]) pixels.push((await spotOf(page, shade)).pixels);
        const [typical, ...others] = pixels;
        assert.ok(
          others.every((it) => 1000 * it < typical),
          String(pixels),
        );
      }
      await shows(page, ".tools", "Each spot is the worst of");
    },
  },

  sweep: {
    async "a slow NIC's finding opens a size that shows it, with its curve"(page) {
      await openFinding(page, "sim3:1");
      await shows(page, ".panel details[open]", /sim3:1.*That is (1\.[89]|2\.)\d*× worse/);
      await shows(page, "#sizes .legend", /The fleet.*sim3:1 sending/);
      const largest = async (/** @type {string} */ series) =>
        Number(
          (await page.locator(`#sizes .series-${series} title`).last().textContent())?.match(
            /([\d.]+) GB/,
          )?.[1],
        );
      assert.equal(Math.round((await largest("0")) / (await largest("part"))), 2);
      await screenshot(page, "finding");
    },
  },

  hardware: {
    async "groups have a curve, and the slow one comes first"(page) {
      await shows(page, "#groups .bars li", "GPU 1 of sim[0-7]");
      await shows(page, "#groups .legend", /8 ranks on 8 nodes.*GPU 1 of/);
      await page.selectOption("#groups select", "16MiB");
      await page.reload();
      await settled(page);
      assert.equal(await page.locator("#groups select").inputValue(), "16MiB");
    },

    async "the slow NIC comes first, with its direction, its share of the peak and its GUID"(page) {
      await shows(page, "#nics tbody tr", /^sim3\/sim_1:12\d\.\d4\d\.\d.*GB\/s4\d%.*GUID-sim3-1/);
    },

    async "the hot GPU comes first in a burn-in"(page) {
      await shows(page, "#burn-in", "1 ran slowly, 1 throttled");
      await shows(page, "#burn-in tbody tr", /^sim5:0.*89.*thermalSN-sim5-0/);
      await isReadableInAnyWidth(page);
      await screenshot(page, "opened");
    },

    async "a dead node's GPUs take one line of a burn-in, on paper too"(page) {
      await shows(page, "#burn-in .caution", "2 GPUs were lost, on sim8.");
      assert.doesNotMatch(await page.locator("#burn-in table").innerText(), /sim8/);
      assert.match((await printed(page, "A4")).join(" "), /Hottest.* Serial.{0,60} sim5:0 .{0,40}89/);
    },

    async "a limit that some cells had no value for is marked"(page) {
      await shows(page, "#acceptance td mark", "met by 16 of 18 cells");
    },

    async "a square between NICs says why its cells were lost"(page) {
      await page.selectOption("select[name=Benchmark]", "rdma.write");
      await settled(page);
      await page.evaluate(() => location.assign(location.hash.replace(/at=[^&]*/, "at=0,8")));
      await settled(page);
      await shows(page, ".panel details[open]", /sim0\/sim_0:1 → sim8\/sim_0:1lost.*never connected/);
    },
  },

  down: {
    async "a port that is down leads to its node, which has its GUID"(page) {
      await openFinding(page, "sim1/sim_1:1");
      await shows(page, "#part h2", "Node sim1");
      await shows(page, "#part tr:has(mark)", /down.*GUID-sim1-1/);
      await page.getByRole("searchbox").fill("sim1/sim_1:1");
      await shows(page, ".matches a", "sim1/sim_1:1");
      await page.keyboard.press("Escape");
      await isReadableInAnyWidth(page);
    },
  },

  retested: {
    async "a retest says what cleared, and what was replaced"(page) {
      await shows(page, "#retest.unwell h2", "1 of 2 findings cleared");
      await shows(page, "#retest tr:has(.still-there)", "sim5:1");
      await shows(page, "#retest tr:has(.cleared)", "sim2:0");
      await shows(page, "#retest", /Replaced parts.*sim2:0.*SN-sim2-0/);
      await screenshot(page, "opened");
    },
  },

  acceptance: {
    async "the first printed page stands alone, and can be signed"(page) {
      await screenshot(page, "opened");
      await isReadableInAnyWidth(page);
      await shows(page, "#acceptance h2", /^Acceptance: (not )?accepted SIMULATED/);
      const limits = await page.locator("#acceptance tbody tr").count();
      for (const format of /** @type {const} */ (["A4", "Letter"])) {
        const [first, second] = await printed(page, format);
        assert.ok(first.startsWith(await page.locator("#acceptance h2").innerText()), first);
        for (const text of [
          "Date",
          "sim[0-3]",
          "Not measured",
          "Without a limit",
          "Fleetmark 0.",
          "For the vendor",
          "Signature",
        ]) {
          assert.ok(first.includes(text), `"${text}" is not in: ${first}`);
        }
        assert.equal(first.match(/at (least|most) \d/g)?.length, limits);
        assert.match(second, /^Run 1/);
      }
    },

    async "the page to sign fits one sheet with long names too"(page) {
      await page.locator("#acceptance").evaluate((section) => {
        for (const it of section.querySelectorAll("td")) {
          const name = "training-cluster-east-row12-rack0-node00$1.gpu.example.com";
          if (/sim\d/.test(it.textContent)) it.textContent = it.textContent.replace(/sim(\d)/g, name);
        }
      });
      assert.match((await printed(page, "Letter"))[0], /rack0.*For the vendor/);
      await page.reload();
    },

    async "a cell that is typical of a slow fleet is shown to be past its limit"(page) {
      await page.selectOption("select[name=Benchmark]", "rdma.write");
      await settled(page);
      await shows(page, "#cells .choosers + p", "The plan's limit is at least 47.5 GB/s.");
      await shows(page, ".panel details[open] mark", "It is past the plan's limit of at least 47.5 GB/s.");
      await screenshot(page, "limit");
      await page.selectOption("select[name=Benchmark]", "nvshmem.put");
      await settled(page);
      await shows(page, "#cells .choosers + p", "at least 42.7 GB/s.");
      await page.selectOption("select[name=View]", "inside");
      await settled(page);
      await shows(page, ".panel details[open] mark", "at least 300 GB/s");
      await page.selectOption("select[name=Benchmark]", "tcp.latency");
      await settled(page);
      assert.doesNotMatch(await page.locator("#cells").innerText(), /plan's limit/);
    },
  },
};

drive(process.argv.slice(2).map((file) => [file, FLEETS[basename(file, ".html")]]));
