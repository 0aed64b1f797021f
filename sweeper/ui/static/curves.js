// Learning curves: a figure for each chosen metric.

import { card, group, notice, pill, result, select, several } from "./cards.js";
import { h } from "./dom.js";
import { chosen, list, set, state, toggle } from "./state.js";

const [FEW_LINES, FEW_PANELS] = [12, 24];

export function curves(outline) {
  const logged = loggedIn(chosen().stage);
  if (!logged) return null;
  if (!logged.metrics?.length)
    return notice("No curves", logged.refusal ?? "No run has reported a metric step by step.");
  const names = outline.keys.map(({ name }) => name);
  const by = list("by")?.filter((name) => names.includes(name)) ?? usualLines(outline);
  const [rest, restControl] = otherParameters(outline, by, "rest");
  const eachRun = state().has("each");
  const controls = [
    several("Group by", names, by, (name) => toggle("by", by, name)),
    restControl,
    group(
      "Draw",
      pill("means", !eachRun, () => set({ each: null })),
      pill("single runs", eachRun, () => set({ each: 1 })),
    ),
  ];
  return figures(logged, 2, { by, ...rest, each_run: eachRun || null, ...chosen() }, controls);
}

export const loggedIn = (stage) => result("logged", "runs", { stage }, "logged").answer;

// Every configuration if there are few, and else the method or the parameter with the fewest values.
function usualLines({ keys, strata, method, configurations }) {
  const free = keys.filter(({ name, fold }) => !fold && !strata.includes(name));
  if (!strata.length && free.length === keys.length && configurations <= FEW_LINES)
    return keys.map(({ name }) => name);
  const first =
    free.find(({ name }) => name === method) ?? free.toSorted((a, b) => a.count - b.count)[0];
  return first && first.count <= 2 * FEW_LINES ? [first.name] : [];
}

// A line is never a mix of configurations. Return the arguments that deal with the parameters
// other than `drawn`, and the control that chooses how.
export function otherParameters({ keys, strata, choosing }, drawn, setting, canDrawAll) {
  const left = keys.filter(({ name }) => !drawn.includes(name));
  const named = (test) => left.filter(test).map(({ name }) => name);
  const panels = named(({ name }) => strata.includes(name)),
    over = named(({ fold }) => fold);
  const others = named(({ name }) => ![...panels, ...over].includes(name));
  if (!others.length) return [{ panels, over }];
  const ways = [
    canDrawAll && ["all", "all drawn", {}],
    choosing && ["best", `the best by ${choosing}`, { select_on: choosing }],
    ["mean", "averaged", { over: [...over, ...others] }],
    left.reduce((product, { count }) => product * count, 1) <= FEW_PANELS && [
      "panels",
      "in panels",
      { panels: [...panels, ...others] },
    ],
  ].filter(Boolean);
  const [way, , given] = ways.find(([way]) => way === state().get(setting)) ?? ways[0];
  const label = others.length > 2 ? "Other parameters" : others.join(" and ");
  return [
    { panels, over, ...given },
    select(label, way, ways, (way) => set({ [setting]: way })),
    way,
  ];
}

// Return a bar of controls, and a card for each chosen metric.
export function figures({ metrics, usual, counters }, most, given, controls = []) {
  const shown =
    list("curves")?.filter((name) => metrics.includes(name)) ??
    metrics.slice(0, Math.min(usual, most));
  const [x, log, xlim] = ["x", "log", "xlim"].map((name) => state().get(name) ?? "");
  const smooth = Number(state().get("smooth")) || null;
  const zooms = [...state().keys()].filter((name) => /^(xlim$|ylim\.)/.test(name));
  const unzoomed = Object.fromEntries(zooms.map((name) => [name, null]));
  const scale = (axis) =>
    pill(axis, log.includes(axis), () =>
      set({
        ...unzoomed,
        log: ["x", "y"].filter((each) => log.includes(each) !== (each === axis)).join("") || null,
      }),
    );
  const bar = h(
    "section.card.wide.toolbar",
    { key: "toolbar" },
    h(
      ".controls",
      several("Metrics", metrics, shown, (name) => toggle("curves", shown, name)),
      controls,
    ),
    h(
      ".controls",
      select("Along", x, [["", "their counter"], ...counters], (x) =>
        set({ ...unzoomed, x: x || null }),
      ),
      h(
        "label.field",
        h("span", "Smoothing"),
        h("input", {
          type: "range",
          min: 0,
          max: 0.99,
          step: 0.01,
          value: smooth ?? 0,
          onchange: ({ target }) =>
            set({ smooth: Number(target.value) || null }, { replace: true }),
        }),
        h("output", (smooth ?? 0).toFixed(2)),
      ),
      group("Log", scale("x"), scale("y")),
      h(
        "label.field",
        h("span", "Range"),
        h("input.range", {
          value: xlim,
          placeholder: "from,to",
          onchange: ({ target }) => set({ xlim: target.value.trim() || null }),
        }),
      ),
      zooms.length > 0
        ? h("button.pill", { onclick: () => set(unzoomed) }, "Reset zoom")
        : h("span.hint", "Drag to zoom."),
    ),
  );
  const figure = (metric) => {
    const ylim = state().get(`ylim.${metric}`);
    const onZoom = (axis, range) =>
      set({ [axis === "x" ? "xlim" : `ylim.${metric}`]: range }, { replace: true });
    const found = result(`curve ${metric}`, "plot curves", {
      metric: [metric],
      ...given,
      x,
      smooth,
      log,
      xlim,
      ylim,
    });
    return card(metric, found, {
      onZoom,
      wide: shown.length === 1 || found.answer?.panels?.length > 1,
    });
  };
  return [bar, shown.map(figure)];
}
