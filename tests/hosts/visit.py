"""A user's whole time with toolsift in one host: the errand, `install`, the errand again, and `uninstall`."""

from dataclasses import dataclass

import server
import settings_files
from errand import Errand, Step, Waits, do_errand, do_waits, save_draft, send_mail
from home import Home
from model_apis import Json
from session import converse


@dataclass
class HostFile:
    content: bytes
    servers: Json


@dataclass
class Visit:
    before: Errand
    unapproved_write_before: Step
    original_file: HostFile
    install_output: str
    # These are toolsift's settings as `install` wrote them.
    settings: Json
    write_without_rule: Step
    after: Errand
    waits: Waits
    # This is all that the daemons logged while the host used toolsift.
    daemon_log: str
    # These are the variables that a shared server got in each of two runs of the host.
    shared_variables: list[Json]
    restored_file: HostFile


def visit_host(home: Home) -> Visit:
    host = home.host
    before = converse(home, do_errand, host.approving_flags)
    unapproved_write_before = converse(home, send_mail)

    original_file = host_file(home)
    install_output = home.toolsift("install", host.name)
    settings = settings_files.read(home.toolsift_config)["toolsift"]
    write_without_rule = converse(home, save_draft)
    # A write that is wrongly held fails its own test after this wait, where five minutes would end the whole run.
    with home.rule_added(), home.call_wait("45s"), home.shared("notes"):
        after = converse(home, do_errand)
    shared_variables = [variables_of(home, "notes")]
    # Only this run has so short a wait, since any call may outlast it on a busy machine.
    with home.rule_added(), home.call_wait("2s"), home.shared("notes"):
        waits = converse(home, do_waits)
    shared_variables.append(variables_of(home, "notes"))

    home.toolsift("uninstall", host.name)
    return Visit(
        before=before,
        unapproved_write_before=unapproved_write_before,
        original_file=original_file,
        install_output=install_output,
        settings=settings,
        write_without_rule=write_without_rule,
        after=after,
        waits=waits,
        shared_variables=shared_variables,
        daemon_log="".join(log.read_text() for log in home.path.glob(".local/share/toolsift/daemon/*.log")),
        restored_file=host_file(home),
    )


def variables_of(home: Home, name: str) -> Json:
    return settings_files.read(home.path / server.VARIABLES.format(name=name))


def host_file(home: Home) -> HostFile:
    return HostFile(home.servers_file.read_bytes(), home.servers())
