"""What the model gets from its tools, and what their servers get from it."""

import re

import pytest
import settings_files
from errand import NEW_NOTE, Errand
from home import CATALOG
from server import EXPORTS, NOTE, WORD_COUNT
from visit import Visit

DESCRIPTIONS = [tool["description"] for tool in settings_files.read(CATALOG)["servers"]["notes"]["tools"]]


@pytest.fixture(params=["before", "after"])
def errand(request: pytest.FixtureRequest, visit: Visit) -> Errand:
    return getattr(visit, request.param)


def without_spaces(text: str) -> str:
    """Hosts trim the blocks of a result, and join them in different ways."""
    return "".join(text.split())


@pytest.mark.where(defers_tools=False)
def test_definitions_are_in_the_first_request_before_install(visit: Visit) -> None:
    assert [text for text in DESCRIPTIONS if text in visit.before.first_request] == DESCRIPTIONS


def test_definitions_are_not_in_the_first_request_after_install(visit: Visit) -> None:
    assert [text for text in DESCRIPTIONS if text in visit.after.first_request] == []


def test_the_host_does_not_defer_the_meta_tools(visit: Visit) -> None:
    # A deferred tool has at most its name in the request, and this is a parameter of `call_tool`.
    assert "idempotency_key" in visit.after.first_request


def test_a_search_finds_the_tool(visit: Visit) -> None:
    assert "notes__read_note [call_read_only_tool]" in visit.after.search.text


def test_a_read_runs_once_and_its_result_reaches_the_model(errand: Errand) -> None:
    assert errand.read.arrivals == [{"title": "Shopping"}]
    assert errand.read.result.text.strip() == NOTE


def test_arguments_arrive_unchanged(errand: Errand) -> None:
    assert errand.write_note.arrivals == [NEW_NOTE]


@pytest.mark.parametrize("form", EXPORTS)
def test_the_host_cuts_a_long_result_before_install(visit: Visit, form: str) -> None:
    [text] = visit.before.pages[form]
    assert EXPORTS[form] not in text


@pytest.mark.parametrize("form", EXPORTS)
def test_a_long_result_can_be_read_whole_page_by_page(visit: Visit, form: str) -> None:
    pages = visit.after.pages[form]
    assert "the end.]" in pages[-1], f"page {len(pages)} does not lead on: {pages[-1][-400:]}"
    whole = "".join(re.sub(r"\[Page \d+ of .*\]", "", page) for page in pages)
    # A comparison within the assertion would have pytest spend minutes on the difference.
    is_whole = without_spaces(whole) == without_spaces(EXPORTS[form])
    assert is_whole, f"the pages have {[len(page) for page in pages]} characters"


@pytest.mark.where(gets_scripts=True)
@pytest.mark.parametrize(("kind", "value"), [("number", "42"), ("array", "[11,22]"), ("boolean", "true")])
def test_a_script_gives_the_model_its_value(visit: Visit, kind: str, value: str) -> None:
    result = visit.after.scripts[kind]
    assert not result.is_error, result.text
    assert "error" not in result.text.lower()
    assert value in without_spaces(result.text)


def test_a_call_that_ends_within_the_wait_answers_with_its_result(errand: Errand) -> None:
    assert errand.slow_read.text.strip() == WORD_COUNT


def test_a_slow_call_answers_with_a_handle(visit: Visit) -> None:
    result = visit.waits.slow_call.held.result
    assert not result.is_error
    assert "still running" in result.text


def test_a_slow_call_runs_once_and_its_result_can_be_fetched(visit: Visit) -> None:
    released = visit.waits.slow_call.released
    assert released.result.text.strip() == WORD_COUNT
    assert released.arrivals == [{}]
