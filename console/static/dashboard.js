// Polls the API and keeps what it takes to draw change over time.

import { WINDOW, drawChart } from "./chart.js";
import { startControls } from "./controls.js";
import { $, call } from "./page.js";
import * as panels from "./panels.js";

const POLL_MS = 1000;
const RATE_SECONDS = 5;
const LEDGER_SECONDS = 3;
const LOG_SECONDS = 30;

let services = [];
let chosen = null;
let charted = { service: null, lines: new Map() };
const totals = []; // [time, what each flow had sent], oldest first
let ledger = { at: 0, entries: [] };
let log = { at: 0, states: null, entries: [] };
let wake = () => {};

const get = (path, query = {}) => call(`v1/${path}?${new URLSearchParams(query)}`);

// A standby, or an agent whose state is out of reach, can still show the rest.
const orNone = (answer) => answer.catch((error) => (error.status === 503 ? [] : Promise.reject(error)));

// Reports give running totals, and only while a move lasts; the ledger remembers the rest.
function flowsOf(fleet) {
  const pairs = new Map();
  const pair = ({ sender, receiver }) => {
    const key = `${sender} ${receiver}`;
    return pairs.get(key) ?? pairs.set(key, { sender, receiver, rate: 0, today: null }).get(key);
  };
  const name = (flow) => `${flow.sender} ${flow.receiver} ${flow.service}`;
  totals.push([fleet.at, new Map(fleet.flows.map((flow) => [name(flow), flow.sent]))]);
  while (totals.length > 2 && fleet.at - totals[0][0] > RATE_SECONDS) totals.shift();
  for (const flow of fleet.flows) {
    const [then, before] = totals.find(([, sent]) => sent.has(name(flow)));
    pair(flow).rate += Math.max(0, flow.sent - before.get(name(flow))) / (fleet.at - then) || 0;
  }
  for (const entry of ledger.entries) {
    if (entry.sender !== entry.receiver) pair(entry).today += entry.moved + entry.admitted;
  }
  return [...pairs.values()].sort((a, b) => b.rate - a.rate || b.today - a.today);
}

function plot(site, at, wait) {
  const points = charted.lines.get(site) ?? [];
  charted.lines.set(site, points);
  points.push([at, wait]);
  while (points[0][0] < at - WINDOW) points.shift();
}

async function showService(service, now) {
  if (charted.service !== service) {
    const past = await orNone(get("history", { service, since: now - WINDOW }));
    charted = { service, lines: new Map() };
    for (const point of past) plot(point.site, point.at, point.wait);
  }
  const fleet = await get("fleet", { service });
  const waits = new Map([...charted.lines.keys()].map((site) => [site, null]));
  for (const { site, state, services } of fleet.sites) {
    if (services.length && state !== "silent") waits.set(site, services[0].wait);
  }
  for (const [site, wait] of waits) plot(site, fleet.at, wait);
  for (const label of document.querySelectorAll(".chosen")) label.textContent = service;
  panels.showDetail(fleet.sites);
  if (fleet.services.length) drawChart(charted.lines, fleet.services[0].sla, fleet.at);
}

async function refresh() {
  const [fleet, alerts, drains] = await Promise.all([
    get("fleet", { limit: 1 }),
    orNone(get("alerts")),
    orNone(get("drains")),
  ]);
  if (fleet.at - ledger.at > LEDGER_SECONDS) {
    const since = new Date(fleet.at * 1000).toISOString().slice(0, 10);
    ledger = { at: fleet.at, entries: await orNone(get("ledger", { since })) };
  }
  // Reading the log makes the agent write out its history, so ask mostly when there is news.
  const states = fleet.decisions.map(({ state }) => state).join();
  if (states !== log.states || fleet.at - log.at > LOG_SECONDS) {
    log = { at: fleet.at, states, entries: await orNone(get("decisions")) };
  }
  services = fleet.services;
  chosen ??= services[0]?.name;
  panels.showHeader(fleet);
  panels.showSites(fleet.sites);
  panels.showServices(services, chosen);
  panels.showFlows(flowsOf(fleet));
  panels.showAlerts(alerts);
  panels.showDecisions(log.entries);
  panels.showDrains(drains);
  if (chosen) await showService(chosen, fleet.at);
}

$("#filter").oninput = () => panels.showServices(services, chosen);
$("#services").onclick = ({ target }) => {
  chosen = target.closest("tr")?.querySelector("button")?.dataset.service ?? chosen;
  wake();
};
document.onvisibilitychange = () => wake();
startControls(() => wake());

for (;;) {
  try {
    await refresh();
    document.body.classList.remove("offline");
  } catch (error) {
    document.body.classList.add("offline");
    panels.showNotices([["problem", `No answer from the agent, so these figures are old: ${error.message}`]]);
  }
  await new Promise((resolve) => {
    wake = resolve;
    setTimeout(resolve, document.hidden ? 10 * POLL_MS : POLL_MS);
  });
}
