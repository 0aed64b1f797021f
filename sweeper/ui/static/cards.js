// The parts that the views share: cards with a command's result, tables, and controls.

import { chart } from "./charts.js";
import { count, h } from "./dom.js";
import { address, ask, list, page, query } from "./state.js";

const unfinished = () => page.pulse.sweeps.filter((sweep) => sweep.state !== "finished");
// Only a sweep with `decide` has `may_add`, and only its verdicts allow for looking early.
export const awaitsFixedSeeds = () => unfinished().some((sweep) => !("may_add" in sweep));

// Ask for a command's result. `view` names another shape of it.
export function result(slot, command, given, view = "result") {
  const search = query(command, given);
  const isLive = command === "plot curves" || view === "outline" || view === "logged";
  const answer = ask(slot, `api/${view}?${search}`, isLive ? page.pulse.live : page.pulse.version);
  return { slot, command, search, answer };
}

// A card for a result. By default its body is the table or the figure.
export function card(title, { slot, command, search, answer }, options = {}) {
  const { body, controls, onZoom, isTest, isWhole, wide } = options;
  const isPlot = command.startsWith("plot ");
  const formats = isPlot ? ["pdf", "svg", "png"] : command === "report" ? [] : ["csv", "tex", "md"];
  const isShown = answer && !answer.refusal;
  const link = (format) =>
    h(
      "a",
      {
        href: `api/download?${search}&format=${format}`,
        download: "",
        "aria-label": `Download ${title} as ${format}`,
      },
      format.toUpperCase(),
    );
  return h(
    "section.card",
    {
      key: slot,
      "data-slot": slot,
      class: wide && "wide",
      "aria-busy": String(!answer || answer.isOutdated),
    },
    h(
      "header",
      h("h2", title),
      isTest && unfinished().length > 0 && h("span.tag.warning", "provisional"),
      isWhole && list("where")?.length > 0 && h("span.tag", "not filtered"),
      h(".downloads", isShown && formats.map(link)),
    ),
    h(".controls", controls),
    h(
      ".body",
      !answer
        ? h("p.waiting", "Loading…")
        : answer.refusal
          ? h("p.refusal", sentence(answer.refusal))
          : body
            ? body(answer)
            : isPlot
              ? chart(answer, onZoom)
              : table(answer),
    ),
    answer?.warnings?.length > 0 &&
      h(
        "ul.warnings",
        answer.warnings.slice(0, 3).map((text) => h("li", sentence(text))),
        answer.warnings.length > 3 &&
          h("li", `And ${count(answer.warnings.length - 3)} more, which the command prints.`),
      ),
    answer?.caption && h("p.caption", answer.caption),
    answer?.line && commandLine(answer.line),
  );
}

export const plainCard = (title, body, wide) =>
  h(
    "section.card",
    { key: title, "data-slot": title.toLowerCase(), class: wide && "wide" },
    h("header", h("h2", title)),
    h(".body", body),
  );

export const notice = (title, text) =>
  h("section.card.wide.notice", { key: "notice" }, h("h2", title), h("p", text));

export const noResults = () =>
  page.pulse.sweeps.some((sweep) => sweep.state === "running")
    ? notice(
        "No results yet",
        "They appear here as runs finish. Curves shows the runs in progress.",
      )
    : notice("No results", "No run has finished with a metric.");

// A message may start with a name, whose case matters.
const sentence = (text) =>
  text
    .replace(
      /^(the|effects|there|no|nothing|this|these|every|only|a|an|is|all)\b/,
      (word) => word[0].toUpperCase() + word.slice(1),
    )
    .replace(/\.?$/, ".");

export function commandLine(line) {
  async function copy({ target }) {
    await navigator.clipboard.writeText(line);
    target.classList.add("done");
    setTimeout(() => target.classList.remove("done"), 1200);
  }
  return h(
    ".command",
    h("code", line),
    h("button.copy", { onclick: copy, "aria-label": "Copy the command" }, "Copy"),
  );
}

export const runLink = (id, source) =>
  h("a.run", { href: address({ view: "run", run: id, source }) }, id);
export const statusTag = (status) => h("span.tag", { "data-status": status }, status);

export function table({ header, numeric, rows, more, conclusion }, isMarked = () => false) {
  const cell = (text, place, row) =>
    header[place] === "run_id"
      ? runLink(text, row[header.indexOf("source")])
      : header[place] === "status" || header[place].toLowerCase() === "verdict"
        ? statusTag(text)
        : text;
  return [
    conclusion?.length > 0 &&
      h(
        "ul.sentences",
        conclusion.map((text) => h("li", text)),
      ),
    h(
      ".scroll",
      { tabindex: 0 },
      h(
        "table",
        h(
          "thead",
          h(
            "tr",
            header.map((text, place) => h("th", { class: numeric[place] && "number" }, text)),
          ),
        ),
        h(
          "tbody",
          rows.map((row, number) =>
            h(
              "tr",
              { class: isMarked(number) && "picked" },
              row.map((text, place) =>
                h("td", { class: numeric[place] && "number" }, cell(text, place, row)),
              ),
            ),
          ),
        ),
      ),
    ),
    more > 0 && h("p.caption", `And ${count(more)} more rows: filter them, or download them all.`),
  ];
}

// `options` are texts, or pairs of a value and its text.
export function select(label, value, options, onChange) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  return h(
    "label.field",
    h("span", label),
    h(
      "select",
      { value, "aria-label": label, onchange: (event) => onChange(event.target.value) },
      pairs.map(([value, text]) => h("option", { value }, text)),
    ),
  );
}

export const pill = (text, isOn, onclick) =>
  h("button.pill", { "aria-pressed": String(isOn), onclick }, text);
export const group = (label, ...children) =>
  h(".field", { role: "group", "aria-label": label }, h("span", label), children);

// Choose several of some names: as buttons if they are few, and else in a menu.
export function several(label, names, current, onToggle) {
  if (!names.length) return null;
  if (names.length <= 6)
    return group(
      label,
      names.map((name) => pill(name, current.includes(name), () => onToggle(name))),
    );
  const box = (name) =>
    h(
      "label",
      h("input", {
        type: "checkbox",
        checked: current.includes(name),
        onchange: () => onToggle(name),
      }),
      name,
    );
  return group(
    label,
    h(
      "details.menu",
      h(
        "summary",
        current.length > 2 ? `${current.length} of ${names.length}` : current.join(", ") || "none",
      ),
      h(".options", names.map(box)),
    ),
  );
}
