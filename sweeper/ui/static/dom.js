// Views describe the page anew at each change, and `patch` alters only what differs. Scroll, focus
// and selected text thus survive an update. Text only ever becomes text nodes, never markup.

const SVG = new Set(["svg", "g", "path", "line", "rect", "text", "circle"]);

// Describe an element, as h("td.number", {title}, ...children). An element with a `draw` function
// fills itself.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isProps = children[0]?.constructor === Object && !children[0].tag;
  const props = isProps ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", props, children };
}

export function patch(parent, children) {
  const wanted = children.flat(Infinity);
  const keyed = new Map([...parent.childNodes].map((node) => [node.props?.key, node]));
  wanted.forEach((child, place) => {
    const here = parent.childNodes[place];
    const key = child?.props?.key;
    let node = key ? keyed.get(key) : here?.props?.key ? null : here;
    if (!child?.tag) {
      const text = child || child === 0 ? String(child) : "";
      if (node?.nodeType !== Node.TEXT_NODE) node = document.createTextNode(text);
      else if (node.data !== text) node.data = text;
    } else if (node?.localName !== child.tag) {
      node = SVG.has(child.tag)
        ? document.createElementNS("http://www.w3.org/2000/svg", child.tag)
        : document.createElement(child.tag);
    }
    if (node !== here) {
      const isKept = wanted.some((each) => here?.props?.key && each?.props?.key === here.props.key);
      if (here && !isKept) remove(here);
      if (node !== parent.childNodes[place]) parent.insertBefore(node, parent.childNodes[place]);
    }
    if (child?.tag) update(node, child);
  });
  while (parent.childNodes.length > wanted.length) remove(parent.lastChild);
}

function update(node, { props, children }) {
  const old = node.props ?? {};
  node.props = props;
  if (!props.draw) patch(node, children);
  for (const name of Object.keys({ ...old, ...props })) {
    const value = props[name];
    if (name.startsWith("on")) node[name] = value;
    else if (name === "checked") node.checked = value;
    else if (name === "value" && (value !== old.value || node.localName === "select"))
      node.value = value ?? "";
    else if (name === "key" || name === "draw" || name === "value" || value === old[name]) continue;
    else if (value == null || value === false) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (props.draw) queueMicrotask(() => props.draw(node));
}

function remove(node) {
  const plots = node.querySelectorAll ? [node, ...node.querySelectorAll(".plot")] : [];
  for (const plot of plots) plot.dispose?.();
  node.remove();
}

export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
