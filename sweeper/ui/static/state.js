// The state, which lives in the address, and the answers of the server.

export const page = { render() {}, pulse: null, keys: [], isOffline: false };
export const state = () => new URLSearchParams(location.hash.slice(1));

export function address(changes) {
  const next = state();
  for (const [name, value] of Object.entries(changes)) {
    next.delete(name);
    for (const each of [value ?? []].flat()) next.append(name, each);
  }
  return `#${next}`;
}

export function set(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address(changes));
  page.render();
}

// A list in the state, or null if it is unset. An empty list is stored as one empty value.
export const list = (name) => (state().has(name) ? state().getAll(name).filter(Boolean) : null);
export function toggle(name, current, value) {
  const next = current.includes(value) ? current.filter((v) => v !== value) : [...current, value];
  set({ [name]: next.length ? next : [""] });
}

// The arguments that the filter bar gives every command.
export function chosen() {
  const [minimize, maximize, where] = ["minimize", "maximize", "where"].map(list);
  return { where, stage: state().get("stage"), minimize, maximize };
}

// Return a value as `--where` takes it: in quotes, if any value of its parameter has a comma.
export const written = (name, value) =>
  page.keys.find((key) => key.name === name)?.quoted ? JSON.stringify(value) : value;
export const condition = (name, values) =>
  `${name}=${[...new Set(values)].map((value) => written(name, value))}`;

export function query(command, given) {
  const used = Object.entries(given).filter(([, v]) => v != null && v !== "" && v.length !== 0);
  return new URLSearchParams({ command, arguments: JSON.stringify(Object.fromEntries(used)) });
}

// Each slot of the page keeps its last answer while the next is on its way.
const slots = new Map();

// Return a slot's answer, or null before its first. It is asked for again when `version` changes.
export function ask(name, url, version = page.pulse.version) {
  if (!slots.has(name)) slots.set(name, { answer: null });
  const slot = slots.get(name);
  slot.isUsed = true;
  if (slot.url !== url || (slot.version !== version && !slot.request)) load(slot, url, version);
  return slot.answer && Object.assign(slot.answer, { isOutdated: slot.answered !== url });
}

async function load(slot, url, version) {
  slot.request?.abort();
  const request = new AbortController();
  Object.assign(slot, { url, version, request });
  try {
    const text = await (await fetch(url, { signal: request.signal })).text();
    if (text !== slot.text) Object.assign(slot, { answer: JSON.parse(text), text });
    Object.assign(slot, { answered: url, request: null });
    page.render();
  } catch {
    if (slot.request === request) slot.request = null;
    slot.failed = !request.signal.aborted;
  }
}

// Call `describe`, and forget the slots that it no longer asks for.
export function tracking(describe) {
  for (const slot of slots.values()) slot.isUsed = false;
  const described = describe();
  for (const [name, slot] of slots) {
    if (slot.isUsed) continue;
    slot.request?.abort();
    slots.delete(name);
  }
  return described;
}

export const isBusy = () => [...slots.values()].some((slot) => slot.request);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Ask for news every two seconds. If the updates are slow, rest for three times as long as they took.
export async function follow() {
  for (;;) {
    const began = performance.now();
    if (!document.hidden || !page.pulse) {
      try {
        page.pulse = { ...(await (await fetch("api/pulse")).json()), at: began };
        page.isOffline = false;
        for (const slot of slots.values())
          if (slot.failed) Object.assign(slot, { url: null, failed: false });
      } catch {
        page.isOffline = true;
      }
      page.render();
    }
    await pause(100);
    while (isBusy()) await pause(100);
    await pause(Math.min(Math.max(2000, 3 * (performance.now() - began - 1000)), 30000));
  }
}
