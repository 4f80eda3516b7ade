"""Takes each host through the errand once, before and after `toolsift install`. `.ci/hosts` installs the hosts."""

import errand
import pytest
from home import Home, fetch_embedding_model
from hosts import HOSTS, Host
from visit import Visit, visit_host


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--host", action="append", choices=list(HOSTS), help="a host to test; by default, all")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "where(**values): the test is for the hosts whose rows have these values")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    names = metafunc.config.getoption("host") or list(HOSTS)
    metafunc.parametrize("host", [HOSTS[name] for name in names], ids=names, scope="session")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    items[:] = filter(is_for_its_host, items)
    # pytest keeps one visit at a time, and its own order goes back and forth between the hosts.
    items.sort(key=lambda item: host_of(item).name)


def host_of(item: pytest.Item) -> Host:
    assert isinstance(item, pytest.Function)
    host = item.callspec.params["host"]
    assert isinstance(host, Host)
    return host


def is_for_its_host(item: pytest.Item) -> bool:
    conditions = [condition for mark in item.iter_markers("where") for condition in mark.kwargs.items()]
    return all(getattr(host_of(item), key) == value for key, value in conditions)


@pytest.fixture(scope="session", autouse=True)
def embedding_model() -> None:
    fetch_embedding_model()


def new_home(host: Host, folders: pytest.TempPathFactory) -> Home:
    home = Home(host, folders.mktemp(host.name))
    errand.prepare(home)
    return home


@pytest.fixture(scope="session")
def visit(host: Host, tmp_path_factory: pytest.TempPathFactory) -> Visit:
    return visit_host(new_home(host, tmp_path_factory))


@pytest.fixture
def home(host: Host, tmp_path_factory: pytest.TempPathFactory) -> Home:
    """A home of the test's own, in which toolsift is not yet installed."""
    return new_home(host, tmp_path_factory)
