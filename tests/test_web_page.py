"""The page, in headless Chromium, against a real daemon and agents."""

import pytest
from playwright.sync_api import expect
from support import engines
from support.driver import until, usage_line
from support.metered import chat
from support.web import HOSTILE, Web, register_acp

pytest_plugins = ["support.web", "support.metered", "support.cluster"]

SPELT_OUT = HOSTILE.replace("\x1b", "\\u{1b}")
RATES = {"cost.rate.input": 1000, "cost.rate.output": 1000}


def shown(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def say(page, message):
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.get_by_label("Message").fill(message)
    page.keyboard.press("Enter")


def test_the_fleet_is_live_and_those_that_need_attention_come_first(ostler, page):
    shown(page, "ostler agent register")
    assert "token" not in page.url
    ostler.start("b", "exec cat", RATES | {"budget.dollars.per_run": 100})
    ostler.start("c", "exec cat", {"budget.tokens.daily": 10})
    ostler.register("a", "exec cat")
    names = page.locator(".fleet .name")
    expect(names).to_have_text(["b", "c", "a"])

    ostler("agent", "send", "b", usage_line(0, 1000, 0))
    ostler("agent", "send", "c", usage_line(0, 10, 0))
    expect(names).to_have_text(["c", "b", "a"])
    expect(page.locator("[data-key=c]")).to_contain_text("Paused")
    expect(page.get_by_role("meter", name="$1.00 of $100.00 per run")).to_have_attribute("aria-valuenow", "1")
    expect(page.locator("[data-key=b] [data-label=Rate]")).to_contain_text("/h")
    expect(page.locator("[data-key=b] [data-label='Until limit']")).not_to_have_text("—")
    expect(page.locator(".stat", has_text="Spent today")).to_contain_text("$1.00")
    expect(page).to_have_title("(1) Fleet · Ostler")

    ostler("agent", "remove", "a")
    expect(names).to_have_text(["c", "b"])
    page.get_by_role("button", name="Running").click()
    expect(names).to_have_text(["b"])


def test_a_large_fleet_is_shown_in_parts_and_searched_whole(ostler, page):
    ostler("agent", "register", *(f"a{number:03}" for number in range(70)), "--kind", "mock")
    shown(page, "50 of 70")
    page.get_by_label("Find an agent").fill("A069")
    expect(page.locator(".fleet .name")).to_have_text(["a069"])
    page.get_by_label("Find an agent").fill("")
    press(page, "Show more")
    expect(page.locator(".fleet .name")).to_have_count(70)


def test_the_keyboard_alone_finds_starts_and_opens_an_agent(ostler, page):
    for name in ["mare", "colt"]:
        ostler.register(name, "exec cat")
    expect(page.locator(".fleet .name")).to_have_count(2)
    page.keyboard.type("/mar")
    for _ in range(6):
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Pause mare")).to_be_focused()
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="mare")).to_be_visible()


def test_the_buttons_drive_an_agent_and_change_its_limit(ostler, page):
    ostler.register("a", "exec cat", {"budget.tokens.daily": 10})
    page.visit("agents/a/events")
    shown(page, "No events yet")
    for button, state in [("Start", "running"), ("Pause", "paused"), ("Resume", "running")]:
        press(page, f"{button} a")
        ostler.wait_for("a", state)
    ostler("agent", "send", "a", usage_line(0, 10, 0))
    shown(page, "Limit reached")
    press(page, "Resume a")
    expect(page.locator(".toast.bad")).to_contain_text("budget.tokens.daily")

    press(page, "Change limit")
    for amount, answer in [("lots", "bad value for budget.tokens.daily"), ("40", "10 of 40 tokens per day")]:
        page.get_by_label("Amount").fill(amount)
        page.keyboard.press("Enter")
        shown(page, answer)
    assert ostler.show("a")["budget"]["daily_limit"] == 40
    press(page, "Change limit")
    press(page, "Remove limit")
    shown(page, "No limit of its own")
    press(page, "Stop a")
    ostler.wait_for("a", "stopped")


def test_the_log_is_live_and_a_search_reaches_lines_that_are_not_shown(ostler, page):
    ostler.start("a", "echo 'the (Needle)'; seq 1500; exec cat")
    page.visit("agents/a")
    ostler("agent", "send", "a", "newest")
    expect(page.locator(".line").last).to_contain_text("newest")
    expect(page.locator(".line").last).to_be_in_viewport()
    expect(page.locator(".line")).to_have_count(1000)
    page.get_by_label("Search the log").fill("(needle")
    expect(page.locator("mark")).to_have_text(["(Needle"])
    ostler("agent", "send", "a", "another (needle")
    expect(page.locator(".line span")).to_have_text(["the (Needle)", "another (needle"])


def test_the_page_comes_back_after_the_daemon_with_each_line_once(ostler, page):
    ostler.start("a", "echo before; exec cat")
    page.visit("agents/a")
    shown(page, "before")
    ostler("daemon", "stop", "--keep-agents")
    shown(page, "Reconnecting")
    ostler("agent", "send", "a", "after")
    expect(page.locator(".agent-out span")).to_have_text(["before", "after"])
    ostler.kill_daemon()
    ostler("agent", "pause", "a")
    expect(page.locator(".title .badge")).to_have_text("Paused")


def test_hostile_text_stays_text_and_secrets_stay_masked(ostler, page, metered):
    agent = metered(RATES | {"agent.NOTE": HOSTILE, "agent.KEY": "secret:KEY"}, env={"KEY": "canary-value"})
    page.visit("agents/a/calls")
    shown(page, "No calls yet")
    agent.send(chat(model=HOSTILE))
    for view in ["agents/a/calls", "agents/a/spend", "spend", "agents/a/config"]:
        page.visit(view)
        expect(page.locator("td, figcaption").get_by_text(SPELT_OUT).first).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)
    shown(page, "secret:****")
    assert "canary" not in page.content()

    register_acp(ostler, "b")
    page.visit("agents/b/chat")
    say(page, HOSTILE)
    expect(page.locator(".reply")).to_have_text(SPELT_OUT)
    page.visit("agents/b/logs")
    expect(page.locator(".line", has_text=SPELT_OUT).first).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)


def test_spend_is_charted_by_model_and_follows_the_ledger(ostler, page):
    ostler.start("a", "exec cat", RATES)
    page.visit("agents/a/spend")
    shown(page, "Nothing spent")
    for sequence, (model, tokens) in enumerate([("small", 1000), ("large", 3000)]):
        ostler("agent", "send", "a", usage_line(sequence, tokens, 0, model=model))
    expect(page.locator("figcaption span")).to_have_text(["large", "small"])
    expect(page.locator("tbody td:last-child")).to_have_text(["$3.00", "$1.00", "$4.00"])
    large, small = (block.bounding_box()["height"] for block in page.locator(".block").all())
    assert large == pytest.approx(3 * small, abs=2)
    press(page, "7 days")
    expect(page.locator(".column")).to_have_count(7)
    press(page, "Caller")
    expect(page.locator("tbody td:first-child")).to_have_text(["owner", "Total"])


def test_a_chat_asks_leave_is_cancelled_and_outlasts_the_daemon(ostler, page):
    register_acp(ostler)
    page.visit("agents/a/chat")
    say(page, "tool")
    press(page, "Allow")
    shown(page, "id-allow_once")
    say(page, "until-cancelled")
    expect(page.locator(".reply").last).to_have_text("working")
    press(page, "Cancel")
    expect(page.locator(".aside").last).to_have_text("Cancelled")
    say(page, "gate open")
    expect(page.locator(".reply").last).to_contain_text("one")
    ostler.kill_daemon()
    (ostler.home("a") / "open").touch()
    expect(page.locator(".reply").last).to_have_text("one two three")


def test_an_engine_has_a_chat_and_callers(ostler, page):
    engines.register(ostler, engines.python(ostler, "echo", "say(result=sys.argv[1].upper())"))
    page.visit("agents/e/chat")
    say(page, "hello")
    expect(page.locator(".reply")).to_have_text("HELLO")
    page.get_by_role("link", name="Callers").click()
    shown(page, "ostler peer add e")
    ostler("peer", "add", "e", "bob", "--fingerprint", ostler("identity", "e").stdout.strip())
    ostler("peer", "limit", "e", "bob", "--tokens", 5000)
    expect(page.get_by_role("row", name="bob")).to_contain_text("5K tokens")


def test_the_read_only_link_has_no_controls_and_an_old_link_says_what_to_do(ostler, page):
    ostler.start("a", "exec cat")
    page.goto(Web(ostler, "--read-only").link)
    shown(page, "Read-only")
    page.get_by_role("link", name="a", exact=True).click()
    expect(page.locator(".tabs a")).to_have_text(["Logs", "Spend", "Calls", "Events", "Callers"])
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    new = Web(ostler, "--rotate")
    shown(page, "This page needs its link")
    page.goto(new.link)
    expect(page.get_by_role("button", name="Pause a")).to_be_visible()


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    def is_dark():
        return int(page.locator("body").evaluate("it => getComputedStyle(it).backgroundColor")[4:].split(",")[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    until(is_dark)
    press(page, "Switch between light and dark")
    page.reload()
    shown(page, "No agents yet")
    assert not is_dark()


def test_every_view_fits_a_phone(ostler, page):
    name = "long" * 30
    ostler.start(name, "exec cat", RATES | {"budget.dollars.daily": 1, "agent.NOTE": "x" * 300})
    ostler("agent", "send", name, usage_line(0, 900, 0, model="m" * 100))
    page.set_viewport_size({"width": 360, "height": 740})
    tabs = {"logs": ".line", "spend": ".block", "events": "td", "config": "td code", "callers": "pre"}
    views = {"": ".budget.warn", "spend": ".block"} | {f"agents/{name}/{tab}": part for tab, part in tabs.items()}
    boxes = page.locator("html, .card, td[data-label]")
    for view, part in views.items():
        page.visit(view)
        expect(page.locator(part).first).to_be_visible()
        widths = boxes.evaluate_all("all => all.map(it => it.scrollWidth - it.clientWidth)")
        assert max(widths) == 0, view


def test_a_pool_of_one_machine_appears(ostler, page):
    page.get_by_role("link", name="Pools").click()
    shown(page, "ostler pool create")
    ostler("pool", "create", "team", "--tokens", 100)
    ostler.start("a", "exec cat", {"budget.pool": "team"})
    ostler("agent", "send", "a", usage_line(0, 25, 0))
    expect(page.get_by_role("meter", name="25 of 100 tokens in total")).to_be_visible()
    page.get_by_role("link", name="a", exact=True).click()
    shown(page, "It draws on the pool team")
    expect(page.get_by_role("meter", name="Pool team: 25 of 100 tokens in total")).to_be_visible()
    press(page, "Set a limit")
    expect(page.get_by_role("dialog").get_by_role("combobox")).to_have_value("budget.dollars.daily")
    press(page, "Cancel")
    page.visit("")
    ostler("pool", "set", "team", "--tokens", 25)
    shown(page, "Its pool is used up")


def test_an_engine_s_policy_decisions_are_among_its_events(ostler, page, provider):
    ostler("route", "add", "main", "--url", provider.url + "/v1")
    engines.register(ostler, engines.python(ostler, "e", "say(result=model(sys.argv[1]))"), model="main|small")
    engines.ask(ostler, "small")
    page.visit("agents/e/events")
    shown(page, "owner · model · main|small")
    engines.failure(ostler, "large")
    expect(page.locator(".events .badge")).to_have_text(["Denied", "Allowed", "Running", "Starting"])


def test_with_a_database_all_nodes_are_shown(browser, nodes, provider):
    here, there = nodes(2)
    here("pool", "create", "team", "--tokens", 100_000)
    here.join(provider, name="near").send()
    far = there.join(provider, name="far")
    web = Web(here)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(web.link)
        page.get_by_role("link", name="Spend").click()
        expect(page.get_by_role("button", name="All nodes")).to_be_visible()
        far.send()
        expect(page.locator("tbody td:first-child")).to_have_text(["far", "near", "Total"])
        press(page, "Node")
        expect(page.locator("tbody td:first-child")).to_have_text(["n0", "n1", "Total"])
        press(page, "This node")
        expect(page.locator("tbody td:first-child")).to_have_text(["near", "Total"])
        page.get_by_role("link", name="Pools").click()
        shown(page, "Shared by all nodes")
        shown(page, "2 nodes")
        assert [pool["name"] for pool in web.get("pools")["pools"]] == ["team"]
        here.link.state = "refusing"
        shown(page, "Pools cannot be shown")
        assert "canary-password" not in page.content()


def test_the_file_that_ui_hands_to_the_browser_leads_to_the_page(ostler, browser):
    ostler("ui", env={"PATH": "/nowhere"})
    with browser.new_context() as context:
        page = context.new_page()
        page.goto((ostler.state / "open-page.html").as_uri(), wait_until="commit")
        shown(page, "No agents yet")
