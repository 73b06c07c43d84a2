// The numbers, the checks, the body's facts, the sign-off and the volume curves of the open study.

import {$, colour, element, rounded, surface} from "./page.js";

const ROWS = [["EDV", "edv_ml"], ["ESV", "esv_ml"], ["SV", "sv_ml"], ["EF", "ef"], ["Mass", "mass_g"]];
const MARGIN = 10;

export function showPanel(study, act) {
  const {signed, lapsed, line} = study, done = signed.review !== "open";
  $("subject").textContent = document.title = study.subject;
  Object.assign($("state"), {textContent: signed.review + (line.edited ? ", corrected" : ""), className: `badge ${signed.review}`});
  const patient = line.patient !== study.subject && line.patient;
  $("about").textContent = [patient, line.study_date, study.synthetic && "Synthetic heart"].filter(Boolean).join(" · ");
  $("page").href = `report?${new URLSearchParams({subject: study.subject})}`;
  Object.assign($("undo"), {disabled: !study.undo, title: study.undo ? `Undo: ${study.undo} (Ctrl Z)` : ""});
  showValues(study.values);
  $("flags").replaceChildren(...study.flags.map(flag => flagItem(flag, act)), ...study.notes.map(note => element("li", {}, note)));
  const texts = {...study.body, conclusion: study.conclusion};
  for (const name of ["height", "weight", "sex", "conclusion"]) {
    if (document.activeElement !== $(name) && !$(name).dataset.unsent) $(name).value = texts[name] ?? "";
  }
  const when = done && new Date(signed.review_time).toLocaleString([], {dateStyle: "medium", timeStyle: "short"});
  $("signature").textContent = done ? `${signed.review === "accepted" ? "Accepted" : "Rejected"} by ${signed.reader}, ${when}`
    : lapsed ? `Open again. It had been ${lapsed.state} by ${lapsed.reader}.` : "";
  $("signature").hidden = !done && !lapsed;
  $("reopen").hidden = !done;
}

function showValues(values) {
  const cell = (name, digits, after) => {
    if (!values[name]) return element("td");
    const {value, range, why, indexed, unit} = values[name];
    const abnormal = value != null && range && (Math.round(value) < range[0] || Math.round(value) > range[1]);
    const title = why || (range ? `Normal: ${range[0]} to ${range[1]} ${unit}` : "");
    const small = element("small", {}, after ?? (indexed == null ? "" : `${rounded(indexed)}/m²`));
    return element("td", {title}, element("span", {id: name, className: abnormal ? "abnormal" : ""}, rounded(value, digits)), small);
  };
  const head = element("tr", {}, element("th"), element("th", {className: "lv"}, "LV"), element("th", {className: "rv"}, "RV"));
  $("values").replaceChildren(element("thead", {}, head), ...ROWS.map(([title, name]) =>
    element("tr", {}, element("th", {}, `${title}, ${values[`lv_${name}`].unit}`), cell(`lv_${name}`), cell(`rv_${name}`))));
  const others = Object.entries(values).filter(([name, {value}]) => value != null && !ROWS.some(([, row]) => name.slice(3) === row && /^[lr]v/.test(name)));
  $("further").replaceChildren(...others.map(([name, {title, unit, value}]) =>
    element("tr", {}, element("th", {}, title), cell(name, Math.abs(value) < 30 ? 1 : 0, unit))));
}

function flagItem({name, text, blanks, final, confirmed}, act) {
  const item = element("li", {className: blanks ? "blanking" : "", title: name}, text);
  const onclick = () => act({do: "confirm", flag: name, confirmed: !confirmed});
  const title = confirmed ? "Let the check blank its values again" : "I have looked: keep the values that this check blanks";
  if (!final) item.prepend(element("button", {onclick, title, id: `confirm-${name}`}, confirmed ? "✓ Confirmed" : "Confirm"));
  return item;
}

export function drawCurves(study, cine, frame) {
  const [context, width, height] = surface($("curve")), {lv, rv} = study.curves;
  const top = Math.max(...lv, ...rv, 1), x = share => MARGIN + share * (width - 2 * MARGIN);
  const at = index => x(index / Math.max(lv.length - 1, 1)), y = value => height - 4 - (height - 22) * value / top;
  const rule = (place, style) => { context.fillStyle = style; context.fillRect(place - 0.75, 14, 1.5, height); };
  context.textAlign = "center";
  for (const [phase, index] of Object.entries(study.phases)) {
    rule(at(index), colour("line"));
    context.fillStyle = colour("quiet");
    context.fillText(phase, at(index), 11);
  }
  const corrected = study.scans.find(scan => scan.stem === study.main).corrected;
  for (const [name, curve] of Object.entries({rv, lv})) {
    Object.assign(context, {strokeStyle: colour(name), fillStyle: colour(name), lineWidth: 2});
    context.beginPath();
    curve.forEach((value, index) => context.lineTo(at(index), y(value)));
    context.stroke();
    for (const index of corrected) context.fillRect(at(index) - 3, y(curve[index]) - 3, 6, 6);
  }
  rule(x(frame / Math.max(cine.length - 1, 1)), colour("text"));
}

export function frameAt(event, length) {
  const share = (event.offsetX - MARGIN) / ($("curve").clientWidth - 2 * MARGIN);
  return Math.round(Math.min(Math.max(share, 0), 1) * (length - 1));
}
