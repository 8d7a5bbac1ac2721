// New monitor and Edit. The page stays while its form is sent, so no failure loses what it holds.
"use strict";

const byId = (id) => document.getElementById(id);
const monitor = byId("monitor");
let tableTurn = 0;
let lookbackTurn = 0;

function complain(text) {
  Object.assign(byId("problem"), { textContent: text, hidden: false }).focus();
}

// Resolves to whether the person signed in.
function signIn() {
  const dialog = byId("sign-in");
  const form = dialog.firstElementChild;
  form.onsubmit = async (event) => {
    if (event.submitter?.formMethod === "dialog") return;
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form));
    const { response } = await ask(form.action, { method: "POST", body, redirect: "manual" });
    if (response?.type === "opaqueredirect") return dialog.close("signed in");
    form.querySelector(".alarm").textContent = response?.status === 401 ? "This token is not known." : SILENT;
  };
  form.reset();
  form.querySelector(".alarm").textContent = dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "signed in")));
}

// Returns the form as the server now has it, unless that leads elsewhere or has none to give.
async function send(url) {
  const { response, html } = await ask(url, { method: "POST", body: new URLSearchParams(new FormData(monitor)) });
  if (response?.status === 401 && (await signIn())) return send(url);
  if (response?.redirected) return location.assign(response.url);
  const isPage = response?.headers.get("content-type")?.startsWith("text/html");
  const fresh = isPage && parsed(html).getElementById("monitor");
  // When the source has failed, the server's form lacks the tables and columns that this one has.
  if (fresh && response.status < 500) return fresh;
  const why = fresh ? fresh.querySelector("#problem").textContent : response && !isPage ? html : SILENT;
  complain(`${why.trim().replace(/\.$/, "")}. What you entered is kept.`);
}

async function submit(event) {
  event.preventDefault();
  if (monitor.ariaBusy) return;
  monitor.ariaBusy = "true";
  const fresh = await send(monitor.getAttribute("action"));
  monitor.ariaBusy = null;
  if (!fresh) return;
  tableTurn++;
  monitor.replaceChildren(...fresh.childNodes);
  showWhatApplies();
  (monitor.querySelector("[aria-invalid]") ?? byId("problem")).focus();
}

// Only the parts that list a table's columns are replaced, so typing elsewhere goes on.
async function loadTable(changed) {
  const turn = ++tableTurn;
  const fresh = await send("/monitors/draft");
  if (!fresh || turn !== tableTurn) return;
  const focused = document.activeElement.id;
  for (const part of fresh.querySelectorAll("[data-of-table]")) {
    const old = monitor.querySelector(`[data-of-table="${part.dataset.ofTable}"]`);
    if (!old.contains(changed)) old.replaceWith(part);
  }
  showWhatApplies();
  if (focused) byId(focused).focus({ preventScroll: true });
}

function chooseTable(changed) {
  const { connection, table } = monitor.elements;
  if (changed === connection) table.value = "";
  history.pushState(null, "", `?${new URLSearchParams({ connection: connection.value, table: table.value })}`);
  loadTable(changed);
}

// Back and Forward lead to the tables that were chosen before.
function followAddress() {
  const { connection, table, shown_connection: shown } = monitor.elements;
  const query = new URLSearchParams(location.search);
  const wanted = [query.get("connection") || connection.value, query.get("table") ?? ""];
  if (wanted[0] === connection.value && wanted[1] === table.value) return;
  shown.value = connection.value = wanted[0];
  table.replaceChildren(new Option(wanted[1], wanted[1]));
  loadTable(null);
}

function showWhatApplies() {
  const { table, kind, metric, freshness, timestamp, backfill, start } = monitor.elements;
  if (!kind) return;
  const measures = !["freshness", "schema", "new_values"].includes(kind.value);
  const holds = timestamp.selectedOptions[0].dataset.kind;
  const facts = {
    table: table.value,
    [kind.value]: true,
    measures,
    measuring: table.value && measures,
    history: table.value && measures && timestamp.value,
    learns: kind.value === "freshness" && ["", "auto"].includes(freshness.value.trim()),
    combines: kind.value === "column" && byId("combining").value.split(" ").includes(metric.value),
    naive: holds === "naive",
    spelt: timestamp.value && !["zoned", "naive", "date"].includes(holds),
    split: monitor.querySelector("[name=dimensions]:checked"),
  };
  for (const part of monitor.querySelectorAll("[data-only]")) {
    part.hidden = !part.dataset.only.split(" ").some((fact) => facts[fact]);
  }
  start.readOnly = !backfill.checked;
}

// A date that the person chose stays. Any other follows the bucket size, and the form says so.
async function keepToLookback() {
  const { unit, timezone, start } = monitor.elements;
  const turn = ++lookbackTurn;
  const { response, html } = await ask(`/monitors/lookback?${new URLSearchParams({ unit: unit.value, timezone: timezone.value })}`);
  if (!response?.ok || turn !== lookbackTurn) return;
  const { min, max, suggested } = JSON.parse(html);
  let note = "";
  if (!monitor.dataset.dated && start.value === start.dataset.suggested && start.value !== suggested) {
    note = `The start date is now ${suggested}, to suit these buckets.`;
    start.value = suggested;
  } else if (start.value < min || start.value > max) {
    note = `With these buckets, the start date must be from ${min} to ${max}.`;
  }
  Object.assign(start, { min, max }).dataset.suggested = suggested;
  byId("earliest").textContent = min;
  byId("start-note").textContent = note;
}

monitor.addEventListener("submit", submit);
monitor.addEventListener("change", ({ target }) => {
  showWhatApplies();
  if (["connection", "table"].includes(target.name)) chooseTable(target);
  if (["unit", "timezone"].includes(target.name)) keepToLookback();
  if (target.name === "start" && byId("start-note")) {
    monitor.dataset.dated = "yes";
    byId("start-note").textContent = "";
  }
});
if (monitor.elements.table) addEventListener("popstate", followAddress);
showWhatApplies();
