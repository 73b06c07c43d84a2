// What both screens share. Text from a study only ever enters the page as a text node.

export const $ = id => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const colour = name => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const address = subject => `#${new URLSearchParams({subject})}`;
export const rounded = (value, digits = 0) => value == null ? "–" : value.toFixed(digits).replace("-", "−");

let fading;
export function tell(text) {
  Object.assign($("message"), {textContent: text, hidden: !text, onclick: () => tell("")});
  clearTimeout(fading);
  fading = setTimeout(() => $("message").hidden = true, 12000);
}

// The server's answer, or an error with its reason.
export async function ask(path, query, body, signal) {
  const post = body && {method: "POST", headers: {"Content-Type": "application/json"}, body: JSON.stringify(body), keepalive: body.do === "write"};
  const response = await fetch(query ? `${path}?${new URLSearchParams(query)}` : path, {...post, signal}).catch(() => {
    throw new Error("The server does not answer. Start clinical-bundles review again: every earlier step is saved.");
  });
  if (response.ok) return response;
  const {error} = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error ?? "The server has failed. Its terminal says why."), {status: response.status});
}

// A canvas's context, cleared, in the screen's resolution and with CSS pixels as its unit.
export function surface(canvas) {
  const [width, height, ratio] = [canvas.clientWidth, canvas.clientHeight, devicePixelRatio];
  canvas.width = Math.round(width * ratio);
  canvas.height = Math.round(height * ratio);
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.font = "12px system-ui, sans-serif";
  return [context, width, height];
}
