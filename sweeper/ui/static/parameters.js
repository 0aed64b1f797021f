// What the parameters do: their effects, a metric against one, and parallel coordinates.

import { card, noResults, notice, result, select } from "./cards.js";
import { themed } from "./charts.js";
import { otherParameters } from "./curves.js";
import { h } from "./dom.js";
import { chosen, condition, list, page, set, state } from "./state.js";

const [WIDTH, HEIGHT, TOP, BOTTOM, SIDE] = [1200, 300, 40, 288, 120];
const [FEW_VALUES, FEW_POINTS] = [12, 64];
let drag = null; // The brush that is being drawn: its axis, and the heights of its ends.

export function parameters(outline) {
  if (!outline.finished || !outline.metric) return noResults();
  if (!outline.keys.length)
    return notice("One configuration", "No parameter varies among these runs.");
  const given = { metric: outline.metric, ...chosen() };
  // The lines come without the filter, which only dims those that it leaves out.
  const all = result("coordinates", "summary", { ...given, where: null }, "configurations");
  const kept = given.where?.length ? result("kept", "runs", chosen(), "kept").answer : null;
  const hasLosses = Object.values(all.answer?.cells ?? {})[0]?.some((cell) => cell.lost);
  const controls = h(
    "span.hint",
    "Drag along a parameter to filter every view. Click its axis to clear that.",
    hasLosses && " Dashed: lost a seed.",
  );
  const [figure, table] = [
    result("effects", "plot effects", given),
    result("table", "effects", given),
  ];
  return [
    card("Parallel coordinates", all, {
      body: (answer) => coordinates(answer, kept),
      controls,
      wide: true,
    }),
    card("Effects", figure, { isTest: true }),
    againstParameter(outline, given),
    !(table.answer?.refusal && figure.answer?.refusal) &&
      card("Effects and interactions", table, { isTest: true, wide: true }),
    outline.searches &&
      card("What mattered in the search", result("importances", "plot importances", {})),
  ];
}

function againstParameter(outline, given) {
  const names = outline.keys.map(({ name }) => name);
  const usual = outline.keys.toSorted(
    (a, b) =>
      b.numeric - a.numeric ||
      /lr|learning.?rate/i.test(b.name) - /lr|learning.?rate/i.test(a.name) ||
      b.count - a.count,
  )[0].name;
  const x = names.includes(state().get("against")) ? state().get("against") : usual;
  const lines = state().get("lines") ?? outline.method;
  const by = names.includes(lines) && lines !== x ? [lines] : [];
  // A search has no grid to average over, or to choose the best from at each value.
  const isGrid =
    outline.keys.reduce((product, { count }) => product * count, 1) <= 4 * outline.configurations;
  const asPoints = outline.configurations <= FEW_POINTS || !isGrid;
  const [rest, restControl, way] = otherParameters(outline, [x, ...by], "others", asPoints);
  const controls = [
    select("Against", x, names, (against) => set({ against })),
    names.length > 1 &&
      way !== "all" &&
      select("Lines", by[0] ?? "", [["", "one"], ...names.filter((name) => name !== x)], (lines) =>
        set({ lines }),
      ),
    restControl,
  ];
  return card(
    `${outline.metric} against ${x}`,
    result("against", "plot parameter", { ...given, x, by: way === "all" ? null : by, ...rest }),
    { controls },
  );
}

// Return an axis with the height of each row. Few values are spaced evenly, and many to scale.
function axisOf({ name, label, values, texts, numeric }) {
  const textOf = new Map(values.map((value, row) => [value, texts[row]]));
  const known = [...textOf.keys()].filter((value) => value !== "null");
  if (numeric) known.sort((a, b) => a - b);
  const isScale = numeric && (known.length > FEW_VALUES || !name);
  const [low, high] = [known[0], known.at(-1)].map(Number);
  const warp = name && low > 0 && high >= 20 * low ? Math.log : Number;
  const floor = textOf.has("null") ? BOTTOM - 26 : BOTTOM;
  const heights = new Map(
    known.map((value, place) => {
      const share =
        known.length < 2
          ? 0.5
          : isScale
            ? (warp(value) - warp(low)) / (warp(high) - warp(low))
            : place / (known.length - 1);
      return [value, floor - share * (floor - TOP)];
    }),
  ).set("null", BOTTOM);
  const ticks = [];
  for (const value of [...known.toReversed(), ...(textOf.has("null") ? ["null"] : [])]) {
    if (!ticks.length || heights.get(value) - ticks.at(-1).y > (isScale ? 34 : 14))
      ticks.push({
        y: heights.get(value),
        text:
          name && isScale && +value % 1 ? String(+Number(value).toPrecision(3)) : textOf.get(value),
      });
  }
  return { name, label, values, known, heights, ticks, isScale };
}

function coordinates(answer, kept) {
  const [metric, cells] = Object.entries(answer.cells)[0] ?? ["", []];
  const scores = {
    label: metric,
    numeric: true,
    values: cells.map(({ mean }) => String(mean)),
    texts: cells.map(({ texts }) => texts[0]),
  };
  const axes = [...answer.keys, scores].map(axisOf);
  const xOf = (place) => SIDE + (place * (WIDTH - 2 * SIDE)) / Math.max(axes.length - 1, 1);
  const columns = answer.keys.map(({ name }) => kept?.values?.[name] ?? []);
  const keptRows = new Set(
    columns[0]?.map((_, row) => JSON.stringify(columns.map((values) => values[row]))),
  );
  const isKept = (row) =>
    !kept || keptRows.has(JSON.stringify(answer.keys.map(({ values }) => values[row])));
  const paths = new Map(); // One path for each colour keeps thousands of lines quick.
  const isOneColour = new Set(answer.colours).size === 1,
    last = axes.at(-1);
  answer.colours.forEach((colour, row) => {
    const ys = axes.map(({ values, heights }) => heights.get(values[row]));
    const bend = (xOf(1) - xOf(0)) / 2;
    const d = ys
      .map(
        (y, i) =>
          (i ? `C${xOf(i) - bend},${ys[i - 1]} ${xOf(i) - bend},${y} ` : "M") + `${xOf(i)},${y}`,
      )
      .join("");
    const share =
      Math.round((10 * (BOTTOM - last.heights.get(last.values[row]))) / (BOTTOM - TOP)) * 10;
    const stroke = !isKept(row)
      ? ""
      : isOneColour
        ? `color-mix(in oklab, var(--high) ${share}%, var(--blue))`
        : themed(colour);
    const look = JSON.stringify([stroke, cells[row].lost]);
    paths.set(look, (paths.get(look) ?? "") + d);
  });
  const width = cells.length > 500 ? 0.35 : cells.length > 60 ? 0.8 : 1.6;
  return h(
    "svg.coordinates",
    {
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": `Each configuration's parameters and mean ${metric}`,
    },
    h(
      "g",
      [...paths].sort().map(([look, d]) => {
        const [stroke, lost] = JSON.parse(look);
        return h(stroke ? "path" : "path.dim", {
          d,
          class: lost && "lost",
          style: stroke && `stroke:${stroke}`,
          "stroke-width": width,
        });
      }),
    ),
    axes.map((axis, place) =>
      h(
        "g",
        { key: `axis ${axis.label}`, transform: `translate(${xOf(place)})` },
        h("line", { y1: TOP, y2: BOTTOM }),
        h("text.title", { y: 16 }, axis.label),
        axis.ticks.map(({ y, text }) =>
          h(
            "text",
            { x: axis.name ? -9 : 9, y: y + 4, class: axis.name && "left" },
            text.length > 16 ? `${text.slice(0, 15)}…` : text,
          ),
        ),
        axis.name && brush(axis),
      ),
    ),
  );
}

// A brush is conditions in the filter: name=a,b for few values, and else name>=a and name<=b.
// The metric has none, since keeping runs by their result would bias every mean.
function brush(axis) {
  const where = list("where") ?? [];
  const own = where.filter((text) =>
    ["=", ">=", "<="].some((relation) => text.startsWith(axis.name + relation)),
  );
  const named = own.flatMap((text) =>
    text
      .slice(axis.name.length)
      .replace(/^[<>]?=/, "")
      .split(/,(?=(?:[^"]*"[^"]*")*[^"]*$)/)
      .map((value) => value.replace(/^"|"$/g, "")),
  );
  const heights =
    drag?.name === axis.name
      ? drag.ends
      : named.map((value) => axis.heights.get(value)).filter(Boolean);
  const heightOf = (event) =>
    ((event.clientY - event.target.ownerSVGElement.getBoundingClientRect().top) * HEIGHT) /
    event.target.ownerSVGElement.getBoundingClientRect().height;
  function onpointerdown(event) {
    event.target.setPointerCapture(event.pointerId);
    drag = { name: axis.name, ends: [heightOf(event), heightOf(event)] };
  }
  function onpointermove(event) {
    if (!drag) return;
    drag.ends[1] = heightOf(event);
    page.render();
  }
  function onpointerup() {
    if (!drag) return;
    const [top, bottom] = drag.ends.sort((a, b) => a - b);
    const inside =
      bottom - top < 4
        ? []
        : axis.known.filter(
            (value) => top - 4 <= axis.heights.get(value) && axis.heights.get(value) <= bottom + 4,
          );
    const conditions = axis.isScale
      ? [`${axis.name}>=${inside[0]}`, `${axis.name}<=${inside.at(-1)}`]
      : [condition(axis.name, inside)];
    drag = null;
    set({
      where: [...where.filter((text) => !own.includes(text)), ...(inside.length ? conditions : [])],
    });
  }
  return [
    heights.length > 0 &&
      h("rect.brush", {
        x: -7,
        width: 14,
        rx: 4,
        y: Math.min(...heights) - 7,
        height: Math.max(...heights) - Math.min(...heights) + 14,
      }),
    h("rect.handle", {
      key: "handle",
      "data-axis": axis.name,
      x: -20,
      width: 40,
      y: TOP - 14,
      height: BOTTOM - TOP + 26,
      onpointerdown,
      onpointermove,
      onpointerup,
    }),
  ];
}
