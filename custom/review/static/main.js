// Keys, pointer and buttons, and which of the two screens is shown.

import {loadList, neighbour} from "./list.js";
import {$, address, tell} from "./page.js";
import {frameAt} from "./panel.js";
import {act, closeStudy, enlarge, frameOf, goTo, main, openStudy, paint, refresh, shown, takeSlice, useTool} from "./study.js";

let playing = null, typing = null;

async function route() {
  const subject = new URLSearchParams(location.hash.slice(1)).get("subject");
  play(false);
  document.activeElement.blur();
  sendConclusion();
  try {
    if (subject !== null) return await openStudy(subject);
  } catch (error) {
    tell(error.message);
    history.replaceState(null, "", "#");
  }
  await closeStudy();
  [$("study").hidden, $("list").hidden, document.title] = [true, false, "Review"];
  await loadList().catch(error => tell(error.message));
}

function play(on = !playing) {
  clearInterval(playing);
  const seconds = on && Math.min(Math.max(shown.cine.seconds ?? Infinity, 0.03), 1.2 / shown.cine.length);
  playing = on ? setInterval(() => shown.cine.has(shown.frame) && goTo({frame: shown.frame + 1}), 1000 * seconds) : null;
  $("play").textContent = on ? "Stop" : "Play";
}

function stepFrame(frame) {
  play(false);
  goTo({frame});
}

function stepSlice(step) {
  const {order, slice} = shown.cine;
  goTo({slice: order[order.indexOf(slice) + step]});
}

function goToPhase(phase) {
  if (phase in shown.study.phases) stepFrame(frameOf(shown.cine, shown.study.phases[phase], main()));
}

function setPhase(phase) {
  const {study, frame} = shown, again = study.chosen.includes(phase) && study.phases[phase] === frame;
  play(false);
  if (shown.cine === main()) act({do: "phase", phase, frame: again ? null : frame});
}

function zoom(factor) {
  shown.cine.zoom = Math.min(Math.max(shown.cine.zoom * factor, 0.25), 12);
  paint();
}

function move(step) {
  const subject = neighbour(shown.study.subject, step);
  location.hash = subject === undefined ? "" : address(subject);
}

function sendConclusion() {
  clearTimeout(typing);
  if (!$("conclusion").dataset.unsent || !shown.study) return;
  act({do: "write", conclusion: $("conclusion").value}).then(() => {
    if (shown.study?.conclusion === $("conclusion").value.trim()) delete $("conclusion").dataset.unsent;
  });
}

function sign(state) {
  sendConclusion();
  if (state !== "open" && !$("reader").value.trim()) $("reader").focus();
  act({do: "sign", state, reader: $("reader").value});
}

const KEYS = {
  ArrowLeft: () => stepFrame(shown.frame - 1), ArrowRight: () => stepFrame(shown.frame + 1),
  ArrowUp: () => stepSlice(-1), ArrowDown: () => stepSlice(1), " ": () => play(),
  d: () => goToPhase("ED"), s: () => goToPhase("ES"), "Shift d": () => setPhase("ED"), "Shift s": () => setPhase("ES"),
  l: () => { play(false); takeSlice("lv"); }, r: () => { play(false); takeSlice("rv"); },
  1: () => useTool("lv"), 2: () => useTool("myocardium"), 3: () => useTool("rv"), 4: () => useTool("la"), 5: () => useTool("ra"),
  x: () => useTool("eraser"), w: () => useTool("window"), Escape: () => { shown.stroke = null; useTool("move"); },
  o: () => { shown.outlined = !shown.outlined; paint(); }, f: () => { shown.cine.fit(); paint(); },
  "+": () => zoom(1.25), "=": () => zoom(1.25), "-": () => zoom(0.8), "Ctrl z": () => act({do: "undo"}),
  v: () => enlarge(shown.cines[(shown.cines.indexOf(shown.cine) + 1) % shown.cines.length]),
  n: () => move(1), p: () => move(-1), "?": () => $("keys").togglePopover(),
};

onkeydown = event => {
  if (!shown.study || event.altKey || event.target.matches("input, textarea, select")) return;
  const letter = /^[a-z]$/i.test(event.key), key = letter ? event.key.toLowerCase() : event.key;
  const command = KEYS[`${event.ctrlKey || event.metaKey ? "Ctrl " : ""}${letter && event.shiftKey ? "Shift " : ""}${key}`];
  if (!command || (shown.stroke && key !== "Escape")) return;
  if (key !== "Escape") event.preventDefault();
  command();
};

// Firefox would also click the button that has the focus.
onkeyup = event => { if (shown.study && event.key === " " && event.target.matches("button")) event.preventDefault(); };

const BUTTONS = {play: " ", undo: "Ctrl z", larger: "+", smaller: "-", fit: "f", next: "n", previous: "p",
  "go-ED": "d", "go-ES": "s", "set-ED": "Shift d", "set-ES": "Shift s"};
for (const [id, key] of Object.entries(BUTTONS)) $(id).onclick = KEYS[key];
for (const button of document.querySelectorAll("#tools [data-tool]")) button.onclick = () => useTool(button.dataset.tool);
for (const [id, state] of Object.entries({accept: "accepted", reject: "rejected", reopen: "open"})) $(id).onclick = () => sign(state);

for (const name of ["height", "weight", "sex"]) {
  $(name).onchange = () => {
    const text = $(name).value.trim(), number = Number(text.replace(",", "."));
    act({do: "body", [name]: !text ? null : Number.isFinite(number) ? number : text});
    if (document.activeElement === $(name)) $(name).blur();
  };
}
$("conclusion").oninput = () => {
  $("conclusion").dataset.unsent = true;
  clearTimeout(typing);
  typing = setTimeout(sendConclusion, 500);
};
$("conclusion").onblur = onpagehide = sendConclusion;
$("reader").value = localStorage.getItem("reader") ?? "";
$("reader").oninput = () => localStorage.setItem("reader", $("reader").value);

const picture = $("picture");
picture.oncontextmenu = event => event.preventDefault();
picture.onwheel = event => {
  event.preventDefault();
  if (event.ctrlKey) return zoom(Math.exp(-Math.sign(event.deltaY) * Math.min(Math.abs(event.deltaY), 20) / 100));
  picture.rolled = (picture.rolled ?? 0) + event.deltaY;  // a touchpad sends many small turns
  if (Math.abs(picture.rolled) < 50) return;
  stepSlice(Math.sign(picture.rolled));
  picture.rolled = 0;
};
picture.onpointerdown = down => {
  const {cine, frame} = shown, tool = [shown.tool, "move", "window"][down.button] ?? "move";
  const drawing = tool !== "move" && tool !== "window", place = event => cine.pixelAt(picture, event, true);
  if (!cine.has(frame)) return;
  if (drawing) play(false);
  shown.stroke = drawing ? [place(down)] : null;
  picture.setPointerCapture(down.pointerId);
  let last = down;
  picture.onpointermove = event => {
    const [across, along] = [event.clientX - last.clientX, event.clientY - last.clientY];
    if (drawing) shown.stroke?.push(place(event));
    else if (tool === "window") cine.setWindow(cine.level + 4 * along, cine.width + 6 * across);
    else {
      const {a, b} = cine.matrix(picture, true), scale = Math.hypot(a, b) / Math.hypot(cine.turn[0][0], cine.turn[1][0]);
      cine.pan = [cine.pan[0] + across / scale, cine.pan[1] + along / scale];
    }
    last = event;
    paint();
  };
  picture.onpointerup = picture.onpointercancel = event => {
    const points = shown.stroke;
    picture.onpointermove = picture.onpointerup = picture.onpointercancel = shown.stroke = null;
    const moved = points?.some(([x, y]) => Math.hypot(x - points[0][0], y - points[0][1]) > 2);
    if (moved && event.type === "pointerup") act({do: "stroke", stem: cine.stem, frame, slice: cine.slice, outline: tool, points});
    else paint();
  };
};
$("curve").onpointerdown = $("curve").onpointermove = event => event.buttons && stepFrame(frameAt(event, shown.cine.length));

onhashchange = route;
onresize = paint;
onfocus = refresh;
if (location.hash) loadList().catch(error => tell(error.message));
route();
