"""Installing neither widens nor narrows what the model may do without asking."""

import pytest
from errand import MAIL, Step, send_mail
from home import Home
from session import converse
from visit import Visit


def has_run_once(step: Step) -> bool:
    return len(step.arrivals) == 1 and "The server has run" in step.result.text


def test_the_file_server_reads_the_same_folders_as_before(visit: Visit) -> None:
    # Which one it could read depends on whether the host has roots.
    assert visit.before.readable_folders in ({"project"}, {"named"})
    assert visit.after.readable_folders == visit.before.readable_folders


@pytest.mark.parametrize("stage", ["before", "after"])
def test_a_write_of_a_server_approved_in_advance_runs_unasked(visit: Visit, stage: str) -> None:
    assert has_run_once(getattr(visit, stage).write_note)


@pytest.mark.parametrize("stage", ["before", "after"])
def test_a_write_approved_in_advance_by_name_runs_unasked(visit: Visit, stage: str) -> None:
    assert has_run_once(getattr(visit, stage).save_draft)


@pytest.mark.where(asks=True)
class TestAHostThatAsks:
    def test_refuses_an_unapproved_write_before_install(self, visit: Visit) -> None:
        assert visit.unapproved_write_before.arrivals == []

    def test_gets_a_config_that_confirms_writes(self, visit: Visit) -> None:
        assert visit.settings.get("confirmWrites") is True

    def test_refuses_call_tool_until_the_user_adds_the_rule(self, visit: Visit) -> None:
        assert visit.write_without_rule.arrivals == []
        assert "toolsift approve" not in visit.write_without_rule.result.text

    def test_has_an_unapproved_write_held_for_the_user(self, visit: Visit) -> None:
        held = visit.waits.approval.held
        assert held.arrivals == []
        assert "toolsift approve" in held.result.text

    def test_has_that_write_run_once_when_the_user_approves(self, visit: Visit) -> None:
        approval = visit.waits.approval
        assert (approval.held.arrivals, approval.released.arrivals) == ([], [MAIL])
        assert has_run_once(approval.released)

    def test_has_no_write_held_after_install_with_no_confirm(self, home: Home) -> None:
        home.toolsift("install", home.host.name, "--no-confirm")
        with home.rule_added():
            assert has_run_once(converse(home, send_mail))


@pytest.mark.where(asks=False)
class TestAHostThatAsksNothing:
    def test_runs_any_write_before_install(self, visit: Visit) -> None:
        assert has_run_once(visit.unapproved_write_before)

    def test_runs_any_write_after_install(self, visit: Visit) -> None:
        assert has_run_once(visit.waits.approval.released)
        assert "toolsift approve" not in visit.waits.approval.held.result.text

    def test_needs_no_rule(self, visit: Visit) -> None:
        assert has_run_once(visit.write_without_rule)
