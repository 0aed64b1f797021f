// A row for each configuration, which opens into its seeds. Two rows can be compared.

import { awaitsFixedSeeds, card, commandLine, noResults, result, several, table } from "./cards.js";
import { themed } from "./charts.js";
import { count, h } from "./dom.js";
import { chosen, condition, list, set, state, toggle, written } from "./state.js";

const ROWS_AT_A_TIME = 100;

export function configurations(outline) {
  if (!outline.finished || !outline.metric) return noResults();
  const names = outline.metrics.map(({ name }) => name);
  const shown =
    list("columns")?.filter((name) => names.includes(name)) ?? outline.headline.slice(0, 3);
  const metrics = [...new Set([outline.metric, ...shown])];
  const hidden = list("hidden") ?? [];
  const summary = result(
    "configurations",
    "summary",
    { metric: metrics, ...chosen() },
    "configurations",
  );
  const keys = summary.answer?.keys?.map(({ name }) => name) ?? [];
  const controls = [
    several(
      "Parameters",
      keys,
      keys.filter((name) => !hidden.includes(name)),
      (name) => toggle("hidden", hidden, name),
    ),
    names.length > 1 &&
      several(
        "Also show",
        names.filter((name) => name !== outline.metric),
        metrics.slice(1),
        (name) => toggle("columns", metrics, name),
      ),
    h("span.hint", "Tick two rows to compare them."),
  ];
  const body = (answer) => {
    if (!answer.colours.length) return h("p.waiting", "No run has a result.");
    const rows = sorted(answer, outline),
      limit = Number(state().get("rows")) || ROWS_AT_A_TIME;
    return [
      configurationTable(answer, rows.slice(0, limit), outline, true),
      rows.length > limit &&
        h(
          "button.more",
          { onclick: () => set({ rows: limit + ROWS_AT_A_TIME }, { replace: true }) },
          `Show more of the ${count(rows.length)}`,
        ),
    ];
  };
  return [card("Configurations", summary, { body, controls, wide: true }), comparison(outline)];
}

// A configuration that lost a seed comes after those that did not, as in the findings.
export function bestFirst({ cells, colours }, metric, sign) {
  const own = cells[metric] ?? [];
  const standing = (row) => (own[row]?.mean == null ? 2 : Number(own[row].lost));
  return [...colours.keys()].sort(
    (a, b) => standing(a) - standing(b) || sign * (own[b]?.mean - own[a]?.mean) || 0,
  );
}

// Return the column to sort by, and 1 for ascending or -1.
function sorting(outline) {
  const given = state().get("sort");
  if (given) return [given.slice(1), given[0] === "-" ? -1 : 1];
  const { sign } = outline.metrics.find(({ name }) => name === outline.metric);
  return sign && !outline.strata.length ? [outline.metric, -sign] : [];
}

function sorted(answer, outline) {
  const [name, order] = sorting(outline),
    key = answer.keys.find((key) => key.name === name);
  if (!key) return bestFirst(answer, name, -order);
  const before = (a, b) =>
    key.numeric
      ? (parseFloat(a) || 0) - (parseFloat(b) || 0)
      : a.localeCompare(b, "en", { numeric: true });
  return [...answer.colours.keys()].sort((a, b) => order * before(key.values[a], key.values[b]));
}

// A row's identity is its values, as JSON, so that the address still names it when rows are added.
const identity = ({ keys }, row) =>
  JSON.stringify(Object.fromEntries(keys.map(({ name, values }) => [name, values[row]])));
function parsed(text) {
  try {
    return Object(JSON.parse(text));
  } catch {
    return {};
  }
}

export function configurationTable(answer, rows, outline, isFull = false) {
  const [picked, opened, hidden] = ["pick", "open", "hidden"].map(
    (name) => (isFull && list(name)) || [],
  );
  const keys = answer.keys.filter(({ name }) => !hidden.includes(name)),
    metrics = Object.keys(answer.cells);
  const [sortedBy, order] = sorting(outline);
  const heading = (name, label, props) => {
    if (!isFull) return h("th", props, label);
    const onclick = () => set({ sort: (name === sortedBy && order > 0 ? "-" : "+") + name });
    return h(
      "th",
      { ...props, "aria-sort": name === sortedBy && (order > 0 ? "ascending" : "descending") },
      h("button", { onclick }, label),
    );
  };
  const main = answer.cells[metrics[0]] ?? [];
  const scale = scaleOf(rows.map((row) => main[row]));
  const hasNotes = rows.some((row) => main[row].note);
  const line = (row) => {
    const id = identity(answer, row),
      isOpen = opened.includes(id);
    const name = answer.keys.map(({ label, texts }) => `${label}=${texts[row]}`).join(", ");
    function pick() {
      set({
        pick: picked.includes(id)
          ? picked.filter((each) => each !== id)
          : [...picked.slice(0, 1), id],
      });
      document
        .querySelector('[data-slot="comparison"]')
        ?.scrollIntoView({ behavior: "smooth", block: "center" });
    }
    const open = () =>
      set({ open: isOpen ? opened.filter((each) => each !== id) : [...opened, id] });
    return [
      h(
        "tr",
        { key: id, class: picked.includes(id) && "picked" },
        isFull &&
          h(
            "td.tight",
            h("input", {
              type: "checkbox",
              checked: picked.includes(id),
              onchange: pick,
              "aria-label": `Compare ${name}`,
            }),
            h(
              "button.open",
              { onclick: open, "aria-expanded": String(isOpen), "aria-label": `Seeds of ${name}` },
              "›",
            ),
          ),
        keys.map(({ texts }) => h("td", texts[row])),
        h("td.number", main[row].n),
        metrics.map((metric, place) => {
          const {
            texts: [mean, low, high],
            ci_low,
            n,
            note,
          } = answer.cells[metric][row];
          const differs = n !== main[row].n && h("span.note", ` n = ${n}, ${note}`);
          return [
            h("td.number.mean", mean),
            h("td.muted", ci_low != null && `${low} to ${high}`, differs),
            !place && h("td.picture", interval(main[row], scale, answer.colours[row])),
          ];
        }),
        hasNotes && h("td.note", main[row].note),
      ),
      isOpen
        ? h(
            "tr.seeds",
            { key: `seeds ${id}` },
            h("td", { colspan: keys.length + 2 * metrics.length + 4 }, seeds(id, metrics)),
          )
        : [],
    ];
  };
  return h(
    ".scroll.tall",
    { tabindex: 0 },
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          isFull && h("th", { "aria-label": "Compare, and show seeds" }),
          keys.map(({ name, label }) => heading(name, label, {})),
          h("th.number", "n"),
          metrics.map((metric, place) => [
            heading(metric, outline.metrics.find(({ name }) => name === metric)?.label ?? metric, {
              class: "number",
            }),
            h("th", { colspan: place ? 1 : 2 }, "95% interval"),
          ]),
          hasNotes && h("th", "Note"),
        ),
      ),
      h("tbody", rows.map(line)),
    ),
  );
}

function scaleOf(cells) {
  const ends = cells
    .flatMap((cell) => [cell.ci_low, cell.mean, cell.ci_high])
    .filter((end) => end != null);
  const low = Math.min(...ends),
    span = Math.max(...ends) - low;
  return (value) => `${span ? 4 + (92 * (value - low)) / span : 50}%`;
}

const interval = ({ mean, ci_low, ci_high }, at, colour) =>
  mean != null &&
  h(
    "svg",
    { style: `color:${themed(colour)}`, "aria-hidden": "true" },
    ci_low != null && h("line", { x1: at(ci_low), x2: at(ci_high), y1: 7, y2: 7 }),
    h("circle", { cx: at(mean), cy: 7, r: 3.5 }),
  );

function seeds(id, metric) {
  const conditions = Object.entries(parsed(id)).map(([name, value]) => condition(name, [value]));
  const { answer } = result(`seeds ${id}`, "runs", {
    metric,
    ...chosen(),
    where: [...(chosen().where ?? []), ...conditions],
  });
  if (!answer || answer.refusal) return h("p.waiting", answer?.refusal ?? "Loading…");
  return [table(answer), commandLine(answer.line)];
}

// The first row that was ticked is the baseline.
function comparison(outline) {
  const [base, other] = (list("pick") ?? []).map(parsed);
  if (!other) return null;
  const names = Object.keys(base).filter((name) => name in other);
  const by = names.filter((name) => base[name] !== other[name]);
  const conditions = names.map((name) => condition(name, [base[name], other[name]]));
  const given = { ...chosen(), where: [...(chosen().where ?? []), ...conditions] };
  const test = result("comparison", "compare", {
    metric: outline.metric,
    by,
    baseline: by.map((name) => (by.length > 1 ? written(name, base[name]) : base[name])).join(),
    ...given,
  });
  const name = (values) => h("b", by.map((key) => `${key}=${values[key]}`).join(", "));
  const controls = [
    h("span", name(other), " against ", name(base)),
    h("button.pill", { onclick: () => set({ pick: list("pick").reverse() }) }, "Swap"),
    h("button.pill", { onclick: () => set({ pick: null }) }, "Clear"),
  ];
  const body = (answer) => [
    table(
      answer,
      (row) => answer.rows.length > 1 && by.every((key) => answer.keys[key]?.[row] === other[key]),
    ),
    answer.rows.length > 1 &&
      h(
        "p.caption",
        "The two differ in several parameters. The other rows change only some of those.",
      ),
    outline.configurations > 2 &&
      !outline.decides &&
      h(
        "p.caption",
        "This tests a pair that you had in mind beforehand. For one that stood out in the table, trust Parameters, which corrects for all its comparisons.",
      ),
  ];
  return [
    card("Comparison", test, { body, controls, isTest: awaitsFixedSeeds(), wide: true }),
    card("Seed by seed", result("pair", "plot seeds", { metric: outline.metric, ...given }), {
      wide: true,
    }),
  ];
}
