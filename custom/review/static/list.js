// The work list. The server sorts it, and only the first rows are drawn, so that thousands stay quick.

import {$, address, ask, element, rounded} from "./page.js";

const PAGE = 100;
const FILTERS = {
  all: () => true,
  doubtful: line => line.review === "open" && line.blanks + line.doubts > 0,
  edited: line => line.edited,
};
let lines = [], shown = PAGE;

export async function loadList() {
  const answer = await (await ask("api/studies")).json();
  lines = answer.studies;
  $("folder").textContent = answer.folder;
  draw();
}

// The study before or after this one, in the list as it was last shown.
export function neighbour(subject, step) {
  const subjects = fitting().filter(line => !line.error).map(line => line.subject);
  return subjects[subjects.indexOf(subject) + step];
}

function fitting() {
  const words = $("search").value.toLowerCase().split(/\s+/), filter = $("filter").value;
  return lines.filter(FILTERS[filter] ?? (line => line.review === filter)).filter(line => {
    const text = [line.subject, line.patient, line.study_date, line.flags, line.flags.replaceAll("_", " "), line.reader];
    return words.every(word => text.join(" ").toLowerCase().includes(word));
  });
}

function draw() {
  const found = fitting(), done = lines.filter(line => line.review !== "open").length;
  $("studies").replaceChildren(...found.slice(0, shown).map(row));
  Object.assign($("more"), {hidden: found.length <= shown, textContent: `Show more of the other ${found.length - shown}`});
  $("none").hidden = found.length > 0;
  Object.assign($("progress"), {max: lines.length, value: done});
  $("done").textContent = `${done} of ${lines.length} done`;
}

function row(line) {
  const cell = (content, className = "") => element("td", {className}, content);
  const checks = line.error ?? line.flags.split(" ").join(", ").replaceAll("_", " ");
  const state = element("span", {className: `badge ${line.review}`}, line.review + (line.edited ? ", corrected" : ""));
  return element("tr", {onclick: () => location.hash = address(line.subject)},
    cell(element("a", {href: address(line.subject)}, line.subject)), cell(line.patient), cell(line.study_date),
    ...[line.lv_edv_ml, line.lv_ef, line.rv_ef].map(value => cell(rounded(value), "number")),
    cell(checks, line.error ? "error" : line.blanks ? "doubt" : "quiet"), element("td", {}, state, " ", line.reader));
}

$("search").oninput = $("filter").onchange = () => { shown = PAGE; draw(); };
$("more").onclick = () => { shown += 2 * PAGE; draw(); };
