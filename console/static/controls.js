// The dialog through which an operator drains, cancels, pauses and resumes.

import { $, call } from "./page.js";

const form = $("form");
const field = (name) => form.elements[name].value.trim();
const list = (name) => (field(name) ? field(name).split(/\s*,\s*/) : undefined);
let submit;

// A link may carry the token after the #, which browsers send to no server.
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
if (linked) {
  sessionStorage.token = linked;
  history.replaceState(null, "", location.pathname);
}

function tell(text, tone) {
  Object.assign($("output"), { textContent: text, className: tone });
}

async function send(method, path, body) {
  const token = field("token") || sessionStorage.token || "";
  try {
    const headers = { Authorization: `Bearer ${token}` };
    const answer = await call(`v1/${path}`, { method, headers, body: JSON.stringify(body) });
    sessionStorage.token = token;
    return answer;
  } catch (error) {
    if (error.status === 401) $("#token").hidden = false;
    tell(error.status === 401 ? "That is not this agent's token." : error.message, "problem");
    return null;
  }
}

function open(action, title, button, onSubmit) {
  form.reset();
  tell("", "");
  $("dialog h2").textContent = title;
  $("#go").textContent = button;
  $("#token").hidden = Boolean(sessionStorage.token);
  for (const part of form.querySelectorAll("[data-for]")) {
    part.hidden = !part.dataset.for.split(" ").includes(action);
  }
  submit = onSubmit;
  $("dialog").showModal();
}

const drainPlan = () => ({
  services: list("services"),
  to: list("to"),
  rate: field("rate") || undefined,
  start_at: field("start_at") ? new Date(field("start_at")).toISOString() : undefined,
  for: field("for") || undefined,
  reason: field("reason"),
});

export function startControls(afterChange) {
  const site = () => $("#me").textContent;
  const order = (action) =>
    send("POST", action, { fleet: form.elements.fleet.checked, reason: field("reason") });

  $("#drain").onclick = () =>
    open("drain", `Send ${site()}'s work elsewhere`, "Drain", () => send("POST", "drains", drainPlan()));
  $("#pause").onclick = () => open("pause", "Stop all movement", "Pause", () => order("pause"));
  $("#resume").onclick = () => open("resume", "Let movement go on", "Resume", () => order("resume"));
  $("#drains").onclick = ({ target }) => {
    const id = target.dataset.drain;
    const path = () => `drains/${encodeURIComponent(id)}?reason=${encodeURIComponent(field("reason"))}`;
    if (id) open("cancel", `Cancel drain ${id}`, "Cancel the drain", () => send("DELETE", path()));
  };
  $("#close").onclick = () => $("dialog").close();
  $("#dry-run").onclick = async () => {
    const answer = await send("POST", "drains", { ...drainPlan(), dry_run: true });
    if (!answer) return;
    const tightFirst = answer.services.toSorted((a, b) => a.fits - b.fits);
    tell(tightFirst.map((each) => `${each.service}: ${each.why}`).join("\n"), answer.fits ? "ok" : "asking");
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (!(await submit())) return;
    $("dialog").close();
    afterChange();
  };
}
