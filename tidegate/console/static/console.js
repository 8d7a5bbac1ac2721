// What the console adds to the pages: a live job, the completeness curve, and the form.
"use strict";

const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// The server has escaped every value in a fragment.
function parsed(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

async function watchJob(card) {
  let shown = null;
  for (;;) {
    await pause(1);
    if (document.hidden) continue;
    const response = await fetch(card.dataset.watch).catch(() => null);
    if (!response || response.status >= 500) continue;
    const html = await response.text();
    const fresh = response.ok && parsed(html).firstElementChild;
    if (!fresh?.dataset?.watch) return location.reload();
    if (html !== shown) {
      card.replaceWith(fresh);
      [card, shown] = [fresh, html];
    }
  }
}

async function load(box) {
  try {
    let response;
    while ((response = await fetch(box.dataset.load, { method: "POST" })).status === 202) await pause(1);
    if (!response.ok) throw new Error(await response.text());
    box.replaceChildren(parsed(await response.text()));
    plots.drawWithin(box);
  } catch (error) {
    box.firstElementChild.textContent = `The curve could not be loaded: ${error.message}`;
  }
}

function setUpSource(form) {
  form.addEventListener("change", ({ target }) => {
    if (target.name === "connection") form.elements.table.value = "";
    form.submit();
  });
}

function setUpMonitor(form) {
  const { kind, metric, sensitivity, freshness, timestamp, backfill, start, unit, timezone } = form.elements;
  let asked = 0;

  function showWhatApplies() {
    const measures = ["volume", "column"].includes(kind.value);
    const learns = kind.value === "freshness" && ["", "auto"].includes(freshness.value.trim());
    const hasHistory = measures && timestamp.value !== "";
    document.getElementById("of-column").hidden = !["column", "new_values"].includes(kind.value);
    document.getElementById("of-freshness").hidden = kind.value !== "freshness";
    document.getElementById("history").hidden = !hasHistory;
    metric.closest(".field").hidden = kind.value !== "column";
    sensitivity.closest(".field").hidden = !(measures || learns);
    start.disabled = !(hasHistory && backfill.checked);
  }

  async function keepToLookback() {
    const turn = ++asked;
    const query = new URLSearchParams({ unit: unit.value, timezone: timezone.value });
    const response = await fetch(`/monitors/lookback?${query}`);
    const limits = response.ok && (await response.json());
    if (!limits || turn !== asked) return;
    Object.assign(start, { min: limits.min, max: limits.max });
    // Months need a longer history than days. A date that the person chose stays.
    if (start.value === start.dataset.suggested) start.value = limits.suggested;
    start.dataset.suggested = limits.suggested;
    document.getElementById("earliest").textContent = limits.min;
    if (start.value < limits.min) start.value = limits.min;
  }

  showWhatApplies();
  form.addEventListener("change", showWhatApplies);
  for (const field of [unit, timezone]) field.addEventListener("change", keepToLookback);
}

document.querySelectorAll("[data-watch]").forEach(watchJob);
document.querySelectorAll("[data-load]").forEach(load);
document.querySelectorAll("form#source").forEach(setUpSource);
document.querySelectorAll("form#monitor").forEach(setUpMonitor);
