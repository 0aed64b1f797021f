// The frame of the page: its header, the filter bar, and the view that the address names.

import { awaitsFixedSeeds, notice, result, select, statusTag } from "./cards.js";
import { configurations } from "./configurations.js";
import { curves } from "./curves.js";
import { h, patch } from "./dom.js";
import { overview } from "./overview.js";
import { parameters } from "./parameters.js";
import { run } from "./run.js";
import { address, chosen, condition, follow, list, page, set, state, tracking } from "./state.js";

const VIEWS = { overview, configurations, curves, parameters, run };
const TITLES = {
  overview: "Overview",
  configurations: "Configurations",
  curves: "Curves",
  parameters: "Parameters",
  run: "Runs",
};
const dark = matchMedia("(prefers-color-scheme: dark)");

function describe() {
  if (!page.pulse) return [page.isOffline && offline()];
  const view = Object.hasOwn(VIEWS, state().get("view")) ? state().get("view") : "overview";
  // Without the filter, so that the controls do not come and go with it.
  const outline = result("outline", "runs", { ...chosen(), where: null }, "outline").answer;
  const isUsable = outline && !outline.refusal;
  if (isUsable) {
    page.keys = outline.keys;
    outline.metric =
      outline.metrics.find(({ name }) => name === state().get("metric"))?.name ?? outline.main;
  }
  const isOneRun = view === "run" && state().has("run");
  const body = isUsable
    ? VIEWS[view](outline)
    : outline && notice("These runs cannot be shown", outline.refusal);
  const isEmpty = isUsable && !outline.metrics.length && !outline.keys.length;
  return [
    header(view),
    h(
      "main",
      page.isOffline && offline(),
      page.pulse.error && h("p.banner.bad", { role: "alert" }, page.pulse.error),
      outline && !isOneRun && !isEmpty && filterBar(outline, view),
      isUsable &&
        !isOneRun &&
        outline.finished > 0 &&
        awaitsFixedSeeds() &&
        h(
          "p.banner",
          h("b", "Tests are provisional."),
          " They hold for the planned number of seeds, and not for stopping when a gap looks real. To stop early, use ",
          h("code", "decide"),
          ".",
        ),
      h(".cards", { key: view }, body),
    ),
  ];
}

const offline = () =>
  h(
    "p.banner.bad",
    { role: "alert" },
    h("b", "The dashboard does not answer."),
    " This page shows what it last knew, and keeps trying.",
  );

const stateOf = ({ state, runs, failed, blocked = 0 }) =>
  state === "finished" && runs && failed + blocked === runs ? "failed" : state;

function header(view) {
  const { sweeps, names } = page.pulse;
  const name = (
    sweeps.length === names.length
      ? sweeps.map((sweep) => sweep.name)
      : names.map((path) => path.split("/").findLast(Boolean))
  ).join(", ");
  document.title = `${name} · ${TITLES[view]} · Sweeper`;
  function switchTheme() {
    localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
    page.render();
  }
  return h(
    "header.top",
    h("img", { src: "icon.svg", alt: "Sweeper", width: 24, height: 24 }),
    h("h1", { title: names.join("\n") }, name),
    [...new Set(sweeps.map(stateOf))].map(statusTag),
    h(
      "nav",
      { key: "views" },
      Object.entries(TITLES).map(([name, title]) =>
        h(
          "a",
          {
            href: address({ view: name, run: null, source: null }),
            "aria-current": name === view && "page",
          },
          title,
        ),
      ),
    ),
    h(
      "button.theme",
      { key: "theme", onclick: switchTheme, "aria-label": "Switch between light and dark" },
      "◐",
    ),
  );
}

function filterBar({ metrics = [], keys = [], stages = [], metric }, view) {
  const where = list("where") ?? [];
  function add(event) {
    event.preventDefault();
    const input = event.target.querySelector("input"),
      text = input.value.trim();
    input.value = "";
    if (text && !where.includes(text)) set({ where: [...where, text] });
  }
  const suggestions = keys.flatMap(({ name, values }) => values.map((v) => condition(name, [v])));
  const [lower, higher] = ["minimize", "maximize"].map((name) => list(name) ?? []);
  const direction = lower.includes(metric) ? "minimize" : higher.includes(metric) ? "maximize" : "";
  function direct(to) {
    const others = {
      minimize: lower.filter((m) => m !== metric),
      maximize: higher.filter((m) => m !== metric),
    };
    others[to]?.push(metric);
    set(others);
  }
  const hasMetric = metric && view !== "curves";
  const needsDirection =
    hasMetric && (direction || !metrics.find(({ name }) => name === metric)?.sign);
  const stage = state().get("stage");
  return h(
    ".filters",
    h(
      "form",
      { onsubmit: add },
      where.map((text) =>
        h(
          "button.chip",
          {
            type: "button",
            "aria-label": `Remove the filter ${text}`,
            onclick: () => set({ where: where.filter((each) => each !== text) }),
          },
          text,
        ),
      ),
      h("input", {
        key: "filter",
        type: "search",
        list: "conditions",
        "aria-label": "Filter",
        placeholder: `Filter runs${suggestions[0] ? `, as ${suggestions[0]}` : ""}`,
      }),
    ),
    h(
      "datalist",
      { id: "conditions" },
      suggestions.map((text) => h("option", text)),
    ),
    (stages.length > 1 || stage) &&
      select("Stage", stage ?? "", [["", "the last"], ...stages], (stage) =>
        set({ stage: stage || null, metric: null, where: null }),
      ),
    hasMetric &&
      select(
        "Metric",
        metric,
        metrics.map(({ name, label }) => [name, label]),
        (metric) => set({ metric, sort: null }),
      ),
    needsDirection &&
      select(
        "Better is",
        direction,
        [
          ["", "not known"],
          ["maximize", "higher"],
          ["minimize", "lower"],
        ],
        direct,
      ),
  );
}

page.render = () => {
  document.documentElement.dataset.theme = localStorage.theme ?? (dark.matches ? "dark" : "light");
  patch(document.getElementById("page"), tracking(describe));
};
dark.onchange = onhashchange = page.render;
addEventListener(
  "keydown",
  ({ key, target }) => key === "Escape" && target.closest(".menu")?.removeAttribute("open"),
);
addEventListener("click", ({ target }) =>
  document
    .querySelectorAll(".menu[open]")
    .forEach((menu) => menu.contains(target) || menu.removeAttribute("open")),
);
page.render();
follow();
