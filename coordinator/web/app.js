// Signs in, then keeps the nodes and the list of runs fresh.

import { ask, Refusal, request, runPath, signIn, signOut } from "./api.js";
import {
  act,
  badge,
  bar,
  button,
  byId,
  clock,
  complain,
  confirmed,
  count,
  download,
  element,
  fill,
  input,
  pagedTable,
  size,
} from "./dom.js";
import { planView } from "./plan.js";
import { follow, isActive } from "./run.js";

const REFRESH_MS = 2000;

let mayOperate = false;
/** The active run that is already on show. */
let announced = "";
let listed = "";

const history = pagedTable(
  ["Started (UTC)", "Virtual host", "Status", "Queues", "Messages", "Outage", ""],
  (/** @type {Run} */ run) => `${run.vhost} ${run.id}`,
  (run) => [
    run.started_at?.slice(0, 19).replace("T", " "),
    run.vhost,
    badge(run.status),
    `${count(run.counts.completed_queues)} of ${count(run.counts.queues)}`,
    count(run.counts.confirmed_messages),
    clock(run.outage ?? 0),
    element(
      "span",
      "",
      button("Show", "", () => show(run)),
      button("Report", "report", () => saveReport(run)),
    ),
  ],
);

/** @param {Run} run */
function show(run) {
  void follow(run, mayOperate);
  scrollTo(0, 0);
}

/** @param {Run} run */
async function saveReport(run) {
  download(`quorate-${run.id}.txt`, await (await request(runPath(run.id, "report"))).blob());
}

/** @param {BrokerNode} node */
function nodeView({ name, agent_url, ready, problem, health }) {
  return element(
    "div",
    "card",
    element(
      "div",
      "row",
      element("h3", "", name || agent_url),
      badge(ready ? "ready" : "not ready"),
      element("span", "quiet end", health?.broker_version),
    ),
    health && element("p", "quiet", `Memory ${size(health.memory_used)} of ${size(health.memory_limit)}`),
    health && bar(Number(health.memory_used), Number(health.memory_limit)),
    health &&
      element(
        "p",
        "quiet",
        `Free: ${size(health.data_disk?.free_bytes)} for data, ${size(health.state_disk?.free_bytes)} for spools`,
      ),
    problem !== "" && element("p", "", problem),
  );
}

async function refreshNodes() {
  fill(byId("nodes"), ...(await ask("nodes")).nodes.map(nodeView));
}

async function refreshRuns() {
  /** @type {{runs: Run[]}} */
  const { runs } = await ask("runs");
  // Drawing the same rows again would take the focus from their buttons.
  if (listed !== JSON.stringify(runs)) history.show(runs);
  listed = JSON.stringify(runs);
  const active = runs.findLast(isActive);
  if (active && active.id !== announced) void follow(active, mayOperate);
  announced = active?.id ?? "";
}

/** Until it succeeds again, a failure stands in place of what it would have shown. @param {() => Promise<void>} refresh @param {HTMLElement} place */
async function keepFresh(refresh, place) {
  const notice = element("p", "card");
  for (;;) {
    try {
      await refresh();
      notice.remove();
    } catch (error) {
      notice.textContent = `Not up to date: ${error instanceof Error ? error.message : "no answer"}`;
      place.prepend(notice);
    }
    await new Promise((wake) => setTimeout(wake, REFRESH_MS));
  }
}

async function check() {
  const vhost = input("vhost").value;
  const options = {
    skip_unsuitable: input("skip").checked,
    accept: input("accept")
      .value.split(/[\s,]+/)
      .filter(Boolean),
  };
  fill(byId("plans"));
  /** @type {{plans: Plan[]}} */
  const { plans } = await ask("check", { selection: vhost ? { vhosts: [vhost] } : { all_vhosts: true }, options });
  fill(byId("plans"), ...plans.map((plan) => planView(plan, mayOperate ? () => start(plan, options) : undefined)));
}

/** @param {Plan} plan @param {object} options The ones that the plan was made with. */
async function start(plan, options) {
  const question = `Disconnect every client of ${plan.vhost} for about ${clock(plan.estimated_outage)}, and migrate it?`;
  if (!(await confirmed(question, "Migrate"))) return;
  const [run] = (await ask("runs", { selection: { vhosts: [plan.vhost] }, options })).runs;
  fill(byId("plans"));
  announced = run.id;
  show(run);
}

async function enter() {
  const session = await ask("session");
  mayOperate = session.may_operate;
  byId("who").textContent = session.name;
  input("password").value = "";
  byId("sign-in").hidden = true;
  byId("main").hidden = byId("sign-out").hidden = false;
  fill(byId("history"), history.view);
  void keepFresh(refreshNodes, byId("nodes"));
  void keepFresh(refreshRuns, byId("history"));
}

/** @param {string} form @param {string} control @param {() => unknown} action */
function onSubmit(form, control, action) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    void act(input(control), action);
  });
}

onSubmit("check", "check-button", check);
onSubmit("sign-in", "sign-in-button", () => {
  signIn(input("username").value, input("password").value);
  return enter();
});
byId("sign-out").addEventListener("click", () => {
  signOut();
  location.reload();
});

// A client certificate, or this tab's earlier login, needs no form.
enter().catch((error) => {
  byId("sign-in").hidden = false;
  if (!(error instanceof Refusal && error.status === 401)) complain(error);
});
