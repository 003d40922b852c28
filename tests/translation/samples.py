"""A small file of each format, with what is hard about that format."""

import json
import shutil
import subprocess
from collections.abc import Callable
from typing import NamedTuple

import pytest

PO = r"""# The shop's messages.
msgid ""
msgstr ""
"Project-Id-Version: shop 1.0\n"
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#. Shown at the top.
#: views.py:10
#, python-format
msgid "Hello, %(name)s!"
msgstr ""

msgctxt "verb"
msgid "Open"
msgstr ""

# Agreed with the team.
msgctxt "state"
msgid "Open"
msgstr "Geöffnet"

#, c-format
msgid "One file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#, c-format
#| msgid "Old text"
msgid ""
"The \"%s\" has % d parts.\n"
"\033[1mLook at it.\n"
msgstr ""

#, fuzzy
msgid "Close"
msgstr "Zu"

#~ msgid "Gone"
#~ msgstr "Weg"
"""

XLIFF_1 = """<?xml version="1.0" encoding="UTF-8"?>
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
  <file source-language="en" datatype="plaintext" original="app">
    <body>
      <trans-unit id="a">
        <source>Read <g id="1">the terms</g> &amp; sign, <x id="2" equiv-text="a > b"/>.</source>
        <note>A note stays.</note>
      </trans-unit>
      <trans-unit id="b">
        <source>Close</source>
        <target state="final">Schließen</target>
      </trans-unit>
      <group translate="no">
        <trans-unit id="c"><source>Brand name</source></trans-unit>
      </group>
      <trans-unit id="d">
        <source>Press <ph id="1">&lt;key/></ph> now</source><target state="new"/>
      </trans-unit>
    </body>
  </file>
</xliff>
"""

XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en">
  <file id="f">
    <unit id="a">
      <segment>
        <source>Read <pc id="1">the terms</pc> first.</source>
      </segment>
      <ignorable><source> </source></ignorable>
      <segment state="final"><source>Close</source><target>Schließen</target></segment>
    </unit>
  </file>
</xliff>
"""

ANDROID = r"""<?xml version="1.0" encoding="utf-8"?>
<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
    <!-- A comment stays. -->
    <string name="app" translatable="false">Shop</string>
    <string name="alias">@string/app</string>
    <string name="hello">Don\'t go, <xliff:g id="name">%1$s</xliff:g>!</string>
    <string name="more">Well\nSee <b>the \"list\"</b> &amp; more.</string>
    <string name="html"><![CDATA[Read <a href=\"https://example.org/a\">the terms</a>]]></string>
    <string name="text">Go &lt;a href="x y"&gt;back&lt;/a&gt;</string>
    <string name="spaced">"  two words "</string>
    <string-array name="sizes">
        <item>Small</item>
    </string-array>
    <plurals name="files">
        <item quantity="one">%d file</item>
        <item quantity="other">%d files</item>
    </plurals>
</resources>
"""

JSON = r"""{
  "title": "Welcome, {{user}}",
  "menu": {"items": ["Open", "Say \"hi\""], "limit": 1.50, "on": true, "none": null},
  "cart": "You have {count, plural, =0 {no items} one {# item} other {# items}} left.",
  "cars": "one car | many cars",
  "link": "See $t(title) at https://example.org/Help."
}
"""

SRT = """1
00:00:01,000 --> 00:00:03,500
<i>We walked along the river</i>
until the night came.

2
00:00:04,000 --> 00:00:06,000 X1:10 X2:20
{\\an8}- Are you sure?
- Yes, I am

3
00:00:07,000 --> 00:00:08,000
1984
"""

VTT = """WEBVTT - A title

STYLE
::cue { color: red }

NOTE This stays.

intro
00:01.000 --> 00:03.500 align:start
<v Guide>Salt &amp; <c.loud>pepper</c> here</v>
"""

MARKDOWN = """---
title: Stays as it is
---

# Getting `started` {#start}

Install the **new tool** with `pip install a_b`, and read
[the *full* guide](https://example.org/a_(b) "Its title") or [the notes][notes]. See [shortcut] too.

> A quoted sentence that runs
> across two lines. \x20
> After a hard break.

1. First step[^1]
   - [x] Nested task with ~~old~~ words

```python
print("Hello there")  # stays
```

    indented code

| Name | Use |
|---|:-:|
| `a\\|b` | Either one \\| the other |

![A picture](img/a.png) <https://example.org> and <kbd>Ctrl</kbd> cost $x^2$ \\* 2.

<details><summary>More details</summary>
<!-- A comment stays -->
</details>

[notes]: https://example.org/Notes "Notes"
[shortcut]: https://example.org/Short
[^1]: A long footnote.
"""

TEXT = """A title

The first sentence runs over
two lines. The second is short.


  - an item
  - another item
"""

FILES = {
    "a.po": PO,
    "a.xlf": XLIFF_1,
    "a.xliff": XLIFF_2,
    "strings.xml": ANDROID,
    "a.json": JSON,
    "a.srt": SRT,
    "a.vtt": VTT,
    "a.md": MARKDOWN,
    "a.txt": TEXT,
}


def srt(cues):
    """Each cue is its start and its end in seconds, and its text."""
    times = (f"00:{second // 60:02}:{second % 60:02},000" for cue in cues for second in cue[:2])
    return "\n".join(f"{n}\n{next(times)} --> {next(times)}\n{cue[2]}\n" for n, cue in enumerate(cues, 1))


class Layout(NamedTuple):
    """A way to keep texts in a file."""

    name: str
    write: Callable[[dict[int, str]], str]  # from the texts by their keys
    has_keys: bool = True
    is_list: bool = False  # It has no place for a translation whose source is gone.

    @property
    def keeps_order(self):
        return not self.has_keys


def _each(template, item, between=""):
    return lambda texts: template.replace("*", between.join(item.format(*pair) for pair in texts.items()))


def _cues(texts):
    return srt([(3 * at, 3 * at + 2, text) for at, text in enumerate(texts.values())])


LAYOUTS = [
    Layout("a.po", _each("*", 'msgid "{1}"\nmsgstr ""\n', "\n")),
    Layout(
        "a.xlf",
        _each(
            '<xliff version="1.2"><file original="a"><body>*\n</body></file></xliff>',
            '\n<trans-unit id="{}"><source>{}</source></trans-unit>',
        ),
    ),
    Layout(
        "a.xliff",
        _each(
            '<xliff version="2.0"><file id="a">*\n</file></xliff>',
            '\n<unit id="{}"><segment><source>{}</source></segment></unit>',
        ),
    ),
    Layout("strings.xml", _each("<resources>*\n</resources>", '\n  <string name="s{}">{}</string>')),
    Layout(
        "arrays.xml",
        _each('<resources><string-array name="a">*</string-array></resources>', "\n<item>{1}</item>"),
        has_keys=False,
        is_list=True,
    ),
    Layout(
        "en.json", lambda texts: json.dumps({"menu": {f"k{n}": text for n, text in texts.items()}}, indent=2)
    ),
    Layout(
        "list.en.json",
        lambda texts: json.dumps({"count": "2", "tips": list(texts.values())}, indent=2),
        has_keys=False,
        is_list=True,
    ),
    Layout("a.md", _each("```\ncode\n```\n\n*\n", "- {1}", "\n"), has_keys=False),
    Layout("a.txt", _each("*\n", "{1}", "\n\n"), has_keys=False),
    Layout("a.srt", _cues, has_keys=False),
    Layout("a.vtt", lambda texts: "WEBVTT\n\n" + _cues(texts).replace(",000", ".000"), has_keys=False),
]


def msgfmt_errors(path):
    """What gettext's own compiler says of a catalogue, fuzzy entries included."""
    program = shutil.which("msgfmt") or pytest.skip("no gettext")
    command = [program, "--check", "--use-fuzzy", "--output-file", f"{path}.mo", path]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stderr if done.returncode else ""
