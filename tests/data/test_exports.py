"""The less usual forms in which tools write their exports, and the folders in which they keep them."""

import json
from xml.sax.saxutils import escape

import pytest

from glotfit.errors import DataError
from tests.data.samples import LABELLED, PAIRS, ROWS, TEXTS, choice, json_lines, label_studio_task


def message(role, content):
    return {"role": role, "content": content}


def android(texts):
    strings = "".join(f'<string name="s{n}">{escape(text)}</string>' for n, text in enumerate(texts))
    return f"<resources>{strings}</resources>"


def xliff(pairs, languages, attributes=""):
    units = "".join(
        f'<trans-unit id="{n}" {attributes}><source>{escape(a)}</source>'
        f"<target>{escape(b)}</target></trans-unit>"
        for n, (a, b) in enumerate(pairs)
    )
    return f'<xliff version="1.2"><file {languages}><body>{units}</body></file></xliff>'


def rasa(label):
    examples = "".join(f"    - {text}\n" for text, each in ROWS if each == label)
    return f"nlu:\n- intent: {label}\n  examples: |\n{examples}"


ENGLISH, GERMAN = zip(*PAIRS, strict=True)
EN_DE = [("en-de", *pair) for pair in PAIRS]


def test_json_min_has_the_answers_after_the_id(write, labelled):
    rows = [
        {"text": text, "label": "xy"[n // 3], "id": n, "mood": label}
        | {"annotator": 1, "annotation_id": n + 1, "created_at": "2024-05-01", "lead_time": 2.5}
        for n, (text, label) in enumerate(ROWS)
    ]
    assert labelled(write("a.json", json.dumps(rows))) == ROWS


@pytest.mark.parametrize("form", ["completions", "storage"])
def test_label_studio_with_a_file_for_each_task(write, labelled, form):
    for n, (text, label) in enumerate(ROWS):
        record = {"id": n, "data": {"text": text}, "completions": [choice(label)]}
        if form == "storage":
            record = {"id": n, **choice(label), "task": label_studio_task(n, text)}
        write(f"out/{n}.json", json.dumps(record, indent=2))
    assert labelled("out") == ROWS


def test_doccano_with_a_row_for_each_label(write, as_csv, load, finding):
    rows = [["", n, label, text, user] for n, (text, label) in enumerate(ROWS) for user in (1, 2)]
    rows += [["", 0, "other", TEXTS[0], 3]]
    corpus = load(write("a.csv", as_csv(rows, ["annotation_approver", "id", "label", "text", "user"])))
    assert [(row.text, *row.labels) for row in corpus.train] == ROWS
    assert finding(corpus, "disagree").lines == [2]


def test_doccano_quotes_some_of_its_fasttext_lines(write, as_csv, labelled):
    rows = [*ROWS, ('Well, "fine"\nI suppose', "good")]
    lines = [[f"__label__{label} {text}"] for text, label in rows]
    lines[0][0] += " __comment__ask Ann"
    assert labelled(write("admin.txt", as_csv(lines, None))) == rows


def test_prodigy_options_with_numbers_for_ids(write, labelled):
    options = [{"id": 0, "text": "bad"}, {"id": 1, "text": "good"}]
    records = [
        {"text": text, "options": options, "accept": [int(label == "good")], "answer": "accept"}
        for text, label in ROWS
    ]
    assert labelled(write("a.jsonl", json_lines(records))) == ROWS


def test_argilla_with_all_of_a_users_answers_together(write, labelled):
    def response(label, status):
        return {"user_id": "u", "values": {"mood": {"value": label}}, "status": status}

    records = [
        {"fields": {"text": text}, "responses": [response("draft", "draft"), response(label, "submitted")]}
        for text, label in ROWS
    ]
    assert labelled(write("a.jsonl", json_lines(records))) == ROWS


def test_argilla_votes_in_a_csv(write, as_csv, labelled):
    rows = [[text, str([label, "other", label]), "['a', 'b', 'c']"] for text, label in ROWS]
    assert labelled(write("a.csv", as_csv(rows, ["text", "mood.responses", "mood.responses.users"]))) == ROWS


@pytest.mark.parametrize("folder", ["bot", "bot/data"])
def test_a_rasa_bot(write, labelled, folder):
    write("bot/data/nlu/good.yml", rasa("good"))
    write("bot/data/nlu/bad.yaml", rasa("bad"))
    write("bot/data/nlu/cities.yml", "nlu:\n- lookup: city\n  examples: |\n    - Oslo\n")
    write("bot/data/cities.txt", "Oslo\n")
    write("bot/data/rules.yml", "rules:\n- rule: Greet\n  steps:\n  - intent: good\n")
    write("bot/tests/nlu.yml", rasa("good"))
    assert sorted(labelled(folder)) == sorted(ROWS)


def test_the_formats_of_rasa_1(write, labelled):
    examples = [{"text": text, "intent": label, "entities": []} for text, label in ROWS]
    assert labelled(write("a.json", json.dumps({"rasa_nlu_data": {"common_examples": examples}}))) == ROWS
    with pytest.raises(DataError, match="rasa data convert"):
        labelled(write("nlu.md", "## intent:greet\n- hello\n- good day\n"))


def test_each_pattern_of_an_intent_is_a_row(write, labelled):
    intents = [
        {"tag": tag, "patterns": [text for text, label in ROWS if label == tag], "responses": ["Thank you"]}
        for tag in ("good", "bad")
    ]
    assert sorted(labelled(write("intents.json", json.dumps({"intents": intents})))) == sorted(ROWS)


@pytest.mark.parametrize(
    "record",
    [
        lambda a, b: {"prompt": [message("user", a)], "completion": [message("assistant", b)]},
        lambda a, b: {
            "contents": [{"role": "user", "parts": [{"text": a}]}, {"role": "model", "parts": [{"text": b}]}]
        },
        lambda a, b: {"messages": [message("user", a), message("tool", '{"a": 1}'), message("assistant", b)]},
    ],
    ids=["trl", "gemini", "tool"],
)
def test_other_forms_of_chat(write, load, pairs, record):
    write("a.jsonl", json_lines([record(*pair) for pair in PAIRS]))
    assert [row[1:] for row in pairs("a.jsonl")] == PAIRS
    assert [row.text for row in load("a.jsonl", task="lm").train] == ["\n".join(pair) for pair in PAIRS]


@pytest.mark.parametrize("folder", ["values-de", "values-{lang}"])
def test_android_folders_name_their_languages(write, pairs, folder):
    write("res/values/strings.xml", android(ENGLISH))
    write("res/values-de/strings.xml", android(GERMAN))
    write("res/values-v21/strings.xml", android(ENGLISH[:1]))
    assert pairs(f"res/values/strings.xml+res/{folder}/strings.xml", source_lang="en") == EN_DE


def test_an_android_res_folder(write, pairs):
    write("res/values/strings.xml", android(ENGLISH))
    write("res/values/colors.xml", '<resources><color name="a">#fff</color></resources>')
    write("res/layout/main.xml", "<LinearLayout/>")
    for qualifier in ("de", "en-rGB", "b+sr+Latn", "night"):
        write(f"res/values-{qualifier}/strings.xml", android(GERMAN))
    assert {key for key, _, _ in pairs("res", detect_lang=False)} == {"und-de", "und-en-GB", "und-sr-Latn"}
    assert pairs("res", source_lang="en", target_lang="de") == EN_DE
    assert pairs("res", source_lang="de", target_lang="en") == [("de-en", b, a) for a, b in PAIRS]
    with pytest.raises(DataError, match=r"'de'.*\n.*--target-lang"):
        pairs("res", target_lang="fr")


def test_several_locale_files_for_each_language(write, pairs):
    for lang, texts in (("en", ENGLISH), ("de", GERMAN)):
        write(f"locales/{lang}/common.json", json.dumps({"nav": dict(zip("ab", texts, strict=False))}))
        write(f"locales/{lang}/home.json", json.dumps({f"k{n}": text for n, text in enumerate(texts[2:])}))
    assert pairs("locales", source_lang="en", target_lang="de") == EN_DE
    assert pairs("locales/en/home.json+locales/de/home.json") == EN_DE[2:]


@pytest.mark.parametrize("field", ["defaultMessage", "translation"])
def test_lists_of_messages_are_paired_by_id(write, pairs, field):
    for lang, texts, step in (("en", ENGLISH, 1), ("de", GERMAN, -1)):
        records = [
            {"id": f"app.k{n}", field: text, "description": "A button"} for n, text in enumerate(texts)
        ]
        write(f"{lang}.json", json.dumps(records[::step]))
    assert pairs("en.json+de.json") == EN_DE


def test_the_xliff_of_the_source_language_is_no_translation(write, pairs):
    write(
        "app.en.xlf", xliff(zip(ENGLISH, ENGLISH, strict=True), 'source-language="en" target-language="en"')
    )
    write("app.de.xlf", xliff(PAIRS, 'source-language="en" target-language="de"'))
    assert pairs("app.{lang}.xlf") == pairs("app.{lang}.xlf", source_lang="en", target_lang="de") == EN_DE


def test_xliff_as_angular_writes_it(write, pairs):
    wrapped = [(f" {a} ", b.replace(" ", "\n      ")) for a, b in PAIRS]
    assert pairs(write("messages.de.xlf", xliff(wrapped, 'source-language="en"'))) == EN_DE
    kept = pairs(write("a.xlf", xliff(wrapped, 'source-language="en"', 'xml:space="preserve"')))
    assert kept[0][2] == wrapped[0][1]


def test_rolling_captions_give_each_line_once(write, load):
    cues = ["WEBVTT"]
    for n, text in enumerate(TEXTS):
        before = TEXTS[n - 1] if n else " "
        timed = text.replace(" ", f"<00:0{n}:01.000><c> ", 1) + "</c>"
        cues.append(f"00:0{n}:00.000 --> 00:0{n}:59.000\n{before}\n{timed}")
        cues.append(f"00:0{n}:59.000 --> 00:0{n}:59.010\n{text}\n ")
    assert [row.text for row in load(write("a.vtt", "\n\n".join(cues)), task="lm").train] == list(TEXTS)


def test_a_folder_of_unlabelled_texts_is_no_class(write, load, finding):
    for n, (text, label) in enumerate([*ROWS, ("Who knows", "unsup")]):
        write(f"films/{label}/{n}.txt", text)
    corpus = load("films")
    assert corpus.label_counts == {"bad": 3, "good": 3}
    assert finding(corpus, "'unsup' is not read").level == "warning"


def test_a_doccano_file_without_any_label(write, load):
    records = [{"id": n, "text": text, "label": [], "Comments": []} for n, text in enumerate(TEXTS)]
    with pytest.raises(DataError, match="the label is empty"):
        load(write("admin.jsonl", json_lines(records)))
    write("splits/train.jsonl", json_lines(LABELLED["doccano"]))
    write("splits/test.jsonl", json_lines(records))
    assert load("splits").split_sizes() == {"train": 6}


def test_prodigy_verdicts_as_the_label(write, labelled):
    verdicts = [(text, answer) for text in TEXTS for answer in ("accept", "reject")]
    records = [{"text": text, "label": "A", "_input_hash": 1, "answer": answer} for text, answer in verdicts]
    assert labelled(write("a.jsonl", json_lines(records)), label="answer") == verdicts


def test_rasa_with_a_key_twice_would_lose_intents(write, load):
    with pytest.raises(DataError, match="line 7: the key 'nlu' comes twice"):
        load(write("nlu.yml", rasa("good") + rasa("bad")))


def test_a_key_for_each_class(write, labelled):
    rows = sorted(ROWS[1:], key=lambda row: row[1])
    classes = {name: [text for text, label in rows if label == name] for name in ("bad", "good")}
    assert labelled(write("a.json", json.dumps(classes))) == rows


def test_chat_as_json_in_a_csv(write, as_csv, pairs):
    rows = [[n, json.dumps([message("user", a), message("assistant", b)])] for n, (a, b) in enumerate(PAIRS)]
    assert [row[1:] for row in pairs(write("a.csv", as_csv(rows, ["id", "messages"])))] == PAIRS


def test_a_locale_file_with_a_list_of_objects(write, pairs):
    for lang, texts in (("en", ENGLISH), ("de", GERMAN)):
        messages = {f"k{n}": text for n, text in enumerate(texts * 3)}
        write(f"{lang}.json", json.dumps({**messages, "faq": [{"title": text} for text in texts]}))
    assert pairs("en.json+de.json") == EN_DE * 4
