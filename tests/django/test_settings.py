import shutil

import pytest

from support.databases import sql
from support.programs import server_folder

DUMMY = {"ENGINE": "django.db.backends.dummy"}


def test_starting_django_opens_and_starts_nothing(make_site, url, database, tmp_path):
    make_site(TICKING=True).script("""
        import threading
        from django.core.management import call_command
        from django.db import connections

        call_command("check")
        assert "shop.tasks.read" in jobs.tasks
        assert threading.active_count() == 1 and not connections["default"].connection
    """)
    if database == "sqlite":
        assert not (tmp_path / "jobs.db").exists()
    else:
        assert sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


@pytest.mark.only("sqlite")
def test_which_database_wins(make_site, tmp_path):
    site = make_site({"NAME": f"file:{tmp_path}/50%25 off%3F.db?cache=private"}, SIDEWORK={"threads": 7, "URL": ""})
    show, variable = "print(jobs.location, jobs.settings.threads)", {"SIDEWORK_URL": "sqlite:///variable.db"}
    assert site.script(show) == f"{tmp_path}/50% off?.db 7\n"
    assert site.script(show, env=variable) == f"{site.folder}/variable.db 7\n"
    site.set(SIDEWORK={"DATABASE": "other"})
    assert site.script(show, env=variable) == f"{tmp_path}/other.db 4\n"


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    ("setting", "message"),
    [({"THREAD": 2}, "has no key 'THREAD'"), ({"DATABASE": "jobs"}, "default, other"), ({"GRACE": "soon"}, "grace")],
)
def test_a_mistake_is_named(make_site, setting, message):
    assert message in make_site(SIDEWORK=setting).manage("check", code=1).splitlines()[-1]


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(("default", "cause"), [(DUMMY, "backends.dummy"), ({"NAME": ":memory:"}, "in memory")])
def test_an_unusable_database_is_refused_with_a_remedy(make_site, default, cause):
    site = make_site(default, INSTALLED_APPS=["sidework.django"], ROOT_URLCONF="sidework.django.urls")
    source = "from django.core.management import call_command; call_command('check'); jobs.enqueue('anything')"
    output = site.script(source, code=1)
    assert "sidework.W001" in output
    assert cause in output.splitlines()[-1]
    assert 'SIDEWORK = {"URL"' in output.splitlines()[-1]


@pytest.mark.only("sqlite")
def test_a_build_without_database_settings_still_starts(make_site):
    site = make_site({"ENGINE": "django.db.backends.postgresql", "NAME": ""})
    assert "supply the NAME" in site.manage("check")


@pytest.mark.only("sqlite")
def test_the_app_must_be_installed(make_site):
    assert "INSTALLED_APPS" in make_site(INSTALLED_APPS=[]).script("jobs.counts()", code=1).splitlines()[-1]


@pytest.mark.only("sqlite")
def test_a_tasks_package_is_searched_and_its_errors_show(make_site):
    site = make_site(INSTALLED_APPS=["sidework.django", "billing"])
    (site.folder / "billing/tasks").mkdir(parents=True)
    (site.folder / "billing/tasks/__init__.py").touch()
    (site.folder / "billing/tasks/invoices.py").write_text("import misspelt")
    assert "No module named 'misspelt'" in site.script("", code=1)


@pytest.mark.only("sqlite")  # it brings its own server
def test_postgres_by_socket_with_odd_names_a_role_and_a_search_path(make_site, private_postgres):
    server, sockets, password = private_postgres, server_folder(), "p@ss/w:rd?#%41 ä&=+\\"
    try:
        sql(server.url, f"ALTER SYSTEM SET unix_socket_directories = '{sockets}'")
        server.stop()
        server.start()
        sql(server.url, 'CREATE ROLE "the owner"')
        sql(server.url, f"""CREATE ROLE "ann@shop" LOGIN PASSWORD '{password}' IN ROLE "the owner" """)
        sql(server.url, 'CREATE DATABASE "shop/1?" OWNER "the owner"')
        url = server.url.removesuffix("postgres") + "shop%2F1%3F"
        sql(url, 'CREATE SCHEMA back AUTHORIZATION "the owner"')
        options = {"options": "-c search_path=back", "sslmode": "disable", "assume_role": "the owner"}
        options |= {"isolation_level": 3, "server_side_binding": True}
        login = {"USER": "ann@shop", "PASSWORD": password, "HOST": str(sockets), "PORT": server.port}
        site = make_site({"ENGINE": "django.db.backends.postgresql", "NAME": "shop/1?", "OPTIONS": options, **login})
        output = site.script("""
            from django.db import transaction
            with transaction.atomic():
                jobs.named("anything", unique="only possible on the same database").enqueue()
            print(jobs, "sslmode=disable" in jobs.location.url)
        """)
        assert "True" in output
        assert "w%3Ard" not in output
        assert sql(url, "SELECT schemaname, tableowner FROM pg_tables WHERE tablename = 'sidework_jobs'") == [
            ("back", "the owner")
        ]
        assert sql(url, "SELECT task FROM back.sidework_jobs") == [("anything",)]
    finally:
        shutil.rmtree(sockets)
