// One service's wait at each site, over the last minutes.

import { $, clock, el, fill, span, svg } from "./page.js";

export const WINDOW = 600;
const SHORTEST = 20;
const COLOURS = 6;
const MARGIN = { left: 48, right: 28, top: 10, bottom: 22 };

// `lines` maps each site to its [time, wait] points. An unknown wait is a gap, not a zero.
export function drawChart(lines, sla, now) {
  const { width, height } = $("#chart").getBoundingClientRect();
  const peak = (site) => Math.max(0, ...lines.get(site).map(([, wait]) => wait ?? 0));
  const sites = [...lines.keys()].sort((a, b) => peak(b) - peak(a));
  const start = Math.min(now - SHORTEST, ...sites.map((site) => lines.get(site)[0]?.[0] ?? now));
  const top = sla * Math.max(1.25, Math.ceil(Math.max(0, ...sites.map(peak)) / sla / 1.25) * 1.25);
  const right = width - MARGIN.right;
  const bottom = height - MARGIN.bottom;
  const x = (at) => MARGIN.left + ((at - start) / (now - start)) * (right - MARGIN.left);
  const y = (wait) => bottom - (wait / top) * (bottom - MARGIN.top);
  const level = (wait, kind) =>
    svg("line", { x1: MARGIN.left, x2: right, y1: y(wait), y2: y(wait), class: kind });

  const axes = [0, 1, 2, 3, 4, 5].flatMap((step) => {
    const [wait, at] = [(top * step) / 5, start + ((now - start) * step) / 5];
    return [
      level(wait, ""),
      svg("text", { x: MARGIN.left - 8, y: y(wait) + 4, "text-anchor": "end" }, span(wait)),
      svg("text", { x: x(at), y: height - 4, "text-anchor": "middle" }, clock(at)),
    ];
  });
  const coloured = sites.slice(0, COLOURS).sort();
  const colour = (site) => (coloured.includes(site) ? `line-${coloured.indexOf(site)}` : "rest");
  const paths = sites.toReversed().map((site) => {
    const steps = lines.get(site).map(([at, wait], index, points) => {
      const pen = points[index - 1]?.[1] == null ? "M" : "L";
      return wait == null ? "" : `${pen}${x(at).toFixed(1)} ${y(wait).toFixed(1)}`;
    });
    return svg("path", { class: colour(site), d: steps.join("") }, svg("title", {}, site));
  });
  const label = { x: right, y: y(sla) - 5, class: "sla", "text-anchor": "end" };
  fill($("#chart"), [...axes, level(sla, "sla"), svg("text", label, `SLA ${span(sla)}`), ...paths]);

  const legend = coloured.map((site) => el("span", { class: colour(site) }, site));
  const others = sites.length - coloured.length;
  if (others) legend.push(el("span", { class: "rest" }, `${others} with shorter waits`));
  fill($("#legend"), legend);
}
