"""The page in Chromium, in front of real proxy processes and the reference servers."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import pytest
from cluster import Cluster
from conftest import HERE, ROOT, TOOLSIFT, World
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script>'
expect.set_options(timeout=60_000)


class Window:
    """A host that cannot ask its user, with a proxy of its own."""

    def __init__(self, world: World) -> None:
        self.process = start(world, "serve")
        self.count = 0
        self.send("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}})
        self.result()

    def send(self, method: str, params: dict[str, Any]) -> None:
        self.count += 1
        message = {"jsonrpc": "2.0", "id": self.count, "method": method, "params": params}
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def begin(self, name: str, **arguments: Any) -> None:
        self.send("tools/call", {"name": "call_tool", "arguments": {"name": name, "arguments": arguments}})

    def result(self) -> str:
        assert self.process.stdout
        reply = next(frame for frame in map(json.loads, self.process.stdout) if frame.get("id") == self.count)
        return json.dumps(reply["result"], ensure_ascii=False)

    def call(self, name: str, **arguments: Any) -> str:
        self.begin(name, **arguments)
        return self.result()


def start(world: World, *args: str) -> subprocess.Popen[str]:
    pipe = subprocess.PIPE
    process = subprocess.Popen([TOOLSIFT, *args], env=world.env, stdin=pipe, stdout=pipe, encoding="utf-8")
    world.cleanup.enter_context(process)
    world.cleanup.callback(process.terminate)
    return process


def stub(world: World, name: str, **spec: Any) -> dict[str, Any]:
    path = world.home / f"{name}.spec"
    path.write_text(json.dumps(spec))
    return {"command": str(ROOT / "target/debug/examples/upstream"), "args": [str(path)]}


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def visit(world: World, browser: Browser, **options: Any) -> Page:
    """Logs in. At the end, the page must have had no error, and have asked no other origin for anything."""
    output = start(world, "ui", "--no-browser").stdout
    assert output
    link = output.readline().strip()
    page = world.cleanup.enter_context(browser.new_context(**options)).new_page()
    faults: list[str] = []
    origin = link.partition("/login")[0]
    page.on("request", lambda request: None if request.url.startswith(origin) else faults.append(request.url))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("console", lambda line: faults.append(line.text) if "Security Policy" in line.text else None)
    world.cleanup.callback(lambda: pytest.fail(str(faults)) if faults else None)
    page.goto(link)
    assert page.url == origin + "/"
    return page


def go(page: Page, screen: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=screen).click()
    expect(page).to_have_title(re.compile(screen))


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def tab_to(page: Page, target: Locator) -> None:
    expect(target).to_be_enabled()
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail("the keyboard does not reach it")


def test_calls_of_two_windows_are_answered_live_and_run_without_a_resend(world: World, browser: Browser) -> None:
    world.configure(world.reference_servers(), confirmWrites=True, callWait="10m")
    page, first, second = visit(world, browser), Window(world), Window(world)
    expect(page.get_by_text("No call is waiting")).to_be_visible()
    kept, declined = world.files / "kept.txt", world.files / "declined.txt"

    first.begin("filesystem__write_file", path=str(declined), content="no")
    tab_to(page, page.get_by_role("textbox"))
    page.keyboard.type("放到别的")
    # What is being typed outlasts an update.
    second.begin("filesystem__write_file", path=str(kept), content=MARKUP)
    expect(page).to_have_title("(2) Approvals · toolsift")
    page.keyboard.type("文件夹\n")
    assert "Their reason: 放到别的文件夹" in first.result()

    expect(page.locator("article pre")).to_have_count(1)
    assert json.loads(page.locator("article pre").inner_text()) == {"path": str(kept), "content": MARKUP}
    tab_to(page, button(page, "For 10 minutes"))
    page.keyboard.press("Enter")
    assert "Successfully" in second.result()
    assert (kept.read_text(), declined.exists()) == (MARKUP, False)
    assert "Successfully" in first.call("filesystem__write_file", path=str(kept), content="unasked")

    button(page, "Take back").click()
    expect(page.get_by_role("status")).to_have_text("Taken back.")
    first.begin("filesystem__write_file", path=str(kept), content="asked")
    button(page, "Allow once").click()
    assert "Successfully" in first.result()

    go(page, "Activity")
    outcomes = page.locator("#entries .tag")
    expect(outcomes).to_have_count(6)
    assert sorted(outcomes.all_inner_texts()) == ["declined", "granted", "ok", "ok", "ok", "revoked"]
    expect(page.locator("figcaption").first).to_contain_text("Ran 3Failed 0Refused 1")
    expect(page.locator("figcaption").last).to_contain_text(re.compile(r"≈ \d\d?,\d{3}"))
    page.get_by_label("Any outcome").select_option("refused")
    button(page, "Filter").click()
    expect(outcomes).to_have_text(["declined"])
    first.call("no_such_tool")
    expect(outcomes).to_have_text(["invalid", "declined"])


def test_thirty_renames_take_one_card_and_one_click(world: World, browser: Browser) -> None:
    world.configure(world.reference_servers(), confirmWrites=True, callWait="10m", scripts=True)
    for n in range(30):
        (world.files / f"{n}.old").touch()
    page, window = visit(world, browser), Window(world)
    move = f"{{source: `{world.files}/${{n}}.old`, destination: `{world.files}/${{n}}.new`}}"
    code = f"return (await Promise.all([...Array(30).keys()].map(n => call('move_file', {move})))).length"
    window.send("tools/call", {"name": "run_script", "arguments": {"code": code}})
    page.get_by_text("15 more of its calls").click()
    expect(page.locator("article .arguments")).to_contain_text("/0.old")
    expect(page.get_by_text(code)).to_be_visible()
    button(page, "For this script").click()
    assert '"30"' in window.result()
    assert len(list(world.files.glob("*.new"))) == 30


def test_the_page_covers_replicas(world: World, browser: Browser) -> None:
    cluster = Cluster(world)
    first, second, _ = cluster.replicas
    page = visit(world, browser)
    assert not first.call("pay", {"id": "rent"})[0]
    expect(page.locator("article")).to_contain_text("team")
    button(page, "Always").click()
    expect(button(page, "Take back")).to_be_visible()
    assert second.call("pay", {"id": "gas"})[0]
    go(page, "Servers")
    expect(page.locator("#servers .tag")).to_have_text(re.compile("running in [23]"))
    page.goto(page.url.replace("servers", "activity?tool=PAY&who=team"))
    expect(page.locator("#entries .tag")).to_have_text(["ok", "granted", "unconfirmed"])
    expect(page.locator("figcaption").first).to_contain_text("Ran 1Failed 0Refused 1")


def test_a_card_that_has_just_moved_takes_no_click(world: World, browser: Browser) -> None:
    world.configure({"a": stub(world, "a", tools=[{"name": "run"}])}, confirmWrites=True)
    window = Window(world)
    for n in range(2):
        window.call("a__run", n=n)
    page = visit(world, browser)
    expect(button(page, "Allow once").last).to_be_enabled()
    # A second click, at the moment that the next card takes the first one's place.
    page.evaluate("""() => new MutationObserver((_, observer) => {
        observer.disconnect();
        document.querySelector("article button").click();
    }).observe(document.getElementById("calls"), {childList: true})""")
    button(page, "Allow once").first.click()
    expect(page.locator("article")).to_have_count(1)
    expect(button(page, "Allow once")).to_be_enabled()
    assert ["isError" in window.call("a__run", n=n) for n in range(2)] == [False, True]


def test_a_double_click_teaches_or_takes_back_one_thing(world: World, browser: Browser) -> None:
    names = ["copy_file", "move_file", "wipe_file"]
    world.configure({"a": stub(world, "a", tools=[{"name": name} for name in names])}, confirmWrites=True)
    window, page = Window(world), visit(world, browser)
    for name in names:
        window.call(name)
        button(page, "Always").click()
        expect(page.locator("article")).to_have_count(0)

    def click_twice(target: Locator, until: Locator) -> None:
        """The second click comes as soon as the first has taken effect, at the same place."""
        target.click()
        until.wait_for()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        expect(page.locator("[aria-disabled]")).to_have_count(0)

    click_twice(button(page, "Take back").first, page.locator("#standing tbody tr:last-child:nth-child(2)"))
    assert len(world.run(TOOLSIFT, "approvals", "--json").splitlines()) == 2
    page.goto(page.url + "search?q=file")
    click_twice(button(page, "This is right").last, button(page, "Forget"))
    assert len(world.run(TOOLSIFT, "learned", "--json").splitlines()) == 1


def test_going_back_shows_the_menus_that_the_rows_were_filtered_by(world: World, browser: Browser) -> None:
    world.configure({"a": stub(world, "a", tools=[{"name": "run"}])})
    Window(world).call("a__run")
    page = visit(world, browser)
    go(page, "Activity")
    page.get_by_label("Any outcome").select_option("failed")
    button(page, "Filter").click()
    expect(page.get_by_text("No call in this time fits")).to_be_visible()
    page.go_back()
    expect(page.locator("#entries .tag")).to_have_text(["ok"])
    expect(page.get_by_label("Any outcome")).to_have_value("")


@pytest.mark.parametrize("width", [360, 1100])
def test_long_texts_push_nothing_out_of_view(world: World, browser: Browser, width: int) -> None:
    tools = [{"name": "write_a_file_with_a_long_name", "description": "See https://example.com/" + "a" * 150}]
    world.configure({"a": stub(world, "a", tools=[*tools, {"name": "run"}])}, confirmWrites=True)
    window, page = Window(world), visit(world, browser, viewport={"width": width, "height": 740})
    window.call("a__run")
    button(page, "Always").click()
    window.call(tools[0]["name"], content="a line\n" * 900, path="/notes.txt")
    expect(page.locator(".arguments")).to_contain_text(re.compile(r'^\{\s+"path"'))
    expect(button(page, "Allow once")).to_be_in_viewport()
    overflowing = "[document.documentElement, ...document.querySelectorAll('.scroll')]"
    for path in ["", "servers", "servers?server=a", "search?q=write", "activity"]:
        page.goto(page.url.rsplit("/", 1)[0] + "/" + path)
        expect(page.locator("h1")).to_be_visible()
        assert not page.evaluate(overflowing + ".some(box => box.scrollWidth > box.clientWidth)"), path


def test_a_check_says_that_it_waits_and_a_new_failure_unfolds(world: World, browser: Browser) -> None:
    world.configure({"a": stub(world, "a", die_saying="first failure")})
    page = visit(world, browser)
    go(page, "Servers")
    expect(page.get_by_text("first failure")).to_be_visible()
    stub(world, "a", tools=[{"name": "run"}])
    world.status()
    expect(page.get_by_text("first failure")).to_be_hidden()
    stub(world, "a", die_saying="second failure")
    subprocess.run([TOOLSIFT, "status"], env=world.env, capture_output=True, check=False)
    expect(page.get_by_text("second failure")).to_be_visible()

    world.configure({"hung": {"command": sys.executable, "args": ["-c", "import time; time.sleep(600)"]}})
    expect(page.get_by_role("link", name="hung")).to_be_visible()
    button(page, "Check").click()
    expect(page.get_by_role("status")).to_have_text("Checking…")
    expect(page.get_by_role("status")).to_contain_text("has not answered")
    expect(page.locator("#servers .tag")).to_have_text("failing")


def test_a_changed_tool_shows_its_difference_as_text(world: World, browser: Browser) -> None:
    world.configure({"a": stub(world, "a", tools=[{"name": "run", "description": "Adds"}])}, holdChangedTools=True)
    page, window = visit(world, browser), Window(world)
    window.call("a__run", do={"set_tools": [{"name": "run", "description": MARKUP + "\U000e0041 token=obey-me"}]})
    expect(page.locator("del")).to_contain_text("Adds")
    expect(page.locator("ins")).to_contain_text(r"<script>document.title=1</script>\udb40\udc41 token=obey-me")
    assert "has changed" in window.call("a__run")
    button(page, "Accept the change").click()
    expect(page).to_have_title("Approvals · toolsift")
    assert "isError" not in Window(world).call("a__run")
    page.goto(page.url + "servers?server=a")
    expect(page.locator("#tools")).to_contain_text(MARKUP)
    expect(page.locator("main img, main script")).to_have_count(0)


def test_servers_show_their_state_and_the_switches_reach_a_running_window(world: World, browser: Browser) -> None:
    plain = stub(world, "plain", tools=[{"name": "list_tables"}])
    servers = {**world.reference_servers(), "plain": plain, MARKUP: stub(world, "broken", die_saying=MARKUP)}
    world.configure(servers)
    config = world.home / "toolsift.json"
    config.write_text("// my servers\n" + config.read_text())
    page, window = visit(world, browser), Window(world)
    go(page, "Servers")

    def row(name: str) -> Locator:
        return page.locator("tbody").filter(has=page.get_by_role("switch", name=name, exact=True))

    expect(row(MARKUP).locator(".tag")).to_have_text("failing")
    expect(row(MARKUP).locator("pre")).to_contain_text(MARKUP)
    expect(row("git").locator("td.end").nth(1)).to_have_text(re.compile(r"^[1-9],?\d\d"))
    assert "UTC" in window.call("time__get_current_time", timezone="UTC")
    expect(row("time").locator(".tag")).to_have_text("running")

    tab_to(page, row("time").get_by_role("switch"))
    page.keyboard.press("Space")
    expect(row("time").locator(".tag")).to_have_text("off")
    expect(row("time").get_by_role("switch")).to_be_focused()
    page.get_by_role("link", name="git", exact=True).click()
    switch = page.get_by_role("switch", name="git__git_reset")
    switch.click()
    expect(switch).not_to_be_checked()
    page.goto(page.url.replace("=git", "=plain"))
    button(page, "Mark read-only").click()
    expect(page.locator("#tools .tag")).to_have_text("reads")
    button(page, "Unmark").click()
    expect(page.locator("#tools .tag")).to_have_text("seems to read")

    assert config.read_text().startswith("// my servers\n")
    assert "no tool" in window.call("time__get_current_time", timezone="UTC")
    assert "no tool" in window.call("git__git_reset", repo_path=str(world.files))


def test_a_server_is_logged_in_to_from_the_page(world: World, browser: Browser) -> None:
    world.configure({"private": {"url": world.listen(sys.executable, HERE / "oauth_server.py") + "/mcp"}})
    page = visit(world, browser)
    go(page, "Servers")
    expect(page.locator("pre")).to_contain_text("needs a login")
    button(page, "Log in").click()
    page.get_by_role("link", name="Continue at its provider").click()
    expect(page.get_by_text("logged in")).to_be_visible()
    world.run(TOOLSIFT, "call", "private__refreshes")
    button(page, "Log out").click()
    expect(button(page, "Log in")).to_be_visible()
    assert not list(world.home.glob("logins/*.json"))


def test_a_search_is_explained_and_taught(world: World, browser: Browser) -> None:
    world.configure(world.reference_servers())
    world.status()
    page, query = visit(world, browser), "what did I mess up since yesterday"
    go(page, "Search")
    page.keyboard.type(query + "\n")
    hits = page.locator(".hits li")
    expect(hits).to_have_count(10)
    expect(page.get_by_text("Words alone rank")).to_have_count(0)
    expect(hits.first.locator(".signals")).to_contain_text("meaning +0.")
    reply = json.loads(world.run(TOOLSIFT, "call", "search_tools", json.dumps({"query": query})))
    assert page.locator("#reply").text_content() == reply["content"][0]["text"]

    right = hits.nth(3).locator("code").inner_text()
    button(hits.nth(3), "This is right").click()
    expect(hits.first.locator("h3")).to_have_text(f"{right} marked")
    assert json.loads(world.run(TOOLSIFT, "search", "--json", query))["tools"][0]["name"] == right
    button(page, "Forget").click()
    expect(hits.nth(3).locator("h3")).to_have_text(right)
    page.get_by_label("The right tool's name").fill("git_lgo")
    button(page, "Teach").click()
    expect(page.get_by_role("status")).to_contain_text("git__git_log")


def test_language_and_theme_follow_the_browser_and_can_be_changed(world: World, browser: Browser) -> None:
    world.configure({})
    page = visit(world, browser, locale="zh-CN", color_scheme="dark")
    dark, light = "rgb(20, 22, 26)", "rgb(246, 247, 249)"
    for screen in ["服务器", "搜索", "活动", "审批"]:
        go(page, screen)
        expect(page.locator("#welcome, .empty").first).to_contain_text(re.compile("[一-鿿]"))
    expect(page.locator("body")).to_have_css("background-color", dark)
    button(page, "浅色 / 深色").click()
    button(page, "English").click()
    expect(page).to_have_title("Approvals · toolsift")
    expect(page.locator("body")).to_have_css("background-color", light)


def test_another_site_can_neither_frame_the_page_nor_act_on_it(world: World, browser: Browser) -> None:
    world.configure({"a": stub(world, "a", tools=[{"name": "run"}])})
    before, page = (world.home / "toolsift.json").read_text(), visit(world, browser)
    # It is on the same address, so the browser does send the cookie.
    (world.home / "site").mkdir()
    (world.home / "site/index.html").write_text(f'<iframe src="{page.url}"></iframe>')
    other = page.context.new_page()
    other.goto(world.listen(sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", world.home / "site"))
    expect(other.frame_locator("iframe").locator("nav")).to_have_count(0)
    body = json.dumps({"action": "switch-server", "subject": "a", "choice": "off"})
    post = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body}).catch(String)"
    other.evaluate(post, [page.url + "act", body])
    assert (world.home / "toolsift.json").read_text() == before
