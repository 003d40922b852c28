"""The report in a real browser."""

import pytest

from tests.report.conftest import ARABIC

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("reports")]
CUT_OFF_TABLES = (
    "[...document.querySelectorAll('.scroll')].filter(own => own.scrollWidth > own.clientWidth).length"
)


@pytest.mark.parametrize("width", [1200, 360])
def test_no_request_no_error_no_live_markup_and_no_overflow(browser, marked_run, kind, width):
    # Without the page's own policy, which would hide a request that the markup tried to make.
    with browser.new_context(
        viewport={"width": width, "height": 800}, bypass_csp=True, offline=True
    ) as context:
        page, seen, address = context.new_page(), [], (marked_run(kind).path / "report.html").as_uri()
        page.on("request", lambda request: request.is_navigation_request() or seen.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda own: seen.append(own))
        page.goto(address)
        page.evaluate("document.querySelectorAll('details').forEach(own => own.open = true)")
        assert seen == []
        assert page.locator(".live, script, img, a, iframe, [onerror]").count() == 0
        assert page.inner_text("h1") == "run <u class=live>"
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(CUT_OFF_TABLES) == 0
        assert page.locator("svg polyline").count() >= 2
        if kind != "lm":
            text = page.locator("article p[dir]", has_text=ARABIC).first
            assert "<script>alert(1)</script></svg>'\"{{7*7}}\\u202e" in text.inner_text()
            assert text.evaluate("own => getComputedStyle(own).direction") == "rtl"


@pytest.mark.parametrize("width", [1200, 360])
def test_mistakes_are_filtered_without_scripts(browser, missing_run, width):
    with browser.new_context(viewport={"width": width, "height": 800}, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto((missing_run.path / "report.html").as_uri())
        assert "it misses 49" in page.locator("#verdict li").first.inner_text()
        shown = page.locator("article:visible")
        assert shown.count() == 10
        assert shown.filter(has_text="Swahili").count() > 0
        page.check(".more input")
        assert shown.count() == 51
        page.uncheck(".more input")
        page.select_option("[name=language]", label="Swahili (sw): 45")
        assert shown.count() == 45
        page.select_option("[name=label]", label="toxic = 1: 49")
        assert shown.count() == 43
        page.select_option("[name=label]", "")
        page.select_option("[name=kind]", label="false alarm: 2")
        assert shown.count() == 2
