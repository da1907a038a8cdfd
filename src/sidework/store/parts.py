"""The store: its parts, over one driver."""

from functools import cached_property

from sidework.store.alerts import Alerts
from sidework.store.claims import Claims
from sidework.store.commands import Commands
from sidework.store.driver import Driver
from sidework.store.figures import Figures
from sidework.store.gates import Gates
from sidework.store.history import History
from sidework.store.intake import Intake
from sidework.store.location import Location
from sidework.store.mail import Mail
from sidework.store.marks import Marks
from sidework.store.reads import Reads
from sidework.store.schedules import Schedules
from sidework.store.search import Search
from sidework.store.waits import Waits
from sidework.store.workers import Workers
from sidework.values.errors import DatabaseError


def _driver_for(location: Location) -> Driver:
    if location.engine == "sqlite":
        from sidework.store.sqlite import SQLiteDriver

        return SQLiteDriver(location)
    try:
        from sidework.store.postgres import PostgresDriver
    except ImportError as error:
        raise DatabaseError(
            'PostgreSQL needs psycopg. Install Sidework with its postgres extra, or: pip install "psycopg[binary]"'
        ) from error
    return PostgresDriver(location)


class Store:
    """Making one opens nothing."""

    def __init__(self, location: Location, driver: Driver | None = None) -> None:
        self.driver = driver = driver or _driver_for(location)
        self.intake = Intake(driver)
        self.claims = Claims(driver)
        self.gates = Gates(driver)
        self.waits = Waits(driver)
        self.reads = Reads(driver)
        self.search = Search(driver)
        self.figures = Figures(driver)
        self.commands = Commands(driver)
        self.schedules = Schedules(driver)
        self.workers = Workers(driver)
        self.history = History(driver)
        self.mail = Mail(driver)
        self.marks = Marks(driver)
        self.alerts = Alerts(driver)

    @cached_property
    def secret(self) -> str:
        """The database's own random key, which signs tokens."""
        return str(self.driver.read("SELECT secret FROM sidework_meta", {})[0][0])
