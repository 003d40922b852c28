"use strict";
// The form follows /info, and the result follows the shape of the row, so no task is named here.
// Every text reaches the page as a text node, and never as markup.

const MOST_LABELS = 10;
const MOST_NUMBERS = 8;
const byId = (id) => document.getElementById(id);

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, body) {
  const headers = {"Content-Type": "application/json"};
  if (byId("key").value) headers.Authorization = `Bearer ${byId("key").value.trim()}`;
  const response = await fetch(path, {method: body ? "POST" : "GET", headers, body: JSON.stringify(body)});
  byId("key-form").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(byId("key").value ? "That is not the server's key." : "");
  const content = await response.json();
  if (!response.ok) throw new Error(content.error);
  return content;
}

async function showingErrors(action) {
  byId("error").textContent = "";
  try {
    await action();
  } catch (error) {
    byId("error").textContent = error.message;
  }
}

function offer(list, values) {
  byId(list).append(...[...new Set(values)].map((value) => element("option", {value}, value)));
}

async function setUp() {
  const info = await call("info");
  if (!byId("text-form").hidden) return;
  document.title = `${info.model_id} · glotfit`;
  byId("name").textContent = info.model_id;
  byId("about").textContent = `${info.task} · ${info.engine} · ${info.model_dtype}`;
  byId("pair").hidden = !info.takes_pairs;
  byId("target-field").hidden = !info.translates;
  byId("prompt-field").hidden = info.prompt_names.length === 0;
  offer("prompt", info.prompt_names);
  offer("sources", info.language_pairs.map(([source]) => source));
  offer("targets", info.language_pairs.map(([, target]) => target));
  if (info.language_pairs.length) {
    byId("lang").value = info.language_pairs[0][0];
    if (info.translates) byId("target").value = info.language_pairs[0][1];
  }
  byId("text-form").hidden = false;
}

function shown(value) {
  return typeof value === "number" ? String(Number(value.toPrecision(4))) : String(value);
}

// The text with `mark(span, its text)` in the place of each span. Offsets count characters as Python does, so
// the text is split likewise.
function markedSpans(text, spans, mark) {
  const characters = [...text];
  const nodes = [];
  let done = 0;
  for (const span of [...spans].sort((a, b) => a.start - b.start)) {
    const start = Math.max(span.start, done);
    const own = characters.slice(start, span.end).join("");
    nodes.push(characters.slice(done, start).join(""));
    nodes.push(mark(span, own));
    done = Math.max(span.end, done);
  }
  return [...nodes, characters.slice(done).join("")];
}

function entity(span, own) {
  return element("mark", {title: shown(span.score)}, own, element("bdi", {}, span.label));
}

function prediction(text, row) {
  const value = row.prediction;
  if (row.abstained) return ["No answer: the model abstains."];
  if (value === null) return ["No answer."];
  if (!Array.isArray(value)) return [shown(value)];
  if (value.length === 0) return ["None found."];
  if (typeof value[0] === "object") return markedSpans(text, value, entity);
  if (typeof value[0] === "string") return value.flatMap((label) => [", ", element("bdi", {}, label)]).slice(1);
  return [`${value.length} numbers: ${value.slice(0, MOST_NUMBERS).map(shown).join(", ")} …`];
}

function figure(name, ...cells) {
  return element("div", {className: "figure"}, element("span", {}, element("bdi", {}, name)), ...cells);
}

// A bar for each label's probability, and then a line for each other number.
function figures(row) {
  const labels = [];
  const others = [];
  for (const [name, value] of Object.entries(row)) {
    if (typeof value !== "number" || name === "prediction") continue;
    if (name.startsWith("p_")) labels.push([name.slice(2), value]);
    else if (name.startsWith("probability_")) labels.push([row[name.replace("probability_", "label_")], value]);
    else others.push(figure(name.replaceAll("_", " "), element("span", {}, shown(value))));
  }
  const bars = labels.sort((a, b) => b[1] - a[1]).slice(0, MOST_LABELS).map(([label, value]) =>
    figure(label, element("progress", {value, ariaLabel: label}), element("span", {}, value.toFixed(3))));
  return [...bars, ...others];
}

// The texts with the words that support the answer, the stronger the darker, and then the training rows.
function explanation(texts, row) {
  if (!row.words) return [];
  const words = row.words.filter((word) => word.weight > 0);
  const mark = (word, own) => {
    const node = element("mark", {title: shown(word.weight)}, own);
    node.style.setProperty("--strength", word.weight / words[0].weight);
    return node;
  };
  const marked = texts.map((text, side) => {
    const own = words.filter((word) => Boolean(word.second) === Boolean(side));
    return element("p", {className: "words", dir: "auto"}, ...markedSpans(text, own, mark));
  });
  const similar = row.similar.map((other) => element(
    "div", {className: "similar"},
    element("small", {}, element("bdi", {}, shown(other.label)), ` · ${other.score.toFixed(2)}`),
    ...[other.text, other.text_pair].filter(Boolean).map((text) => element("p", {dir: "auto"}, text)),
  ));
  const heading = similar.length ? [element("h3", {}, "The nearest training rows")] : [];
  return [element("h3", {}, "The words that decided"), ...marked, ...heading, ...similar];
}

async function run() {
  const text = byId("text").value;
  const second = byId("pair").open && byId("second").value;
  const request = {
    texts: [second ? [text, second] : text],
    lang: byId("lang").value.trim() || null,
    target_lang: byId("target").value.trim() || null,
    prompt_name: byId("prompt").value || null,
  };
  byId("result").replaceChildren();
  byId("run").disabled = true;
  try {
    const {results: [row], warnings = []} = await call("v1/predict", request);
    byId("result").replaceChildren(
      element("p", {className: "prediction", dir: "auto"}, ...prediction(text, row)),
      ...figures(row),
      ...explanation(second ? [text, second] : [text], row),
      ...warnings.map((warning) => element("p", {className: "warning"}, warning)),
      element("details", {}, element("summary", {}, "The row as JSON"), element("pre", {}, JSON.stringify(row, null, 1))),
    );
  } finally {
    byId("run").disabled = false;
  }
}

for (const [form, action] of [["key-form", setUp], ["text-form", run]]) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    showingErrors(action);
  });
}
byId("text-form").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("run").click();
});
showingErrors(setUp);
