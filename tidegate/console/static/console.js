// What the console adds to the pages: a live job, and the completeness curve.
"use strict";

const SILENT = "The server does not answer.";

const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

// The server has escaped every value in a fragment.
function parsed(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// It has no response if the server could not be reached, or broke off.
async function ask(url, options) {
  try {
    const response = await fetch(url, options);
    return { response, html: await response.text() };
  } catch {
    return {};
  }
}

function showSilence(card) {
  const badge = card.querySelector(".badge");
  if (badge) Object.assign(badge, { className: "badge warning", textContent: "unknown" });
  const textContent = `${SILENT} This page may be out of date, and keeps trying.`;
  card.append(Object.assign(document.createElement("p"), { className: "problem", role: "alert", textContent }));
}

async function watchJob(card) {
  let shown = null;
  for (;;) {
    await pause(1);
    if (document.hidden) continue;
    const { response, html } = await ask(card.dataset.watch, { signal: AbortSignal.timeout(15_000) });
    if (!response || response.status >= 500) {
      if (shown !== SILENT) showSilence(card);
      shown = SILENT;
      continue;
    }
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

document.querySelectorAll("[data-watch]").forEach(watchJob);
document.querySelectorAll("[data-load]").forEach(load);
