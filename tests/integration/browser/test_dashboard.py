import re
import sys

import pytest
from playwright.sync_api import expect

from evalr_tracing import flush, span
from tests.support.dashboard import (
    MARKUP,
    PASSAGE,
    TOKEN,
    UNSUPPORTED_ANSWER,
    configure_collections,
    record_answer,
    record_conversation,
    record_markup_answer,
)

VIEWS = ["overview", "failures", "trace", "thread", "invalid_filter"]
OVERFLOW_SCRIPT = "document.documentElement.scrollWidth - innerWidth"
# The luminance of the page, and the lowest contrast of any text with its background (WCAG 2).
CONTRAST_SCRIPT = """() => {
  const luminance = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(c => c / 255)
    .map(c => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0);
  const getBackground = element => {
    const colour = getComputedStyle(element).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? getBackground(element.parentElement) : luminance(colour);
  };
  const contrasts = [...document.body.querySelectorAll("*")]
    .filter(e => [...e.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .map(e => [luminance(getComputedStyle(e).color), getBackground(e)].sort((a, b) => a - b))
    .map(([dark, light]) => (light + 0.05) / (dark + 0.05));
  return [getBackground(document.body), Math.min(...contrasts)];
}"""


def press_tab_until_focused(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            assert target.evaluate("element => getComputedStyle(element).outlineStyle") != "none"
            return
    pytest.fail(f"The Tab key never reached {target}.")


def test_navigation_from_overview_to_the_failing_sentence(page, view_urls):
    page.goto(view_urls["overview"])
    page.get_by_label("Release", exact=False).first.select_option("1.5.0")
    page.get_by_role("button", name="Apply").click()
    page.get_by_role("link", name="Failures of faithfulness").click()
    page.get_by_label("Search").fill("shipping")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"search=shipping.*release=1\.5\.0"))
    with page.expect_navigation():  # the text arrives before the stylesheets that place it
        page.get_by_role("link", name="faithfulness").first.click()
    expect(page.locator("mark")).to_have_text("Shipping is free for orders over $20.")
    sentence = page.locator("mark").bounding_box()
    passage = page.get_by_text("Shipping is free for orders over $50.").first.bounding_box()
    assert passage["x"] > sentence["x"] + sentence["width"]
    assert abs(passage["y"] - sentence["y"]) < 100


def test_a_point_of_a_chart_opens_its_failures(page, view_urls):
    page.goto(view_urls["overview"])
    page.locator(".chart").first.locator(".hit-area").last.click()
    expect(page).to_have_url(re.compile(r"/failures\?metric=faithfulness.*since=.*until="))


def test_review_can_be_submitted_by_keyboard(page, base_url):
    configure_collections()
    record_answer(UNSUPPORTED_ANSWER)
    assert flush(30)
    page.goto(base_url)
    for name in ("Failures", "faithfulness"):
        press_tab_until_focused(page, page.get_by_role("link", name=name, exact=True))
        with page.expect_navigation():
            page.keyboard.press("Enter")
    disagree = page.get_by_role("button", name="Disagree")
    press_tab_until_focused(page, disagree)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(disagree).to_have_attribute("aria-pressed", "true")
    page.keyboard.press("Tab")  # the focus position is preserved
    expect(page.get_by_role("button", name="Agree", exact=True)).to_be_focused()
    page.goto(base_url)
    expect(page.locator("#agreement")).to_contain_text("0% of 1")


def test_review_preserves_the_scroll_position(page, view_urls):
    page.goto(view_urls["failures"])
    agree = page.get_by_role("button", name=re.compile("^Agree")).nth(15)
    for pressed in ("true", "false"):
        agree.click()
        expect(agree).to_have_attribute("aria-pressed", pressed)
        expect(agree).to_be_in_viewport()


@pytest.mark.parametrize("view", VIEWS)
def test_light_and_dark_themes_have_sufficient_contrast(page, view_urls, view):
    page.goto(view_urls[view])
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        background, contrast = page.evaluate(CONTRAST_SCRIPT)
        assert (background > 0.5) == (scheme == "light")
        assert contrast >= 4.5


@pytest.mark.parametrize("view", VIEWS)
def test_no_viewport_width_overflows(page, view_urls, view):
    page.goto(view_urls[view])
    for width in (320, 380, 768, 1024):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate(OVERFLOW_SCRIPT) <= 0, width


def test_long_words_wrap_in_a_narrow_viewport(page, base_url):
    word = "w" * 250
    configure_collections(collection=word, release=word)
    trace_id = record_answer(
        f"{word} {UNSUPPORTED_ANSWER}", passage=word, collection=word, thread_id=word, name=word
    )
    assert flush(30)
    page.set_viewport_size({"width": 380, "height": 700})
    for path in ("/", "/failures", f"/trace?id={trace_id}", f"/thread?id={word}"):
        page.goto(base_url + path)
        assert page.evaluate(OVERFLOW_SCRIPT) <= 0, path


def test_markup_in_stored_text_is_shown_as_text(page, base_url):
    trace_id = record_markup_answer()
    for path in ("/", "/failures", f"/trace?id={trace_id}"):
        page.goto(base_url + path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("script, main img")).to_have_count(0)
    page.locator("dt:text-is('Conversation') + dd a").click()
    expect(page.locator(".user .bubble")).to_have_text(MARKUP)


def test_a_large_tree_scrolls_to_the_open_span(page, base_url):
    configure_collections()
    with span("agent"):
        ids = [
            record_answer(UNSUPPORTED_ANSWER if number == 150 else PASSAGE) for number in range(200)
        ]
    assert flush(30)
    page.goto(f"{base_url}/trace?id={ids[0]}")
    expect(page.locator(".tree [aria-current]")).to_be_in_viewport()
    expect(page.locator("mark")).to_be_in_viewport()
    page.locator(".tree a").nth(90).click()
    expect(page.locator(".tree a").nth(90)).to_be_focused()


def test_conversation_score_links_to_its_turn(page, base_url):
    configure_collections()
    record_conversation("a/b?c#d", [PASSAGE] * 30 + [UNSUPPORTED_ANSWER])
    page.goto(base_url)
    page.get_by_placeholder("Trace or thread id").fill("a/b?c#d")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Turn 62", exact=True).click()
    expect(page.locator(".turn.failed mark")).to_be_in_viewport()
    page.goto(f"{base_url}/failures")
    page.get_by_role("link", name="turn_faithfulness").click()
    expect(page.locator(".turn.failed mark")).to_be_in_viewport()
    expect(page.get_by_role("button", name="Disagree")).to_be_in_viewport()


def test_sign_in_preserves_the_requested_url(page, base_url):
    page.context.set_extra_http_headers({})
    page.goto(f"{base_url}/failures?since=1d")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text("No scores yet")
    expect(page).to_have_url(f"{base_url}/failures?since=1d")


def test_open_option_signs_in(page, python):
    program = "from evalr_tracing.cli import main; main()"
    print_url = f"{sys.executable} -c 'import sys; print(sys.argv[1])' %s"
    process = python.start(program, "dashboard", "--port", 0, "--open", BROWSER=print_url)
    address = process.stdout.readline().split()[-1].partition("?")[0]
    page.context.set_extra_http_headers({})
    page.goto(process.stdout.readline().strip(), wait_until="commit")
    expect(page.get_by_role("heading")).to_have_text("No scores yet", timeout=30_000)
    expect(page).to_have_url(address)
    page.close()
    process.terminate()
    process.communicate(timeout=30)
