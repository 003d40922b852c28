
// The form, which follows /info, and the calls to the server.

const SEARCH = Symbol("the tab that is no model");
const UNREACHABLE = "The server does not answer. It may have been stopped, or the connection may be lost. Try again once it runs.";
const TOO_MUCH = "That is more text than the server takes at once. Try a part of it.";
const BY_STATUS = {
  413: TOO_MUCH,
  429: "The server is busy. Try again in a moment.",
  500: "The server failed on this text. Whoever runs it will find the cause in its log.",
  502: UNREACHABLE,
  503: "The server is stopping or starting. Try again in a moment.",
  504: "The answer took too long. Try a shorter text.",
};

const byId = (id) => document.getElementById(id);
const isShown = (id) => !byId(id).hidden;

let info = null;  // of the chosen model
let view = null;
let pending = null;  // the AbortController of the work that the page waits for

// Calls

async function call(path, body, signal) {
  const key = byId("key").value.trim();
  if (/[^ -~]/.test(key)) throw new Error("That is not the server's key.");  // no header could carry it
  const headers = {"Content-Type": "application/json", ...(key && {Authorization: `Bearer ${key}`})};
  const json = JSON.stringify(body);
  if (body && new Blob([json]).size > info.max_body_bytes) throw new Error(TOO_MUCH);
  const response = await fetch(path, {method: body ? "POST" : "GET", headers, body: json, signal}).catch(() => {
    throw new Error(UNREACHABLE);
  });
  const content = await response.json().catch(() => null);
  signal.throwIfAborted();
  byId("key-form").hidden = response.status !== 401;
  if (response.status === 401) throw new Error(key ? "That is not the server's key." : "");
  if (response.ok && content) return content;
  const own = content?.error_type && content.error;  // a proxy's error is in its own words, or in HTML
  throw new Error(BY_STATUS[response.status] ?? (own || `Something other than the model answered (status ${response.status}). Try again.`));
}

function setStatus(words, isWorking = false) {
  byId("status").textContent = words;
  byId("status").classList.toggle("working", isWorking);
  byId("cancel").hidden = !isWorking;
}

// Give up what is under way, and show nothing of what came before.
function clear() {
  pending?.abort();
  pending = null;
  setStatus("");
  byId("error").textContent = "";
  byId("result").replaceChildren();
  byId("result").classList.remove("outdated");
}

async function working(action) {
  clear();
  const own = pending = new AbortController();
  const began = Date.now();
  const clock = setInterval(() => {
    if (pending === own) setStatus(`Working… ${Math.round((Date.now() - began) / 1000)} s so far`, true);
  }, 1000);
  setStatus("Working…", true);
  try {
    await action(own.signal);
  } catch (error) {
    if (pending === own) byId("error").textContent = error.message;
  }
  clearInterval(clock);
  if (pending !== own) return;
  pending = null;
  setStatus("");
  markIfOutdated();
}

// The form

function offer(id, choices, preferred) {
  byId(id).replaceChildren(...choices.map(([value, words]) => element("option", {value}, words)));
  if (choices.some(([value]) => value === preferred)) byId(id).value = preferred;
}

function offerLanguages(id, codes, preferred) {
  const name = (code) => (code === "und" ? "any language" : info.language_names[code]);
  const distinct = [...new Set(codes)];
  const isShared = (code) => distinct.some((other) => other !== code && name(other) === name(code));
  const choices = distinct.map((code) => [code, isShared(code) ? `${name(code)} (${code})` : name(code)]);
  offer(id, choices.sort((a, b) => a[1].localeCompare(b[1])), distinct.includes(preferred) ? preferred : distinct[0]);
}

function offerTargets(preferred) {
  const pairs = info.language_pairs.filter(([source]) => source === byId("lang").value);
  offerLanguages("target", pairs.map(([, target]) => target), preferred);
}

function offerTabs(chosen) {
  const tabs = [...(info.corpus ? [SEARCH] : []), ...info.models];
  byId("models").hidden = tabs.length < 2;
  byId("models").replaceChildren(...tabs.map((tab) => element(
    "button", {ariaPressed: String(tab === chosen), onclick: () => working((signal) => openTab(tab, signal))},
    isolated(tab === SEARCH ? "Search" : tab.split("/").pop()),  // a name on the hub has its owner before it
  )));
}

// Show a tab's form. Without a tab it is the first.
async function openTab(tab, signal) {
  info = await call(typeof tab === "string" ? `info?model=${encodeURIComponent(tab)}` : "info", undefined, signal);
  const searches = typeof tab !== "string" && Boolean(info.corpus);
  view = searches ? VIEWS.search : VIEWS[info.output] ?? VIEWS.other;
  const name = searches ? "Search" : info.model_id;
  document.title = `${name} · glotfit`;
  byId("name").textContent = name;
  byId("about").textContent = view.about(info);
  byId("run").textContent = info.output === "labels" && !info.labels && !searches ? "Score" : view.verb;
  byId("route").textContent = searches ? "POST /v1/search" : "POST /v1/predict";
  byId("pair").open = info.needs_pairs;
  byId("whole").checked = Boolean(view.whole);
  byId("lang-code").value = info.source_lang ?? "";
  byId("target-code").value = info.target_lang ?? "";
  offerTabs(searches ? SEARCH : name);
  offerLanguages("lang", info.language_pairs.map(([source]) => source), info.source_lang);
  offerTargets(info.target_lang);
  offer("prompt", [["", "usual texts"], ...info.prompt_names.map((own) => [own, own])]);
  offer("column", [["", "(no filter)"], ...(info.corpus?.columns ?? []).map((own) => [own, own])]);
  showFields();
  byId("text-form").hidden = false;
  byId(searches ? "query" : "text").focus();
}

function showFields() {
  const searches = view === VIEWS.search;
  const pairs = searches ? 0 : info.language_pairs.length;
  const needsCodes = !searches && info.translates && !pairs;  // nothing says which languages it knows
  const choosesPair = pairs > (info.translates ? 0 : 1);
  const shown = {
    "query-field": searches,
    "column-field": searches && info.corpus.columns.length,
    "value-field": searches && byId("column").value,
    "text-field": !searches,
    "pair": !searches && info.takes_pairs,
    "whole-field": !searches && !view.least && (linesOf("text").length > 1 || linesOf("second").length > 1),
    "lang-field": choosesPair,
    "target-field": choosesPair,
    "lang-code-field": needsCodes,
    "target-code-field": needsCodes,
    "prompt-field": !searches && info.prompt_names.length,
  };
  for (const [id, isWanted] of Object.entries(shown)) byId(id).hidden = !isWanted;
  const several = view.least ? "Two texts or more, one on each line" : "Your texts, one on each line";
  byId("text-title").textContent = byId("whole").checked ? "Your text" : several;
}

// Asking

const linesOf = (id) => byId(id).value.split("\n").filter((line) => line.trim());

function textsOf(id) {
  const own = linesOf(id);
  return byId("whole").checked && own.length ? [byId(id).value.trim()] : own;
}

// A list for each answer: its text, or the two of its pair.
function inputs() {
  const texts = textsOf("text");
  const most = Math.min(view.most ?? Infinity, info.max_client_batch_size);
  if (!texts.length) throw new Error("Type or paste some text first.");
  if (texts.length < view.least) throw new Error("Add another text on a new line, to compare this one with.");
  if (texts.length > most) throw new Error(`There are ${counted(texts.length, "line")}. Try ${counted(most, "line")} at a time.`);
  const seconds = isShown("pair") && byId("pair").open ? textsOf("second") : [];
  if (!seconds.length) {
    if (!info.needs_pairs || !isShown("pair")) return texts.map((text) => [text]);
    byId("pair").open = true;
    throw new Error("This model reads two texts together. Fill in the second box too.");
  }
  if (texts.length === 1) return seconds.map((second) => [texts[0], second]);
  if (seconds.length !== 1 && seconds.length !== texts.length) {
    throw new Error(`The first box has ${texts.length} texts, and the second has ${seconds.length}. Give both as many, or one of them only one.`);
  }
  return texts.map((text, position) => [text, seconds[position] ?? seconds[0]]);
}

function chosen(...ids) {
  return ids.filter((id) => isShown(`${id}-field`)).map((id) => byId(id).value.trim())[0] || null;
}

function prediction() {
  if (isShown("target-code-field") && !chosen("target-code")) throw new Error("Say which language to translate into.");
  const languages = {lang: chosen("lang", "lang-code"), target_lang: chosen("target", "target-code")};
  return {model: info.model_id, texts: inputs(), ...languages, prompt_name: chosen("prompt")};
}

function search() {
  if (!chosen("query")) throw new Error("Type what you are looking for first.");
  return {query: chosen("query"), filter: chosen("value") && {[chosen("column")]: chosen("value")}};
}

// The server counts texts from 0, as programs do.
function forPeople(message) {
  const renumbered = (_, indices) => ` (text ${indices.split(", ").map((index) => Number(index) + 1).join(", ")})`;
  return message.replace(/,? at these indices: (\d+(?:, \d+)*)/, renumbered);
}

const typed = () => JSON.stringify(["query", "value", "text", "second"].map((id) => byId(id).value));
let asked = "";  // what was `typed` for the answers that are shown

async function run(signal) {
  asked = typed();
  const searches = view === VIEWS.search;
  const request = searches ? search() : prediction();
  const {results, warnings = []} = await call(searches ? "v1/search" : "v1/predict", request, signal);
  const json = element("details", {}, element("summary", {}, "The answer as a program gets it"));
  json.addEventListener("toggle", () => json.append(element("pre", {}, JSON.stringify(results, null, 1))), {once: true});
  const nodes = [...warnings.map((own) => warning(forPeople(own))), ...view.show(request.texts, results, info), json];
  byId("result").replaceChildren(...nodes.filter(Boolean));
}

function markIfOutdated() {
  if (pending || !byId("result").hasChildNodes()) return;
  const isOutdated = typed() !== asked;
  byId("result").classList.toggle("outdated", isOutdated);
  setStatus(isOutdated ? `These answers are for the earlier text. Press ${byId("run").textContent} for new ones.` : "");
}

// Events

function onSubmit(form, action) {
  byId(form).addEventListener("submit", (event) => {
    event.preventDefault();
    working(action);
  });
}

onSubmit("key-form", (signal) => openTab(undefined, signal));
onSubmit("text-form", run);
byId("text-form").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) byId("run").click();
});
byId("text-form").addEventListener("input", ({target}) => {
  if (target === byId("lang")) offerTargets(byId("target").value);
  showFields();
  if (["lang", "target", "lang-code", "target-code", "prompt", "whole", "column"].includes(target.id)) clear();
  else markIfOutdated();
});
byId("cancel").addEventListener("click", () => {
  clear();
  setStatus("Cancelled.");
});
working((signal) => openTab(undefined, signal));
