// The list of runs, or all about one of them.

import {
  card,
  commandLine,
  noResults,
  notice,
  plainCard,
  result,
  runLink,
  statusTag,
} from "./cards.js";
import { figures, loggedIn } from "./curves.js";
import { count, h } from "./dom.js";
import { ask, chosen, page, state } from "./state.js";

const MOST_PICTURES = 12;

export function run(outline) {
  const id = state().get("run");
  if (!id) {
    if (!outline.finished) return noResults();
    const metric = outline.metric && [...new Set([outline.metric, ...outline.headline])];
    return card("Runs", result("runs", "runs", { metric, ...chosen() }), { wide: true });
  }
  const source = state().get("source");
  const found = ask(
    `run ${id}`,
    `api/run?${new URLSearchParams({ id, source: source ?? "" })}`,
    page.pulse.at,
  );
  if (!found || found.refusal) return found && notice("No such run", found.refusal);
  const file = (name) => `api/file?${new URLSearchParams({ sweep: found.sweep, name })}`;
  const pictures = [
    ...(found.pictures ?? []),
    ...(found.files ?? []).map(([name]) => name).filter((name) => /\.(png|jpe?g|gif)$/i.test(name)),
  ];
  const brief = (name) => name.replace(/^\w+\/\w+[./]/, "");
  const logged = loggedIn(found.stage);
  const where = [`run_id=${id}`, source && `source=${source}`].filter(Boolean);
  if (found.parameters.seed) where.push(`seed=${found.parameters.seed}`); // Or its siblings count as missing.
  return [
    h(
      "section.card.wide",
      { key: "heading", "data-slot": "run" },
      h(
        "header",
        h("h2.mono", id),
        statusTag(found.status),
        found.stage && h("span.tag", found.stage),
        found.parents?.length > 0 &&
          h(
            "span.muted",
            "from ",
            found.parents.map((parent) => [runLink(parent.split(/[:/]/).at(-1)), " "]),
          ),
      ),
      h(
        ".columns",
        facts("Parameters", found.parameters),
        facts("Metrics", found.metrics),
        facts("Record", found.facts),
      ),
      found.command && commandLine(found.command),
    ),
    found.error &&
      plainCard(
        found.status === "diverged" ? "Divergence" : "Traceback",
        h("pre.bad", { tabindex: 0 }, found.error),
        true,
      ),
    found.changes?.length > 0 && plainCard("Changed since it ran", found.changes.map(change), true),
    found.has_steps &&
      logged?.metrics?.length > 0 &&
      figures(logged, 4, { each_run: true, where, stage: found.stage }),
    pictures.length > 0 &&
      plainCard(
        "Pictures",
        h(
          ".pictures",
          pictures
            .slice(0, MOST_PICTURES)
            .map((name) =>
              h(
                "figure",
                h("img", { src: file(name), alt: brief(name) }),
                h("figcaption", brief(name)),
              ),
            ),
        ),
        true,
      ),
    found.log &&
      plainCard(
        "Log",
        [
          h("pre.log", { tabindex: 0, draw: (node) => showLog(node, found.log) }),
          found.log_is_cut &&
            h(
              "p.caption",
              "This is its end. ",
              h(
                "a",
                { href: file(`logs/${id}.log`), download: `${id}.log` },
                "Download the whole log",
              ),
            ),
        ],
        true,
      ),
    found.files?.length > 0 &&
      plainCard(
        "Files",
        h(
          ".scroll",
          { tabindex: 0 },
          h(
            "table",
            h(
              "tbody",
              found.files.map(([name, size]) =>
                h(
                  "tr",
                  h("td", h("a", { href: file(name), target: "_blank" }, brief(name))),
                  h("td.number.muted", `${count(size)} bytes`),
                  h(
                    "td.number",
                    h("a", { href: file(name), download: name.split("/").at(-1) }, "Download"),
                  ),
                ),
              ),
            ),
          ),
        ),
        true,
      ),
  ];
}

const facts = (title, values = {}) =>
  Object.keys(values).length > 0 &&
  h(
    "",
    h("h3", title),
    h(
      "dl",
      Object.entries(values).map(([name, text]) => [h("dt", name), h("dd", text)]),
    ),
  );

const KINDS = { "+": "added", "-": "removed", "@": "muted" };
const change = ({ name, diff }) => [
  h("h3.mono", name),
  diff
    ? h(
        "pre",
        { tabindex: 0 },
        diff.map((line) => h("", { class: KINDS[line[0]] }, line)),
      )
    : h("p.caption", "There are not two versions of it to show."),
];

// Show a log as a terminal would. It follows its end, unless the reader has scrolled up or selected.
function showLog(node, log) {
  const selection = getSelection();
  if (node.log === log || (!selection.isCollapsed && node.contains(selection.anchorNode))) return;
  const isAtEnd = node.scrollHeight - node.scrollTop - node.clientHeight < 8;
  node.log = log;
  node.textContent = log
    .replace(/\x1b\[[\d;?]*[a-zA-Z]/g, "")
    .split(/\r*\n/)
    .map((line) => line.split("\r").findLast(Boolean) ?? "")
    .join("\n");
  if (isAtEnd) node.scrollTop = node.scrollHeight;
}
