"""Small files in the shapes that labelling and localisation tools export. All texts are model-written."""

import json

TEXTS = [
    f"The {thing} {verdict}"
    for thing in ("kettle", "lamp", "sofa")
    for verdict in ("works well", "broke, twice")
]
ROWS = [(text, "good" if "well" in text else "bad") for text in TEXTS]
PAIRS = [("Open the page", "Seite öffnen"), ("Salt & pepper", "Salz & Pfeffer"), ("Don't go", "Geh nicht")]


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def choice(*labels, name="mood", **more):
    result = {"from_name": name, "to_name": "text", "type": "choices", "value": {"choices": list(labels)}}
    return {"id": 1, "completed_by": 1, "result": [result], "was_cancelled": False, **more}


def label_studio_task(number, text, *annotations):
    counters = {"total_annotations": len(annotations), "cancelled_annotations": 0, "project": 1}
    return {"id": number, "data": {"text": text}, "annotations": list(annotations), **counters}


def label_studio_row(number, text, label, annotator=1):
    times = {"created_at": "2024-05-01T10:00:00Z", "updated_at": "2024-05-01T10:00:00Z", "lead_time": 1.5}
    return {
        "text": text,
        "id": number,
        "mood": label,
        "annotator": annotator,
        "annotation_id": number + 1,
        **times,
    }


def verdict(text, answer="accept", **more):
    return {"text": text, "answer": answer, "_input_hash": sum(text.encode()), "_task_hash": 7, **more}


def argilla_record(text, *labels, status="completed"):
    responses = {"mood": [{"value": label, "user_id": f"u{n}"} for n, label in enumerate(labels)]}
    suggestions = {"mood": {"value": "wrong", "score": 0.5, "agent": "model"}}
    return {
        "fields": {"text": text},
        "responses": responses if labels else {},
        "suggestions": suggestions,
        "status": status,
    }


def argilla_flat(text, *responses):
    return {
        "text": text,
        "status": "completed",
        "mood.responses": [label for label, _ in responses] or None,
        "mood.responses.users": [f"u{n}" for n in range(len(responses))] or None,
        "mood.responses.status": [status for _, status in responses] or None,
        "mood.suggestion": "wrong",
    }


def messages(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def squad(pairs):
    paragraphs = [
        {
            "context": passage,
            "qas": [{"id": f"q{n}", "question": question, "answers": [{"text": "x", "answer_start": 0}]}],
        }
        for n, (question, passage) in enumerate(pairs)
    ]
    return {"version": "1.1", "data": [{"title": "Kitchen", "paragraphs": paragraphs}]}


def escaped(text):
    return text.replace("&", "&amp;")


def xliff_1(units, languages='source-language="en" target-language="de"'):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">\n'
        f'  <file {languages} datatype="plaintext" original="app"><body>\n{units}  </body></file>\n</xliff>\n'
    )


def xliff_2(units):
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de">\n'
        f'  <file id="f">\n{units}  </file>\n</xliff>\n'
    )


def sides(source, target):
    return f"\n      <source>{escaped(source)}</source>\n      <target>{escaped(target)}</target>\n    "


def android(strings):
    return f'<?xml version="1.0" encoding="utf-8"?>\n<!-- Messages -->\n<resources>\n{strings}</resources>\n'


def android_strings(texts):
    quoted = [escaped(text).replace("'", "\\'") for text in texts]
    return android("".join(f'    <string name="k{n}">{text}</string>\n' for n, text in enumerate(quoted)))


def srt(cues):
    """Cues are (start, end, text), in seconds."""

    def time(seconds):
        return f"00:{int(seconds) // 60:02}:{seconds % 60:06.3f}".replace(".", ",")

    return "".join(f"{n}\n{time(a)} --> {time(b)}\n{text}\n\n" for n, (a, b, text) in enumerate(cues, 1))


def timed(texts):
    return [(3 * n, 3 * n + 2, text) for n, text in enumerate(texts)]


def vtt(texts):
    cues = "".join(
        f"cue-{a}\n00:{a:02}.000 --> 00:{b:02}.000 align:start\n{escaped(text)}\n\n"
        for a, b, text in timed(texts)
    )
    return f"WEBVTT\nKind: captions\n\nNOTE made for a test\n\n{cues}"


def segments(texts, escape=escaped):
    return "".join(f'      <seg id="{n}">{escape(text)}</seg>\n' for n, text in enumerate(texts, 1))


def wmt_xml(pairs, more=""):
    sources, targets = zip(*pairs, strict=True)
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n<dataset id="news">\n  <doc id="d1" origlang="en">\n'
        f'    <src lang="en"><p>\n{segments(sources)}    </p></src>\n'
        f'    <ref lang="de" translator="A"><p>\n{segments(targets)}    </p></ref>\n'
        f"{more}  </doc>\n</dataset>\n"
    )


def wmt_sgml(texts):
    document = f'<doc docid="d1">\n<p>\n{segments(texts, str)}</p>\n</doc>'
    return f'<srcset setid="news" srclang="any">\n{document}\n</srcset>\n'


def rasa(rows):
    intents = "".join(f"- intent: {label}\n  examples: |\n    - {text}\n" for text, label in rows)
    return f'version: "3.1"\nnlu:\n{intents}'


# Each gives ROWS. A list is written as a JSON array, and a tuple as JSON Lines.
LABELLED = {
    "label studio": [label_studio_task(n, text, choice(label)) for n, (text, label) in enumerate(ROWS)],
    "label studio, min": [label_studio_row(n, text, label) for n, (text, label) in enumerate(ROWS)],
    "label studio, csv": "annotation_id,annotator,created_at,id,lead_time,mood,text,updated_at\n"
    + "".join(
        f'{n},1,2024-05-01,{n},2.5,{label},"{text}",2024-05-01\n' for n, (text, label) in enumerate(ROWS)
    ),
    "doccano": tuple(
        {"id": n, "text": text, "label": [label], "Comments": []} for n, (text, label) in enumerate(ROWS)
    ),
    "prodigy": tuple(verdict(text, label=label) for text, label in ROWS),
    "prodigy, choice": tuple(
        verdict(text, accept=[label], options=[{"id": "good"}, {"id": "bad"}]) for text, label in ROWS
    ),
    "argilla": [argilla_record(text, label) for text, label in ROWS],
    "argilla, flat": tuple(argilla_flat(text, (label, "submitted")) for text, label in ROWS),
    "argilla 1": tuple(
        {"text": text, "inputs": {"text": text}, "prediction": [{"label": "wrong", "score": 1}]}
        | {"annotation": label, "annotation_agent": "a", "status": "Validated"}
        for text, label in ROWS
    ),
    "argilla 1, feedback": tuple(
        {"fields": {"text": text}, "responses": [{"user_id": "u", "values": {"mood": {"value": label}}}]}
        for text, label in ROWS
    ),
    "label studio, storage": [
        {"id": n, **choice(label), "task": {"data": {"text": text}}} for n, (text, label) in enumerate(ROWS)
    ],
    "intents": {"intents": [{"tag": label, "patterns": [text]} for text, label in ROWS]},
    "rasa": rasa(ROWS),
    "chat": tuple(messages(("user", text), ("assistant", label)) for text, label in ROWS),
    "splits": {"train": ROWS, "test": [("A new text", "good")]},
}
# Each gives PAIRS.
PAIRED = {
    "xliff 1.2": xliff_1(
        "".join(f'    <trans-unit id="{n}">{sides(*pair)}</trans-unit>\n' for n, pair in enumerate(PAIRS))
    ),
    "xliff 2": xliff_2(
        "".join(
            f'    <unit id="{n}"><segment>{sides(*pair)}</segment></unit>\n' for n, pair in enumerate(PAIRS)
        )
    ),
    "wmt xml": wmt_xml(PAIRS),
    "openai": tuple(messages(("system", "Translate."), ("user", a), ("assistant", b)) for a, b in PAIRS),
    "sharegpt": [
        {"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]} for a, b in PAIRS
    ],
    "bare messages": tuple(messages(("user", a), ("assistant", b))["messages"] for a, b in PAIRS),
    "squad": squad(PAIRS),
}
# Each makes one side of PAIRS, and has the usual ending of its files.
ONE_SIDED = {
    "android": ("xml", android_strings),
    "locale": ("json", lambda texts: {"title": texts[0], "menu": {"spices": texts[1], "leave": texts[2]}}),
    "chrome": (
        "json",
        lambda texts: {f"k{n}": {"message": text, "description": "A note"} for n, text in enumerate(texts)},
    ),
    "arb": (
        "arb",
        lambda texts: {
            "@@locale": "x",
            "@a": {"description": "A note"},
            **dict(zip("abc", texts, strict=True)),
        },
    ),
    "formatjs": ("json", lambda texts: [{"id": f"k{n}", "defaultMessage": t} for n, t in enumerate(texts)]),
    "srt": ("srt", lambda texts: srt(timed(texts))),
    "vtt": ("vtt", vtt),
    "wmt sgml": ("sgm", wmt_sgml),
}


def as_file(sample, **style):
    if isinstance(sample, tuple):
        return "".join(json.dumps(record, **{**style, "indent": None}) + "\n" for record in sample)
    return sample if isinstance(sample, str) else json.dumps(sample, **style)
