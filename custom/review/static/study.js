// The open study: what is shown of it, and the steps that go to the server one after another.

import {Cine} from "./cine.js";
import {$, ask, element, tell} from "./page.js";
import {drawCurves, showPanel} from "./panel.js";

export const shown = {study: null, cines: [], cine: null, frame: 0, tool: "move", outlined: true, stroke: null};
let steps = Promise.resolve(), painting = false, opening = 0;

export const main = () => shown.cines.find(cine => cine.stem === shown.study.main);

export async function openStudy(subject) {
  const turn = ++opening;
  await steps;
  const study = await (await ask("api/study", {subject})).json();
  if (turn === opening) show(study);
}

export function closeStudy() {
  opening++;
  Object.assign(shown, {study: null, cines: []});
  return steps;
}

// Show what another tab or a viewer has changed meanwhile.
export function refresh() {
  const subject = shown.study?.subject;
  if (!subject) return;
  steps = steps.then(async () => {
    const study = await (await ask("api/study", {subject})).json();
    if (shown.study?.subject === subject && study.version !== shown.study.version) show(study);
  }).catch(error => tell(error.message));
}

// A step names the version that the reader saw, or that their own earlier steps have made of it.
export function act(action) {
  const seen = shown.study;
  steps = steps.then(async () => {
    let from = seen;
    while (from.next) from = from.next;
    $("saved").textContent = "Saving…";
    try {
      const study = from.next = await (await ask("api/study", null, {...action, subject: from.subject, version: from.version})).json();
      if (shown.study !== from) return;
      shown.study = study;
      for (const facts of study.scans) shown.cines.find(cine => cine.stem === facts.stem)?.update(facts);
      tell("");
      awaitFiles(study);
    } catch (error) {
      tell(error.message);
      $("saved").textContent = "Last step not taken";
      if (error.status === 409) refresh();
    }
    if (shown.study) showPanel(shown.study, act);
    paint();
  });
  return steps;
}

let awaited = null;
async function awaitFiles({subject}) {
  Object.assign($("saved"), {textContent: "Saved", className: "quiet", title: ""});
  // A browser keeps six connections, so only one request waits: for all steps of the latest study.
  if (awaited?.subject === subject) return;
  awaited?.request.abort();
  const {request: {signal}} = awaited = {subject, request: new AbortController()};
  const {problem} = await ask("api/written", {subject}, null, signal).then(response => response.json(), error => ({problem: error.message}));
  if (signal.aborted) return;
  awaited = null;
  if (shown.study?.subject !== subject || $("saved").textContent !== "Saved") return;
  const text = problem ? `Saved, but the results are not written yet. ${problem}` : "Saved, results written";
  Object.assign($("saved"), {textContent: text, title: text, className: problem ? "error" : "quiet"});
}

function show(study) {
  const before = shown.study?.subject === study.subject ? shown.cine : null;
  shown.study = study;
  shown.cines = study.scans.map(facts => new Cine(study.subject, facts, arrived));
  const again = shown.cines.find(cine => cine.stem === before?.stem && String(cine.shape) === String(before.shape));
  if (again) again.slice = before.slice;
  else shown.frame = study.phases.ED ?? 0;
  if (!before) delete $("conclusion").dataset.unsent;
  $("list").hidden = true;
  $("study").hidden = false;
  $("saved").textContent = "";
  showPanel(study, act);
  enlarge(again ?? main(), shown.frame);
  preload(shown.cines);
}

async function preload(cines) {
  await Promise.all(cines.map(cine => cine.load(frameOf(cine))));
  await ask("api/prepare", {subject: cines[0].subject}).catch(() => {});  // a step would tell what is wrong
  for (const cine of cines) {
    for (let frame = 0; frame < cine.length && cines === shown.cines && !cine.failed; frame++) await cine.load(frame);
  }
}

function arrived(cine, frame) {
  if (shown.cines.includes(cine) && frame === frameOf(cine)) paint();
}

// The frame of a cine at the same point of the beat as the large picture.
export function frameOf(cine, frame = shown.frame, of = shown.cine) {
  return Math.round(frame * cine.length / of.length) % cine.length;
}

export function enlarge(cine, frame = frameOf(cine)) {
  Object.assign(shown, {cine, frame});
  $("picture").width = 0;  // never another scan's picture beside these numbers
  $("slices").replaceChildren(...(cine.order.length > 1 ? cine.order : []).map(thumbnail));
  $("others").replaceChildren(...shown.cines.filter(other => other !== cine).map(other => {
    const canvas = element("canvas", {cine: other, title: "Click to choose a slice, double click to enlarge", ondblclick: () => enlarge(other)});
    canvas.onclick = event => other.lines.length && goTo({slice: other.sliceAt(other.pixelAt(canvas, event))}, main());
    return canvas;
  }));
  for (const name of ["rv", "la", "ra"]) document.querySelector(`[data-tool=${name}]`).hidden = !cine.structures.includes(name);
  useTool(shown.tool);
}

function thumbnail(slice) {
  const toggle = side => element("button", {className: side, side, onclick: () => takeSlice(side, slice),
    title: `Take slice ${slice + 1} in or out for the ${side.toUpperCase()}, in this frame`}, side.toUpperCase());
  return element("div", {slice, id: `slice-${slice + 1}`},
    element("canvas", {onclick: () => goTo({slice})}), element("span", {}, slice + 1), toggle("lv"), toggle("rv"));
}

const holds = (outlines, side) => Boolean(outlines?.[side] || (side === "lv" && outlines?.myocardium));

export async function takeSlice(side, slice = shown.cine.slice) {
  const {cine, frame} = shown;
  goTo({slice});
  await steps;
  await cine.load(frame);
  if (cine === shown.cine) act({do: "slice", stem: cine.stem, frame, slice, side, inside: !holds(cine.outlinesOf(frame, slice), side)});
}

export function goTo({frame = shown.frame, slice}, cine = shown.cine) {
  if (shown.stroke) return;
  shown.frame = (frame + shown.cine.length) % shown.cine.length;
  cine.slice = slice ?? cine.slice;
  $(`slice-${shown.cine.slice + 1}`)?.scrollIntoView({block: "nearest"});
  paint();
}

export function useTool(tool) {
  if (document.querySelector(`#tools [data-tool=${tool}]`).hidden) tool = "move";
  shown.tool = $("picture").dataset.tool = tool;
  for (const button of document.querySelectorAll("#tools [data-tool]")) button.ariaPressed = button.dataset.tool === tool;
  paint();
}

export function paint() {
  if (painting) return;
  painting = true;
  requestAnimationFrame(() => {
    painting = false;
    if (shown.study) draw();
  });
}

function draw() {
  const {study, cine, frame, outlined, stroke} = shown, crossed = main().slice;
  const phase = cine === main() && Object.keys(study.phases).find(name => study.phases[name] === frame);
  const caption = [cine.title, cine.order.length > 1 && `slice ${cine.slice + 1}/${cine.order.length}`,
    `frame ${frame + 1}/${cine.length}`, phase].filter(Boolean).join(" · ");
  cine.draw($("picture"), frame, cine.slice, {large: true, outlined, caption, crossed, stroke});
  $("picture").ariaLabel = cine.has(frame) ? caption : "Loading";
  if (stroke) return;
  for (const place of $("slices").children) {
    place.className = place.slice === cine.slice ? "shown" : "";
    cine.draw(place.firstChild, frame, place.slice, {outlined});
    const outlines = cine.outlinesOf(frame, place.slice);
    if (outlines) for (const button of place.querySelectorAll("button")) button.ariaPressed = holds(outlines, button.side);
  }
  for (const canvas of $("others").children) {
    canvas.cine.draw(canvas, frameOf(canvas.cine), canvas.cine.slice, {outlined, caption: canvas.cine.title, crossed});
  }
  for (const name of ["ED", "ES"]) {
    const known = name in study.phases, chosen = study.chosen.includes(name) && phase === name;
    Object.assign($(`go-${name}`), {disabled: !known, textContent: `${name} ${known ? study.phases[name] + 1 : "–"}`});
    const picked = study.chosen.includes(name) && !known;
    Object.assign($(`set-${name}`), {disabled: cine !== main() || cine.length < 2, textContent: chosen ? "Unset" : `Set ${name}${picked ? " ✓" : ""}`});
  }
  drawCurves(study, cine, frame);
}
