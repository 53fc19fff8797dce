// Each function turns part of an API answer into one panel.

import { $, clipped, clock, count, el, faint, fill, pill, span, table } from "./page.js";

const MOST_ENTRIES = 100;

function panel(id, items, ifEmpty, draw) {
  fill($(id), items.length ? draw(items) : [el("p", { class: "empty" }, ifEmpty)]);
}

function entries(id, items, ifEmpty, parts) {
  panel(id, items, ifEmpty, () => [
    ...items.slice(0, MOST_ENTRIES).map((item) => el("div", { class: "entry" }, ...parts(item))),
    ...(items.length > MOST_ENTRIES ? [faint(`and ${count(items.length - MOST_ENTRIES)} more`)] : []),
  ]);
}

export const siteName = ({ site, agent }) => (agent && agent !== "main" ? `${site}/${agent}` : site);

const gauge = ({ wait, sla }) =>
  el("meter", { value: (wait ?? 0) / sla, low: 0.5, high: 0.99, optimum: 0, "aria-label": "Wait as a share of the SLA" });

export function showHeader(fleet) {
  const late = fleet.services.filter((service) => service.state === "late").length;
  const plural = (items, word) => `${items.length} ${word}${items.length === 1 ? "" : "s"}`;
  $("#me").textContent = siteName(fleet);
  $("#summary").textContent =
    `${plural(fleet.sites, "site")} · ${plural(fleet.services, "service")} · ${late || "none"} late`;
  document.title = `${late ? `(${late} late) ` : ""}${siteName(fleet)} · Shedder`;
  $("#resume").hidden = !fleet.sites.some((site) => site.state === "paused") && !fleet.pause;
  $("#pause").hidden = Boolean(fleet.pause?.fleet);
  const notices = fleet.problems.map((problem) => ["problem", problem]);
  if (fleet.standby) notices.push(["helping", "This agent is the standby."]);
  if (fleet.pause) {
    const { by, at, reason } = fleet.pause;
    notices.push(["paused", `Paused from ${by} at ${clock(at)}: ${reason || "no reason given"}`]);
  }
  showNotices(notices);
}

export function showNotices(notices) {
  fill($("#notices"), notices.map(([tone, text]) => el("p", { class: tone }, text)));
}

export function showSites(sites) {
  // In a large fleet, those that need attention must not be below the fold.
  const calmLast = (a, b) => (a.state === "ok") - (b.state === "ok");
  $("#sites").classList.toggle("crowded", sites.length > 12);
  panel("#sites", sites.length > 6 ? sites.toSorted(calmLast) : sites, "No reports yet.", (sorted) =>
    sorted.map((site) => {
      const worst = site.state === "silent" ? null : site.services[0];
      const rtt = site.peer?.link.rtt;
      const figures = worst && [
        `${worst.name}: ${span(worst.wait)} of ${span(worst.sla)}`,
        `${count(site.depth)} ready`,
        ...(rtt == null ? [] : [`${span(rtt)} away`]),
      ];
      const note = site.problem ?? figures?.join(" · ") ?? "No services.";
      return el(
        "article",
        { class: `site ${site.state}`, title: note },
        el("div", {}, el("b", {}, siteName(site)), pill(site.state)),
        worst && gauge(worst),
        el("p", {}, note),
      );
    }),
  );
}

export function showServices(services, chosen) {
  const wanted = $("#filter").value.toLowerCase();
  const matching = services.filter(({ name }) => name.toLowerCase().includes(wanted));
  // By name within a state, so that rows hold still while the waits change.
  const states = [...new Set(services.map(({ state }) => state))];
  matching.sort((a, b) => states.indexOf(a.state) - states.indexOf(b.state) || a.name.localeCompare(b.name));
  const row = (each) => [
    el("button", { class: "name", "data-service": each.name, "aria-current": each.name === chosen }, clipped(each.name)),
    pill(each.state),
    span(each.wait),
    span(each.sla),
  ];
  panel("#services", matching, "No service matches.", () => [
    table(["Service", "State", ">Worst wait", ">SLA"], matching.map(row)),
  ]);
}

export function showDetail(sites) {
  const serving = sites.filter((site) => site.services.length);
  const row = (site) => {
    const each = site.services[0];
    const figures = [each.depth, each.in_flight, each.consumers, each.arrival_rate, each.capacity, each.room];
    const note = each.problem ?? (each.observing ? "observe mode" : each.parked ? `${count(each.parked)} parked` : "");
    const state = site.state === "silent" ? "silent" : each.state;
    return [clipped(siteName(site)), pill(state), span(each.wait), ...figures.map(count), faint(note)];
  };
  const columns = ["Site", "State", ">Wait", ">Ready", ">Held", ">Consumers", ">In/s", ">Capacity/s", ">Room", ""];
  serving.sort((a, b) => (a.services[0].state === "ok") - (b.services[0].state === "ok"));
  panel("#detail", serving, "No site reports on it.", () => [table(columns, serving.map(row))]);
}

export function showFlows(flows) {
  const fastest = Math.max(1, ...flows.map(({ rate }) => rate));
  const row = (flow) => [
    clipped(`${flow.sender} → ${flow.receiver}`),
    el("meter", { value: flow.rate / fastest, "aria-label": "Share of the fastest flow" }),
    count(flow.rate),
    count(flow.today),
  ];
  panel("#flows", flows, "Nothing is moving, and nothing has moved here today.", () => [
    table(["Between", "", ">Now/s", ">Today"], flows.slice(0, MOST_ENTRIES).map(row)),
  ]);
}

export function showAlerts(alerts) {
  entries("#alerts", alerts, "No rule is firing.", ({ name, action, labels, values, since }) => [
    el("b", {}, name),
    pill(action),
    el("span", {}, Object.values(labels).join(" · ")),
    el("div", { class: "faint" }, [
      `since ${clock(since)}`,
      ...Object.entries(values).map(([key, value]) => `${key} = ${count(value)}`),
    ].join(", ")),
  ]);
}

export function showDecisions(decisions) {
  entries("#decisions", decisions, "None in the last hour.", ({ at, service, why }) => [
    faint(clock(at)),
    el("b", {}, service),
    el("span", {}, why),
  ]);
}

export function showDrains(drains) {
  const newestFirst = drains.toSorted((a, b) => b.created_at - a.created_at);
  entries("#drains", newestFirst, "None.", ({ id, state, plan, moved, remaining, why, ended_at }) => [
    pill(state),
    el("b", {}, plan.services.join(", ") || "every service"),
    el("span", {}, `moved ${count(moved)}, remaining ${count(remaining)}`),
    ended_at == null ? el("button", { "data-drain": id }, "Cancel…") : null,
    el("div", { class: "faint" }, [why, plan.reason].filter(Boolean).join(" · ")),
  ]);
}
