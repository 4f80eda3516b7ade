"""What `install` tells the user, and what `uninstall` gives back."""

import re

import pytest
from hosts import Host
from visit import Visit


@pytest.mark.where(asks=True)
def test_install_prints_the_rule_for_the_meta_tools(host: Host, visit: Visit) -> None:
    assert host.rule.text in visit.install_output


def test_the_host_uses_the_daemon_after_install(visit: Visit) -> None:
    assert visit.settings["daemon"] is True
    assert "a window has opened" in visit.daemon_log, visit.daemon_log


def test_no_variable_of_the_host_keeps_its_windows_from_sharing_a_server(visit: Visit) -> None:
    first, second = visit.shared_variables
    assert first == second


def test_install_prints_one_screen(visit: Visit) -> None:
    assert len(visit.install_output.splitlines()) <= 24, visit.install_output


def test_install_ends_with_what_to_do_next(visit: Visit) -> None:
    last_line = visit.install_output.splitlines()[-1]
    assert re.search(r"\b(next|restart)\b", last_line, re.IGNORECASE), visit.install_output


@pytest.mark.where(defers_tools=True)
def test_install_claims_no_percentage_where_the_host_defers_tools(visit: Visit) -> None:
    assert "%" not in visit.install_output


@pytest.mark.where(defers_tools=False)
def test_install_gives_the_percentage_saved_elsewhere(visit: Visit) -> None:
    assert re.search(r"\d+%", visit.install_output)


def test_uninstall_gives_back_the_same_servers(visit: Visit) -> None:
    assert visit.restored_file.servers == visit.original_file.servers


@pytest.mark.where(rewrites_servers_file=False)
def test_uninstall_gives_back_the_same_bytes(visit: Visit) -> None:
    assert visit.restored_file.content == visit.original_file.content
