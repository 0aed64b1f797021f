// Draw the marks of a command's figure with Plotly.

import { h } from "./dom.js";
import { set } from "./state.js";

const DASHES = { "--": "dash", ":": "dot", "-.": "dashdot" };
// The figures are made for white paper. These of their colours follow the theme.
const THEMED = {
  "#0072b2": "blue",
  "#222222": "ink",
  "#333333": "ink",
  "#555555": "muted",
  "#dddddd": "line",
  "#ffffff": "card",
};
const variable = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const themed = (hex) =>
  THEMED[hex.toLowerCase()] ? `var(--${THEMED[hex.toLowerCase()]})` : hex;
const colour = (hex) => (THEMED[hex] ? variable(THEMED[hex]) : hex);
// Plotly reads some HTML in its texts, and %{…} in its templates.
const plain = (text) => text.replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt()};`);

let plotly;
function library() {
  return (plotly ??= new Promise((resolve) => {
    const script = Object.assign(document.createElement("script"), { src: "plotly.js" });
    script.onload = () => resolve(window.Plotly);
    document.head.append(script);
  }));
}

// With `onZoom`, the caller keeps the ranges, and the answer has them. Otherwise Plotly does.
export function chart(answer, onZoom) {
  const legend = answer.legend.map(({ color, dash, name }) =>
    h(
      "li",
      h("span.swatch", { style: `border-color:${themed(color)}`, class: DASHES[dash] }),
      name,
    ),
  );
  const isEmpty = !answer.panels.some((panel) =>
    panel.marks.some((mark) => mark.x?.length && mark.y?.length),
  );
  if (isEmpty) return [h("ul.legend", legend), h("p.refusal", "No run has values to draw here.")];
  const plots = answer.panels.map((panel, place) =>
    h(
      ".facet",
      { key: `facet ${place}` },
      panel.title && h("h3", panel.title),
      h(".plot", {
        role: "img",
        "aria-label": answer.caption,
        style: `height:${height(panel, answer.panels.length)}px`,
        draw: (node) => draw(node, panel, answer.legend, onZoom),
      }),
    ),
  );
  return [h("ul.legend", legend), h(".facets", { class: plots.length > 1 && "several" }, plots)];
}

const hasRows = (panel) => panel.y.ticks && panel.y.range?.[0] > panel.y.range?.[1];
const height = (panel, panels) =>
  hasRows(panel)
    ? 64 +
      Math.max(26 * panel.y.ticks.length, panels > 1 ? 0 : Math.min(56 * panel.y.ticks.length, 220))
    : panels > 1
      ? 230
      : 320;

async function draw(node, panel, legend, onZoom) {
  const theme = document.documentElement.dataset.theme;
  node.onZoom = onZoom;
  if (node.panel === panel && node.theme === theme) return;
  Object.assign(node, { panel, theme });
  const Plotly = await library();
  if (!node.isConnected || node.panel !== panel) return;
  if (node._dragging) return void (node.panel = null); // The next update draws it.
  const traces = panel.marks
    .filter((mark) => mark.x && mark.y)
    .map((mark) => trace(mark, panel, legend));
  const config = {
    displayModeBar: false,
    showTips: false,
    typesetMath: false,
    doubleClick: "autosize",
  };
  await Plotly.react(node, traces, layout(panel, onZoom), config);
  if (node.dispose) return;
  const sizes = new ResizeObserver(
    () => node.clientWidth !== node._fullLayout.width && Plotly.Plots.resize(node),
  );
  sizes.observe(node);
  node.dispose = () => (sizes.disconnect(), Plotly.purge(node));
  node.on(
    "plotly_click",
    ({ points }) => points[0].data.meta && set({ view: "run", run: points[0].data.meta }),
  );
  node.on("plotly_relayout", (change) => {
    for (const name of ["x", "y"]) {
      const ends = [0, 1].map((end) => change[`${name}axis.range[${end}]`]);
      const limits = ends.map((end) =>
        Number((node.panel?.[name].log ? 10 ** end : end)?.toPrecision(6)),
      );
      if (change[`${name}axis.autorange`]) node.onZoom?.(name, null);
      else if (limits[0] < limits[1]) node.onZoom?.(name, limits.join());
    }
  });
}

function trace(mark, panel, legend) {
  const color = colour(mark.color);
  const base = { type: "scatter", x: mark.x, y: mark.y, opacity: mark.alpha, hoverinfo: "skip" };
  if (mark.kind === "area") return { ...base, mode: "none", fill: "toself", fillcolor: color };
  // Plotly leaves room around markers only, so a bar's ends get ones that cannot be seen.
  const unseen = { color: "#0000", size: 7 };
  if (mark.kind === "bars")
    return { ...base, mode: "lines+markers", line: { color, width: 1.5 }, marker: unseen };
  const alike = legend.filter((entry) => entry.color === mark.color);
  const entry = alike.length === 1 ? alike[0] : alike.find((each) => each.dash === mark.dash);
  const name = plain([entry?.name, mark.run].filter(Boolean).join(" · "));
  const value = hasRows(panel)
    ? "%{x:.5~g}"
    : `<b>%{y:.5~g}</b>${panel.x.ticks && panel.x.range ? "" : " at %{x:,.6~r}"}`;
  Object.assign(base, {
    hoverinfo: null,
    hovertemplate: `${name}${name && "<br>"}${value}<extra></extra>`,
  });
  if (mark.kind === "dots") return { ...base, mode: "markers", marker: { color, size: 5 } };
  const parts = [
    mark.dash !== "None" && "lines",
    (mark.fill || hasRows(panel)) && "markers",
  ].filter(Boolean);
  return {
    ...base,
    meta: mark.run,
    mode: parts.join("+") || "none",
    line: {
      color,
      width: Math.max(1, 1.5 * mark.width),
      dash: DASHES[mark.dash],
      shape: mark.stairs ? "hv" : "linear",
    },
    marker: mark.fill ? { color: colour(mark.fill), size: 7, line: { color, width: 1.5 } } : unseen,
  };
}

function layout(panel, onZoom) {
  const font = { family: variable("sans"), size: 12, color: variable("muted") };
  const shapes = panel.marks
    .filter((mark) => !(mark.x && mark.y))
    .map((mark) => {
      const [x0, x1] = mark.x ?? [0, 1],
        [y0, y1] = mark.y ?? [0, 1];
      const place = { x0, x1, y0, y1, xref: mark.x ? "x" : "paper", yref: mark.y ? "y" : "paper" };
      const color = colour(mark.color);
      return mark.kind === "span"
        ? {
            ...place,
            type: "rect",
            layer: "below",
            fillcolor: color,
            opacity: mark.alpha,
            line: { width: 0 },
          }
        : { ...place, type: "line", line: { color, width: 1, dash: DASHES[mark.dash] } };
    });
  const notes = hasRows(panel) ? panel.notes : [];
  return {
    font,
    shapes,
    annotations: notes
      .map((text, y) => ({
        text: plain(text),
        y,
        x: 1,
        xshift: 6,
        xref: "paper",
        xanchor: "left",
        showarrow: false,
      }))
      .filter((note) => note.text),
    xaxis: axis(panel.x),
    yaxis: {
      ...axis(panel.y),
      ...(hasRows(panel) && {
        showgrid: false,
        fixedrange: true,
        tickfont: { color: variable("ink") },
      }),
    },
    margin: { l: 10, t: 6, b: 10, r: 16 + 7 * Math.max(0, ...notes.map((text) => text.length)) },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    showlegend: false,
    hovermode: "closest",
    hoverlabel: {
      bgcolor: variable("card"),
      bordercolor: variable("line"),
      font: { ...font, color: variable("ink") },
    },
    uirevision: JSON.stringify(
      [panel.x, panel.y].map((each) => [each.title, each.log, onZoom && each.range]),
    ),
  };
}

function axis({ title, log, ticks, texts, range, whole }) {
  return {
    title: { text: plain(title), standoff: 8, font: { size: 12 } },
    type: log ? "log" : "linear",
    ...(range ? { range: log ? range.map(Math.log10) : [...range] } : { autorange: true }),
    ...(ticks && { tickvals: ticks, ticktext: texts.map(plain), ticklabeloverflow: "allow" }),
    ...(whole && { nticks: 7 }),
    automargin: true,
    ticklabelstandoff: 4,
    zeroline: false,
    gridcolor: variable("grid"),
    exponentformat: "e",
    minexponent: 6,
    minorloglabels: "complete",
    separatethousands: true,
  };
}
