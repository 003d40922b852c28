"use strict";
// How each kind of answer is shown. A view is chosen by /info's `output`, so no task is named here.
// Every text reaches the page as a text node, and never as markup.

const MOST_LABELS = 5;
const MOST_PAIRS = 30;
const MOST_COMPARED = 300;
const YES_OR_NO = {0: "no", 1: "yes"};
// The keys of a search's row that are not the corpus's own columns, or that a hit shows by themselves.
const SHOWN_KEYS = ["query", "rank", "score", "cosine", "id", "text", "passage"];

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

const isolated = (text) => element("bdi", {}, String(text));
const note = (...children) => element("p", {className: "note"}, ...children);
const warning = (...children) => element("p", {className: "warning"}, ...children);
const card = (className, ...children) => element("article", {className}, ...children);
const joined = (nodes) => nodes.flatMap((node) => [", ", node]).slice(1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const rounded = (value) => String(Number(value.toPrecision(4)));

function percent(share) {
  if (share > 0.995) return ">99%";
  return share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`;
}

// A text in which each line has its own direction, with `mark(span, its text)` in the place of each span.
// Offsets count characters as Python does, so the text is split likewise.
function lines(className, text, spans = [], mark = null) {
  const characters = [...text];
  const newLine = () => element("div", {className: "line", dir: "auto"});
  const block = element("div", {className}, newLine());
  let done = 0;
  const addUntil = (end, wrap) => {
    characters.slice(done, end).join("").split("\n").forEach((part, position) => {
      if (position) block.append(newLine());
      if (part) block.lastChild.append(wrap(part));
    });
    done = Math.max(end, done);
  };
  for (const span of [...spans].sort((a, b) => a.start - b.start)) {
    addUntil(span.start, String);
    addUntil(span.end, (part) => mark(span, part));
  }
  addUntil(characters.length, String);
  return block;
}

const sources = (texts) => texts.map((text) => lines("source", text));

function figure(name, share, shown) {
  const bar = element("progress", {value: Math.max(0, share), ariaLabel: name});
  return element("div", {className: "figure"}, isolated(name), bar, element("span", {}, shown));
}

function answer(nodes, remark) {
  const prediction = element("span", {className: "prediction"}, ...nodes);
  return element("p", {className: "answer"}, prediction, remark && element("span", {className: "note"}, remark));
}

// Labels and numbers

// A label such as 1 or true says nothing without its column's name.
function labelName(label, info) {
  const isBare = !/\p{L}/u.test(label) || /^(true|false|yes|no|[tfyn])$/i.test(label);
  if (!info.label_column || !isBare) return String(label);
  const isYesOrNo = info.labels?.length === 2 && info.labels.every((own) => Object.hasOwn(YES_OR_NO, own));
  const meaning = isYesOrNo && YES_OR_NO[label];
  return `${info.label_column}: ${label}${meaning ? ` (${meaning})` : ""}`;
}

function probabilities(row) {
  const found = Object.entries(row).flatMap(([key, value]) => {
    if (key.startsWith("p_")) return [[key.slice(2), value]];
    return /^probability_\d+$/.test(key) ? [[row[key.replace("probability_", "label_")], value]] : [];
  });
  return found.filter(([, value]) => value !== null).sort((a, b) => b[1] - a[1]);
}

function decision(row, info) {
  const value = row.prediction;
  if (row.abstained) return answer(["Not sure"], "The model leaves this text to a person.");
  if (value === null) return answer(["No answer"]);
  if (typeof value === "number") return answer([isolated(labelName(rounded(value), {...info, labels: null}))]);
  const labels = [value].flat().map((label) => isolated(labelName(label, info)));
  return answer(labels.length ? joined(labels) : ["None of the labels"]);
}

// The words that support the answer, in a colour as strong as their support.
function markedWords(texts, row) {
  const words = row.words.filter((word) => word.weight > 0);
  const mark = (word, own) => {
    const node = element("mark", {}, own);
    node.style.setProperty("--strength", word.weight / words[0].weight);
    return node;
  };
  return texts.map((text, side) => {
    const own = words.filter((word) => Boolean(word.second) === Boolean(side));
    return lines("source words", text, own, mark);
  });
}

function similarRows(row, info, open) {
  if (!row.similar?.length) return null;
  const rows = row.similar.map((other) => element(
    "div", {className: "similar"},
    ...sources([other.text, other.text_pair].filter(Boolean)),
    note("labelled ", ...joined([other.label].flat().map((label) => isolated(labelName(label, info))))),
  ));
  return element("details", {open}, element("summary", {}, "The nearest texts that it learned from"), ...rows);
}

function showLabels(inputs, rows, info) {
  const cards = rows.map((row, position) => {
    const shown = Math.max(MOST_LABELS, [row.prediction].flat().length);
    const bars = probabilities(row).slice(0, shown).map(
      ([label, share]) => figure(labelName(label, info), share, percent(share)));
    const texts = row.words ? markedWords(inputs[position], row) : sources(inputs[position]);
    return card("", ...texts, decision(row, info), ...bars, similarRows(row, info, rows.length === 1));
  });
  const remarks = [
    info.labels && "The bars show how likely the model finds each label.",
    rows.some((row) => row.words) && "The stronger a word's colour, the more it spoke for the answer.",
  ];
  return [...cards, note(remarks.filter(Boolean).join(" "))];
}

// Vectors

function cosine(first, second) {
  const dot = (a, b) => a.reduce((sum, value, position) => sum + value * b[position], 0);
  return dot(first, second) / (Math.sqrt(dot(first, first) * dot(second, second)) || 1);
}

function showLikeness(inputs, rows) {
  const read = rows.map((row, position) => [inputs[position][0], row.prediction]).filter(([, vector]) => vector);
  const pairs = read.flatMap(([text, vector], position) => read.slice(position + 1).map(
    ([other, otherVector]) => ({texts: [text, other], likeness: cosine(vector, otherVector)})));
  const cards = pairs.sort((a, b) => b.likeness - a.likeness).slice(0, MOST_PAIRS).map(
    ({texts, likeness}) => card("pair", ...sources(texts), figure("Likeness", likeness, likeness.toFixed(2))));
  const title = pairs.length > MOST_PAIRS ? `The ${MOST_PAIRS} most alike of ${counted(pairs.length, "pair")}` : "The most alike first";
  const remark = "1 means the same to the model. What counts as high depends on the model, so compare the pairs with each other.";
  return [pairs.length > 1 && element("h2", {}, title), ...cards, note(remark)];
}

// Spans

function showSpans(inputs, rows) {
  const labels = [...new Set(rows.flatMap((row) => row.prediction ?? []).map((span) => span.label))].sort();
  const entity = (span, own) => {
    const label = element("bdi", {className: "label"}, span.label);
    const node = element("mark", {className: "entity", title: `${percent(span.score)} likely`}, own, label);
    node.style.setProperty("--hue", 210 + 137 * labels.indexOf(span.label));  // the golden angle keeps them apart
    return node;
  };
  return rows.map((row, position) => {
    const spans = row.prediction ?? [];
    const redacted = row.redacted && spans.length ? [element("h3", {}, "Redacted"), lines("redacted", row.redacted)] : [];
    const remark = !spans.length && note(row.prediction ? "Nothing was found in this text." : "No answer");
    return card("tagged", lines("prediction", inputs[position][0], spans, entity), remark, ...redacted);
  });
}

// Written texts

function remarksOn(row) {
  const reason = row.fault ? `: ${row.fault}` : "";
  const terms = (row.missed_terms ?? []).map(
    (term) => warning("The glossary has ", isolated(term.target), " for ", isolated(term.source), ", which is missing here."));
  const suggestions = (row.suggestions ?? []).map(
    (other) => element("div", {className: "similar"}, ...sources([other.source, other.target])));
  return [
    row.untranslated && warning(`This is not translated, or only in part${reason}.`),
    !row.untranslated && row.fault && warning(`Check this one${reason}.`),
    ...terms,
    row.approved && element("p", {className: "good"}, "✓ An approved translation, from the memory"),
    suggestions.length && element("h3", {}, "Approved translations of similar texts"),
    ...suggestions,
  ];
}

function showWritten(inputs, rows) {
  return rows.map((row, position) => card(
    "written", ...sources(inputs[position]),
    row.prediction ? lines("prediction", row.prediction) : answer(["No answer"]),
    ...remarksOn(row),
  ));
}

// Other numbers

function showPerplexities(inputs, rows) {
  const cards = rows.map((row, position) => card(
    "", ...sources(inputs[position]), decision(row, {}),
  ));
  return [...cards, note("The number is the text's perplexity. The lower it is, the more the text is like those that the model learned from.")];
}

function showAnything(inputs, rows) {
  return rows.map((row, position) => card("", ...sources(inputs[position]), answer([JSON.stringify(row.prediction)])));
}

// Search

function showHits(_, hits) {
  if (!hits.length) return [note("Nothing was found.")];
  return hits.map((hit) => {
    const cells = Object.entries(hit).filter(([key, value]) => !SHOWN_KEYS.includes(key) && value !== null).map(
      ([key, value]) => element("span", {}, isolated(key), ": ", isolated(typeof value === "object" ? JSON.stringify(value) : value)));
    const passage = hit.passage ?? hit.text;
    const whole = passage.trim() !== hit.text.trim()
      && element("details", {}, element("summary", {}, "The whole text"), lines("", hit.text));
    const title = element("b", {}, `${hit.rank}. `, isolated(hit.id));
    return card("hit", element("p", {className: "note cells"}, title, ...cells), lines("passage", passage), whole);
  });
}

function aboutLabels(info) {
  const what = info.needs_pairs ? "each pair of texts" : "each text";
  if (!info.labels) return `It gives ${what} a number.`;
  const names = info.labels.slice(0, 8).map((label) => `“\u2068${labelName(label, info)}\u2069”`).join(", ");
  return `It sorts ${what} among ${names}${info.labels.length > 8 ? ` and ${info.labels.length - 8} more` : ""}.`;
}

// `verb` is on the button. A view with `least` needs so many texts, and one with `whole` expects a single one.
const VIEWS = {
  labels: {verb: "Classify", about: aboutLabels, show: showLabels},
  vectors: {
    verb: "Compare", about: () => "It tells which texts are alike in meaning.", show: showLikeness,
    least: 2, most: MOST_COMPARED,
  },
  spans: {verb: "Find", about: () => "It finds names and other such parts of a text.", show: showSpans},
  translations: {verb: "Translate", about: () => "It translates texts.", show: showWritten},
  texts: {verb: "Summarize", about: () => "It writes a summary of a text.", show: showWritten, whole: true},
  perplexities: {verb: "Score", about: () => "It tells how usual a text is.", show: showPerplexities},
  other: {verb: "Run", about: (info) => `It is a ${info.task} model.`, show: showAnything},
  search: {
    verb: "Search", show: showHits,
    about: ({corpus}) => `Search ${counted(corpus.rows, "text")} by their meaning and their words.`
      + (corpus.outdated ? " Their latest changes could not be read." : ""),
  },
};
