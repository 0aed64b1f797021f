// How the sweeps stand, what they have found so far, and what has gone wrong.

import { card, noResults, plainCard, result, runLink, statusTag } from "./cards.js";
import { bestFirst, configurationTable } from "./configurations.js";
import { count, h, plural } from "./dom.js";
import { address, chosen, page } from "./state.js";

const STATUSES = [
  "completed",
  "pruned",
  "diverged",
  "failed",
  "blocked",
  "running",
  "paused",
  "pending",
];
const BEST_SHOWN = 5;

export function overview(outline) {
  const { sweeps } = page.pulse;
  const cards = sweeps.map(progress);
  if (!outline.finished) return [cards, noResults(), sweeps.map(workers)];
  const given = { metric: outline.metric, ...chosen() };
  const findings = result(
    "findings",
    "report",
    { ...given, metric: outline.metric !== outline.usual ? outline.metric : null },
    "findings",
  );
  const sentences = ({ sentences }) =>
    sentences.length
      ? h(
          "ul.sentences",
          sentences.map((text) => h("li", text)),
        )
      : h("p.waiting", "Nothing yet.");
  cards.push(
    card("Findings", findings, { body: sentences, isTest: !findings.answer?.decided, wide: true }),
  );
  if (outline.decides) {
    const table = result("verdict", "verdict", chosen());
    if (table.answer) table.answer.conclusion = []; // The findings have said it.
    cards.push(
      card("Verdicts", table, { wide: true }),
      sweeps.length === 1 &&
        card("Intervals, look by look", result("looks", "plot verdicts", {}), { isWhole: true }),
    );
  } else if (outline.metric && outline.keys.length) {
    cards.push(
      best(outline, given),
      card("Effects", result("effects", "plot effects", given), { isTest: true }),
    );
  }
  if (outline.searches)
    cards.push(
      card("Search", result("search", "plot search", {}), { isWhole: true, wide: true }),
      card("Winners", result("winners", "best", {}), { isWhole: true }),
    );
  return [cards, sweeps.map(workers), failures(!outline.metric)];
}

// Means are ranked only where they compare: not across datasets, folds or versions of the code.
function best(outline, given) {
  const { sign } = outline.metrics.find(({ name }) => name === outline.metric) ?? {};
  if (!sign || outline.strata.length || outline.keys.some((key) => key.fold)) return null;
  const body = (answer) => {
    const rows = bestFirst(answer, outline.metric, sign);
    return [
      configurationTable(answer, rows.slice(0, BEST_SHOWN), outline),
      answer.cells[outline.metric]?.some((cell) => cell.lost) &&
        h("p.caption", "A configuration that lost a seed comes after those that did not."),
      rows.length > BEST_SHOWN &&
        h(
          "p.caption",
          h(
            "a",
            { href: address({ view: "configurations" }) },
            `All ${count(rows.length)} configurations`,
          ),
        ),
    ];
  };
  return card("Best means", result("best", "summary", given, "configurations"), { body });
}

function clock(seconds) {
  const [size, unit] = [
    [3600, "h"],
    [60, "min"],
    [1, "s"],
  ].find(([size]) => seconds >= 1.5 * size) ?? [1, "s"];
  return `${size === 3600 ? (seconds / size).toFixed(1) : Math.round(seconds / size)} ${unit}`;
}

const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'"'"'`)}'`;

function progress(status) {
  const done = status.runs - status.running - status.pending;
  const sweep = { ...status, pending: status.pending - status.paused };
  const present = STATUSES.filter((status) => sweep[status]);
  const command = (verb, flag = "") => h("code", `sweeper ${verb} ${quoted(sweep.out)}${flag}`);
  return h(
    "section.card.wide.progress",
    { key: `progress ${sweep.out}`, "data-slot": "progress" },
    h(
      "header",
      h(
        "h2",
        page.pulse.sweeps.length > 1 && `${sweep.name}: `,
        `${count(done)} of ${plural(sweep.runs, "run")}`,
      ),
      page.pulse.sweeps.length > 1 && statusTag(sweep.state),
      h("span.muted", sweep.seconds_left != null && `about ${clock(sweep.seconds_left)} left`),
      h(
        "span.muted",
        sweep.may_add > 0 && `open comparisons may take up to ${count(sweep.may_add)} more`,
      ),
      h(
        "ul.counts",
        present.map((status) =>
          h(
            "li",
            h("span.dot", { "data-status": status }),
            h("b", count(sweep[status])),
            ` ${status}`,
          ),
        ),
      ),
    ),
    h(
      ".bar",
      present.map((status) => h("span", { "data-status": status, style: `flex:${sweep[status]}` })),
    ),
    sweep.stages &&
      h(
        "p.caption",
        Object.entries(sweep.stages)
          .map(([name, own]) => `${name}: ${count(own.finished)} of ${count(own.runs)}`)
          .join(" · "),
      ),
    sweep.state === "interrupted" &&
      h(
        "p",
        "The sweep was stopped or killed before its end. Its finished runs are safe. To go on: ",
        command("resume"),
      ),
    sweep.stale > 0 &&
      h(
        "p",
        `${plural(sweep.stale, "run")} ran before a change to ${Object.keys(sweep.changed).slice(0, 5).join(", ")}. To redo them: `,
        command("rerun", " --stale"),
      ),
    sweep.gpu_usage.map((text) => h("p.caption", text)),
    sweep.of_earlier_specs > 0 &&
      h(
        "p.caption",
        `The folder also holds ${plural(sweep.of_earlier_specs, "run")} of earlier specs.`,
      ),
  );
}

// A table with those of the columns that have anything to show.
function listing(rows, columns) {
  const shown = Object.entries(columns).filter(([, of]) => rows.some((row) => of(row)));
  return (
    rows.length > 0 &&
    h(
      ".scroll",
      { tabindex: 0 },
      h(
        "table",
        h(
          "thead",
          h(
            "tr",
            shown.map(([title]) => h("th", title)),
          ),
        ),
        h(
          "tbody",
          rows.map((row) =>
            h(
              "tr",
              shown.map(([, of]) => h("td", of(row))),
            ),
          ),
        ),
      ),
    )
  );
}

const meter = (share, text) => [
  h("span.bar.meter", h("span", { "data-status": "running", style: `width:${100 * share}%` })),
  text,
];

function workers(sweep) {
  const { steps, labels, metrics, standing, halted, cards } = sweep;
  const short = (value) => (typeof value === "number" ? Number(value.toPrecision(4)) : value);
  const running = listing(Object.keys(steps), {
    Run: runLink,
    Configuration: (id) => labels[id],
    At: (id) => standing[id]?.at ?? `step ${count(steps[id])}`,
    Latest: (id) =>
      Object.entries(metrics[id] ?? {})
        .slice(0, 3)
        .map(([name, value]) => `${name} ${short(value)}`)
        .join(" · "),
    Node: (id) => standing[id]?.host,
    GPU: (id) =>
      cards
        .filter((card) => card.run_ids.includes(id))
        .map((card) => card.name)
        .join(", "),
  });
  const gpus = listing(cards, {
    Node: (card) => card.host,
    GPU: (card) => card.name,
    Model: (card) => card.model,
    Memory: (card) =>
      card.total_gb > 0 &&
      meter(
        card.used_gb / card.total_gb,
        `${card.used_gb.toFixed(1)} of ${card.total_gb.toFixed(0)} GB`,
      ),
    Busy: (card) => card.use != null && meter(card.use, `${Math.round(100 * card.use)}%`),
    Runs: (card) => count(card.run_ids.length),
    Avoided: (card) => card.avoided,
  });
  const begun = listing(Object.entries(halted), {
    Run: ([id]) => runLink(id),
    At: ([, run]) => run.steps != null && `step ${count(run.steps)}`,
    "Goes on from": ([, run]) => (run.has_checkpoint ? "its checkpoint" : "the start"),
  });
  const of = page.pulse.sweeps.length > 1 ? ` of ${sweep.name}` : "";
  return Object.entries({ Workers: running, GPUs: gpus, "Runs that had begun": begun }).map(
    ([title, body]) => body && plainCard(title + of, body, true),
  );
}

function failures(isAllThereIs) {
  const { answer } = result("failures", "runs", { where: chosen().where }, "failures");
  if (!answer?.causes?.length) return null;
  const entry = (text) => {
    const [id, ...rest] = text.split(": ");
    return h("li", answer.named ? [runLink(id), " ", rest.join(": ")] : text);
  };
  return plainCard(
    "Failures",
    [
      answer.causes.map(({ title, status, count: total, runs, traceback }) =>
        h(
          "details.failure",
          { key: title, open: isAllThereIs && "" },
          h(
            "summary",
            h("span.tag", { "data-status": status }, plural(total, "run")),
            h("span", title),
          ),
          traceback && h("pre", { tabindex: 0 }, traceback),
          h(
            "ul",
            runs.map(entry),
            total > runs.length && h("li.muted", `and ${count(total - runs.length)} more`),
          ),
        ),
      ),
      answer.more > 0 && h("p.caption", `And ${plural(answer.more, "rarer cause")}.`),
    ],
    true,
  );
}
